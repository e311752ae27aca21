"""The general paths: any Gymnasium Env or VectorEnv behind one small protocol."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property, partial
from typing import Any, NamedTuple, Protocol

import gymnasium as gym
import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv

from gp_rl.envs.masks import KEY, METHOD, checked_masks, mask_in
from gp_rl.envs.spaces import ContinuousActions, actions_of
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

    env: Any  # one of its environments, or the VectorEnv
    observation_space: gym.Space
    action_space: gym.Space
    time_limit: int | None  # the environment's own, if it is known

    @property
    def width(self) -> int: ...

    def reset(self, seeds: Sequence[int]) -> Observations:
        """Start one episode for each seed, in slots 0, 1 and so on."""

    def step(self, live: np.ndarray, actions: np.ndarray) -> Transitions:
        """Advance the episodes in the slots `live`."""

    def masks(self, live: np.ndarray) -> list[Any]:
        """For each of those slots, its action mask as the environment gives it, or None."""

    def close(self) -> None: ...


def reset_env(env: gym.Env, seed: int) -> Any:
    """The first observation."""
    return _reset(env, seed)[0]


def _reset(env: gym.Env, seed: int) -> Any:
    result = env.reset(seed=seed)
    if not (isinstance(result, tuple | list) and len(result) == 2):
        raise UserError("the environment's reset must return (observation, info)")
    return result


def step_env(env: gym.Env, action: np.ndarray) -> Any:
    """The observation, the reward, and whether the episode terminated or was truncated."""
    return _step(env, action)[:4]


def _step(env: gym.Env, action: np.ndarray) -> Any:
    result = env.step(action.copy())  # some environments scale or clip it in place
    if not (isinstance(result, tuple | list) and len(result) == 5):
        raise UserError(
            "the environment's step must return (observation, reward, terminated, truncated, info)"
        )
    return result


def _stack(space: gym.Space, observations: Sequence[Any]) -> Observations:
    # Gymnasium's own `concatenate` reports a wrong shape or key without naming it.
    if isinstance(space, gym.spaces.Dict):
        return {key: _stack(space[key], [o[key] for o in observations]) for key in space}
    if isinstance(space, gym.spaces.Tuple):
        if any(len(observation) != len(space) for observation in observations):
            raise UserError(f"an observation of {space} must have {len(space)} parts")
        return tuple(map(_stack, space, zip(*observations, strict=True)))
    return np.array(observations)


def time_limit_of(env: gym.Env | VectorEnv) -> int | None:
    return getattr(env.spec, "max_episode_steps", None)


class SeparateEnvs:
    """One Env for each slot, stepped in a loop."""

    def __init__(self, first: gym.Env, make: Callable[[], Any], width: int) -> None:
        self.observation_space, self.action_space = first.observation_space, first.action_space
        self.env, self.envs, self.make, self.max_width = first, [first], make, width
        self.time_limit = time_limit_of(first)
        self._infos: dict[int, Any] = {}  # the latest of each slot
        self._asks = first.has_wrapper_attr(METHOD)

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
        starts, infos = zip(*(_reset(self.envs[slot], seed) for slot, seed in slots), strict=True)
        self._infos = dict(enumerate(infos))
        return _stack(self.observation_space, starts)

    def step(self, live: np.ndarray, actions: np.ndarray) -> Transitions:
        results = [
            _step(self.envs[slot], action) for slot, action in zip(live, actions, strict=True)
        ]
        observations, rewards, terminated, truncated, infos = zip(*results, strict=True)
        self._infos = dict(zip(live.tolist(), infos, strict=True))
        return Transitions(
            _stack(self.observation_space, observations),
            np.array(rewards, dtype=np.float64).reshape(len(live)),
            np.array(terminated, dtype=bool).reshape(len(live)),
            np.array(truncated, dtype=bool).reshape(len(live)),
        )

    def masks(self, live: np.ndarray) -> list[Any]:
        return [self._mask(slot) for slot in live.tolist()]

    def _mask(self, slot: int) -> Any:
        if (mask := mask_in(self._infos[slot])) is None and self._asks:
            return self.envs[slot].get_wrapper_attr(METHOD)()
        return mask

    def close(self) -> None:
        for env in self.envs:
            env.close()


class VectorEnvs:
    """The user's VectorEnv. Slots whose episode has ended run on, and are ignored."""

    def __init__(self, envs: VectorEnv) -> None:
        self.env, self.time_limit = envs, time_limit_of(envs)
        self.observation_space = envs.single_observation_space
        self.action_space = envs.single_action_space
        self.width = envs.num_envs
        try:
            self.mode = AutoresetMode(envs.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))
        except ValueError as error:
            raise UserError(f"the VectorEnv's autoreset mode is unknown: {error}") from None
        self._info: Any = None
        self._ask = getattr(envs, METHOD, None) or getattr(inner := envs.unwrapped, METHOD, None)
        if not self._ask and isinstance(inner, SyncVectorEnv | AsyncVectorEnv):
            self._ask = all(inner.call("has_wrapper_attr", METHOD)) and partial(inner.call, METHOD)

    def reset(self, seeds: Sequence[int]) -> Observations:
        # One integer is the only form of seed that every VectorEnv takes.
        observations: Observations
        observations, self._info = self.env.reset(seed=seeds[0])
        return take(observations, np.arange(len(seeds)))

    def step(self, live: np.ndarray, actions: np.ndarray) -> Transitions:
        padded = np.repeat(actions[:1], self.width, axis=0)
        for slot, action in self._idle_actions(live).items():
            padded[slot] = action
        padded[live] = actions
        results: Any = self.env.step(padded)
        observations, rewards, terminated, truncated, info = results
        self._info = info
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
            fresh = self.env.reset(options={"reset_mask": ended})[1]
            if mask_in(info) is not None and mask_in(fresh) is not None:
                info[KEY][ended] = fresh[KEY][ended]
        return transitions

    def masks(self, live: np.ndarray) -> list[Any]:
        if (masks := mask_in(self._info)) is None:
            masks = self._ask() if self._ask else [None] * self.width
            return [masks[slot] for slot in live]
        given = self._info.get(f"_{KEY}", np.ones(self.width, bool))
        return [masks[slot] if given[slot] else None for slot in live]

    def _idle_actions(self, live: np.ndarray) -> dict[int, np.ndarray]:
        """An allowed action for each slot that only runs on, since a forbidden one may raise."""
        if isinstance(kind := actions_of(self.action_space), ContinuousActions):
            return {}
        idle, found = np.setdiff1d(np.arange(self.width), live), {}
        for slot, mask in zip(idle.tolist(), self.masks(idle) if len(idle) else (), strict=True):
            with suppress(UserError):  # the last mask of an episode may allow nothing
                if mask is not None:
                    found[slot] = kind.decode(kind.best(checked_masks([mask], kind, str)))[0]
        return found

    def close(self) -> None:
        self.env.close()
