"""The general paths: any Gymnasium Env or VectorEnv behind one small protocol."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv

from gp_rl.episodes import Observations, take
from gp_rl.errors import UserError


class Transitions(NamedTuple):
    """One step of each live episode. An ended episode shows its true last observation."""

    observations: Observations
    rewards: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray


class Simulator(Protocol):
    """Runs up to `width` episodes side by side. What it returns is the caller's to keep."""

    observation_space: gym.Space
    action_space: gym.Space
    time_limit: int | None  # the environment's own, if it is known

    @property
    def width(self) -> int: ...

    def reset(self, seeds: Sequence[int]) -> Observations:
        """Start one episode for each seed, in slots 0, 1 and so on."""

    def step(self, live: np.ndarray, actions: np.ndarray) -> Transitions:
        """Advance the episodes in the slots `live`."""

    def close(self) -> None: ...


def reset_env(env: gym.Env, seed: int) -> Any:
    """The first observation."""
    result = env.reset(seed=seed)
    if not (isinstance(result, tuple | list) and len(result) == 2):
        raise UserError("the environment's reset must return (observation, info)")
    return result[0]


def step_env(env: gym.Env, action: np.ndarray) -> Any:
    """The observation, the reward, and whether the episode terminated or was truncated."""
    result = env.step(action.copy())  # some environments scale or clip it in place
    if not (isinstance(result, tuple | list) and len(result) == 5):
        raise UserError(
            "the environment's step must return (observation, reward, terminated, truncated, info)"
        )
    return result[:4]


def _stack(space: gym.Space, observations: Sequence[Any]) -> Observations:
    # Gymnasium's own `concatenate` reports a wrong shape or key without naming it.
    if isinstance(space, gym.spaces.Dict):
        return {key: _stack(space[key], [o[key] for o in observations]) for key in space}
    if isinstance(space, gym.spaces.Tuple):
        if any(len(observation) != len(space) for observation in observations):
            raise UserError(f"an observation of {space} must have {len(space)} parts")
        return tuple(map(_stack, space, zip(*observations, strict=True)))
    return np.array(observations)


def _time_limit(env: gym.Env | VectorEnv) -> int | None:
    return getattr(env.spec, "max_episode_steps", None)


class SeparateEnvs:
    """One Env for each slot, stepped in a loop."""

    def __init__(self, first: gym.Env, make: Callable[[], Any], width: int) -> None:
        self.observation_space, self.action_space = first.observation_space, first.action_space
        self.env, self.envs, self.make, self.max_width = first, [first], make, width
        self.time_limit = _time_limit(first)

    @cached_property
    def width(self) -> int:
        """Makes the other Envs, which a loaded run that merely predicts never needs."""
        while len(self.envs) < self.max_width:
            env = self.make()
            if any(env.unwrapped is known.unwrapped for known in self.envs):
                break  # as from `lambda: env`, so the episodes must take turns
            self.envs.append(env)
        return len(self.envs)

    def reset(self, seeds: Sequence[int]) -> Observations:
        slots = zip(range(self.width), seeds, strict=False)
        starts = [reset_env(self.envs[slot], seed) for slot, seed in slots]
        return _stack(self.observation_space, starts)

    def step(self, live: np.ndarray, actions: np.ndarray) -> Transitions:
        results = [
            step_env(self.envs[slot], action) for slot, action in zip(live, actions, strict=True)
        ]
        observations, rewards, terminated, truncated = zip(*results, strict=True)
        return Transitions(
            _stack(self.observation_space, observations),
            np.array(rewards, dtype=np.float64).reshape(len(live)),
            np.array(terminated, dtype=bool).reshape(len(live)),
            np.array(truncated, dtype=bool).reshape(len(live)),
        )

    def close(self) -> None:
        for env in self.envs:
            env.close()


class VectorEnvs:
    """The user's VectorEnv. Slots whose episode has ended run on, and are ignored."""

    def __init__(self, envs: VectorEnv) -> None:
        self.env, self.time_limit = envs, _time_limit(envs)
        self.observation_space = envs.single_observation_space
        self.action_space = envs.single_action_space
        self.width = envs.num_envs
        try:
            self.mode = AutoresetMode(envs.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))
        except ValueError as error:
            raise UserError(f"the VectorEnv's autoreset mode is unknown: {error}") from None

    def reset(self, seeds: Sequence[int]) -> Observations:
        # One integer is the only form of seed that every VectorEnv takes.
        observations: Observations = self.env.reset(seed=seeds[0])[0]
        return take(observations, np.arange(len(seeds)))

    def step(self, live: np.ndarray, actions: np.ndarray) -> Transitions:
        padded = np.repeat(actions[:1], self.width, axis=0)
        padded[live] = actions
        results: Any = self.env.step(padded)
        observations, rewards, terminated, truncated, info = results
        transitions = Transitions(
            take(observations, live),
            np.asarray(rewards, dtype=np.float64)[live],
            np.asarray(terminated, dtype=bool)[live],
            np.asarray(truncated, dtype=bool)[live],
        )
        ended = np.logical_or(terminated, truncated)
        if self.mode is AutoresetMode.SAME_STEP and ended[live].any():
            last = [info["final_obs"][i] if ended[i] else take(observations, i) for i in live]
            return transitions._replace(observations=_stack(self.observation_space, last))
        if self.mode is AutoresetMode.DISABLED and ended.any():
            self.env.reset(options={"reset_mask": ended})
        return transitions

    def close(self) -> None:
        self.env.close()
