"""The environment of a REPS run: one Env, or only the spaces of a rig that its user steps."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import VectorEnv

from gp_rl.envs.making import EnvSource, make_env, with_spaces
from gp_rl.errors import UserError
from gp_rl.reps.config import RANDOM_ROLLOUTS, Search, with_defaults

Plant = EnvSource | gym.Env | tuple[gym.Space, gym.Space]


class Rig(gym.Env):
    def __init__(self, observation_space: gym.Space, action_space: gym.Space) -> None:
        self.observation_space, self.action_space = observation_space, action_space

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        raise UserError("a pair of spaces runs no episodes; step your rig, and call `update`")


def single_env(source: Plant) -> gym.Env:
    if isinstance(source, tuple):
        if len(source) != 2 or not all(isinstance(space, gym.Space) for space in source):
            raise UserError("a rig is (observation_space, action_space), from gymnasium.spaces")
        return Rig(*source)
    env = with_spaces(source) if isinstance(source, gym.Env | VectorEnv) else make_env(source)
    if not isinstance(env, gym.Env):
        raise UserError("REPS steps one Env at a time, and cannot use a VectorEnv")
    return env


def declared(search: Search, env: gym.Env) -> Search:
    """Fill in what the settings leave to the task's metadata."""
    space = env.observation_space
    looks_like_images = space.dtype == np.uint8 and len(space.shape or ()) > 1
    defaults = {"random_rollouts": RANDOM_ROLLOUTS, "images": bool(looks_like_images)}
    return with_defaults(search, {n: env.metadata.get(n, value) for n, value in defaults.items()})
