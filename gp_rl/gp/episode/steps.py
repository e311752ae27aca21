"""Episodes that are each a tensor (T, D) of the steps (s, a, s′), packed for a term to read."""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gp_rl.kernels import Columns

GROUP_VALUES = 2**22  # episodes are worked on in groups of about this many numbers
GROUP_EPISODES = 1024  # or of this many, since short ones have more features than numbers


class Steps:
    """N episodes with S steps in all, one after the other. A `Term` is given these.

    Attributes:
        states: (S, n), flattened observations in their own unit; `next_states` likewise.
        actions: (S, A), with finite bounds at ±1, or one-hot.
        times: (S,), counted from 0 in each episode.
        lengths: (N,).

    Example:
        >>> def late_effort(steps):
        ...     return steps.add_up(steps.actions.square() * steps.times[:, None])
    """

    def __init__(
        self, episodes: Sequence[Tensor], columns: Columns, origin: Tensor | float
    ) -> None:
        self.episodes, self.columns, self.origin = episodes, columns, origin
        self.counts = list(map(len, episodes))  # `lengths`, which a GPU need not be asked for
        self.lengths = torch.tensor(self.counts, device=episodes[0].device)
        self.shared: dict[Any, Tensor] = {}  # what one term has computed, and another needs too

    @cached_property
    def points(self) -> Tensor:
        """(S, D), with the states measured from `origin`."""
        return torch.cat(list(self.episodes))

    @cached_property
    def firsts(self) -> Tensor:
        return self.lengths.cumsum(0) - self.lengths

    @property
    def states(self) -> Tensor:
        return self.points[:, self.columns.state].double() + self.origin

    @property
    def actions(self) -> Tensor:
        return self.points[:, self.columns.action].double()

    @property
    def next_states(self) -> Tensor:
        return self.points[:, self.columns.next_state].double() + self.origin

    @property
    def times(self) -> Tensor:
        return torch.arange(len(self.points)).to(self.firsts) - self.per_step(self.firsts)

    def per_step(self, values: Tensor) -> Tensor:
        """(N, ...) to (S, ...)."""
        return values.repeat_interleave(self.lengths, 0, output_size=sum(self.counts))

    def add_up(self, values: Tensor) -> Tensor:
        """(S, ...) to each episode's sum (N, ...)."""
        # Its own check, which waits for a GPU, is left to name a wrong size.
        fits = len(values) == sum(self.counts)
        return torch.segment_reduce(values, "sum", lengths=self.lengths, unsafe=fits)

    def increments(self, values: Tensor, starts: Tensor) -> Tensor:
        """Each step's change in `values` (S, k), which are `starts` before an episode begins."""
        before = values.roll(1, 0)
        before[self.firsts] = starts
        return values - before


def in_groups(episodes: Sequence[Tensor], values: int = GROUP_VALUES) -> Iterator[Sequence[Tensor]]:
    """Runs of episodes that are small enough to be packed together."""
    start = size = 0
    for index, episode in enumerate(episodes, 1):
        size += episode.numel()
        if size >= values or index - start == GROUP_EPISODES or index == len(episodes):
            yield episodes[start:index]
            start, size = index, 0


def sample_steps(episodes: Sequence[Tensor], count: int, rng: np.random.Generator) -> Tensor:
    """About `count` steps, with every step as likely as any other."""
    share = min(count / sum(map(len, episodes)), 1.0)
    rows = (rng.permutation(len(e))[: math.ceil(share * len(e))] for e in episodes)
    return torch.cat([episode[chosen] for episode, chosen in zip(episodes, rows, strict=True)])


def selector(columns: Sequence[int]) -> Any:
    """An index for these columns: a slice if they lie side by side, which copies nothing."""
    if (columns := list(columns)) and columns == list(range(columns[0], columns[-1] + 1)):
        return slice(columns[0], columns[-1] + 1)
    return columns
