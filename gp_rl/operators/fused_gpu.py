"""The fused sums on a GPU, in Triton. fused.py states what they compute.

A program takes a tile of one left episode against one right episode, and keeps the kernel values
in registers. Distances come from differences in full float32: TF32 products would be too coarse.
There are no atomic additions, so results repeat.
"""

from typing import Any

import numpy as np
import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.language import tensor  # Triton evaluates annotations, and knows only its own types

from gp_rl.kernels.stationary import Stationary
from gp_rl.operators.packed import Packed

TILE = 64


@triton.jit
def _squared_distances(
    left: tensor, rows: tensor, in_left: tensor, left_steps: tensor,
    right: tensor, columns: tensor, in_right: tensor, right_steps: tensor,
    width: tl.constexpr, tile: tl.constexpr,
) -> tensor:  # fmt: skip
    squares = tl.zeros((tile, tile), tl.float32)
    for d in tl.static_range(width):
        x = tl.load(left + d * left_steps + rows, in_left, 0.0)
        y = tl.load(right + d * right_steps + columns, in_right, 0.0)
        gap = x[:, None] - y[None, :]
        squares += gap * gap
    return squares


@triton.jit
def _sums(
    tiles: tensor, left: tensor, left_weights: tensor, left_steps: tensor,
    bounds: tensor, right: tensor, right_weights: tensor, right_steps: tensor,
    episodes: tensor, out: tensor,
    upper: tl.constexpr, gaussian: tl.constexpr, linear: tl.constexpr, square: tl.constexpr,
    width: tl.constexpr, tile: tl.constexpr,
) -> None:  # fmt: skip
    program = tl.program_id(0).to(tl.int64)
    index, episode = program // episodes, program % episodes
    if upper:  # noqa: SIM102 (this condition is settled when compiling)
        if episode < tl.load(tiles + 3 * index + 2):
            return
    rows = tl.load(tiles + 3 * index) + tl.arange(0, tile)
    in_left = rows < tl.load(tiles + 3 * index + 1)
    first, end = tl.load(bounds + episode), tl.load(bounds + episode + 1)
    totals = tl.zeros((tile, tile), tl.float32)
    while first < end:
        columns = first + tl.arange(0, tile)
        in_right = columns < end
        squares = _squared_distances(
            left, rows, in_left, left_steps, right, columns, in_right, right_steps, width, tile
        )
        if gaussian:
            values = tl.exp(-0.5 * squares)
        else:
            r = tl.sqrt(squares)
            values = (1 + r * (linear + r * square)) * tl.exp(-r)
        totals += values * tl.load(right_weights + columns, in_right, 0.0)[None, :]
        first += tile
    weights = tl.load(left_weights + rows, in_left, 0.0)
    tl.store(out + program, tl.sum(tl.sum(totals, 1).to(tl.float64) * weights.to(tl.float64), 0))


@triton.jit
def _pulls(
    tiles: tensor, left: tensor, left_steps: tensor,
    bounds: tensor, right: tensor, right_weights: tensor, right_steps: tensor, episodes: tensor,
    upstream: tensor, out: tensor,
    gaussian: tl.constexpr, linear: tl.constexpr, square: tl.constexpr,
    pole: tl.constexpr, level: tl.constexpr, rise: tl.constexpr,
    width: tl.constexpr, slots: tl.constexpr, tile: tl.constexpr,
) -> None:  # fmt: skip
    index = tl.program_id(0).to(tl.int64)
    rows = tl.load(tiles + 3 * index) + tl.arange(0, tile)
    in_left, owner = rows < tl.load(tiles + 3 * index + 1), tl.load(tiles + 3 * index + 2)
    slot = tl.arange(0, slots)[None, :]
    result = tl.zeros((tile, slots), tl.float64)
    episode = 0
    while episode < episodes:
        first, end = tl.load(bounds + episode), tl.load(bounds + episode + 1)
        totals = tl.zeros((tile, slots), tl.float32)
        while first < end:
            columns = first + tl.arange(0, tile)
            in_right = columns < end
            squares = _squared_distances(
                left, rows, in_left, left_steps, right, columns, in_right, right_steps, width, tile
            )
            weights = tl.load(right_weights + columns, in_right, 0.0)[None, :]
            if gaussian:
                values = weights * tl.exp(-0.5 * squares)
                slopes = values
            else:
                r = tl.sqrt(squares)
                decay = weights * tl.exp(-r)
                values = decay * (1 + r * (linear + r * square))
                slopes = decay * (pole / tl.maximum(r, 1e-18) + level + rise * r)
            totals += tl.where(slot == 0, tl.sum(values, 1)[:, None], 0.0)
            for d in tl.static_range(width):
                x = tl.load(left + d * left_steps + rows, in_left, 0.0)
                y = tl.load(right + d * right_steps + columns, in_right, 0.0)
                move = tl.sum(slopes * (y[None, :] - x[:, None]), 1)
                totals += tl.where(slot == d + 1, move[:, None], 0.0)
            first += tile
        result += totals.to(tl.float64) * tl.load(upstream + owner * episodes + episode)
        episode += 1
    tl.store(out + rows[:, None] * (width + 1) + slot, result, in_left[:, None] & (slot <= width))


def _tiles(left: Packed) -> tuple[Tensor, Tensor]:
    """Each tile's first step, its episode's end and its episode; and each episode's tiles."""
    counts, ends = -(-left.lengths // TILE), left.lengths.cumsum()
    owners = np.arange(len(counts)).repeat(counts)
    places = np.arange(len(owners)) - (counts.cumsum() - counts)[owners]
    table = np.stack([(ends - left.lengths)[owners] + TILE * places, ends[owners], owners], 1)
    return tuple(torch.as_tensor(x, device=left.points.device) for x in (table, counts))  # type: ignore[return-value]


def _right_side(right: Packed) -> tuple[Any, ...]:
    points, weights, lengths = right
    bounds = torch.as_tensor(np.append(0, lengths.cumsum()), device=points.device)
    return bounds, points.mT.contiguous(), weights.contiguous(), len(points), len(lengths)


def sums(profile: Stationary, left: Packed, right: Packed, upper: bool) -> Tensor:
    (tiles, counts), (steps, width) = _tiles(left), left.points.shape
    out = left.points.new_zeros(len(tiles), len(right.lengths), dtype=torch.float64)
    given = (
        tiles,
        left.points.mT.contiguous(),
        left.weights.contiguous(),
        steps,
        *_right_side(right),
    )
    with torch.cuda.device_of(out):
        _sums[(out.numel(),)](*given, out, upper, profile.gaussian, *profile.factor, width, TILE)
    return torch.segment_reduce(out, "sum", lengths=counts, unsafe=True)


def pulls(profile: Stationary, left: Packed, right: Packed, upstream: Tensor) -> Tensor:
    tiles, (steps, width) = _tiles(left)[0], left.points.shape
    out = left.points.new_zeros(steps, 1 + width, dtype=torch.float64)
    given = tiles, left.points.mT.contiguous(), steps, *_right_side(right), upstream.contiguous()
    shape = profile.gaussian, *profile.factor, *profile.slope
    with torch.cuda.device_of(out):
        _pulls[(len(tiles),)](*given, out, *shape, width, triton.next_power_of_2(width + 1), TILE)
    return out
