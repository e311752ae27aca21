"""Σ_t r(x_t) and (1/T) Σ_t m(x_t). They share their features, which are most of the work."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gp_rl.gp.episode.features import MAX_INPUTS, Features
from gp_rl.gp.episode.steps import Steps, selector
from gp_rl.gp.episode.terms.base import Reference, Term

PER_STEP = 3.0  # the prior deviation of a constant reward, against 1 for any one input's line


class StepFeatures(Features):
    """Those of x = (s, a, s′), and a line in each of s′ − s and ‖a‖²."""

    def __init__(self, reference: Reference) -> None:
        columns = reference.columns
        self._columns = list(map(selector, (columns.state, columns.action, columns.next_state)))
        inputs = self.inputs(reference.sample)
        lines = inputs.shape[1] - len(columns)
        super().__init__(inputs, reference.kernel, reference.rank, reference.seed, lines_only=lines)
        self.variables = [*reference.variables, *range(len(columns.state)), "effort"]

    def inputs(self, steps: Any) -> Any:
        """For a tensor or an array (S, D)."""
        if steps.shape[1] > MAX_INPUTS:
            return steps
        state, action, next_state = (steps[:, part] for part in self._columns)
        join = torch.cat if isinstance(steps, Tensor) else np.concatenate
        return join([steps, next_state - state, (action * action).sum(1)[:, None]], 1)


class StepTerm(Term):
    """`Design` computes the functions of all such terms in one pass over the steps."""

    def prepare(self, reference: Reference) -> None:
        shared: Any = reference.shared
        self.basis = shared[StepFeatures] = shared.get(StepFeatures) or StepFeatures(reference)

    def features(self, steps: Steps) -> Tensor:
        if self.basis not in steps.shared:
            inputs = self.basis.inputs(steps.points)
            steps.shared[self.basis] = self.basis.sums(inputs, steps.counts)
        return steps.shared[self.basis]

    def groups(self, count: int) -> tuple[Tensor, list[Hashable]]:
        return self.basis.layout(self.basis.variables)

    def share_out(self, steps: Steps, values: Tensor, weights: Tensor) -> Tensor:
        """`credit`, from the `values` (S, k) of its function."""
        raise NotImplementedError

    def per_step(self, weights: Tensor, usual_length: float) -> Tensor:
        """The weights of the features, and then a constant, that give a step's `online` reward."""
        raise NotImplementedError


class Sum(StepTerm):
    """For a total. Its last feature is the length."""

    def features(self, steps: Steps) -> Tensor:
        return torch.cat([super().features(steps), PER_STEP * steps.lengths[:, None].double()], 1)

    def of_steps(self, points: Tensor) -> Tensor:
        """(S, m): each step's own features."""
        features = self.basis.at(self.basis.inputs(points))
        return torch.cat([features, features.new_full((len(points), 1), PER_STEP)], 1)

    def groups(self, count: int) -> tuple[Tensor, list[Hashable]]:
        groups, variables = super().groups(count)
        return torch.cat([groups, groups.new_tensor([len(variables)])]), [*variables, "length"]

    def share_out(self, steps: Steps, values: Tensor, weights: Tensor) -> Tensor:
        return values + PER_STEP * weights[-1]

    def per_step(self, weights: Tensor, usual_length: float) -> Tensor:
        return torch.cat([weights[:-1], PER_STEP * weights[-1:]])


class Mean(StepTerm):
    """For an average."""

    prior = -10.0

    def features(self, steps: Steps) -> Tensor:
        return super().features(steps) / steps.lengths[:, None]

    def share_out(self, steps: Steps, values: Tensor, weights: Tensor) -> Tensor:
        """A step counts by whether it raises its episode's mean above the batch's."""
        share = 1 / steps.per_step(steps.lengths.double())[:, None]
        return share * (values - (share * values).sum(0) / len(steps.lengths))

    def per_step(self, weights: Tensor, usual_length: float) -> Tensor:
        return torch.nn.functional.pad(weights / usual_length, (0, 1))
