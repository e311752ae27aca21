"""Between Gymnasium's spaces and the flat rows that networks and kernels take."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from gymnasium import spaces

from gp_rl.episodes import Observations, map_observations
from gp_rl.errors import LARGEST, NOT_FINITE, UserError

UNBOUNDED = 1e30  # some environments write the largest float where they mean infinity


def _one_hot(choices: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """(n, A) choices, each below its count, to (n, Σ counts)."""
    rows = np.zeros((len(choices), counts.sum()), dtype=np.float32)
    np.put_along_axis(rows, choices + np.cumsum(counts) - counts, 1.0, axis=1)
    return rows


class ObservationEncoder:
    """Flattens batches of Box, Discrete and Dict observations. Dict keys go in sorted order."""

    def __init__(self, space: spaces.Space) -> None:
        self.space = space
        self._leaves = list(_leaves(space, ()))
        self.size = sum(spaces.flatdim(leaf) for _, leaf in self._leaves)
        if not self.size:
            raise UserError(f"the observation space {space} is empty")

    def __call__(self, observations: Observations) -> np.ndarray:
        """A batch of n observations to (n, size), in float64."""
        parts = [_flatten(_find(observations, path), leaf, path) for path, leaf in self._leaves]
        rows = np.concatenate(parts, axis=1, dtype=np.float64)
        if not np.abs(rows).max(initial=0) < LARGEST:
            raise UserError(f"an observation contains {NOT_FINITE}")
        return rows

    def one(self, observation: Observations) -> np.ndarray:
        """One observation to (size,), at a fraction of the cost where it is a plain array."""
        space = self.space
        plain = type(observation) is np.ndarray and type(space) is spaces.Box
        if plain and observation.shape == space.shape and observation.dtype.kind == "f":
            row = observation.astype(np.float64).ravel()
            if np.abs(row).max() < LARGEST:
                return row
        return self(batch_of_one(observation))[0]

    def as_batch(self, observation: Observations) -> tuple[Observations, bool]:
        """One observation or a batch of them as a batch, and whether it was one already."""
        path, leaf = self._leaves[0]
        if _find(observation, path).ndim == len(leaf.shape) + 1:
            return observation, True
        return batch_of_one(observation), False


def batch_of_one(observation: Observations) -> Observations:
    return map_observations(lambda array: _find(array, ())[None], observation)


def _leaves(space: spaces.Space, path: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], Any]]:
    if isinstance(space, spaces.Dict):
        for key in sorted(space.spaces, key=str):
            yield from _leaves(space[key], (*path, key))
    elif isinstance(space, spaces.Box | spaces.Discrete):
        yield path, space
    else:
        raise UserError(
            f"{type(space).__name__} observations are not supported: use Box, Discrete or a Dict "
            "of those (gymnasium.wrappers.FlattenObservation converts most others)"
        )


def _find(observations: Observations, path: tuple[str, ...]) -> np.ndarray:
    for key in path:
        if not isinstance(observations, dict) or key not in observations:
            raise UserError(f"the observation lacks the key {key!r}")
        observations = observations[key]
    try:
        return np.asarray(observations)
    except ValueError as error:
        raise UserError(f"an observation is not an array: {error}") from error


def _flatten(values: np.ndarray, space: Any, path: tuple[str, ...]) -> np.ndarray:
    name = "observation" + "".join(f"[{key!r}]" for key in path)
    if values.shape[1:] != space.shape:
        raise UserError(f"{name} has shape {values.shape[1:]}, but its space has {space.shape}")
    if values.dtype.kind not in "iubf":
        raise UserError(f"{name} must hold real numbers, not {values.dtype}")
    if isinstance(space, spaces.Box):
        return values.reshape(len(values), -1)
    choices = values[:, None] - space.start
    if values.dtype.kind not in "iub" or choices.min() < 0 or choices.max() >= space.n:
        raise UserError(f"{name} lies outside its space {space}")
    return _one_hot(choices.astype(np.int64), np.array([space.n]))


def bounds_of(space: spaces.Box) -> np.ndarray:
    """(2, ...): the lower and upper bounds, with infinity wherever that is what they mean."""
    bounds = np.array([space.low, space.high], np.float64)
    # A Box of integers holds infinity as its type's limit. For a byte, that may be a real bound.
    wide_integers = space.dtype.kind in "iu" and space.dtype.itemsize >= 4
    limit = np.iinfo(space.dtype.name).max - 1 if wide_integers else UNBOUNDED
    stated = np.array([space.bounded_below, space.bounded_above]) & (np.abs(bounds) < limit)
    return np.where(stated, bounds, np.reshape([-np.inf, np.inf], (2, *[1] * len(space.shape))))


class ContinuousActions:
    """Box actions. The policy works in units in which finite bounds are −1 and 1."""

    def __init__(self, space: spaces.Box) -> None:
        self.space = space
        self.low, self.high = (
            bound.astype(np.float64).ravel() for bound in (space.low, space.high)
        )
        if space.dtype.kind in "iu":  # as a float, the largest integer rounds up out of its type
            self.high = self.high.clip(
                max=np.nextafter(np.iinfo(space.dtype.name).max + 1.0, 0) // 1
            )
        self.size = len(self.low)
        bounded = np.isfinite(bounds_of(space)).all(0).ravel()
        low, high = np.where(bounded, self.low, -1.0), np.where(bounded, self.high, 1.0)
        self.radius = (high - low) / 2
        self._unit = np.where(self.radius > 0, self.radius, 1.0)
        # With one bound only, start from the allowed value nearest to zero.
        self.centre = np.clip((high + low) / 2, self.low, self.high)

    def decode(self, samples: np.ndarray) -> np.ndarray:
        """The policy's draws (n, A) to n actions that lie in the space."""
        actions = np.minimum(np.maximum(self.centre + self.radius * samples, self.low), self.high)
        if self.space.dtype.kind != "f":
            actions = actions.round()
        return actions.astype(self.space.dtype).reshape(-1, *self.space.shape)

    def features(self, actions: np.ndarray) -> np.ndarray:
        """n actions to (n, size), for the GP."""
        return (actions.reshape(len(actions), -1) - self.centre) / self._unit

    def could_give(self, actions: np.ndarray) -> bool:
        """Whether n actions from elsewhere are of this kind. The GP can take any size."""
        return actions.shape[1:] == self.space.shape


class DiscreteActions:
    """Discrete, MultiDiscrete and MultiBinary actions, as a row of independent choices."""

    def __init__(self, space: Any, counts: Any, start: Any) -> None:
        self.space = space
        self.counts = np.ravel(counts).astype(np.int64)
        self.start = np.ravel(start).astype(np.int64)
        self.size = int(self.counts.sum())

    def decode(self, samples: np.ndarray) -> np.ndarray:
        return (samples + self.start).astype(self.space.dtype).reshape(-1, *self.space.shape)

    def features(self, actions: np.ndarray) -> np.ndarray:
        choices = actions.reshape(len(actions), -1).astype(np.int64) - self.start
        return _one_hot(choices, self.counts)

    def could_give(self, actions: np.ndarray) -> bool:
        if actions.shape[1:] != self.space.shape:
            return False
        choices = actions.reshape(len(actions), -1) - self.start
        return bool(((choices >= 0) & (choices < self.counts) & (choices % 1 == 0)).all())


Actions = ContinuousActions | DiscreteActions


def actions_of(space: spaces.Space) -> Actions:
    if isinstance(space, spaces.Box):
        return ContinuousActions(space)
    if isinstance(space, spaces.Discrete):
        return DiscreteActions(space, space.n, space.start)
    if isinstance(space, spaces.MultiDiscrete):
        return DiscreteActions(space, space.nvec, space.start)
    if isinstance(space, spaces.MultiBinary):
        return DiscreteActions(space, np.full(space.shape, 2), 0)
    raise UserError(
        f"{type(space).__name__} actions are not supported: "
        "use Box, Discrete, MultiDiscrete or MultiBinary"
    )
