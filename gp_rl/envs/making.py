"""From an id or a factory to the simulator that suits it."""

from collections.abc import Callable
from functools import partial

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
            "env must be a Gymnasium id or a function that makes an environment, "
            f"not {type(source).__name__}"
        )
    with blame("cannot make the environment"):
        env = gym.make(TASK_IDS.get(source, source)) if isinstance(source, str) else source()
    if not isinstance(env, gym.Env | VectorEnv):
        raise UserError(f"the env function gave {type(env).__name__}, not an Env or a VectorEnv")
    return env
