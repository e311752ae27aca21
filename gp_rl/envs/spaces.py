"""Between Gymnasium's spaces and the flat rows that networks and kernels take."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from gp_rl.episodes import Observations
from gp_rl.errors import LARGEST, NOT_FINITE, UserError

UNBOUNDED = 1e30  # some environments write the largest float where they mean infinity
CHOICES = spaces.Discrete, spaces.MultiDiscrete  # one-hot in a flat row

Keys = tuple[Any, ...]  # the way to an array, through Dicts and Tuples


def _one_hot(choices: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """(n, A) choices, each below its count, to (n, Σ counts)."""
    rows = np.zeros((len(choices), counts.sum()), dtype=np.float32)
    np.put_along_axis(rows, choices + np.cumsum(counts) - counts, 1.0, axis=1)
    return rows


class Leaf(NamedTuple):
    """One array of an observation, and its place in the flat row."""

    space: Any
    columns: slice


class ObservationEncoder:
    """Flattens batches of observations as Gymnasium does, but with Dict keys in sorted order."""

    def __init__(self, space: spaces.Space) -> None:
        self.space, self.size = space, 0
        self.leaves: dict[Keys, Leaf] = {}
        for path, leaf in _leaves(space, ()):
            start, self.size = self.size, self.size + int(spaces.flatdim(leaf))
            self.leaves[path] = Leaf(leaf, slice(start, self.size))
        if not self.size:
            raise UserError(f"the observation space {space} is empty")

    def __call__(self, observations: Observations) -> np.ndarray:
        """A batch of n observations to (n, size), in float64."""
        parts = [
            _flatten(_find(observations, self.space, path), leaf.space, path)
            for path, leaf in self.leaves.items()
        ]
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
        return self(self._batch_of_one(observation))[0]

    def as_batch(self, observation: Observations) -> tuple[Observations, bool]:
        """One observation or a batch of them as a batch, and whether it was one already."""
        path, leaf = next(iter(self.leaves.items()))
        if _find(observation, self.space, path).ndim == len(leaf.space.shape) + 1:
            return observation, True
        return self._batch_of_one(observation), False

    def _batch_of_one(self, observation: Observations) -> Observations:
        return shaped_like(self.space, lambda path, _: _find(observation, self.space, path)[None])


def shaped_like(space: Any, make: Callable[[Keys, Any], Any], path: Keys = ()) -> Any:
    """The dicts and tuples of `space`, with `make(path, leaf space)` in each array's place."""
    if isinstance(space, spaces.Dict):
        return {key: shaped_like(part, make, (*path, key)) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(shaped_like(part, make, (*path, i)) for i, part in enumerate(space))
    return make(path, space)


def as_arrays(observations: Observations, space: spaces.Space) -> Observations:
    """A copy in arrays. Only the space can tell a Tuple's parts from numbers in a tuple."""
    return shaped_like(space, lambda path, _: _find(observations, space, path).copy())


def counts_of(space: spaces.Discrete | spaces.MultiDiscrete) -> np.ndarray:
    """The number of options of each choice, flat."""
    return np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec).astype(np.int64)


def _leaves(space: Any, path: Keys) -> Iterator[tuple[Keys, Any]]:
    if isinstance(space, spaces.Dict):
        for key in sorted(space.spaces, key=str):
            yield from _leaves(space[key], (*path, key))
    elif isinstance(space, spaces.Tuple):
        for index, part in enumerate(space):
            yield from _leaves(part, (*path, index))
    elif isinstance(space, (spaces.Box, spaces.MultiBinary, *CHOICES)):
        yield path, space
    else:
        raise UserError(
            f"{type(space).__name__} observations are not supported: use Box, Discrete, "
            "MultiDiscrete, MultiBinary, or a Dict or Tuple of those"
        )


def _find(observations: Observations, space: Any, path: Keys) -> np.ndarray:
    for key in path:
        if isinstance(space, spaces.Tuple):
            # No list, which could as well be a batch of tuples.
            if not isinstance(observations, tuple) or len(observations) != len(space):
                raise UserError(
                    f"an observation of {space} must be a tuple of {len(space)} parts, "
                    "and a batch a tuple of as many arrays"
                )
        elif not isinstance(observations, dict) or key not in observations:
            raise UserError(f"the observation lacks the key {key!r}")
        observations, space = observations[key], space[key]
    try:
        return np.asarray(observations)
    except ValueError as error:
        raise UserError(f"an observation is not an array: {error}") from error


def _flatten(values: np.ndarray, space: Any, path: Keys) -> np.ndarray:
    name = "observation" + "".join(f"[{key!r}]" for key in path)
    if values.shape[1:] != space.shape:
        raise UserError(f"{name} has shape {values.shape[1:]}, but its space has {space.shape}")
    if values.dtype.kind not in "iubf":
        raise UserError(f"{name} must hold real numbers, not {values.dtype}")
    rows = values.reshape(len(values), -1)
    if isinstance(space, spaces.Box):
        return rows
    if isinstance(space, spaces.MultiBinary):
        if ((rows == 0) | (rows == 1)).all():
            return rows
    elif values.dtype.kind in "iub":
        choices = rows.astype(np.int64) - np.ravel(space.start).astype(np.int64)
        if choices.min() >= 0 and (choices < (counts := counts_of(space))).all():
            return _one_hot(choices, counts)
    raise UserError(f"{name} lies outside its space {space}")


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
        self.offsets = self.counts.cumsum() - self.counts  # of each choice, among all options

    def decode(self, samples: np.ndarray) -> np.ndarray:
        return (samples + self.start).astype(self.space.dtype).reshape(-1, *self.space.shape)

    def best(self, values: np.ndarray) -> np.ndarray:
        """From (n, size) to (n, A): for each choice, the option with the highest value."""
        return np.stack([part.argmax(1) for part in np.split(values, self.offsets[1:], 1)], 1)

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
