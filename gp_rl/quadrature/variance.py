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
    # Only k × k matrices are formed, so the work is linear in M and N.
    moments, chosen = targets.mT @ targets, list[int]()
    for _ in range(count):
        variances = candidates.square().sum(1) + noise
        gains = (candidates @ moments * candidates).sum(1) / variances
        gains[chosen] = -torch.inf
        pick = int(gains.argmax()) if chosen or first is None else first
        # Condition on the pick: a rank-one update that shrinks the roots along its row.
        row, variance = candidates[pick], variances[pick]
        pull = row / (variance + (variance * noise[pick]).sqrt())
        candidates = candidates - torch.outer(candidates @ row, pull)
        moments = moments - torch.outer(moments @ row, pull)
        moments = moments - torch.outer(pull, row @ moments)
        chosen.append(pick)
    return chosen
