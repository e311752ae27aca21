"""Choosing inducing points, and the features that they span."""

import numpy as np
import torch
from scipy.linalg import cholesky
from scipy.linalg.lapack import dtrtri
from torch import Tensor

from gp_rl.compute.threads import one_blas_thread
from gp_rl.kernels.frozen import FrozenKernel

CANDIDATES_PER_POINT = 4


def draw_candidates(importance: Tensor, rank: int, seed: int) -> Tensor:
    """Distinct rows to choose `rank` inducing points from, drawn by their `importance` (S,)."""
    # The top values of weight / Exp(1) are a weighted sample without replacement.
    delays = np.random.default_rng(seed).exponential(size=len(importance))
    priority = importance.detach() / torch.as_tensor(delays, device=importance.device)
    count = min(int(importance.count_nonzero()), CANDIDATES_PER_POINT * rank)
    return priority.topk(max(count, 1)).indices


def choose_pivots(gram: Tensor, rank: int, precision: torch.dtype) -> Tensor:
    """Up to `rank` rows of the float64 `gram` (C, C), by pivoted Cholesky.

    It stops once what is left is rounding error at `precision`, so repeated points are
    dropped and the chosen block can be factorised without jitter. LAPACK's routine cannot stop
    at a rank, and linear_operator's loop is many times slower.
    """
    matrix, order = gram.numpy(force=True), list[int]()
    left, factor = matrix.diagonal().copy(), np.empty((min(rank, len(matrix)), len(matrix)))
    tolerance = max(torch.finfo(precision).eps, 1e-12) * left.max()
    with one_blas_thread():
        for count, row in enumerate(factor):
            if not left[pivot := int(left.argmax())] > tolerance:
                break
            row[:] = (matrix[pivot] - factor[:count, pivot] @ factor[:count]) / left[pivot] ** 0.5
            left -= row * row
            left[pivot] = 0
            order.append(pivot)
    return torch.tensor(order, dtype=torch.long, device=gram.device)


def whiten(cross: Tensor, root: Tensor) -> Tensor:
    """Features k(·, Z) chol(k(Z, Z))⁻ᵀ from `cross` (n, m), in float64."""
    return torch.linalg.solve_triangular(root.mT, cross.double(), upper=True, left=False)


def spread_points(kernel: FrozenKernel, candidates: np.ndarray, rank: int) -> np.ndarray:
    """Up to `rank` of the `candidates` (C, D), by pivoted Cholesky, so without near-copies."""
    gram = torch.from_numpy(kernel.against(candidates)(candidates))
    return candidates[choose_pivots(gram, rank, torch.float32).tolist() or [0]]


class Basis:
    """The whitened features L⁻¹ k(points, ·) of a frozen kernel, with L Lᵀ = k(points, points).

    Eqs. 16 and 18 of Chen, Poupart and Geng 2016. `points` (m, D) come from `spread_points`.
    """

    def __init__(self, kernel: FrozenKernel, points: np.ndarray) -> None:
        self.kernel, self.points, self._values = kernel, points, kernel.against(points)
        # The jitter is for a matrix of zeros, as from a linear kernel on constant inputs.
        gram = self._values(points) + np.finfo(float).tiny * np.eye(len(points))
        self.whitening = dtrtri(cholesky(gram))[0]

    def __call__(self, inputs: np.ndarray) -> np.ndarray:
        """(n, D) to (n, m)."""
        return self._values(inputs) @ self.whitening
