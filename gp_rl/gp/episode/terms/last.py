"""g(s_T), a verdict on the last state. A step earns g(s′) − g(s)."""

from collections.abc import Hashable

import numpy as np
import torch
from torch import Tensor

from gp_rl.gp.episode.features import Features
from gp_rl.gp.episode.steps import Steps, selector
from gp_rl.gp.episode.terms.base import Online, Reference, Term


class Last(Term):
    prior = -10.0
    damped = True  # g's increments are as large as g, at every step

    def prepare(self, reference: Reference) -> None:
        self.columns = columns = reference.columns
        self.state, self.next_state = selector(columns.state), selector(columns.next_state)
        ends, sample = self._ends(reference), reference.sample[:, self.next_state]
        # g is learnt from last states, but asked about every state on the way.
        states = torch.cat([ends, sample[:: max(len(sample) // len(ends), 1)]])
        kernel, rank, seed = reference.kernel, reference.rank, reference.seed
        self.basis = Features(states, kernel, rank, seed, to_kernel=self._at_rest)

    def _ends(self, steps: Steps) -> Tensor:
        return torch.stack([episode[-1, self.next_state] for episode in steps.episodes])

    def _at_rest(self, states: Tensor) -> Tensor:
        """The step (s, mean action, s), so that the one kernel serves for states too."""
        steps = states.new_zeros(len(states), len(self.columns))
        steps[:, self.state], steps[:, self.next_state] = states, states
        return steps

    def features(self, steps: Steps) -> Tensor:
        return self.basis.at(self._ends(steps))

    def groups(self, count: int) -> tuple[Tensor, list[Hashable]]:
        return self.basis.layout(range(len(self.columns.state)))

    def credit(self, steps: Steps, weights: Tensor) -> Tensor:
        points = steps.points
        states = torch.cat([points[:, self.next_state], points[steps.firsts][:, self.state]])
        return steps.increments(*self.basis.dot(states, weights).tensor_split([len(points)]))

    def online(self, weights: Tensor) -> Online:
        verdict = self.basis.frozen(weights)

        def rewards(steps: np.ndarray, times: np.ndarray) -> np.ndarray:
            values = verdict(np.concatenate([steps[:, self.next_state], steps[:, self.state]]))
            return values[: len(steps)] - values[len(steps) :] * (times > 0)

        return rewards
