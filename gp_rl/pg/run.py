"""A training run's parts: making them, saving them, and bringing them back after a stop."""

import math
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, fields, replace
from functools import cached_property, partial
from itertools import pairwise
from typing import Any, Self

import torch

from gp_rl.compute.devices import resolve_device
from gp_rl.envs.making import EnvSource, make_simulator
from gp_rl.envs.slot import EnvSlot, StoredEnv
from gp_rl.envs.spaces import ObservationEncoder, actions_of
from gp_rl.episodes import Episodes
from gp_rl.errors import UserError, look_up
from gp_rl.kernels import KernelFactory
from gp_rl.nets.layers import seeded
from gp_rl.pg.agent.losses import ALGORITHMS
from gp_rl.pg.agent.policy import Policy
from gp_rl.pg.agent.update import Agent
from gp_rl.pg.checkpoint import CHECKPOINT, Proposal, Store
from gp_rl.pg.config import Plan, configure
from gp_rl.pg.controller import Controller
from gp_rl.pg.methods import METHODS
from gp_rl.pg.methods.base import Context, Estimator
from gp_rl.pg.payments import Basis, Intake, inherit
from gp_rl.pg.setup import paid_per_iteration, refusal_of_scores
from gp_rl.rewards.calling import RewardFunction
from gp_rl.rewards.combining import Combination, Combiner, weights_in
from gp_rl.rewards.config import Scoring
from gp_rl.rewards.database import DONE
from gp_rl.rewards.ledger import Ledger
from gp_rl.rewards.scoring import Scorer
from gp_rl.runs import user_code as sources
from gp_rl.runs.board import check_board, tensorboard_log
from gp_rl.runs.folder import BEST_POLICY, POLICY, Metrics, PathLike, RunFolder
from gp_rl.runs.goals import EARLIER, logged_with_other_weights, with_goal_ended
from gp_rl.seeds import Stream, derive_seeds
from gp_rl.settings import function_of

EXTERNAL = "external"


class Run(Controller):
    def __init__(
        self,
        env: EnvSource | StoredEnv,
        reward: RewardFunction | str | None = None,
        method: str = Plan.method,
        algo: str = Plan.algo,
        episodes: int = Plan.episodes,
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
        **settings: Any,
    ) -> None:
        self._executor = executor if isinstance(executor, Executor) else None
        settings.update(method=method, algo=algo, episodes=episodes, paid=paid, budget=budget)
        settings.update(planned_iterations=planned_iterations, horizon=horizon, seed=seed)
        settings.update(device=str(device), executor=None if self._executor else executor)
        plan, self.scoring, self.learning, self.surrogate = configure(settings)
        self._method = look_up("method", method, METHODS)
        plan = replace(plan, paid=paid_per_iteration(plan, self._method))
        if self.surrogate.selector is None:
            self.surrogate = replace(self.surrogate, selector=self._method.default_selector)
        if (self.scoring.asynchronous or payments_from) and not self._method.remembers:
            raise UserError(f"only 'posterior' uses late or earlier scores, not {method!r}")
        self._check_combine(combine, reward)
        if acquisition is not None and not self._method.takes_acquisition:
            raise UserError(f"only 'posterior' takes an acquisition function, not {method!r}")
        self.plan, self.has_scorer = plan, reward is not None
        self._first_ledger = Ledger.in_memory(refusal_of_scores(plan, self._method))
        given = reward, kernel, combine, acquisition
        self._given: dict[str, Any] = dict(zip(sources.NAMES, given, strict=True))
        self._refusals: dict[str, str] = {}  # why a loaded run cannot train as it is
        self._config: dict[str, Any] = {}  # that of the folder, once it has been read
        self.scorer = self._make_scorer(reward)
        if out is not None:
            RunFolder(out).check_unused()
        check_board(plan.tensorboard, out is not None)

        self._slot = slot = EnvSlot(env, partial(make_simulator, width=plan.episodes))
        if not isinstance(env, StoredEnv):
            slot.check(own_reward=reward is None)
        self._encoder = ObservationEncoder(slot.spaces.observation)
        widths = pairwise([self._encoder.size, *self.learning.hidden])
        self.device = resolve_device(plan.device, sum(map(math.prod, widths)))
        self.store = None if out is None else Store(RunFolder(out), self.device, exists=False)
        super().__init__(slot, self._start_afresh(), plan)
        if payments_from is not None:
            name = env if isinstance(env, str) else None
            inherit(self._first_ledger, payments_from, name, reward, self.policy)
        self.last_episodes: Episodes | None = None
        self._session = ExitStack()
        self._board: Callable[[int, Metrics], None] | None = None

    @staticmethod
    def _check_combine(combine: Any, reward: Any) -> None:
        if combine is not None and reward is None:
            raise UserError("the environment's own reward has no components to combine")

    def _make_scorer(self, reward: RewardFunction | str | None) -> Scorer | None:
        if reward is None or reward == EXTERNAL:
            return None
        if not (isinstance(reward, str) or callable(reward)):
            raise UserError(f'reward must be None, "external" or a function, not {reward!r}')
        function = function_of("reward", reward)
        late, budget = self._method.remembers, self.plan.budget
        return Scorer(function, self.scoring, self._executor, late, budget, self.combiner)

    @property
    def reward(self) -> Any:
        return self._given["reward"]

    @property
    def combiner(self) -> Combiner:
        if "combine" in self._refusals:
            raise UserError(self._refusals["combine"])
        return Combiner(self._given["combine"], refusal_of_scores(self.plan, self._method))

    def _start_afresh(self) -> Policy:
        """Make all that learns, as it is before the first iteration."""
        encoder, actions = self._encoder, actions_of(self._slot.spaces.action)
        with seeded(self._seed(Stream.AGENT, 0)):
            self.policy = policy = Policy(encoder, actions, self.learning).to(self.device)
            algorithm, clocks = ALGORITHMS[self.plan.algo], self._method.critic_clocks
            self.agent = Agent(policy, algorithm, self.learning, clocks)
        acquisition = self._given["acquisition"]
        acquisition = None if acquisition is None else function_of("acquisition", acquisition)
        self.estimator, self.intake = self._new_estimator(acquisition), self._new_intake()
        self._basis = Basis({}, {}, 0)  # of the log's last row
        self._proposal: Proposal | None = None
        self._stored: Proposal | None = None  # one from before a stop
        self._torn = False  # whether the parts are not those of the folder's checkpoint
        return policy

    def _new_estimator(self, acquisition: Callable[..., Any] | None = None) -> Estimator:
        if "kernel" in self._refusals:
            raise UserError(self._refusals["kernel"])
        settings = self.learning, self.surrogate, self.combiner, acquisition
        with seeded(self._seed(Stream.ESTIMATOR, 0)):
            return self._method(Context(self._given["kernel"], self.policy, *settings))

    def _new_intake(self) -> Intake:
        return Intake(self.plan.feedback, self._method.remembers, self.combiner)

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
        **scoring: Any,
    ) -> Self:
        """A run, to act with its last policy or to go on. Only `learn`, `ask` and `tell` write.

        To run episodes, pass again `env` if it was a function; to train, whatever else was one.
        `combine` may change, and so may `workers`, `executor` and the other settings of calling
        the reward. `moved` says that a `reward` or `kernel` of another name is the same one.
        """
        folder = RunFolder(run_folder)
        config = folder.config_of("train")
        if fixed := sorted(scoring.keys() - {field.name for field in fields(Scoring)}):
            raise UserError(f"{fixed[0]!r} is no setting that a run can change on the way")
        settings = {**config["settings"], **scoring, "device": device, "tensorboard": False}
        run = cls(StoredEnv(folder.path, config, env), reward, kernel=kernel, **settings)
        run.plan = replace(run.plan, tensorboard=config["settings"].get("tensorboard", False))
        run.store, run._torn, run._config = Store(folder, run.device, exists=True), True, config
        given = run._given | {"combine": combine, "acquisition": acquisition}
        run._given, run.scorer = sources.recover(config, given), None
        run._refusals = sources.refusals(config, run._given, folder.path, moved)
        run.has_scorer, run.metrics = bool(config.get("reward")), run.store.finished_metrics()
        if outline := run.store.outline():
            with run.store.damage_in(CHECKPOINT):
                run._basis = Basis.of(outline)
        try:
            if run.metrics or folder.stamp(POLICY):
                run.policy.load_state_dict(folder.policy())
            if run._best_iteration:
                run._best_policy.load_state_dict(folder.policy(BEST_POLICY))
        except RuntimeError as error:
            raise UserError(f"the policy in {folder.path} does not fit: {error}") from error
        return run

    @property
    def ledger(self) -> Ledger:
        """In memory until the run folder is made, with the first requests."""
        return self._stored_ledger if self.store and self.store.exists else self._first_ledger

    @cached_property
    def _stored_ledger(self) -> Ledger:
        assert self.store is not None
        return self.store.open_ledger()

    @contextmanager
    def _training(self) -> Iterator[None]:
        """Holds the folder's lock, and first catches up with the folder if need be."""
        for name, refusal in self._refusals.items():
            if name != sources.OTHER_REWARD or self.ledger.ids(DONE):
                raise UserError(refusal)
        self._refusals = {}
        self.scorer = self.scorer or self._make_scorer(self.reward)
        if self.scoring.asynchronous and not self.scorer:
            raise UserError("asynchronous needs a reward function")
        check_board(self.plan.tensorboard, bool(self.store))
        self._board = None
        with self._session:
            if self.store and self.store.exists:
                self.ledger.last_iteration()  # a folder that cannot go on gets no lock file
                self._session.enter_context(self.store.folder.locked())
                self.store.check_current()
                self._catch_up(self.store)
            try:
                yield
            finally:
                if self.scorer:
                    self.scorer.abandon()

    @torch.no_grad()
    def _catch_up(self, store: Store) -> None:
        """Nothing is written until all has been read and found whole."""
        torn = self._torn
        if torn:
            self._restore(store)
        if not self._proposal:
            iteration, stored = len(self.metrics) + 1, store.proposal()
            self._stored = stored if stored and stored.iteration == iteration else None
            if self.ledger.last_iteration() >= iteration + bool(self._stored):
                raise UserError(f"{store.folder.path} is damaged: its ledger is ahead of the rest")
        if torn:
            self._keep_sources(store.folder)
            self._save_policies(store.folder, best=bool(self._best_iteration))
            store.folder.replace_log(self.metrics)
        self._torn = False

    def _keep_sources(self, folder: RunFolder) -> None:
        """Write to the config what `load` was given, so that the next `load` need not be."""
        self._config = config = folder.config()
        changes, new_goal = sources.changes(config, self._given), self._has_new_goal(self._basis)
        noted = self._basis.goals != len(config.get(EARLIER, []))
        if "combine" in changes or (new_goal and not noted):
            self._check_combine(self._given["combine"], self.reward)
            self.intake.rehearse(self.ledger)
            config = with_goal_ended(config, len(self.metrics), same_name="combine" not in changes)
        config = {"spaces": self._slot.spaces.to_json()} | config | changes
        if config != self._config:
            folder.write_config(config)
        self._config = config
        self.intake.restore(self._basis, new_goal)

    def _has_new_goal(self, basis: Basis, may_import: bool = True) -> bool:
        """Whether `combine` is another than the estimates of `basis` were made for."""
        config, combine = self._config, self._given["combine"]
        if not config or combine is None:
            return False
        if basis.goals != len(config.get(EARLIER, [])):
            return True
        if sources.changes(config, {"combine": combine}):
            return True
        if weights := weights_in(combine):
            return not basis.totals and logged_with_other_weights(self.metrics, weights)
        at_hand = callable(combine) or combine.partition(":")[0] in sys.modules
        unchecked = self._torn and (may_import or at_hand)
        return unchecked and self._new_intake().combines_otherwise(self.ledger, basis)

    def _restore(self, store: Store) -> None:
        self.ledger.check()
        state, metrics, acting = store.checkpoint(), store.finished_metrics(), self.policy
        self._start_afresh()
        self._torn, restored, self.policy = True, self.policy, acting  # until all is known to fit
        if state:
            self._take_checkpoint(store, state)
        self.policy, self.metrics = restored, metrics

    def _take_checkpoint(self, store: Store, state: dict[str, Any]) -> None:
        with store.damage_in(CHECKPOINT):
            self.plan = replace(self.plan, planned_iterations=state["planned_iterations"])
            self.agent.policy_descent.restore(state["policy"])
            self.agent.critic_descent.restore(state["critic"])
            self._best_policy.load_state_dict(state["best_policy"])
            self._basis = Basis.of(state)
            self.estimator.restore(state["method"], list(map(self.ledger.episode, state["taken"])))

    def _save_proposal(self, proposal: Proposal) -> None:
        if self.store:
            self._make_folder(self.store)
            self.store.save_proposal(proposal)

    def _make_folder(self, store: Store) -> None:
        """As late as can be, so that a run that is refused leaves nothing."""
        if not store.exists:
            groups = self.plan, self.scoring, self.learning, self.surrogate
            settings = {name: value for group in groups for name, value in asdict(group).items()}
            config: dict[str, Any] = {"command": "train"}
            for name, source in {"env": self._slot.source, **self._given}.items():
                config |= sources.entry(name, source)
            config |= {"spaces": self._slot.spaces.to_json(), "settings": settings}
            store.create(config, self._first_ledger)
            self._session.enter_context(store.folder.locked())
            self._save_policies(store.folder, best=False)

    def _save_iteration(self) -> None:
        self._basis = self._present_basis()
        if not self.store:
            return
        self._make_folder(self.store)
        folder, iteration = self.store.folder, len(self.metrics)
        self._save_policies(folder, best=self._best_iteration == iteration)
        folder.log(self.metrics[-1], durable=True)
        if self.plan.tensorboard:
            board = self._board or self._session.enter_context(
                tensorboard_log(folder.path, iteration)
            )
            board(iteration, self.metrics[-1])
            self._board = board
        self.store.save_checkpoint(iteration, self._snapshot())

    def _save_revision(self) -> None:
        """After the log's last row was brought up to date."""
        self._basis = self._present_basis()
        if self.store:
            self.store.folder.replace_log(self.metrics)
            self.store.save_checkpoint(len(self.metrics), self._snapshot())

    def _present_basis(self) -> Basis:
        goals = len(self._config.get(EARLIER, []))
        return Basis(dict(self.intake.taken), dict(self.intake.totals), goals)

    def _snapshot(self) -> dict[str, Any]:
        return {
            "planned_iterations": self.plan.planned_iterations,
            "policy": self.agent.policy_descent.snapshot(),
            "critic": self.agent.critic_descent.snapshot(),
            "best_policy": self._best_policy.state_dict(),
            **self._present_basis()._asdict(),
            "method": self.estimator.snapshot(),
        }

    def _save_policies(self, folder: RunFolder, best: bool) -> None:
        folder.save_policy(self.policy.state_dict())
        if best:
            folder.save_policy(self._best_policy.state_dict(), BEST_POLICY)

    def close(self) -> None:
        """Close the environments, the workers and the ledger's file."""
        super().close()
        if self.scorer:
            self.scorer.close()
        if (ledger := vars(self).pop("_stored_ledger", None)) is not None:
            ledger.close()

    def _seed(self, stream: Stream, iteration: int) -> int:
        return derive_seeds(self.plan.seed, stream, iteration)[0]
