"""The batch and the online learner: an agent with its environment and its run folder."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, replace
from itertools import count
from pathlib import Path
from typing import Any, Self

import gymnasium as gym
import numpy as np
import torch
from gymnasium.vector import VectorEnv

from gp_rl.compute.devices import resolve_device
from gp_rl.envs import TASK_IDS
from gp_rl.envs.making import EnvSource, make_env, with_spaces
from gp_rl.envs.rollout import check_cap
from gp_rl.envs.simulators import SeparateEnvs, reset_env, step_env
from gp_rl.envs.slot import EnvSlot, StoredEnv
from gp_rl.errors import UserError, blame, whole_number
from gp_rl.kernels import KernelFactory
from gp_rl.reps.agent import Agent
from gp_rl.reps.config import RANDOM_ROLLOUTS, Search, migrated
from gp_rl.reps.export import PolicyMean
from gp_rl.rewards.calling import RewardFunction
from gp_rl.rewards.combining import Combiner
from gp_rl.rewards.evaluation import ENVIRONMENT, fresh_episodes, paid_returns
from gp_rl.rewards.labels import entry_of, has_label, label, mismatch
from gp_rl.rewards.results import as_floats
from gp_rl.runs.board import check_board, tensorboard_log
from gp_rl.runs.callbacks import Callback, asks_to_stop
from gp_rl.runs.export import export_policy
from gp_rl.runs.folder import AGENT, CONFIG, Metrics, PathLike, RunFolder
from gp_rl.seeds import Stream
from gp_rl.settings import refuse_unknown

KERNEL = ("kernel", "kernel_id")  # in config.json
CHECKPOINT_SECONDS = 5.0  # writing the state takes as long as a short roll-out


class Learner(Agent):
    """Kernel REPS on a Gymnasium environment with Box actions. `OnlineREPS` lists the arguments."""

    mode: str

    def __init__(
        self,
        env: EnvSource | gym.Env | StoredEnv,
        seed: int = Search.seed,
        kernel: KernelFactory | str | None = None,
        out: PathLike | None = None,
        **settings: Any,
    ) -> None:
        refuse_unknown(settings, (Search,), "reps")
        settings["device"] = str(resolve_device(str(settings.get("device", Search.device))))
        search = Search(seed, **settings)
        self.folder = None if out is None else RunFolder(out)
        if self.folder:
            self.folder.check_unused()
        check_board(search.tensorboard, bool(self.folder))
        self._slot = slot = EnvSlot(env, _single_env)
        if isinstance(env, StoredEnv):  # loaded: the settings already hold the task's defaults
            self.sources = {name: env.config.get(name) for name in ("env", "env_id")}
        else:
            slot.check(own_reward=True)
            search, spec = _declared(search, self.env), self.env.spec
            self.sources = {"env": spec.id if spec else label(self.env.unwrapped)}
        if slot.source is not None:
            name = slot.source if isinstance(slot.source, str) else None
            self.sources["env_id"] = name and TASK_IDS.get(name, name)
        self.sources |= entry_of("kernel", kernel)
        super().__init__(*slot.spaces, kernel, search)
        self.metrics: list[Metrics] = []
        self.planned_rollouts: int | None = None
        self._stamps: dict[Path, tuple[int, ...]] = {}  # to notice another learner's saves

    @property
    def env(self) -> gym.Env:
        """A loaded learner makes it when it is first needed."""
        return self._slot.env

    def learn(self, rollouts: int, callback: Callback | None = None) -> Self:
        """Run that many more episodes. `callback` gets each one's metrics, and False stops."""
        if not whole_number("rollouts", rollouts, minimum=0):
            return self
        self._slot.check(own_reward=True)
        self.planned_rollouts = self.planned_rollouts or len(self.metrics) + rollouts
        with self._recording() as record:
            for _ in range(rollouts):
                self.metrics.append(self._roll_out())
                record(self.metrics[-1])
                if asks_to_stop(callback, self.metrics[-1]):
                    break
        return self

    def resume(self, callback: Callback | None = None) -> Self:
        """`learn` for what is left of the roll-outs that the first `learn` call asked for."""
        return self.learn(max((self.planned_rollouts or 0) - len(self.metrics), 0), callback)

    @contextmanager
    def _recording(self) -> Iterator[Callable[[Metrics], None]]:
        """Holds the run folder, and yields the function that keeps it up to date."""
        if not (folder := self.folder):
            yield lambda metrics: None
            return
        self._claim(folder)
        with folder.locked(), ExitStack() as stack:
            self._write(folder)
            saved, board = time.monotonic(), None
            if self.search.tensorboard:
                board = stack.enter_context(tensorboard_log(folder.path, len(self.metrics) + 1))

            def record(metrics: Metrics) -> None:
                nonlocal saved
                folder.log(metrics)
                if board:
                    board(metrics["rollout"], metrics)
                if time.monotonic() - saved > CHECKPOINT_SECONDS:
                    self._write(folder)
                    saved = time.monotonic()

            yield record
            self._write(folder)

    def _roll_out(self) -> Metrics:
        started, total, horizon = time.perf_counter(), 0.0, self.search.horizon
        self._end_episode()  # in case `update` calls left one unfinished
        number = self.clock.episodes + 1
        rng = np.random.default_rng(self._seed(Stream.ACTIONS, number))
        with blame("the environment's reset failed"):
            observation = reset_env(self.env, self._seed(Stream.RESETS, number))
        for elapsed in count(1):
            row = self.encoder.one(observation)
            action = self._explore(row, rng)
            with blame("the environment's step failed"):
                observation, reward, terminated, truncated = step_env(self.env, action)
            truncated = truncated or elapsed == horizon
            self._update(row, action, reward, observation, terminated, truncated)
            total += np.asarray(as_floats(reward)).item()
            if terminated or truncated:
                break
            check_cap(str(number), elapsed, horizon)
        metrics = {
            "rollout": len(self.metrics) + 1,
            "env_steps": self.clock.steps,
            "mean_reward": total / elapsed,
            "return": total,
        }
        if self.solution:
            metrics["divergence"] = float(self.solution.weighting.divergence)
            metrics["action_noise"] = float(np.sqrt(self.solution.policy.base_variance().mean()))
        return metrics | {"seconds": time.perf_counter() - started}

    def evaluate(
        self,
        episodes: int = 10,
        reward: RewardFunction | str | None = None,
        deterministic: bool = True,
        seed: int = 0,
    ) -> np.ndarray:
        """The returns of fresh episodes, which teach the learner nothing."""
        simulator, horizon = SeparateEnvs(self.env, lambda: self.env, 1), self.search.horizon
        rolled, own = fresh_episodes(simulator, self._act, episodes, deterministic, seed, horizon)
        if reward is None or reward == ENVIRONMENT:
            return own
        return paid_returns(reward, rolled, Combiner())

    def export(self, path: PathLike) -> None:
        """Write `predict` as a .pt2 file, which plain PyTorch runs on a batch of observations."""
        if self.solution is None:
            raise UserError("nothing is learnt yet, so there is no policy to export")
        export_policy(path, self.encoder.space, PolicyMean(self.solution), self.actions)

    def close(self) -> None:
        """Close the environment."""
        self._slot.close()

    def save(self, run_folder: PathLike) -> None:
        """Write the whole learner: to a new folder, or one that it wrote or was loaded from."""
        self._claim(folder := RunFolder(run_folder))
        with folder.locked():
            self._write(folder)

    def _claim(self, folder: RunFolder) -> None:
        """Create the run folder, or bring the config of one that is ours up to date."""
        kept = {"spaces": self._slot.spaces.to_json()}
        if folder.path.resolve() not in self._stamps or not folder.stamp(CONFIG):
            config: dict[str, Any] = {"command": "reps", "mode": self.mode, **self.sources, **kept}
            config |= {"planned_rollouts": self.planned_rollouts, "settings": asdict(self.search)}
            folder.create(config, lambda: self._write(folder, first=True))
            return
        config = folder.config()
        if (new := config | kept | {name: self.sources[name] for name in KERNEL}) != config:
            folder.write_config(new)

    def _write(self, folder: RunFolder, first: bool = False) -> None:
        if not first and self._stamps[folder.path.resolve()] != folder.stamp(AGENT):
            raise UserError(f"another learner has saved to {folder.path} since; choose another")
        # The log first: `load` drops the lines that the state does not know of.
        folder.replace_log(self.metrics)
        state = {**self._state(), "rollouts": np.array(len(self.metrics))}
        folder.save_policy({name: torch.tensor(array) for name, array in state.items()}, AGENT)
        self._stamps[folder.path.resolve()] = folder.stamp(AGENT)

    @classmethod
    def load(
        cls,
        run_folder: PathLike,
        env: EnvSource | gym.Env | None = None,
        kernel: KernelFactory | str | None = None,
        resume: bool = False,
        device: str = Search.device,
        moved: bool = False,
    ) -> Self:
        """The learner as it was saved. Pass again a `kernel` that was no name and, to run
        episodes, such an `env`.

        With `resume`, `learn` goes on writing to the run folder. `moved` says that a `kernel` of
        another name is the same one.
        """
        folder = RunFolder(run_folder)
        config = folder.config_of("reps")
        if config.get("mode") != cls.mode:
            raise UserError(f"{folder.path} has mode {config.get('mode')!r}, not {cls.mode!r}")
        kernel = config.get("kernel_id") if kernel is None else kernel
        if config.get("kernel") and kernel is None:
            raise UserError(f"{folder.path} used the kernel {config['kernel']}; pass it as kernel")
        if kernel is not None and not config.get("kernel"):
            raise UserError(f"{folder.path} used the default kernel; pass none")
        if not (moved or has_label(kernel, config.get("kernel") or None)):
            raise UserError(mismatch("kernel", folder.path, config["kernel"], kernel))
        settings = {**migrated(config["settings"]), "device": device, "tensorboard": False}
        learner = cls(StoredEnv(folder.path, config, env), kernel=kernel, **settings)
        if not isinstance(kernel, str) and has_label(kernel, config.get("kernel")):
            # Keep the importable name under which the run knew this kernel.
            learner.sources |= {name: config.get(name) for name in KERNEL}
        board = config["settings"].get("tensorboard", False)
        check_board(board and resume, True)
        learner.search = replace(learner.search, tensorboard=board)
        learner.folder = folder if resume else None
        learner.planned_rollouts = config.get("planned_rollouts")
        learner._stamps[folder.path.resolve()] = folder.stamp(AGENT)
        state = {name: tensor.numpy().copy() for name, tensor in folder.policy(AGENT).items()}
        metrics = folder.metrics()
        try:
            learner._restore(state)
            learner.metrics = metrics[: int(state["rollouts"])]
        except (KeyError, RuntimeError, TypeError, ValueError) as error:
            raise UserError(f"the learner in {folder.path} does not fit: {error!r}") from error
        return learner


class OnlineREPS(Learner):
    """Algorithm 2 of Chen, Poupart and Geng 2016: every transition changes the policy, in O(m²).

    The policy is a GP regression on its own actions, weighted by exp(δ / η), where δ is the Bellman
    error and η holds the weights' KL to `epsilon`. Unless `refresh=False`, the m inducing points
    and η are renewed every few roll-outs. With `planning`, each such fit takes several steps of
    the search, on transitions drawn from the embedding.

    Args:
        env: a task's name, a Gymnasium id, "module:Class", an Env, or a function that makes one.
        seed: fixes the whole run.
        kernel: a function from `Columns` to a GPyTorch kernel, or its name as
            "module:function"; Matérn 3/2 by default.
        out: a new or empty run folder, which `learn` keeps up to date.
        **settings: the other fields of `gp_rl.reps.config`, as `gp-rl reps --help` lists them.

    Example:
        >>> agent = gp_rl.OnlineREPS("toy").learn(12)
        >>> action, _ = agent.predict([1.0])
    """

    mode, exact = "online", False


class BatchREPS(Learner):
    """Algorithm 1 of Chen, Poupart and Geng 2016: exact fits to the latest samples, in O(n³).

    The policy stands still between fits. The weights and the arguments are those of `OnlineREPS`.

    Example:
        >>> agent = gp_rl.BatchREPS("toy").learn(12)
        >>> returns = agent.evaluate(episodes=2)
    """

    mode, exact = "batch", True


LEARNERS: dict[str, type[Learner]] = {"online": OnlineREPS, "batch": BatchREPS}


def _single_env(source: EnvSource | gym.Env) -> gym.Env:
    env = with_spaces(source) if isinstance(source, gym.Env | VectorEnv) else make_env(source)
    if not isinstance(env, gym.Env):
        raise UserError("REPS steps one Env at a time, and cannot use a VectorEnv")
    return env


def _declared(search: Search, env: gym.Env) -> Search:
    """Fill in what the settings leave to the task's metadata."""
    space = env.observation_space
    looks_like_images = space.dtype == np.uint8 and len(space.shape or ()) > 1
    defaults = {"random_rollouts": RANDOM_ROLLOUTS, "images": bool(looks_like_images)}
    open_names = (name for name in defaults if getattr(search, name) is None)
    return replace(search, **{name: env.metadata.get(name, defaults[name]) for name in open_names})
