"""Episodes as the tensors that the learner works on."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from gp_rl.episodes import Episodes, take
from gp_rl.pg.agent.policy import Policy

CHUNK_VALUES = 2**22  # images are flattened to float64 only this many values at a time


@dataclass(frozen=True, eq=False)
class Batch:
    """N episodes with S steps in all, packed, without rewards."""

    states: Tensor  # (S, F), scaled
    final_states: Tensor  # (N, F)
    actions: Tensor  # (S, A), as the GP sees them
    samples: Tensor  # (S, ...), as the policy drew them
    lengths: Tensor  # (N,)
    terminated: Tensor  # (N,)
    source: Episodes | None = None  # unscaled; a subset has none
    masks: Tensor | None = None  # (S, options), true where allowed

    def __len__(self) -> int:
        return len(self.lengths)

    @cached_property
    def points(self) -> Tensor:
        """z = (s, a), the GP's input."""
        return torch.cat([self.states, self.actions], 1)

    @cached_property
    def last_steps(self) -> Tensor:
        return self.lengths.cumsum(0) - 1

    @cached_property
    def times(self) -> Tensor:
        """(S,): t, counted from 0 in each episode."""
        rows = torch.arange(len(self.states), device=self.lengths.device)
        return rows - self.per_step(self.last_steps + 1 - self.lengths)

    def per_step(self, values: Tensor) -> Tensor:
        """(N,) to (S,)."""
        return values.repeat_interleave(self.lengths, output_size=len(self.states))

    def subset(self, episodes: Tensor) -> tuple["Batch", Tensor]:
        """The batch of the given ascending episodes, and the rows of their steps in this one."""
        lengths = self.lengths[episodes]
        shifts = (self.last_steps[episodes] + 1 - lengths.cumsum(0)).repeat_interleave(lengths)
        rows = torch.arange(len(shifts), device=shifts.device) + shifts
        batch = Batch(
            self.states.index_select(0, rows),
            self.final_states[episodes],
            self.actions.index_select(0, rows),
            self.samples.index_select(0, rows),
            lengths,
            self.terminated[episodes],
            masks=None if self.masks is None else self.masks.index_select(0, rows),
        )
        return batch, rows


def flat_observations(episodes: Episodes, policy: Policy) -> Iterator[Tensor]:
    count = len(episodes.actions) + len(episodes)
    size = max(CHUNK_VALUES // policy.encoder.size, 1)
    for start in range(0, count, size):
        yield policy.flatten(
            take(episodes.observations, np.arange(start, min(start + size, count)))
        )


def make_batch(episodes: Episodes, policy: Policy) -> Batch:
    def tensor(array: np.ndarray) -> Tensor:
        return torch.as_tensor(array, device=policy.device)

    states = torch.cat([policy.scaler(rows) for rows in flat_observations(episodes, policy)])
    is_final = np.zeros(len(states), dtype=bool)
    is_final[(episodes.lengths + 1).cumsum() - 1] = True
    return Batch(
        states=states[tensor(np.flatnonzero(~is_final))],
        final_states=states[tensor(np.flatnonzero(is_final))],
        actions=tensor(policy.actions.features(episodes.actions)).float(),
        samples=tensor(episodes.samples),
        lengths=tensor(episodes.lengths),
        terminated=tensor(episodes.terminated),
        source=episodes,
        masks=None if episodes.masks is None else tensor(episodes.masks),
    )
