"""A budget of scores, spent on a fixed set of episodes."""

import warnings
from collections.abc import Iterable, Sequence
from concurrent.futures import Executor
from dataclasses import asdict
from numbers import Integral
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from gp_rl.envs.stored_spaces import Spaces
from gp_rl.episodes import COMPARISON, Pair, Subject, episodes_in
from gp_rl.errors import UserError, whole_number
from gp_rl.gp.episode.inducing import MANY
from gp_rl.gp.episode.steps import in_groups
from gp_rl.kernels import KernelFactory
from gp_rl.nets.layers import seeded
from gp_rl.pg.config import Plan, Surrogate
from gp_rl.reward_model.capacity import check_count
from gp_rl.reward_model.choice import pick, pick_pairs, safe_enough
from gp_rl.reward_model.forecast import INTERVAL, Forecast
from gp_rl.reward_model.inputs import as_episode, checked_states, space_of
from gp_rl.reward_model.model import Estimate, RewardModel
from gp_rl.reward_model.recipe import Recipe
from gp_rl.rewards.calling import RewardFunction
from gp_rl.rewards.combining import Combination
from gp_rl.rewards.config import Scoring
from gp_rl.rewards.database import OPEN
from gp_rl.rewards.episode_files import to_bytes
from gp_rl.rewards.inspection import (
    check_failing_components,
    check_measured,
    lack_of_signal,
    told_only_when_it_happens,
)
from gp_rl.rewards.labels import has_label, mismatch
from gp_rl.rewards.ledger import Ledger
from gp_rl.rewards.scoring import Scorer
from gp_rl.runs.files import partial_of, put_in_place
from gp_rl.runs.folder import PathLike
from gp_rl.runs.user_code import UserCode
from gp_rl.settings import function_of, refuse_unknown

ROUND, ROUND_GROWTH = 4, 0.25  # a round asks for this many, or this share of those so far
REFERENCE_EPISODES = 256
GROUP_STEPS = 2**14  # times the draws, in memory at a time


class Prediction(NamedTuple):
    """In the order of the episodes. A score's interval includes the scorer's noise."""

    ids: list[str]
    paid: np.ndarray  # (N,): whether the episode has a result
    scores: Estimate  # each (N,)
    steps: list[Estimate] | None  # each (T,)


class OfflineStudy:
    """Chooses which logged episodes to score, and predicts the scores and rewards of all.

    Each pick most lowers Σ_e Var[score(e)] under the `RewardModel` of the scores so far.

    Args:
        data: a Minari data set, or episodes: pairs (observations (T + 1, ...), actions (T, ...)),
            or dicts or objects with those two names. Their own rewards are never read.
        budget: the most scores that are asked for, a repeated request included.
        kernel, combine, terms, likelihood, feedback, limits: as for `Trainer`.
        out: a ledger file. A study of the same data goes on from what is in it.

    Example:
        >>> logged = [(np.random.randn(6, 2), np.random.randn(5, 1)) for _ in range(20)]
        >>> study = gp_rl.OfflineStudy(logged, budget=4).score(lambda e: e.actions.sum())
        >>> study.predict().scores.mean.shape
        (20,)
    """

    def __init__(
        self,
        data: Iterable[Any],
        budget: int,
        kernel: KernelFactory | str | None = None,
        combine: Combination | None = None,
        seed: int = 0,
        out: PathLike | None = None,
        observation_space: spaces.Space | None = None,
        action_space: spaces.Space | None = None,
        terms: Any = None,
        likelihood: Any = None,
        feedback: str = Plan.feedback,
        limits: Any = None,
    ) -> None:
        if isinstance(data, str) or not isinstance(data, Iterable):
            raise UserError("give a list of episodes, or a data set from minari.load_dataset")
        if observation_space is None:
            observation_space = getattr(data, "observation_space", None)
        if action_space is None:
            action_space = getattr(data, "action_space", None)
        self.episodes = [as_episode(*pair, observation_space) for pair in enumerate(data)]
        self.budget = whole_number("budget", budget)
        self.seed = whole_number("seed", seed, minimum=0)
        self._index = {episode.id: index for index, episode in enumerate(self.episodes)}
        if not self.episodes:
            raise UserError("there must be at least one episode")
        if len(self._index) < len(self.episodes):
            raise UserError("two episodes have the same id")
        first, rows = self.episodes[0], len(np.atleast_1d(self.episodes[0].actions)) + 1
        found = Spaces(
            space_of(first.observations, rows) if observation_space is None else observation_space,
            space_of(first.actions, rows) if action_space is None else action_space,
        )
        code = {"kernel": kernel, "combine": combine, "terms": terms, "likelihood": likelihood}
        self._plan = Plan(feedback=feedback, limits=limits)
        with seeded(seed):
            recipe = Recipe(
                found, UserCode(code), asdict(Surrogate()) | asdict(self._plan), torch.device("cpu")
            )
        most = self.budget if feedback == COMPARISON else min(self.budget, len(self.episodes))
        check_count(most, recipe.plain_scores)
        states = checked_states(first, recipe.encoder, recipe.actions)
        recipe.settle(
            torch.from_numpy(states.mean(0)),
            [len(np.atleast_1d(e.actions)) for e in self.episodes],
            None,
        )
        self.combiner = recipe.combiner
        self._steps, self._blank = recipe.checked_steps(self.episodes), RewardModel(recipe)
        self.ledger = Ledger.in_memory() if out is None else self._open(Path(out))
        self._fitted: RewardModel | None = None
        self._fitted_to: Any = None
        self._told: list[str] = []  # since the last round was asked for

    def _open(self, path: Path) -> Ledger:
        if path.is_dir():
            raise UserError(f"out must name a file for the ledger, and {path} is a folder")
        if not (path.exists() and path.stat().st_size):
            path.parent.mkdir(parents=True, exist_ok=True)
            partial_of(path).unlink(missing_ok=True)
            Ledger.in_memory().copy_to(partial_of(path))
            put_in_place(path)
        ledger = Ledger.open(path)
        for origin in dict.fromkeys(map(ledger.origin, ledger.requested())):
            for episode in episodes_in(ledger.subject(origin)):
                row = self._index.get(episode.id)
                if row is None or to_bytes(self.episodes[row]) != to_bytes(episode):
                    raise UserError(
                        f"{path} belongs to other data: its episode {episode.id} differs"
                    )
        return ledger

    def ask(self, count: int | None = None) -> list[Any]:
        """The episodes or `Pair`s that wait. If none do, up to `count` new ones; by default a few,
        so that each round can build on the last. None once the budget is spent."""
        if not (ledger := self.ledger).ids(OPEN):
            self._look_for_faults()
            usual = max(ROUND, int(ROUND_GROWTH * len(ledger)))
            wanted = usual if count is None else whole_number("count", count)
            if (count := min(wanted, self.budget - ledger.spent())) > 0:
                choose = self._choose_pairs if self._plan.feedback == COMPARISON else self._choose
                ledger.request(choose(count), ledger.last_iteration() + 1, self._plan.asks_for)
        return ledger.open_requests()

    def _look_for_faults(self) -> None:
        told, self._told = self._told, []
        check_failing_components(self.ledger, self.combiner, told, Scoring().streak)
        if flat := lack_of_signal(self.ledger, self.combiner):
            warnings.warn(flat, stacklevel=3)

    def tell(
        self, episode_id: str | int, score: Any, correct: bool = False, rater: str | None = None
    ) -> None:
        """As `Trainer.tell`. An id that is a number may be given as one."""
        name: Any = str(episode_id) if isinstance(episode_id, Integral) else episode_id
        self.ledger.take(name, score, correct, self.combiner.check, rater)
        self._told.append(name)

    def score(self, reward: RewardFunction | str, moved: bool = False, **scoring: Any) -> Self:
        """Spend the budget on `reward(episode)`. It takes `Trainer`'s `workers` and the like.

        `moved` says that a `reward` of another name than the ledger's is the same one.
        """
        refuse_unknown(scoring, (Scoring,), "train")
        function, earlier = function_of("reward", reward), self.ledger.last_scorer()
        if earlier and not (moved or has_label(function, earlier)):
            raise UserError(mismatch("reward", "the study", earlier, function))
        executor = (
            scoring.pop("executor") if isinstance(scoring.get("executor"), Executor) else None
        )
        config = Scoring(**scoring)
        scorer = Scorer(function, config, executor, True, self.budget, self.combiner)
        try:
            while self.ask():
                scorer.pay(self.ledger)
        finally:
            scorer.close()
        return self

    @torch.no_grad()
    def _choose(self, count: int) -> Sequence[Subject]:
        """Of those likely to work, the ones that most lower the total variance of all scores."""
        asked = set(self.ledger.requested())
        free = [index for name, index in self._index.items() if name not in asked]
        if not (count := min(count, len(free))):
            return []
        forecast = (model := self._model()).chain.forecast(self._steps)
        among = [
            free[place] for place in safe_enough(model.failures.chances(self._steps)[free], count)
        ]
        picks = pick(forecast, forecast.root, min(count, MANY), "variance", self.seed, among=among)
        # Each pick costs a pass over all episodes, and so many leave no variance in the draws.
        others = np.random.default_rng([self.seed, len(asked)]).permutation(
            np.setdiff1d(among, picks)
        )
        picks += others[: count - len(picks)].tolist()
        return [self.episodes[index] for index in sorted(picks)]

    @torch.no_grad()
    def _choose_pairs(self, count: int) -> Sequence[Subject]:
        if len(self.episodes) < 2:
            raise UserError("a comparison needs at least two episodes")
        model, done = self._model(), len(self.ledger)
        forecast = model.chain.forecast(self._steps) if model.taken else None
        pairs = pick_pairs(
            forecast, len(self._steps), count, np.random.default_rng([self.seed, done])
        )
        return [
            Pair(f"pair-{number}", (self.episodes[first], self.episodes[second]))
            for number, (first, second) in enumerate(pairs, done + 1)
        ]

    @torch.no_grad()
    def _model(self) -> RewardModel:
        """Fitted from the start to what the ledger holds, so that stopping changes nothing."""
        standing = self.ledger.revisions(), self.ledger.outcomes()
        if not self._fitted or self._fitted_to != standing:
            order = np.random.default_rng(self.seed).permutation(len(self._steps))
            reference = [self._steps[index] for index in order[:REFERENCE_EPISODES]]
            self._fitted = self._blank.fitted(self.ledger, reference, self.seed)
            self._fitted_to = standing
        return self._fitted

    @property
    def reward_model(self) -> RewardModel:
        """What the scores so far have taught, for other episodes or an environment."""
        check_measured(self.ledger, self.combiner)
        flat = lack_of_signal(self.ledger, self.combiner, least=2)
        if fault := flat or told_only_when_it_happens(self.ledger, self.combiner):
            warnings.warn(fault, stacklevel=2)
        return self._model()

    @torch.no_grad()
    def predict(self, steps: bool = True) -> Prediction:
        """Every episode's score and, unless `steps` is false, its reward for each step."""
        model, rewards = self.reward_model, list[Estimate]()
        scores, ids = model.estimates(self._steps), list(self._index)
        for group in in_groups(self._steps, GROUP_STEPS * self._steps[0].shape[1]) if steps else ():
            totals = scores.mean[len(rewards) :][: len(group)]
            rewards += _step_estimates(model.chain.forecast(group), totals)
        subjects = (self.ledger.subject(self.ledger.origin(name)) for name in model.taken)
        paid = np.isin(ids, [episode.id for one in subjects for episode in episodes_in(one)])
        return Prediction(ids, paid, scores, rewards if steps else None)

    def close(self) -> None:
        self.ledger.close()


def _step_estimates(forecast: Forecast, totals: np.ndarray) -> list[Estimate]:
    standard = torch.from_numpy(totals - forecast.unit.centre) / forecast.unit.scale
    mean = forecast.adding_up(forecast.step_rewards()[:, None], standard[:, None])
    drawn = forecast.expect(forecast.draws)
    draws: Tensor = forecast.adding_up(torch.cat(list(forecast.step_draws()), 1), drawn)
    table = np.vstack([mean.numpy().T, np.quantile(draws.numpy(), INTERVAL, axis=1)])
    return [Estimate(*part) for part in np.split(table, forecast.lengths.cumsum(0)[:-1], 1)]
