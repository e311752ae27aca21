"""The learnt reward: what it takes from a ledger, what it tells users, and what a run keeps."""

import warnings
from collections.abc import Iterable, Sequence
from contextlib import closing
from copy import copy, deepcopy
from functools import cached_property
from typing import Any, NamedTuple, Self

import gymnasium as gym
import numpy as np
import torch
from torch import Tensor

from gp_rl.envs.slot import stored_spaces
from gp_rl.episodes import Episode, episodes_in
from gp_rl.errors import Caution, UserError
from gp_rl.gp.episode.steps import in_groups
from gp_rl.kernels import KernelFactory
from gp_rl.nets.layers import seeded
from gp_rl.reward_model.capacity import capacity, check_count
from gp_rl.reward_model.chain import Chain
from gp_rl.reward_model.failures import Failures
from gp_rl.reward_model.forecast import Forecast
from gp_rl.reward_model.online import EPISODES, LearntReward, OnlineRewards
from gp_rl.reward_model.outlook import Outlook, chance_of_all, failure_conditions, limit_conditions
from gp_rl.reward_model.recipe import Recipe
from gp_rl.reward_model.scored_region import OUTSIDE_SHARE, outside_share
from gp_rl.rewards.combining import Combination
from gp_rl.rewards.inspection import check_measured
from gp_rl.rewards.ledger import Ledger
from gp_rl.rewards.reading import Scored, read_results
from gp_rl.runs.checkpoint import CHECKPOINT, damage_in, read_checkpoint
from gp_rl.runs.folder import LEDGER, PathLike, RunFolder
from gp_rl.runs.user_code import UserCode, config_of_scores
from gp_rl.seeds import Stream, derive_seeds

FIT_VERSION = 1  # a stored fit of another version is made anew from the ledger
REFITS = 3  # of the kernel and the variances, for a model that learns all its scores at once
GROUP_STEPS = 2**11  # each has a value for every draw, so few are in memory at a time
NEEDS = "that takes the method `posterior`, and an iteration that finished with scores"


class Estimate(NamedTuple):
    """A posterior mean, and the ends of its 90% interval."""

    mean: np.ndarray
    low: np.ndarray
    high: np.ndarray


class Chances(NamedTuple):
    """For each episode, that the scorer fails on it, and that it keeps all limits."""

    failure: np.ndarray
    within_limits: np.ndarray


class RewardModel:
    """The reward that a run has learnt: `combine` of an `EpisodeGP` for each component.

    It comes from `RewardModel.load(run)`, `trainer.reward_model` or `study.reward_model`, knows
    every score in the ledger at that time, and does not change. An episode is an `Episode`, a pair
    (observations (T + 1, ...), actions (T, ...)), or a dict with those two names.

    Example:
        >>> trainer = gp_rl.Trainer("toy", feedback="episode", budget=10).learn(2)
        >>> model = trainer.reward_model
        >>> rewards = model.step_rewards(trainer.last_episodes[0])
    """

    chain: Chain

    def __init__(self, recipe: Recipe) -> None:
        self.recipe, self.failures = recipe, Failures(recipe)
        self.taken: dict[str, int] = {}  # each result's revision, in the order that they came
        self.totals: dict[str, float | None] = {}  # what each came to, combined
        self.outdated = False  # the goal has changed, so all results are to be taken anew

    @classmethod
    def load(
        cls,
        run_folder: PathLike,
        kernel: KernelFactory | str | None = None,
        combine: Combination | None = None,
        terms: Any = None,
        likelihood: Any = None,
        env: Any = None,
        moved: bool = False,
    ) -> Self:
        """That of a `posterior` or REPS run, on the CPU. It writes nothing, and needs no env.

        Args:
            kernel, combine, terms, likelihood: again, if the run got them as Python objects. All
                but the kernel may be others.
            env: only for an older folder that lacks its spaces, and has no id for it.
            moved: a kernel of another name is the run's own.
        """
        folder = RunFolder(run_folder)
        config = config_of_scores(folder)
        given = {"kernel": kernel, "combine": combine, "terms": terms, "likelihood": likelihood}
        code, fields = UserCode(given, folder, config, moved), read_checkpoint(folder)
        if not (fields and fields["reward_model"] and folder.stamp(LEDGER)):
            raise UserError(f"{folder.path} has no reward model: {NEEDS}")
        settings, spaces = config["settings"], stored_spaces(folder.path, config, env)
        with seeded(derive_seeds(settings["seed"], Stream.ESTIMATOR)[0]):
            model = cls(Recipe(spaces, code, settings, torch.device("cpu")))
        seed = derive_seeds(settings["seed"], Stream.REVIEW, fields["iterations"])[0]
        with closing(Ledger.open(folder.path / LEDGER)) as ledger, torch.no_grad():
            with damage_in(folder, CHECKPOINT):
                model.restore(fields["reward_model"], ledger)
            model.learn(*model.news(ledger), model.reference, seed)
            model.failures.catch_up(ledger, np.inf, model.reference, seed)
            check_measured(ledger, model.recipe.combiner)
        return model

    @torch.no_grad()
    def predict(self, episodes: Iterable[Any]) -> Estimate:
        """Their scores, each (n,). The interval includes the scorer's noise.

        It warns if the episodes leave the scored region, where the interval may not hold.
        """
        if not (steps := self._checked(episodes)):
            return Estimate(*np.zeros((3, 0)))
        self.warn_if_outside(steps)
        return self.estimates(steps)

    @torch.no_grad()
    def chances(self, episodes: Iterable[Any]) -> Chances:
        """Whether they can be scored, and keep the run's `limits`. Each is (n,)."""
        rows = [np.zeros((2, 0))]
        if steps := self._checked(episodes):
            for group in in_groups(steps, GROUP_STEPS * steps[0].shape[1]):
                rows.append(self.chances_of(self.chain.forecast(group)).numpy(force=True))
        return Chances(*np.hstack(rows))

    def _checked(self, episodes: Iterable[Any]) -> list[Tensor]:
        if isinstance(episodes, Episode | dict) or not isinstance(episodes, Iterable):
            raise UserError("this takes a list of episodes; put a single one in a list")
        return self.recipe.checked_steps(episodes)

    def chances_of(self, forecast: Forecast) -> Tensor:
        """(2, N), as `Chances`."""
        within = chance_of_all(limit_conditions(forecast, self.recipe.combiner.limits), forecast)
        return torch.stack([self.failures.chances(forecast.episodes), within.mean(1)])

    @property
    def has_conditions(self) -> bool:
        return bool(self.taken and (self.recipe.combiner.limits or self.failures.weight))

    def outlook(self, forecast: Forecast) -> Forecast:
        """What a policy maximises: the score, less for likely failures and broken limits."""
        if not self.has_conditions:
            return forecast
        conditions = limit_conditions(forecast, self.recipe.combiner.limits)
        conditions += failure_conditions(forecast, self.failures)
        return Outlook(forecast, conditions, self.chain.fitted().min()) if conditions else forecast

    def worth_of_paid(self) -> Tensor:
        """(n,): the `outlook` of each of the chain's episodes."""
        if not self.has_conditions:
            return self.chain.fitted()
        return self.outlook(self.chain.forecast(self.chain.episodes)).mean

    def paid_episode(self, row: int, ledger: Ledger) -> Episode:
        """That of the chain's `row`."""
        number, side = self.chain.entries.sources[row]
        return episodes_in(ledger.subject(list(self.taken)[number]))[side]

    @torch.no_grad()
    def step_rewards(self, episode: Any) -> np.ndarray:
        """(T,): what `wrap` would pay. They add up to the predicted score."""
        (steps,) = self.recipe.checked_steps([episode])
        rewards = self._online(steps.numpy(force=True), np.arange(len(steps)))
        rewards[-1] += self._score(steps) - rewards.sum()
        return rewards

    @torch.no_grad()
    def wrap(self, env: gym.Env) -> gym.Env:
        """`env` with the learnt reward, cut short at the run's `horizon` if it had one.

        An episode's rewards add up to its predicted score. Wrap last, after any time limit.
        """
        if not isinstance(env, gym.Env):
            raise UserError(f"wrap takes one gymnasium.Env, not a {type(env).__name__}")
        recipe = self.recipe
        for own, other in zip(
            recipe.spaces, (env.observation_space, env.action_space), strict=True
        ):
            if own.shape != other.shape:
                raise UserError(f"the model was learnt on the space {own}, not on {other}")
        features = recipe.actions.features
        return LearntReward(env, recipe.state, features, self._online, self._score, recipe.horizon)

    @cached_property
    def _online(self) -> OnlineRewards:
        return OnlineRewards(self.chain)

    @cached_property
    def _noise_shift(self) -> float:
        """From the paid episodes, so that a prediction does not depend on its neighbours."""
        if self.chain.combiner.linear:
            return 0.0
        return self.chain.forecast(self.chain.episodes[-EPISODES:]).noise_shift

    @torch.no_grad()
    def _score(self, steps: Tensor) -> float:
        forecast = self.chain.forecast([steps.to(self.recipe.device)])
        return forecast.in_user_unit(forecast.expected + self._noise_shift)[0]

    def estimates(self, steps: Sequence[Tensor]) -> Estimate:
        """`predict`, for episodes as the GP takes them."""
        chain, rows = self.chain, []
        for group in in_groups(steps, GROUP_STEPS * steps[0].shape[1]):
            forecast = chain.forecast(group)
            found = forecast.scores(slice(None), np.random.default_rng(0))
            found[:, 0] = forecast.expected + self._noise_shift
            rows += forecast.in_user_unit(found)
        return Estimate(*np.array(rows).T)

    def warn_if_outside(self, steps: Sequence[Tensor]) -> None:
        if (share := outside_share(self.chain.distance(steps))) > OUTSIDE_SHARE:
            message = (
                f"the prediction is an extrapolation: {share:.0%} of these episodes' steps lie "
                "outside all that were scored. Pay for a few to be sure"
            )
            warnings.warn(message, Caution, stacklevel=4)

    def begin(self, batch: list[Tensor], seed: int) -> None:
        """With no results, and features that suit `batch`."""
        recipe, plain = self.recipe, self.recipe.likelihood is None
        self.chain = Chain(recipe.component, recipe.combiner, batch, seed, recipe.short, plain)
        self.taken, self.totals, self.outdated = {}, {}, False

    def news(
        self, ledger: Ledger, before: float = np.inf
    ) -> tuple[list[Scored], list[Tensor], bool]:
        """The results before that iteration that it lacks, their episodes, and whether it must
        learn anew. It must if a result has changed, and then these are all that stand."""
        with ledger.unchanging():
            standing = self._standing(ledger, before)
            anew = self.outdated or not self.taken.items() <= standing.items()
            lacking = {
                i: revision for i, revision in standing.items() if anew or i not in self.taken
            }
            return *self._read(ledger, lacking), anew

    def _has_plain_scores(self, ledger: Ledger) -> bool:
        return self.recipe.plain_scores and not ledger.kinds()

    def _standing(self, ledger: Ledger, before: float = np.inf) -> dict[str, int]:
        check_count(len(found := ledger.revisions(before)), self._has_plain_scores(ledger))
        return found

    def room(self, ledger: Ledger) -> int:
        """For so many more results."""
        return capacity(self._has_plain_scores(ledger)) - len(self.taken)

    def learn(
        self, results: list[Scored], paid: list[Tensor], anew: bool, batch: list[Tensor], seed: int
    ) -> None:
        """`batch` shows where the policy goes at present."""
        self.recipe.check(results)
        if anew:
            self.begin(batch, seed)
        if results:
            self.chain.learn(paid, [result.for_model for result in results], batch, seed)
            self._note(results)

    def fitted(self, ledger: Ledger, batch: list[Tensor], seed: int) -> Self:
        """A new model that has learnt the whole ledger at once, from this one's first kernel."""
        model = type(self)(copy(self.recipe))
        model.recipe.kernel = deepcopy(self.recipe.kernel)
        model._fit(*self._read(ledger, self._standing(ledger)), batch, seed)
        model.failures.catch_up(ledger, np.inf, batch, seed)
        return model

    def _fit(
        self, results: list[Scored], paid: list[Tensor], batch: list[Tensor], seed: int
    ) -> None:
        self.learn(results, paid, True, batch, seed)
        for count in range(1, REFITS + 1) if results else ():
            self.chain.learn([], [], batch, seed + count, refit=True)

    def _read(
        self, ledger: Ledger, revisions: dict[str, int], names: list[str] | None = None
    ) -> tuple[list[Scored], list[Tensor]]:
        results = read_results(ledger, revisions, self.recipe.combiner, self.recipe.feedback, names)
        return results, self.recipe.steps_in(map(ledger.subject, revisions))

    def _note(self, results: list[Scored]) -> None:
        self.taken |= {result.id: result.revision for result in results}
        self.totals |= {result.id: result.total for result in results}

    @property
    def reference(self) -> list[Tensor]:
        """Unscored episodes that the features were made to suit."""
        return next(iter(self.chain.components.values())).reference

    def state(self) -> dict[str, Any]:
        """docs/runs.md has the fields. With the ledger, all but `fit` are enough."""
        fit = {"version": FIT_VERSION, "made_of": self.recipe.made_of, **self.chain.state()}
        fit["failures"] = self.failures.state()
        return {
            "origin": self.recipe.origin,
            "short": self.recipe.short,
            "kernel": self.recipe.kernel.state_dict(),
            "reference": self.reference,
            "taken": self.taken,
            "totals": self.totals,
            "fit": fit,
        }

    def restore(self, state: dict[str, Any], ledger: Ledger) -> bool:
        """False if the stored fit was of no use, and a new one has been made."""
        self.recipe.origin, self.recipe.short, fit = (
            state["origin"],
            state["short"],
            state["fit"] or {},
        )
        self.recipe.kernel.load_state_dict(state["kernel"])
        usable = fit.get("version") == FIT_VERSION and fit["made_of"] == self.recipe.made_of
        results, paid = self._read(ledger, state["taken"], fit["names"] if usable else None)
        self.begin([], 0)
        if usable and self.chain.restore(fit, paid, [result.for_model for result in results]):
            self._note(results)
            self.failures.restore(fit["failures"], ledger)
            return True
        self._fit(results, paid, state["reference"], 0)
        return False
