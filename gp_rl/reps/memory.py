"""The latest transitions, in arrays of a fixed size."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gp_rl.reps.regression import State


class Samples(NamedTuple):
    """n transitions in order of time, or one without the first axis."""

    observations: np.ndarray  # (n, D), flattened
    actions: np.ndarray  # (n, A), as applied, in units where the bounds are ±1
    draws: np.ndarray  # (n, A), the same before they were clipped to the bounds
    rewards: np.ndarray  # (n,)
    next_observations: np.ndarray  # (n, D)
    terminated: np.ndarray  # (n,), 0 or 1
    ages: np.ndarray  # (n,), the steps since the episode began


class Memory:
    def __init__(self, capacity: int, observation_size: int, action_size: int) -> None:
        observation, action = (observation_size,), (action_size,)
        shapes = observation, action, action, (), observation, (), ()
        self._arrays = Samples(*(np.zeros((capacity, *shape)) for shape in shapes))
        self._capacity, self._added = capacity, 0

    def __len__(self) -> int:
        return min(self._added, self._capacity)

    def add(self, sample: Samples) -> None:
        row = self._added % self._capacity
        for array, value in zip(self._arrays, sample, strict=True):
            array[row] = value
        self._added += 1

    def latest(self, count: int) -> Samples:
        rows = self._rows(count)
        return Samples(*(array[rows] for array in self._arrays))

    def keep(self, count: int) -> None:
        """Forget all but the latest `count`."""
        self.restore(self.latest(count)._asdict())

    def relabel(self, rewards_of: Callable[[Samples], np.ndarray]) -> None:
        self._arrays.rewards[self._rows(len(self))] = rewards_of(self.latest(len(self)))

    def steps_in(self, episodes: int) -> int:
        """Of the latest `episodes`, an unfinished one included; all, if there are fewer."""
        starts = np.flatnonzero(self._arrays.ages[self._rows(len(self))] == 0)
        return len(self) - (int(starts[-episodes]) if len(starts) >= episodes else 0)

    def _rows(self, count: int) -> np.ndarray:
        return np.arange(self._added - min(count, len(self)), self._added) % self._capacity

    def state(self) -> State:
        return self.latest(len(self))._asdict()

    def restore(self, state: State) -> None:
        self._added = len(state["rewards"])
        for name, array in self._arrays._asdict().items():
            if state[name].shape[1:] != array.shape[1:]:
                raise ValueError(
                    f"its {name} have shape {state[name].shape[1:]}, not {array.shape[1:]}"
                )
            array[: self._added] = state[name]
