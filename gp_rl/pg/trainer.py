"""`Trainer`: what users call. Its parts do the work."""

import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor
from copy import deepcopy
from dataclasses import replace
from operator import attrgetter
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch

from gp_rl.envs.making import EnvSource, with_options
from gp_rl.envs.slot import StoredEnv
from gp_rl.episodes import Observations
from gp_rl.errors import Caution, UserError, whole_number
from gp_rl.kernels import KernelFactory
from gp_rl.pg.adding import Added, Adder
from gp_rl.pg.agent.acting import Actor
from gp_rl.pg.agent.policy import Policy
from gp_rl.pg.agent.user_network import NetworkFactory
from gp_rl.pg.checkpoint import Store
from gp_rl.pg.config import AUTO, Plan
from gp_rl.pg.history import History
from gp_rl.pg.loop import Loop
from gp_rl.pg.methods.best_policy import Best
from gp_rl.pg.payments import Payments, inherit
from gp_rl.pg.review import Review
from gp_rl.pg.rounds import ITERATIONS_A_ROUND, Stage, settings_to_go_on
from gp_rl.pg.setup import MASKED, Setup
from gp_rl.pg.top import Design, top
from gp_rl.reward_model.model import RewardModel
from gp_rl.rewards.calling import RewardFunction
from gp_rl.rewards.combining import Combination
from gp_rl.rewards.command import scorer_of
from gp_rl.rewards.config import refuse_unless_scoring
from gp_rl.rewards.evaluation import ENVIRONMENT, fresh_episodes, paid_returns
from gp_rl.runs.board import check_board
from gp_rl.runs.callbacks import Callback, asks_to_stop
from gp_rl.runs.checkpoint import read_checkpoint
from gp_rl.runs.export import export_policy
from gp_rl.runs.folder import Metrics, PathLike, RunFolder
from gp_rl.runs.user_code import UserCode, by_name
from gp_rl.seeds import Stream
from gp_rl.settings import function_of

PATIENCE = 100  # iterations, after which `ask` takes it that no new episode is left to ask for


def _of_part(path: str) -> Any:
    return property(attrgetter(path))


class Trainer:
    """Maximises a policy's expected score, E_π[score(episode)], and pays for only a few scores.

    Args:
        env: a Gymnasium id, an Env's class or its name as "module:Class", or a function that
            makes an Env or a VectorEnv.
        reward: None for the environment's own; `reward(episode)`, returning one score, one number
            a step, or a dict of either with named components; or "external" to give those
            through `ask` and `tell`. With `feedback="comparison"` it is `judge(first, second)`.
            This and every other function may be named as "module:name".
        kernel: a function from `Columns` to a GPyTorch kernel.
        out: the run folder, which must be new or empty. Without it nothing is written.
        executor: a `concurrent.futures` executor to call `reward` on, or "ray".
        payments_from: an earlier run folder or ledger, whose scores this run starts with.
        combine: the components' weights by name, or a function of the dict; by default, the sum.
        acquisition: a function from an `EpisodeModel` to a BoTorch acquisition function, which
            then chooses whom `posterior` pays.
        policy: a function from the observation space and a number of outputs to a torch module.
        terms: further `Term`s for `posterior`'s model of the score.
        likelihood: for scores that are no value plus noise: a GPyTorch likelihood, or a function
            from latent values to a torch distribution.
        command: a program in the place of `reward`, as "solver {file}". See `Command`.
        env_options: keywords that the environment is made with.
        **settings: the other fields of `gp_rl.pg.config`, as `gp-rl train --help` lists them.

    Example:
        >>> trainer = gp_rl.Trainer("toy", lambda episode: episode.observations[-1, 0], budget=10)
        >>> action, _ = trainer.learn(2).predict([0.5], best=True)
    """

    plan, scoring = _of_part("_setup.plan"), _of_part("_setup.scoring")
    learning, surrogate = _of_part("_setup.learning"), _of_part("_setup.surrogate")
    device, has_scorer = _of_part("_setup.device"), _of_part("_setup.has_scorer")
    simulator, ledger = _of_part("_setup.slot.env"), _of_part("_payments.ledger")
    metrics, policy = _of_part("_history.metrics"), _of_part("_history.policy")
    agent, estimator = _of_part("_loop.learner.agent"), _of_part("_loop.learner.method")
    last_episodes = _of_part("_loop.last_episodes")

    def __init__(
        self,
        env: EnvSource,
        reward: RewardFunction | str | None = None,
        method: str = Plan.method,
        algo: str = Plan.algo,
        episodes: int | None = None,
        paid: int | str | None = None,
        budget: int | None = None,
        planned_iterations: int | None = None,
        horizon: int | None = None,
        kernel: KernelFactory | str | None = None,
        seed: int = Plan.seed,
        device: str | torch.device = Plan.device,
        out: PathLike | None = None,
        executor: Executor | str | None = None,
        payments_from: PathLike | None = None,
        combine: Combination | None = None,
        acquisition: Callable[..., Any] | str | None = None,
        policy: NetworkFactory | str | None = None,
        terms: Sequence[Any] | str | None = None,
        likelihood: Any = None,
        command: str | None = None,
        env_options: Mapping[str, Any] | None = None,
        **settings: Any,
    ) -> None:
        env, reward = with_options(env, env_options), scorer_of(reward, command)
        settings.update(method=method, algo=algo, paid=paid, budget=budget)
        settings.update({} if episodes is None else {"episodes": episodes})
        settings.update(planned_iterations=planned_iterations, horizon=horizon, seed=seed)
        given = by_name(reward, kernel, combine, acquisition, terms, likelihood, policy)
        store = None if out is None else Store(RunFolder(out))
        if store:
            store.folder.check_unused()
        settings.update(device=device, executor=executor)
        self._assemble(env, UserCode(given), store, settings, Stage())
        self._payments.make_scorer()
        check_board(self.plan.tensorboard, bool(store))
        if payments_from is not None:
            self._setup.check_remembers("uses earlier scores")
            inherit(
                self.ledger,
                payments_from,
                env if isinstance(env, str) else None,
                reward,
                self.policy,
            )

    def _assemble(
        self, env: Any, code: UserCode, store: Store | None, settings: dict[str, Any], stage: Stage
    ) -> None:
        executor = (
            settings.pop("executor") if isinstance(settings.get("executor"), Executor) else None
        )
        self._setup = setup = Setup(
            env, code, settings | {"device": str(settings["device"])}, stage
        )
        self._payments = Payments(setup, store, executor)
        self._history = History(setup, store, self._payments)
        self._loop = Loop(setup, store, self._payments, self._history)
        self._review = Review(self._loop)
        self._predict_rng = np.random.default_rng(setup.seed(Stream.PREDICT))

    @classmethod
    def load(
        cls,
        run_folder: PathLike,
        env: EnvSource | None = None,
        reward: RewardFunction | str | None = None,
        kernel: KernelFactory | str | None = None,
        device: str | torch.device = Plan.device,
        combine: Combination | None = None,
        acquisition: Callable[..., Any] | str | None = None,
        moved: bool = False,
        policy: NetworkFactory | str | None = None,
        terms: Sequence[Any] | str | None = None,
        likelihood: Any = None,
        command: str | None = None,
        trust: bool = False,
        budget: int | None = None,
        rounds: int | None = None,
        planned_iterations: int | None = None,
        **scoring: Any,
    ) -> Self:
        """A run, to act with its last policy or to go on. Only `learn`, `ask` and `tell` write.

        Pass again what was a Python object: `policy` to act, `env` to run episodes, and the rest to
        train. `combine`, `terms` and `likelihood` may change, and so may `workers` and the other
        settings of calling the reward. `moved` says that a function of another name is the same,
        and `trust` that the command which the folder has stored may be run.

        `budget`, `rounds` and `planned_iterations` are new totals for the whole run. Without the
        last, iterations are added at the pace that the run had.
        """
        reward = scorer_of(reward, command)
        folder, self = RunFolder(run_folder), cls.__new__(cls)
        config = folder.config_of("train")
        refuse_unless_scoring(scoring)
        given = by_name(reward, kernel, combine, acquisition, terms, likelihood, policy)
        code, store = UserCode(given, folder, config, moved, trust), Store(folder, config)
        checkpoint = read_checkpoint(folder, device=None)
        totals = {"budget": budget, "rounds": rounds, "planned_iterations": planned_iterations}
        settings, stage = settings_to_go_on(folder, config, checkpoint, totals)
        settings |= {**scoring, "device": device}
        self._assemble(StoredEnv(folder.path, config, env), code, store, settings, stage)
        self._setup.has_scorer = bool(config.get("reward"))
        self._setup.masked = bool(config.get(MASKED))
        self._history.open(store, checkpoint)
        if policy is not None or not config.get("policy"):  # nothing to import, so check it now
            self._acting(best=bool(self._history.best_iteration))
        return self

    def learn(self, iterations: int, callback: Callback | None = None) -> Self:
        """Run that many more iterations, and give each one's metrics to `callback`.

        It returns sooner if `callback` returns False, when external rewards are needed, or when
        the budget is spent and the method cannot go on without payments.
        """
        if whole_number("iterations", iterations, minimum=0):
            with self._loop.session():
                if self.plan.planned_iterations is None:
                    self._setup.plan = replace(self.plan, planned_iterations=iterations)
                self._advance(iterations, callback)
        return self

    def resume(self, callback: Callback | None = None) -> Self:
        """`learn` for what is left of the planned iterations."""
        with self._loop.session():
            if self.plan.planned_iterations is None:
                raise UserError("this run has no planned end, so say how many iterations to add")
            begun = bool(self._loop.open)  # even past the plan, it has been paid for
            self._advance(max(self.plan.planned_iterations - len(self.metrics), begun), callback)
        return self

    def _advance(self, iterations: int, callback: Callback | None) -> None:
        loop, scorer = self._loop, self._payments.scorer
        for _ in range(iterations):
            loop.propose()
            loop.pay()
            if not loop.update() or asks_to_stop(callback, self.metrics[-1]):
                break
        if scorer and self.scoring.asynchronous:
            scorer.pay(self.ledger)
        loop.bring_log_up_to_date()

    def expected_iterations(self) -> int:
        """The planned iterations, or fewer if the budget will not last for them."""
        plan, planned = self.plan, self.plan.planned_iterations or 1
        if self._setup.method.paces_itself or not plan.budget:
            return planned
        return min(planned, math.ceil(plan.budget / int(plan.paid or 1)))

    def ask(self) -> list[Any]:
        """The `Episode`s or `Pair`s that wait for answers. If none do, train until some do.

        It returns none once the budget is spent and the planned iterations are done, and with
        `paid="auto"` at the planned end even if some budget is left.
        """
        if self.scoring.asynchronous:
            raise UserError("an asynchronous run calls its reward itself; use `learn`")
        with (loop := self._loop).session():
            if self.plan.rounds and self.plan.planned_iterations is None:
                planned = ITERATIONS_A_ROUND * self.plan.rounds
                self._setup.plan = replace(self.plan, planned_iterations=planned)
            loop.update()
            for _ in range((self.plan.planned_iterations or 0) + PATIENCE):
                if loop.open or self._finished():
                    break
                loop.propose()
                if not loop.update():
                    break
            loop.bring_log_up_to_date()
        return self.ledger.open_requests()

    def _finished(self) -> bool:
        paced = self.plan.paid == AUTO and self.plan.planned_iterations is not None
        nothing_to_ask = paced or self._payments.budget_is_spent
        return nothing_to_ask and len(self.metrics) >= self.expected_iterations()

    def tell(
        self, episode_id: str, score: Any, correct: bool = False, rater: str | None = None
    ) -> None:
        """Record a score, rewards, components or a verdict. `ask` or `learn` then uses it.

        None, NaN or infinity records a failure, or "cannot tell". Only `correct` replaces an
        earlier answer, but each `rater` may give one of their own.
        """
        self.ledger.take(episode_id, score, correct, self._setup.combiner().check, rater)

    def add(
        self, design: Any, score: Any, feedback: str | None = None, rater: str | None = None
    ) -> str:
        """Record a result that nobody asked for, and return its id. It costs no budget.

        `design` is an `Episode`, or actions or a text that the environment replays; for a
        comparison, a pair of those. `feedback` is the result's kind, by default the run's.
        """
        name = Adder(self._setup, self.ledger, feedback).add(design, score, rater)
        self._loop.keep_ledger()
        return name

    def add_sheet(
        self, path: PathLike, feedback: str | None = None, rater: str | None = None
    ) -> Added:
        """`add` every row of a sheet or, after an error, none. The same again adds nothing."""
        added = Adder(self._setup, self.ledger, feedback).add_sheet(Path(path), rater)
        self._loop.keep_ledger()
        return added

    def top(self, count: int = 10, paid: bool = True) -> list[Design]:
        """The best distinct designs by the model, best first: the scored ones, or else new ones.

        Each has `episode`, `score`, and `predicted` with the 90% interval `low` to `high`. Likely
        failures and broken limits lower the rank. Any `cautions` come with it as warnings.
        """
        designs = top(self._loop, self._review, whole_number("count", count), paid)
        self._warn()
        return designs

    def withdraw(self, episode_id: str) -> None:
        """Take a score back, or give up on an open request. Either counts as failed."""
        self.ledger.fail(episode_id, "withdrawn", correct=True, final=True)

    @property
    def best(self) -> Best | None:
        """What is known of the policy that `best=True` selects. Only `posterior` keeps one.

        It is judged anew if a score or `combine` has changed, and None if there is no estimate.
        Any `cautions` come with it as warnings.
        """
        if best := self._review.best():
            self._warn()
        return best

    @property
    def cautions(self) -> list[str]:
        """Reasons not to rely on the run's figures, each with what to do."""
        return self._review.cautions()

    @property
    def predictions(self) -> list[Metrics]:
        """Those of the log that are for the present `combine`, and whose scores still stand."""
        return self._review.predictions()

    @property
    def reward_model(self) -> RewardModel:
        """What `posterior` has learnt so far. Further training does not change it."""
        return self._review.reward_model()

    def _warn(self) -> None:
        for caution in self.cautions:
            warnings.warn(caution, Caution, stacklevel=3)

    def predict(
        self,
        observation: Observations,
        deterministic: bool = True,
        *,
        best: bool = False,
        state: None = None,
        episode_start: np.ndarray | None = None,
        action_masks: Any = None,
    ) -> tuple[np.ndarray, None]:
        """The action for one observation or a batch of them, as in Stable-Baselines3."""
        rng = None if deterministic else self._predict_rng
        observations, is_batch = self._setup.encoder.as_batch(observation)
        actor, masks = Actor(self._acting(best)), None
        if action_masks is not None:
            masks = actor.masks_for(action_masks, len(self._setup.encoder(observations)), is_batch)
        elif self._setup.masked:
            warnings.warn("without action_masks, the action may be a forbidden one", stacklevel=2)
        _, actions = actor(observations, rng, masks)
        return actions if is_batch else actions[0], None

    def evaluate(
        self,
        episodes: int = 10,
        reward: RewardFunction | str | None = None,
        deterministic: bool = True,
        seed: int = 0,
        best: bool = False,
    ) -> np.ndarray:
        """The returns of fresh episodes: on a run with a scorer, as its model **predicts** them.

        Only a `reward` passed here is called, once an episode and outside the budget.
        `reward="environment"` takes the environment's own, as a run without a scorer does.
        """
        act, horizon = Actor(self._acting(best)), self.plan.horizon
        if own := reward == ENVIRONMENT or (reward is None and not self.has_scorer):
            self._setup.slot.check(own_reward=True)
        elif reward is not None:
            reward = function_of("reward", reward)
        rolled, returns = fresh_episodes(
            self.simulator, act, episodes, deterministic, seed, horizon
        )
        if own:
            return returns
        if reward is not None:
            return paid_returns(reward, rolled, self._setup.combiner())
        model = self._review.reward_model(
            ". Pass the scorer as reward or --reward, at one call an episode; or 'environment' "
            "for the environment's own reward"
        )
        self._warn()
        return model.predict(rolled).mean

    def export(self, path: PathLike, best: bool = False) -> None:
        """Write `predict` as a .pt2 file, which plain PyTorch runs on a batch of observations.

        If the environment has action masks, a batch of those is its second input.
        """
        policy = deepcopy(self._acting(best))
        export_policy(path, policy.encoder.space, policy, policy.actions, self._setup.masked)

    def _acting(self, best: bool) -> Policy:
        if best and not self._history.best_iteration:
            raise UserError("only a `posterior` run with a finished iteration has a best policy")
        return self._history.best_policy if best else self.policy

    def close(self) -> None:
        """Close the environments, the workers and the ledger's file."""
        for part in (self._setup.slot, self._payments.scorer, self._loop.store):
            if part:
                part.close()
