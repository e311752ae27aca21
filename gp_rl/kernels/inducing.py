"""Choosing inducing points, and the features that they span."""

import numpy as np
import torch
from scipy.linalg.lapack import dpstrf
from torch import Tensor

CANDIDATES_PER_POINT = 4


def draw_candidates(importance: Tensor, rank: int, seed: int) -> Tensor:
    """Distinct rows to choose `rank` inducing points from, likelier where `importance` (S,) is."""
    # Sampling without replacement as an exponential race.
    delays = np.random.default_rng(seed).exponential(size=len(importance))
    priority = importance.detach() / torch.as_tensor(delays, device=importance.device)
    count = min(int(importance.count_nonzero()), CANDIDATES_PER_POINT * rank)
    return priority.topk(max(count, 1)).indices


def choose_pivots(gram: Tensor, rank: int, precision: torch.dtype) -> Tensor:
    """Up to `rank` rows of the float64 `gram` (C, C), by pivoted Cholesky.

    It stops once what is left is rounding error at `precision`, so repeated points are
    dropped and the chosen block can be factorised without jitter. LAPACK does it many times
    faster than linear_operator's loop.
    """
    matrix = gram.detach().cpu().numpy()
    tolerance = max(torch.finfo(precision).eps, 1e-12) * matrix.diagonal().max()
    _, order, found, _ = dpstrf(matrix, tol=tolerance)
    return torch.as_tensor(order[: min(found, rank)] - 1, dtype=torch.long, device=gram.device)


def whiten(cross: Tensor, cholesky: Tensor) -> Tensor:
    """Features k(·, Z) chol(k(Z, Z))⁻ᵀ from `cross` (n, m), in float64."""
    return torch.linalg.solve_triangular(cholesky.mT, cross.double(), upper=True, left=False)
