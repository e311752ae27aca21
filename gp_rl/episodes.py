"""A ragged batch of episodes, packed without padding. It carries no rewards."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np

# An array whose first axis counts observations or, for Dict and Tuple, a dict or tuple of those.
Observations: TypeAlias = Any

# What scoring an episode gives.
Components = dict[str, np.ndarray | None]  # None where one is missing
Result = np.ndarray | Components  # an array is a score of shape (), or a reward for each step

# The kinds of result that can be asked for. The last three are verdicts.
SCORE, PASS, RATING, COMPARISON = "score", "pass", "rating", "comparison"
VERDICTS = PASS, RATING, COMPARISON


class Verdict(NamedTuple):
    """A result of any kind, as a model takes it. A comparison's `value` is 1 if its episode beat
    the model's episode number `other`. The kind None marks such an episode."""

    kind: str | None
    value: float = 0.0
    rater: str | None = None
    other: int = -1


def map_observations(function: Callable[..., np.ndarray], *batches: Observations) -> Observations:
    """Apply `function` to the matching arrays of one or more batches."""
    if isinstance(batches[0], dict):
        return {key: map_observations(function, *(b[key] for b in batches)) for key in batches[0]}
    if isinstance(batches[0], tuple):
        return tuple(map_observations(function, *parts) for parts in zip(*batches, strict=True))
    return function(*batches)


def _with_tuples(observations: Observations) -> Observations:
    if isinstance(observations, dict):
        return {key: _with_tuples(part) for key, part in observations.items()}
    is_tuple = isinstance(observations, list | tuple)
    return tuple(map(_with_tuples, observations)) if is_tuple else observations


def take(observations: Observations, rows: np.ndarray) -> Observations:
    """A copy of some rows."""
    return map_observations(lambda array: np.asarray(array)[rows], observations)


def concatenate(batches: list[Observations]) -> Observations:
    return map_observations(lambda *arrays: np.concatenate(arrays), *batches)


@dataclass(frozen=True, eq=False)
class Episode:
    """One episode of T steps, as a reward function sees it.

    Example:
        >>> episode = gp_rl.Episode("a", np.zeros((4, 2)), np.ones((3, 1)), terminated=False)
        >>> len(episode)
        3
    """

    id: str
    observations: Observations  # (T + 1, ...)
    actions: np.ndarray  # (T, ...), as the environment got them
    terminated: bool  # False if a time limit cut it short

    def __len__(self) -> int:
        return len(self.actions)

    def clip(self, first: int, steps: int | None) -> "Episode":
        """A stretch of it, as an episode of its own."""
        stop = len(self) if steps is None else min(first + steps, len(self))
        if stop - first == len(self):
            return self
        observations, ended = take(self.observations, np.arange(first, stop + 1)), stop == len(self)
        return Episode(
            f"{self.id}-t{first}", observations, self.actions[first:stop], self.terminated and ended
        )


@dataclass(frozen=True, eq=False)
class Pair:
    """Two episodes to compare, `first` and `second`. With `steps` they are clips of the `wholes`.

    Example:
        >>> episodes = [gp_rl.Episode(n, np.zeros((4, 2)), np.ones((3, 1)), False) for n in "ab"]
        >>> first, second = gp_rl.Pair("a or b", tuple(episodes))
    """

    id: str
    wholes: tuple[Episode, Episode]
    offsets: tuple[int, int] = (0, 0)  # the steps at which the clips begin
    steps: int | None = None

    @property
    def first(self) -> Episode:
        return self.wholes[0].clip(self.offsets[0], self.steps)

    @property
    def second(self) -> Episode:
        return self.wholes[1].clip(self.offsets[1], self.steps)

    def __iter__(self) -> Iterator[Episode]:
        return iter((self.first, self.second))

    def __len__(self) -> int:
        """The steps of both."""
        return len(self.first) + len(self.second)


Subject = Episode | Pair  # what a request is about


def episodes_in(subject: Subject) -> list[Episode]:
    return list(subject) if isinstance(subject, Pair) else [subject]


@dataclass(frozen=True, eq=False)
class Episodes:
    """N episodes with S steps in all, one after the other."""

    ids: list[str]
    lengths: np.ndarray  # (N,)
    observations: Observations  # (S + N, ...): each episode ends with its last observation
    actions: np.ndarray  # (S, ...), as the environment got them
    samples: np.ndarray  # (S, A), the policy's draws before scaling and clipping
    terminated: np.ndarray  # (N,)

    def __post_init__(self) -> None:
        # A stored batch has been through JSON, which has only lists.
        object.__setattr__(self, "observations", _with_tuples(self.observations))

    def __len__(self) -> int:
        return len(self.ids)

    def __iter__(self) -> Iterator[Episode]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, index: int) -> Episode:
        """A copy, so that a reward function cannot change what the learner sees."""
        index = range(len(self))[index]
        start = int(self.lengths[:index].sum())
        stop = start + int(self.lengths[index])
        return Episode(
            id=self.ids[index],
            observations=take(self.observations, np.arange(start, stop + 1) + index),
            actions=self.actions[start:stop].copy(),
            terminated=bool(self.terminated[index]),
        )


def episode_id(seed: int, iteration: int, index: int) -> str:
    """With letters, since a spreadsheet would read 1-2-3 as a date."""
    return f"s{seed}-i{iteration}-e{index}"
