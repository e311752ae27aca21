"""Means and spreads that are safe to divide by."""

import torch
from torch import Tensor


def weighted_moments(values: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
    """The mean and the standard deviation of `values` (n,)."""
    shares = weights / weights.sum()
    mean = shares @ values
    return mean, (shares @ (values - mean).square()).sqrt()


def unit(spread: Tensor, level: Tensor) -> Tensor:
    """A safe divisor for values around `level`, also when they are all equal or all zero."""
    size = torch.maximum(spread, 1e-6 * level.abs())
    return torch.where(size > 0, size, 1.0)
