"""The double sum over steps, one cache-sized tile at a time, forward and backward."""

from collections.abc import Iterator, Sequence
from itertools import combinations_with_replacement, islice, product
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from gp_rl.compute.devices import with_all_digits
from gp_rl.kernels.pairwise import Pairwise
from gp_rl.operators.packed import Packed

# Steps along one side of a tile. 512² float32 values are 1 MB, the size of an L2 cache.
CPU_TILE = 512
GPU_TILE = 2048


class _Strip(NamedTuple):
    """The steps along one side of a tile. They may begin and end inside an episode."""

    steps: slice
    rows: slice  # the matrix rows that they add to
    episodes: int
    episode_of_step: Tensor  # counted from the strip's first episode


def _strips(side: Packed) -> list[_Strip]:
    size = CPU_TILE if side.points.is_cpu else GPU_TILE
    columns = side.weights.shape[1]
    owners = side.episode_of_step()
    strips = []
    for start in range(0, len(owners), size):
        steps = slice(start, start + size)
        first, last = (int(owners[steps][end]) for end in (0, -1))
        local = torch.as_tensor(owners[steps] - first, device=side.points.device)
        rows = slice(first * columns, (last + 1) * columns)
        strips.append(_Strip(steps, rows, last - first + 1, local))
    return strips


class _Plan(NamedTuple):
    pairwise: Pairwise
    shape: tuple[int, int]
    rows: list[_Strip]
    columns: list[_Strip] | None  # None for the upper half of a symmetric matrix

    def tiles(self) -> Iterator[tuple[_Strip, _Strip]]:
        if self.columns is None:
            return combinations_with_replacement(self.rows, 2)
        return product(self.rows, self.columns)


def _sum_steps(values: Tensor, weights: Tensor, strip: _Strip) -> Tensor:
    """Weighted sums over each episode's steps: (steps, m) to (episodes × P, m)."""
    weights = weights.to(values.dtype)
    if strip.episodes == 1:
        return weights.mT @ values
    if strip.episodes == len(values):
        return (weights[:, :, None] * values[:, None, :]).flatten(0, 1)
    # A matrix product is faster than a scatter here, and repeatable on a GPU.
    episodes = torch.arange(strip.episodes, device=values.device)
    belongs = strip.episode_of_step[:, None] == episodes
    return (belongs[:, :, None] * weights[:, None, :]).flatten(1).mT @ values


def _block(pairwise: Pairwise, row: _Strip, column: _Strip, inputs: Sequence[Tensor]) -> Tensor:
    left, left_weights, right, right_weights, *state = inputs
    by_row = _sum_steps(pairwise(left, right, state), left_weights, row)
    block = _sum_steps(by_row.mT, right_weights, column).mT
    # Halved, since `tiled_sum` adds the transpose, which counts a diagonal tile twice.
    return block / 2 if row is column else block


def _cut(tensors: Sequence[Tensor], row: _Strip, column: _Strip) -> list[Tensor]:
    """Views of the part of each input that one tile touches."""
    left, left_weights, right, right_weights, *state = tensors
    rows, columns = row.steps, column.steps
    return [left[rows], left_weights[rows], right[columns], right_weights[columns], *state]


class _TiledSum(torch.autograd.Function):
    """Keeps no kernel values: the backward pass computes each tile again."""

    @staticmethod
    def forward(ctx: Any, plan: _Plan, *inputs: Tensor) -> Tensor:
        ctx.plan = plan
        ctx.save_for_backward(*inputs)
        total = inputs[0].new_zeros(plan.shape, dtype=torch.float64)
        for row, column in plan.tiles():
            block = _block(plan.pairwise, row, column, _cut(inputs, row, column))
            total[row.rows, column.rows] += block
        return total

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        inputs, needed = ctx.saved_tensors, ctx.needs_input_grad[1:]
        wanted = [index for index, need in enumerate(needed) if need]
        totals = [torch.zeros_like(tensor, dtype=torch.float64) for tensor in inputs]
        for row, column in ctx.plan.tiles():
            leaves = [
                tensor.detach().requires_grad_(need)
                for tensor, need in zip(_cut(inputs, row, column), needed, strict=True)
            ]
            with torch.enable_grad():
                block = _block(ctx.plan.pairwise, row, column, leaves)
            if not block.requires_grad:  # the kernel uses none of the wanted inputs
                continue
            gradients = torch.autograd.grad(
                block,
                [leaves[index] for index in wanted],
                upstream[row.rows, column.rows].to(block.dtype),
                materialize_grads=True,
            )
            parts = _cut(totals, row, column)
            for index, gradient in zip(wanted, gradients, strict=True):
                parts[index] += gradient
        return None, *(total if need else None for total, need in zip(totals, needed, strict=True))


def tiled_sum(
    pairwise: Pairwise, state: Sequence[Tensor], left: Packed, right: Packed | None = None
) -> Tensor:
    """Σ_t Σ_u c_t c_u k(z_t, z'_u) for each pair of episodes, as a dense float64 matrix.

    Eqs. 7 and 11 of Hayakawa and Morimura 2024. Without `right` it is `left` against itself,
    and only half of the tiles are computed.
    """
    other = left if right is None else right
    columns = None if right is None else _strips(right)
    plan = _Plan(pairwise, (left.size, other.size), _strips(left), columns)
    inputs = (
        with_all_digits(left.points),
        left.weights,
        with_all_digits(other.points),
        other.weights,
    )
    first, *others = islice(plan.tiles(), 2)
    if others or other.lengths.max() > 1:
        total = _TiledSum.apply(plan, *inputs, *state)
    else:  # one tile against single points is small enough to keep for the backward pass
        total = _block(pairwise, *first, (*inputs, *state)).double()
    return total + total.mT if right is None else total
