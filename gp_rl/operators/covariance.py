"""`episode_covariance`: check the input, embed each step once and pick the back end."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from gpytorch.kernels import Kernel, LCMKernel, MultitaskKernel
from linear_operator.operators import (
    KroneckerProductLinearOperator,
    LinearOperator,
    SumLinearOperator,
)
from torch import Tensor

from gp_rl.errors import UserError, whole_number
from gp_rl.kernels.inducing import draw_candidates
from gp_rl.kernels.outputs import coregionalised_terms
from gp_rl.kernels.pairwise import Embedded, TimesInnerProduct, embed
from gp_rl.operators.exact import EpisodeCovariance
from gp_rl.operators.low_rank import low_rank_covariance
from gp_rl.operators.packed import Packed, pack


def episode_covariance(
    kernel: Kernel,
    points: Tensor,
    lengths: Tensor | np.ndarray | Sequence[int],
    weights: Tensor | None = None,
    rank: int | None = None,
    *,
    other: tuple[Any, ...] | None = None,
    inducing_points: Tensor | None = None,
    inner_product: bool = False,
    seed: int = 0,
) -> LinearOperator:
    """K[i, j] = Σ_{t ∈ i} Σ_{u ∈ j} weights[t] weights[u] kernel(points[t], points[u]).

    Args:
        kernel: any GPyTorch kernel with one output and no batch shape. No noise is added. A
            `MultitaskKernel` of P outputs gives the Kronecker product (NP, NP) of K and its
            outputs' covariance, and an `LCMKernel` a sum of those.
        points: (steps, D), the steps of all episodes, one episode after the other.
        lengths: (N,), each episode's number of steps.
        weights: (steps,), 1 by default. With shape (steps, P) the result is NP × NP, and
            row i·P + p belongs to episode i and column p.
        rank: None is exact; m uses at most m inducing points, chosen among the steps.
        other: a second batch for the columns, as `(points, lengths)` or
            `(points, lengths, weights)`.
        inducing_points: (m, D), to use these in place of chosen ones.
        inner_product: take a step's P weights as one vector, and weight each pair of steps by
            the inner product of theirs. The result is N × N.
        seed: fixes the choice of inducing points.

    Example:
        >>> K = gp_rl.episode_covariance(gp_rl.DeepKernel(2), torch.randn(30, 2), [10, 20])
        >>> K.to_dense().shape
        torch.Size([2, 2])
    """
    if type(kernel) in (MultitaskKernel, LCMKernel):
        given = points, lengths, weights, rank
        options: dict[str, Any] = {"other": other, "inducing_points": inducing_points}
        options |= {"inner_product": inner_product, "seed": seed}
        terms = [
            KroneckerProductLinearOperator(episode_covariance(steps, *given, **options), outputs)
            for steps, outputs in coregionalised_terms(kernel)
        ]
        return terms[0] if len(terms) == 1 else SumLinearOperator(*terms)

    sides = [pack(points, lengths, weights)]
    if other is not None:
        if not isinstance(other, tuple) or len(other) not in (2, 3):
            raise UserError("other must be (points, lengths) or (points, lengths, weights)")
        sides.append(pack(*other))
    groups = [side.points for side in sides]
    if inducing_points is not None:
        groups.append(pack(inducing_points, [len(inducing_points)]).points)
    if len({group.shape[1] for group in groups}) > 1:
        widths = " and ".join(str(group.shape[1]) for group in groups)
        raise UserError(f"all points need the same number of columns, but they have {widths}")
    if inner_product and sides[0].weights.shape[1] != sides[-1].weights.shape[1]:
        raise UserError("an inner product needs as many columns of weights on both sides")
    inner_product = inner_product and sides[0].weights.shape[1] > 1

    (features, _, pairwise, state), parts, sides = _embedded(kernel, groups, sides)
    if rank is None and inducing_points is None:
        if inner_product:
            pairwise = TimesInnerProduct(pairwise, features.shape[1])
            sides = [side.with_weights_in_points() for side in sides]
        return EpisodeCovariance.between(pairwise, state, *sides)

    rank = len(parts[-1]) if rank is None else whole_number("rank", rank)
    if inducing_points is None:
        importance = torch.cat([side.weights.abs().sum(1) for side in sides])
        candidates = features[draw_candidates(importance, rank, seed)]
    else:
        candidates = parts[-1]
    return low_rank_covariance(pairwise, state, sides, candidates, rank, inner_product)


def dense_covariance(kernel: Kernel, *sides: tuple[Any, ...]) -> Tensor:
    """The exact matrix, for one or two sides `(points, lengths, weights)` that are known to be
    finite. Checking that would make the host wait for a GPU."""
    packed = [pack(*side, trusted=True) for side in sides]  # type: ignore[misc]
    found, _, packed = _embedded(kernel, [side.points for side in packed], packed)
    return EpisodeCovariance.between(found.pairwise, found.state, *packed).to_dense()


def _embedded(
    kernel: Kernel, groups: list[Tensor], sides: list[Packed]
) -> tuple[Embedded, Sequence[Tensor], list[Packed]]:
    """One call for all groups, since `embed` centres its input and they must share the centre."""
    found = embed(kernel, torch.cat(groups))
    parts = found.points.split([len(group) for group in groups])
    sides = [
        Packed(part, (side.weights * found.amplitude).to(part.dtype), side.lengths)
        for part, side in zip(parts, sides, strict=False)
    ]
    return found, parts, sides
