"""The double sum of an RBF or Matérn kernel in one pass, with no kernel value ever stored.

A back end has two functions, of sides with one column of weights c:

    sums(profile, left, right, upper)     (N, M): Σ_t Σ_u c_t c_u k(x_t, y_u); with `upper`,
                                          what lies below the diagonal may be left out
    pulls(profile, left, right, upstream) (S, 1 + D): for each left step, Σ_u G c_u k and
                                          Σ_u G c_u ∇ₓ k, with G `upstream`'s entry for the pair
"""

from collections.abc import Sequence
from importlib import import_module
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from gp_rl.compute.devices import gpu_fast_paths
from gp_rl.kernels.pairwise import Pairwise
from gp_rl.kernels.stationary import Stationary
from gp_rl.operators.packed import Packed
from gp_rl.operators.tiles import tiled_sum

FEWEST_PAIRS = 2**19  # below this, tiles take a millisecond or two and need no compiling
# Columns; beyond, a matrix product is the better way. The last is for single points on a GPU.
CPU_WIDTH, GPU_WIDTH, APART_WIDTH = 128, 32, 64
GPU_LENGTH = 32  # mean steps of an episode; shorter ones leave a tile mostly empty
MOST_COLUMNS = 4  # left times right columns of weights; each pair costs a pass


def _back_end(pairwise: Pairwise, left: Packed, right: Packed) -> str | None:
    (steps, width), dtype = left.points.shape, left.points.dtype
    passes = left.weights.shape[1] * right.weights.shape[1]
    small = steps * len(right.points) < FEWEST_PAIRS
    if small or passes > MOST_COLUMNS or not isinstance(pairwise, Stationary):
        return None
    if left.points.is_cpu:
        return "cpu" if width <= CPU_WIDTH and dtype in (torch.float32, torch.float64) else None
    shorter, longer = sorted((left.lengths.mean(), right.lengths.mean()))
    tracked = torch.is_grad_enabled() and any(t.requires_grad for t in (*left[:2], *right[:2]))
    apart = shorter == 1 and not tracked  # as against inducing points
    fills = (longer if apart else shorter) >= GPU_LENGTH
    narrow = width <= (APART_WIDTH if apart else GPU_WIDTH)
    suits = left.points.is_cuda and dtype == torch.float32 and narrow and fills
    return "gpu" if suits and gpu_fast_paths() and not pairwise.needs_float64 else None


class _FusedSum(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, back_end: Any, profile: Stationary, lengths: list[np.ndarray], *tensors: Tensor
    ) -> Tensor:
        ctx.plan = back_end, profile, lengths
        ctx.save_for_backward(*tensors)
        sides = _sides(tensors, lengths)
        if len(sides) == 1:
            total = back_end.sums(profile, *sides * 2, True)
            return total.triu() + total.triu(1).mT
        # A back end's inner loop runs over a right episode, so the longer episodes go there.
        if sides[0].lengths.mean() > sides[1].lengths.mean():
            return back_end.sums(profile, *sides[::-1], False).mT
        return back_end.sums(profile, *sides, False)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        back_end, profile, lengths = ctx.plan
        sides, needed = _sides(ctx.saved_tensors, lengths), ctx.needs_input_grad[3:]
        upstreams = [upstream + upstream.mT] if len(sides) == 1 else [upstream, upstream.mT]
        gradients: list[Tensor | None] = []
        for index, (side, other) in enumerate(zip(sides, sides[::-1], strict=True)):
            if any(needed[2 * index : 2 * index + 2]):
                pulled = back_end.pulls(profile, side, other, upstreams[index])
                gradients += [side.weights * pulled[:, 1:], pulled[:, :1]]
            else:
                gradients += [None, None]
        return None, None, None, *gradients


def _sides(tensors: Sequence[Tensor], lengths: list[np.ndarray]) -> list[Packed]:
    return [
        Packed(tensors[2 * i].detach(), tensors[2 * i + 1].detach(), n)
        for i, n in enumerate(lengths)
    ]


def fused_sum(back_end: str, profile: Stationary, *sides: Packed) -> Tensor:
    single = [
        side.take(np.arange(side.size)) if side.weights.shape[1] > 1 else side for side in sides
    ]
    tensors = [tensor for side in single for tensor in side[:2]]
    module = import_module(f"gp_rl.operators.fused_{back_end}")  # late: it imports Numba or Triton
    total = _FusedSum.apply(module, profile, [side.lengths for side in single], *tensors)
    # The compiled loops assume finite input and may hide a NaN. Adding 0 × the input restores it.
    return total + sum(0 * side.points.detach().sum() for side in sides)


def double_sum(pairwise: Pairwise, state: Sequence[Tensor], *sides: Packed) -> Tensor:
    """`tiled_sum`, by a fused back end where one suits."""
    if back_end := _back_end(pairwise, sides[0], sides[-1]):
        assert isinstance(pairwise, Stationary)
        return fused_sum(back_end, pairwise, *sides)
    return tiled_sum(pairwise, state, *sides)
