"""What makes a marginal likelihood exact at every size, whatever GPyTorch's settings."""

import sys
from typing import Any

from gpytorch import settings
from gpytorch.distributions import MultitaskMultivariateNormal, MultivariateNormal
from gpytorch.mlls import AddedLossTerm
from torch import Tensor


class _ExactDensity:
    def log_prob(self, value: Tensor) -> Tensor:
        # GPyTorch turns approximate above 800 points. Its slow path would make a low rank dense.
        with settings.fast_computations(log_prob=True), settings.max_cholesky_size(sys.maxsize):
            return super().log_prob(value)  # type: ignore[misc]


class ExactNormal(_ExactDensity, MultivariateNormal):
    """A likelihood keeps its input's class, so the marginal likelihood is exact too."""


class ExactMultitaskNormal(_ExactDensity, MultitaskMultivariateNormal):
    """The same for values (n, P)."""


class AddedTerm(AddedLossTerm):
    """A value that GPyTorch's marginal likelihood adds to the log density."""

    def __init__(self, value: Tensor) -> None:
        self.value = value

    def loss(self, *params: Any) -> Tensor:
        return self.value

    def __deepcopy__(self, memo: Any) -> "AddedTerm":
        """A tensor with a graph cannot be copied, and would keep its model from being."""
        return AddedTerm(self.value.detach())
