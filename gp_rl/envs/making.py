"""From a name or a factory to the simulator that suits it."""

from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any

import gymnasium as gym
from gymnasium.vector import VectorEnv

from gp_rl.envs import TASK_IDS
from gp_rl.envs.mujoco_tasks import TASKS
from gp_rl.envs.simulators import SeparateEnvs, Simulator, VectorEnvs
from gp_rl.errors import UserError, blame

EnvSource = str | Callable[[], gym.Env | VectorEnv]


def make_simulator(source: EnvSource, width: int) -> Simulator:
    """A simulator for up to `width` episodes at a time."""
    # A factory may have changed anything, so only an untouched id takes the batched path.
    spec = gym.registry.get(source) if isinstance(source, str) else None
    if spec and spec.entry_point in TASKS and not (spec.kwargs or spec.additional_wrappers):
        from gp_rl.envs.mujoco_batch import MujocoBatch  # other tasks need not load MuJoCo

        return MujocoBatch(str(spec.entry_point), width, spec.max_episode_steps)

    env = make_env(source)
    if isinstance(env, VectorEnv):
        return VectorEnvs(env)
    return SeparateEnvs(env, partial(make_env, source), width)


def make_env(source: EnvSource) -> gym.Env | VectorEnv:
    if not (isinstance(source, str) or callable(source)):
        raise UserError(
            "env must be a Gymnasium id, an Env's class or a function that makes an environment, "
            f"not an object of type {type(source).__name__}"
        )
    with blame("cannot make the environment"):
        env = make_named(source) if isinstance(source, str) else source()
    if not isinstance(env, gym.Env | VectorEnv):
        raise UserError(f"the env function gave {type(env).__name__}, not an Env or a VectorEnv")
    return with_spaces(env)


def make_named(name: str, **options: Any) -> gym.Env:
    """One of our tasks, a Gymnasium id, MODULE:ID or MODULE:CLASS."""
    module, _, last = name.rpartition(":")
    found = getattr(import_module(module), last, None) if module else None
    if isinstance(found, type) and issubclass(found, gym.Env) and not _registered_by_user(last):
        return found(**options)
    return gym.make(TASK_IDS.get(name, name), **options)


def _registered_by_user(name: str) -> bool:
    """Then the id wins, with its time limit. A class called Pendulum must not yield Gymnasium's."""
    specs = (spec for spec in gym.registry.values() if (spec.namespace, spec.name) == (None, name))
    return any(not str(spec.entry_point).startswith("gymnasium.") for spec in specs)


def with_spaces(env: gym.Env | VectorEnv) -> gym.Env | VectorEnv:
    prefix = "single_" if isinstance(env, VectorEnv) else ""
    for name in (f"{prefix}observation_space", f"{prefix}action_space"):
        if not isinstance(getattr(env, name, None), gym.Space):
            raise UserError(f"{type(env).__name__} needs `{name}`, a space from gymnasium.spaces")
    return env
