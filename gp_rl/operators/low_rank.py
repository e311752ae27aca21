"""The episode covariance through inducing points: steps × m work in place of steps²."""

from collections.abc import Sequence

import torch
from linear_operator.operators import (
    LinearOperator,
    LowRankRootLinearOperator,
    MatmulLinearOperator,
)
from torch import Tensor

from gp_rl.kernels.inducing import choose_pivots, whiten
from gp_rl.kernels.pairwise import Pairwise
from gp_rl.operators.fused import double_sum
from gp_rl.operators.packed import Packed, singletons


def low_rank_covariance(
    pairwise: Pairwise,
    state: Sequence[Tensor],
    sides: Sequence[Packed],
    candidates: Tensor,
    rank: int,
    inner_product: bool,
) -> LinearOperator:
    """K ≈ F Fᵀ, where an episode's row of F is Σ_t c_t k(z_t, Z) chol(k(Z, Z))⁻ᵀ.

    Z is at most `rank` of the `candidates` (C, F).
    """
    dtype = candidates.dtype
    with torch.no_grad():
        gram = pairwise(candidates.double(), candidates.double(), state)
    inducing = candidates[choose_pivots(gram, rank, dtype)]
    if len(inducing):
        cholesky = torch.linalg.cholesky(pairwise(inducing.double(), inducing.double(), state))
        crosses = [double_sum(pairwise, state, side, singletons(inducing)) for side in sides]
        roots = [whiten(cross, cholesky).to(dtype) for cross in crosses]
    else:  # the kernel is zero on every candidate
        roots = [candidates.new_zeros(side.size, 1) for side in sides]
    if inner_product:
        pairs = zip(roots, sides, strict=True)
        roots = [root.reshape(len(side.lengths), -1) for root, side in pairs]
    if len(roots) == 1:
        return LowRankRootLinearOperator(roots[0])
    return MatmulLinearOperator(roots[0], roots[1].mT)
