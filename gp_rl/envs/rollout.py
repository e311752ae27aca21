"""Whole episodes from a simulator and a policy."""

import warnings
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from itertools import count
from typing import NamedTuple

import numpy as np
from gymnasium.spaces import flatdim

from gp_rl.compute.threads import one_blas_thread
from gp_rl.envs.masks import checked_masks
from gp_rl.envs.simulators import Simulator
from gp_rl.envs.spaces import Actions, ContinuousActions, actions_of
from gp_rl.envs.text import method_of, text_of
from gp_rl.episodes import Episodes, Observations, concatenate, take
from gp_rl.errors import UserError, blame

STEP_CAP = 10_000  # for an episode with no horizon: one that never ends would fill the memory
LARGE_BATCH, LARGEST_BATCH = 2**26, 2**29  # numbers in its observations: 0.5 and 4 GB as float64

# From n observations to the policy's n draws and the n actions that they become. If the
# environment has action masks, it also gets `masks=`, of shape (n, options).
Act = Callable[..., tuple[np.ndarray, np.ndarray]]
# The same, given also which episodes they belong to (n,), the time, and the masks or None.
TimedAct = Callable[
    [Observations, np.ndarray, int, np.ndarray | None], tuple[np.ndarray, np.ndarray]
]


class _Step(NamedTuple):
    episodes: np.ndarray
    samples: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray


def check_cap(episode: str, elapsed: int, horizon: int | None) -> None:
    if horizon is None and elapsed == STEP_CAP:
        raise UserError(
            f"episode {episode} passed {STEP_CAP:,} steps without ending; "
            "give a horizon (--horizon T)"
        )


def _check_size(held: int, each_step: int, elapsed: int, limit: int | None) -> None:
    """A batch that is large already is refused as soon as it could become too large."""
    if limit is None:
        raise UserError(
            f"the batch's observations passed {LARGE_BATCH:,} numbers after {elapsed:,} steps, "
            "with no end in sight; give a horizon (--horizon T)"
        )
    if (most := held + each_step * (limit - elapsed)) > LARGEST_BATCH:
        raise UserError(
            f"episodes of {limit:,} steps would give the batch's observations {most:,} numbers, "
            f"and {LARGEST_BATCH:,} is the most; lower the horizon or the number of episodes"
        )


def most_steps(horizon: int | None, time_limit: int | None) -> int | None:
    """Of an episode, by the run's limit and the environment's."""
    return min(filter(None, (horizon, time_limit)), default=None)


def roll_out(
    simulator: Simulator, act: Act, ids: list[str], seeds: Sequence[int], horizon: int | None
) -> tuple[Episodes, list[np.ndarray]]:
    """One episode for each id, and apart from them the environment's own rewards."""
    return roll_out_timed(simulator, untimed(act), ids, seeds, horizon)


def untimed(act: Act) -> TimedAct:
    return lambda seen, _, __, masks: act(seen) if masks is None else act(seen, masks=masks)


def roll_out_timed(
    simulator: Simulator, act: TimedAct, ids: list[str], seeds: Sequence[int], horizon: int | None
) -> tuple[Episodes, list[np.ndarray]]:
    with one_blas_thread() if getattr(simulator, "takes_all_cores", False) else nullcontext():
        return _roll_out(simulator, act, ids, seeds, horizon)


def _masks(
    simulator: Simulator, kind: Actions, live: np.ndarray, ids: list[str], time: int
) -> np.ndarray | None:
    """`ids` are those of the simulator's slots."""
    if isinstance(kind, ContinuousActions) and time:
        return None
    with blame("the environment's action_masks failed"):
        masks = simulator.masks(live)
    if all(mask is None for mask in masks):
        return None
    if isinstance(kind, ContinuousActions):
        warnings.warn("the action mask is ignored, since the actions are a Box", stacklevel=1)
        return None
    return checked_masks(masks, kind, lambda row: f"for step {time + 1} of {ids[live[row]]}")


def _packed_masks(masks: list[np.ndarray | None], steps: list[_Step]) -> np.ndarray:
    """A step without one allowed everything."""
    options = next(mask.shape[1] for mask in masks if mask is not None)
    pairs = zip(masks, steps, strict=True)
    return np.concatenate(
        [np.ones((len(step.episodes), options), bool) if m is None else m for m, step in pairs]
    )


def _roll_out(
    simulator: Simulator, act: TimedAct, ids: list[str], seeds: Sequence[int], horizon: int | None
) -> tuple[Episodes, list[np.ndarray]]:
    steps: list[_Step] = []
    seen: list[tuple[np.ndarray, Observations]] = []
    masks: list[np.ndarray | None] = []
    terminated, kind = np.zeros(len(ids), dtype=bool), actions_of(simulator.action_space)
    size, held = flatdim(simulator.observation_space), 0
    limit = most_steps(horizon, simulator.time_limit)
    for first in range(0, len(ids), simulator.width):
        wave = seeds[first : first + simulator.width]
        live, names = np.arange(len(wave)), ids[first:]
        with blame("the environment's reset failed"):
            observations = simulator.reset(wave)
        seen.append((first + live, observations))
        for elapsed in count(1):
            masks.append(_masks(simulator, kind, live, names, elapsed - 1))
            samples, actions = act(observations, first + live, elapsed - 1, masks[-1])
            with blame("the environment's step failed"):
                result = simulator.step(live, actions)
            steps.append(_Step(first + live, samples, actions, result.rewards))
            seen.append((first + live, result.observations))
            terminated[first + live], held = result.terminated, held + size * len(live)
            going = np.flatnonzero(~(result.terminated | result.truncated))
            if not len(going) or elapsed == horizon:
                break
            live, observations = live[going], take(result.observations, going)
            check_cap(ids[first + live[0]], elapsed, horizon)
            if held > LARGE_BATCH:
                _check_size(held, size * len(live), elapsed, limit)

    # From the order of time to the order of episodes.
    owners, samples, actions, rewards = (np.concatenate(part) for part in zip(*steps, strict=True))
    order = owners.argsort(kind="stable")
    seen_order = np.concatenate([owner for owner, _ in seen]).argsort(kind="stable")
    observations = take(concatenate([batch for _, batch in seen]), seen_order)
    lengths = np.bincount(owners)
    episodes = Episodes(ids, lengths, observations, actions[order], samples[order], terminated)
    if any(mask is not None for mask in masks):
        episodes = replace(episodes, masks=_packed_masks(masks, steps)[order])
    if method_of(simulator.env, "to_text"):
        episodes = replace(episodes, texts=[text_of(simulator.env, one) for one in episodes])
    return episodes, np.split(rewards[order], lengths.cumsum()[:-1])
