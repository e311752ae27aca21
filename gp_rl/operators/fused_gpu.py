"""The fused sums on a GPU, in Triton. fused.py states what they compute.

A program takes a tile of one left episode against one right episode, and keeps the kernel values
in registers. Distances come from the tensor cores, as three TF32 products: one alone would be too
coarse. There are no atomic additions, so results repeat.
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
OPTIONS = {"num_warps": 4, "enable_fp_fusion": True}


@triton.jit
def _load(points: tensor, rows: tensor, inside: tensor, width: tl.constexpr) -> tensor:
    return tl.load(points + rows[:, None] * width + tl.arange(0, width), inside[:, None], 0.0)


@triton.jit
def _exp(x: tensor) -> tensor:
    """In two instructions. `tl.exp` takes five, to keep subnormal results."""
    return tl.exp2(1.4426950408889634 * x)


@triton.jit
def _exponents(x: tensor, y: tensor, x_terms: tensor, y_terms: tensor) -> tensor:
    """−‖x − y‖² / 2, where the terms are −‖x‖² / 2 and −‖y‖² / 2."""
    return tl.dot(x, tl.trans(y), x_terms[:, None] + y_terms[None, :], input_precision="tf32x3")


@triton.jit
def _sums(
    tiles: tensor, left: tensor, left_terms: tensor, left_weights: tensor,
    bounds: tensor, right: tensor, right_terms: tensor, right_weights: tensor,
    episodes: tensor, out: tensor,
    upper: tl.constexpr, apart: tl.constexpr,
    gaussian: tl.constexpr, linear: tl.constexpr, square: tl.constexpr,
    width: tl.constexpr, tile: tl.constexpr,
) -> None:  # fmt: skip
    program = tl.program_id(0)
    index, episode = program // episodes, program % episodes
    if upper:  # noqa: SIM102 (this condition is settled when compiling)
        if episode < tl.load(tiles + 3 * index + 2):
            return
    rows = tl.load(tiles + 3 * index) + tl.arange(0, tile)
    in_left = rows < tl.load(tiles + 3 * index + 1)
    x, x_terms = _load(left, rows, in_left, width), tl.load(left_terms + rows, in_left, 0.0)
    first, end = tl.load(bounds + episode), tl.load(bounds + episode + 1)
    totals = tl.zeros((tile, tile), tl.float32)
    while first < end:
        columns = first + tl.arange(0, tile)
        inside = columns < end
        y, y_terms = (
            _load(right, columns, inside, width),
            tl.load(right_terms + columns, inside, 0.0),
        )
        exponents = _exponents(x, y, x_terms, y_terms)
        if gaussian:
            values = _exp(exponents)
        else:
            r = tl.sqrt(tl.maximum(-2 * exponents, 0.0))
            values = (1 + r * (linear + r * square)) * _exp(-r)
        totals += values * tl.load(right_weights + columns, inside, 0.0)[None, :]
        first += tile
    weights = tl.load(left_weights + rows, in_left, 0.0)
    by_step = tl.sum(totals, 1).to(tl.float64) * weights.to(tl.float64)
    if apart:
        tl.store(out + rows * episodes + episode, by_step, in_left)
    else:
        tl.store(out + program, tl.sum(by_step, 0))


@triton.jit
def _pulls(
    tiles: tensor, left: tensor, left_terms: tensor,
    bounds: tensor, right: tensor, right_terms: tensor, right_weights: tensor,
    episodes: tensor, upstream: tensor, totals: tensor, out: tensor,
    gaussian: tl.constexpr, linear: tl.constexpr, square: tl.constexpr,
    level: tl.constexpr, rise: tl.constexpr, width: tl.constexpr, tile: tl.constexpr,
) -> None:  # fmt: skip
    index = tl.program_id(0)
    rows = tl.load(tiles + 3 * index) + tl.arange(0, tile)
    in_left, owner = rows < tl.load(tiles + 3 * index + 1), tl.load(tiles + 3 * index + 2)
    x, x_terms = _load(left, rows, in_left, width), tl.load(left_terms + rows, in_left, 0.0)
    total, moves = tl.zeros((tile,), tl.float64), tl.zeros((tile, width), tl.float64)
    episode = 0
    while episode < episodes:
        first, end = tl.load(bounds + episode), tl.load(bounds + episode + 1)
        scale = tl.load(upstream + owner * episodes + episode)
        while first < end:
            columns = first + tl.arange(0, tile)
            inside = columns < end
            y = _load(right, columns, inside, width)
            exponents = _exponents(x, y, x_terms, tl.load(right_terms + columns, inside, 0.0))
            weights = tl.load(right_weights + columns, inside, 0.0)[None, :]
            if gaussian:
                values = weights * _exp(exponents)
                slopes = values
            else:
                r = tl.sqrt(tl.maximum(-2 * exponents, 0.0))
                decay = weights * _exp(-r)
                values, slopes = decay * (1 + r * (linear + r * square)), decay * (level + rise * r)
            move = tl.dot(slopes, y, input_precision="tf32x3") - tl.sum(slopes, 1)[:, None] * x
            total += scale * tl.sum(values, 1).to(tl.float64)
            moves += scale * move.to(tl.float64)
            first += tile
        episode += 1
    tl.store(totals + rows, total, in_left)
    tl.store(out + rows[:, None] * width + tl.arange(0, width), moves, in_left[:, None])


def _tiles(left: Packed) -> tuple[Tensor, Tensor]:
    """Each tile's first step, its episode's end and its episode; and each episode's tiles."""
    counts, ends = -(-left.lengths // TILE), left.lengths.cumsum()
    owners = np.arange(len(counts)).repeat(counts)
    places = np.arange(len(owners)) - (counts.cumsum() - counts)[owners]
    table = np.stack([(ends - left.lengths)[owners] + TILE * places, ends[owners], owners], 1)
    return tuple(torch.as_tensor(x, device=left.points.device) for x in (table, counts))  # type: ignore[return-value]


def _side(side: Packed) -> tuple[Tensor, Tensor, Tensor]:
    """The points, with zeros up to a width that the tensor cores take; their terms; the weights."""
    points, width = side.points, side.points.shape[1]
    padded = torch.nn.functional.pad(points, (0, max(triton.next_power_of_2(width), 16) - width))
    return padded.contiguous(), -0.5 * points.square().sum(1), side.weights.contiguous()


def _right_side(right: Packed) -> tuple[Any, ...]:
    bounds = torch.as_tensor(np.append(0, right.lengths.cumsum()), device=right.points.device)
    return bounds, *_side(right), len(right.lengths)


def sums(profile: Stationary, left: Packed, right: Packed, upper: bool) -> Tensor:
    # Episodes of one step, such as inducing points, share tiles and keep their sums apart.
    apart, steps = bool(left.lengths.max() == 1) and not upper, len(left.points)
    tiles, counts = _tiles(left._replace(lengths=np.array([steps])) if apart else left)
    rows, episodes = _side(left), len(right.lengths)
    out = left.points.new_zeros(steps if apart else len(tiles), episodes, dtype=torch.float64)
    shape = upper, apart, profile.gaussian, *profile.factor, rows[0].shape[1], TILE
    with torch.cuda.device_of(out):
        _sums[(len(tiles) * episodes,)](tiles, *rows, *_right_side(right), out, *shape, **OPTIONS)
    return out if apart else torch.segment_reduce(out, "sum", lengths=counts, unsafe=True)


def pulls(profile: Stationary, left: Packed, right: Packed, upstream: Tensor) -> Tensor:
    tiles, (points, terms, _) = _tiles(left)[0], _side(left)
    totals, out = (torch.zeros_like(x, dtype=torch.float64) for x in (terms, points))
    given = tiles, points, terms, *_right_side(right), upstream.contiguous(), totals, out
    shape = profile.gaussian, *profile.factor, *profile.slope[1:], points.shape[1], TILE
    with torch.cuda.device_of(out):
        _pulls[(len(tiles),)](*given, *shape, **OPTIONS)
    return torch.cat([totals[:, None], out[:, : left.points.shape[1]]], 1)
