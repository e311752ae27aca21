"""Choosing the observations that say most about some targets."""

import torch
from torch import Tensor


def reduce_variance(
    targets: Tensor, candidates: Tensor, noise: Tensor, count: int, first: int | None = None
) -> list[int]:
    """`count` distinct candidates, each the one that most lowers the targets' total variance.

    `targets` (M, k) and `candidates` (N, k) are roots of their joint covariance, and `noise` (N,)
    is the variance of observing a candidate. A Gaussian's variance does not depend on the values
    seen, so each pick can allow for the earlier ones, and near-copies are passed over.
    """
    cross, covariance = targets @ candidates.mT, candidates @ candidates.mT
    chosen: list[int] = []
    for _ in range(count):
        variances = covariance.diagonal().clamp(min=0) + noise
        gains = cross.square().sum(0) / variances
        gains[chosen] = -torch.inf
        pick = int(gains.argmax()) if chosen or first is None else first
        weights = covariance[pick] / variances[pick]
        cross = cross - torch.outer(cross[:, pick], weights)
        covariance = covariance - torch.outer(covariance[:, pick], weights)
        chosen.append(pick)
    return chosen
