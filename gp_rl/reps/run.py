"""An agent with its environment, its scorer and its run folder: made, saved and loaded."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import asdict, replace
from typing import Any, Self

import gymnasium as gym

from gp_rl.compute.devices import resolve_device
from gp_rl.envs import TASK_IDS
from gp_rl.envs.slot import EnvSlot, StoredEnv
from gp_rl.errors import UserError, whole_number
from gp_rl.kernels import KernelFactory
from gp_rl.pg.rounds import check_budget
from gp_rl.pg.status import STEPPED
from gp_rl.reps.config import Paying, Search, configure, from_scores, migrated
from gp_rl.reps.environment import Plant, declared, single_env
from gp_rl.reps.scored_agent import ScoredAgent
from gp_rl.reps.scores import Scores
from gp_rl.reps.store import Store
from gp_rl.rewards.calling import RewardFunction
from gp_rl.rewards.command import scorer_of
from gp_rl.rewards.config import Scoring, refuse_unless_scoring
from gp_rl.rewards.labels import entry_of, has_label, label
from gp_rl.rewards.ledger import Ledger
from gp_rl.runs.board import check_board, tensorboard_log
from gp_rl.runs.consent import SOLVER
from gp_rl.runs.folder import LEDGER, Metrics, PathLike, RunFolder
from gp_rl.runs.user_code import UserCode, config_of_scores
from gp_rl.settings import OPTIONAL

KERNEL = ("kernel", "kernel_id")  # in config.json


class Run(ScoredAgent):
    mode: str

    def __init__(
        self,
        env: Plant | StoredEnv,
        seed: int = Search.seed,
        kernel: KernelFactory | str | None = None,
        out: PathLike | None = None,
        reward: RewardFunction | str | UserCode | None = None,
        command: str | None = None,
        planned_rollouts: int | None = None,
        **settings: Any,
    ) -> None:
        settings["device"] = str(resolve_device(str(settings.get("device", Search.device))))
        search, paying, scoring = configure(settings | {"seed": seed})
        self.planned_rollouts = OPTIONAL.check("planned_rollouts", planned_rollouts)
        code = (
            reward
            if isinstance(reward, UserCode)
            else UserCode({"reward": scorer_of(reward, command)})
        )
        pays = code.has("reward") or paying.budget or paying.feedback != Paying.feedback
        if not pays and (paying, scoring) != (Paying(), Scoring()):
            raise UserError(
                "those settings are for learning from scores; give a reward or a budget"
            )
        home = None if out is None else RunFolder(out)
        if home and not isinstance(env, StoredEnv):
            home.check_unused()
        check_board(search.tensorboard, bool(home))
        self._slot = slot = EnvSlot(env, single_env)
        if isinstance(env, StoredEnv):  # loaded: the settings already hold the task's defaults
            self.sources = {name: env.config.get(name) for name in ("env", "env_id")}
        else:
            slot.check(own_reward=not code.has("reward"))
            search, spec = declared(search, self.env), self.env.spec
            self.sources = {"env": spec.id if spec else label(self.env.unwrapped)}
        if slot.source is not None:
            name = slot.source if isinstance(slot.source, str) else None
            self.sources["env_id"] = name and TASK_IDS.get(name, name)
        self.sources |= entry_of("kernel", kernel)
        super().__init__(*slot.spaces, kernel, from_scores(search, self.exact) if pays else search)
        self.metrics: list[Metrics] = []
        self.stepped = isinstance(env, tuple)  # whether its episodes come through `update`
        self._paying_settings = asdict(paying) | asdict(scoring) if pays else {}
        if pays:
            run = home.path if home else None
            self._scores = Scores(slot.spaces, code, self._settings(), run, search.max_window)
            if not isinstance(env, StoredEnv):
                self._scores.get_ready()
        self._store = Store(home, self._scores)
        self._board: Callable[[int, Metrics], None] | None = None
        self._saved = -math.inf  # when

    @property
    def env(self) -> gym.Env:
        """A loaded learner makes it when it is first needed."""
        return self._slot.env

    @property
    def folder(self) -> RunFolder | None:
        """The one that it keeps up to date."""
        return self._store.home

    @property
    def pays(self) -> bool:
        """Whether it learns from scores."""
        return self._scores is not None

    @property
    def has_scorer(self) -> bool:
        return bool(self._scores and self._scores.has_scorer)

    @property
    def ledger(self) -> Ledger:
        return self._paying().ledger

    def close(self) -> None:
        """Close the environment, the workers and the ledger's file."""
        self._slot.close()
        if self._scores:
            self._scores.close()

    def save(self, run_folder: PathLike) -> None:
        """Write the whole learner: to a new folder, or one that it wrote or was loaded from."""
        with self._holding(folder := RunFolder(run_folder)):
            self._store.write(folder, self.metrics, self._state())

    @contextmanager
    def _session(self) -> Iterator[None]:
        """All learning that is written down happens inside one."""
        if self._scores:
            self._scores.get_ready()
        with ExitStack() as stack:
            if folder := self.folder:
                stack.enter_context(self._holding(folder))
                if self.search.tensorboard:
                    check_board(True, True)
                    first = len(self.metrics) + (not self.stepped)
                    self._board = stack.enter_context(tensorboard_log(folder.path, first))
            yield

    @contextmanager
    def _holding(self, folder: RunFolder) -> Iterator[None]:
        """Lock the run folder. It is created or, if it is ours, its config brought up to date."""
        if not self._store.knows(folder):
            config: dict[str, Any] = {"command": "reps", "mode": self.mode, **self.sources}
            config |= {"planned_rollouts": self.planned_rollouts, "settings": self._settings()}
            self._store.create(folder, self._updated(config), self.metrics, self._state())
        with folder.locked():
            self._store.check(folder)
            self._update_config(folder)
            yield

    def _settings(self) -> dict[str, Any]:
        return asdict(self.search) | self._paying_settings

    def _update_config(self, folder: RunFolder) -> None:
        if (new := self._updated(config := folder.config())) != config:
            folder.write_config(new)

    def _updated(self, config: dict[str, Any]) -> dict[str, Any]:
        """`config` with what may change while a run goes on."""
        config = config | {"spaces": self._slot.spaces.to_json()}
        config |= {name: self.sources[name] for name in KERNEL}
        if scores := self._scores:
            changes = scores.code.changes(config).items()
            config |= {
                name: value for name, value in changes if name in ("reward", "reward_id", SOLVER)
            }
            config |= {"planned_rollouts": self.planned_rollouts, STEPPED: self.stepped}
            config["settings"] = config["settings"] | {"budget": scores.plan.budget}
        return config

    def _checkpoint(self) -> None:
        if folder := self.folder:
            self._update_config(folder)
            self._store.write(folder, self.metrics, self._state())
            self._saved = time.monotonic()

    @classmethod
    def load(
        cls,
        run_folder: PathLike,
        env: Plant | None = None,
        kernel: KernelFactory | str | None = None,
        resume: bool = False,
        device: str = Search.device,
        moved: bool = False,
        reward: RewardFunction | str | None = None,
        command: str | None = None,
        trust: bool = False,
        budget: int | None = None,
        planned_rollouts: int | None = None,
        **scoring: Any,
    ) -> Self:
        """The learner as it was saved. Pass again a `kernel` that was no name and, to go on, such
        an `env` or `reward`.

        With `resume`, `learn` goes on writing to the run folder. A run from scores always does,
        since its ledger is there. `moved` says that a `kernel` or `reward` of another name is the
        same one, and `trust` that the command which the folder has stored may be run. `budget` and
        `planned_rollouts` are new totals for the whole run. `workers` and the other settings of
        calling the reward may change.
        """
        folder = RunFolder(run_folder)
        config = folder.config_of("reps")
        if config.get("mode") != cls.mode:
            raise UserError(f"{folder.path} has mode {config.get('mode')!r}, not {cls.mode!r}")
        kernel = UserCode({"kernel": kernel}, folder, config, moved)["kernel"]
        refuse_unless_scoring(scoring)
        settings = {
            **migrated(config["settings"]),
            **scoring,
            "device": device,
            "tensorboard": False,
        }
        given, planned = scorer_of(reward, command), config.get("planned_rollouts")
        if pays := "reward" in config:
            given = UserCode({"reward": given}, folder, config_of_scores(folder), moved, trust)
            settings["budget"], planned = _replanned(folder, config, budget)
        elif given is not None or budget is not None or scoring:
            raise UserError(
                f"{folder.path} takes the environment's own reward, and calls no function"
            )
        learner = cls(
            StoredEnv(folder.path, config, env),
            kernel=kernel,
            out=folder.path if resume or pays else None,
            reward=given,
            planned_rollouts=planned if planned_rollouts is None else planned_rollouts,
            **settings,
        )
        if not isinstance(kernel, str) and has_label(kernel, config.get("kernel")):
            # Keep the importable name under which the run knew this kernel.
            learner.sources |= {name: config.get(name) for name in KERNEL}
        board = config["settings"].get("tensorboard", False)
        check_board(board and resume, True)
        learner.search = replace(learner.search, tensorboard=board)
        learner.stepped = bool(config.get(STEPPED))
        try:
            learner.metrics, state = learner._store.read(folder)
            if state is not None:
                learner._restore(state)
        except UserError:
            raise
        except (LookupError, RuntimeError, TypeError, ValueError) as error:
            raise UserError(f"the learner in {folder.path} does not fit: {error!r}") from error
        return learner


def _replanned(
    folder: RunFolder, config: dict[str, Any], budget: int | None
) -> tuple[int | None, int | None]:
    """The budget and the planned roll-outs. A raised budget adds roll-outs at the old pace."""
    old, planned = config["settings"].get("budget"), config.get("planned_rollouts")
    if budget is None or budget == old:
        return old, planned
    with closing(Ledger.open(folder.path / LEDGER)) as ledger:
        check_budget(whole_number("budget", budget), ledger.spent())
    if planned and old and budget > old:
        planned = max(planned, len(folder.metrics())) + math.ceil((budget - old) * planned / old)
    return budget, planned
