"""The fused sums on a CPU, compiled by Numba on first use. fused.py states what they compute.

The inner loops are vectorised over a block of left steps, for one right step at a time. Distances
come from differences, not from a matrix product, so float32 is accurate at any scale.
"""

import math
from functools import partial
from typing import Any

import numpy as np
import torch
from llvmlite import ir
from numba.extending import intrinsic
from torch import Tensor

from gp_rl.compute.compiled import compiled
from gp_rl.compute.threads import in_parallel
from gp_rl.kernels.stationary import Stationary
from gp_rl.operators.packed import Packed

BLOCK = 256  # left steps, which stay in the L1 cache
GROUP = 5  # columns in one pass over a block
FLUSH = 256  # right steps that are summed in the points' precision, before float64 takes over
JOBS_PER_THREAD = 4
# By bytes a float: the series' degree for 2^x on [−½, ½]; the least x, clear of slow subnormals.
DEGREES, FLOORS = {4: 6, 8: 12}, {4: -80, 8: -900}

Array = np.ndarray
_compiled = partial(compiled, fastmath={"contract", "nsz", "nnan", "ninf"})


@intrinsic
def _times_power_of_two(_: Any, value: Any, power: Any) -> Any:
    """value × 2^power, by adding to the exponent's bits. Unlike `ldexp`, it vectorises."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        bits = ir.IntType(value.bitwidth)
        shift = bits(np.finfo(value.name).nmant)
        exponent = builder.shl(builder.fptosi(arguments[1], bits), shift)
        total = builder.add(builder.bitcast(arguments[0], bits), exponent)
        return builder.bitcast(total, arguments[0].type)

    return value(value, value), generate


@_compiled(inline="always")
def _decay(x: Any, rate: Any, floor: Any, series: Any) -> Any:
    """2^(rate x)."""
    power = max(rate * x, floor)
    whole = np.rint(power)
    value = series[0]
    for index in range(1, len(series)):
        value = value * (power - whole) + series[index]
    return _times_power_of_two(value, whole)


@_compiled(inline="always")
def _squared_distances(block: Array, right: Array, step: int, squares: Array) -> None:
    for d in range(0, len(block), GROUP):
        y0, y1, y2 = right[step, d], right[step, d + 1], right[step, d + 2]
        y3, y4 = right[step, d + 3], right[step, d + 4]
        for t in range(len(squares)):
            a, b, c = block[d, t] - y0, block[d + 1, t] - y1, block[d + 2, t] - y2
            e, f = block[d + 3, t] - y3, block[d + 4, t] - y4
            total = a * a + b * b + c * c + e * e + f * f
            squares[t] = squares[t] + total if d else total


@_compiled(inline="always")
def _block_of(points: Array, start: int) -> Array:
    count = min(BLOCK, len(points) - start)
    block = np.zeros((points.shape[1], -(-count // 64) * 64), points.dtype)
    for t in range(count):
        for d in range(len(block)):
            block[d, t] = points[start + t, d]
    return block


@_compiled
def _sums(
    starts: Array,
    first_columns: Array,
    left: Array,
    left_weights: Array,
    rows: Array,
    right: Array,
    right_weights: Array,
    bounds: Array,
    shape: Any,
    series: Any,
    out: Array,
) -> None:
    gaussian, rate, floor, one, linear, square = shape[:6]
    farthest = floor / rate  # caps r where the decay is clamped, or the polynomial would grow on
    for index, start in enumerate(starts):
        block = _block_of(left, start)
        squares, totals = np.empty_like(block[0]), np.empty_like(block[0])
        for column in range(first_columns[index], len(bounds) - 1):
            for first in range(bounds[column], bounds[column + 1], FLUSH):
                totals[:] = 0
                for step in range(first, min(first + FLUSH, bounds[column + 1])):
                    _squared_distances(block, right, step, squares)
                    weight = right_weights[step]
                    if gaussian:
                        for t in range(len(squares)):
                            totals[t] += weight * _decay(squares[t], rate, floor, series)
                    else:
                        for t in range(len(squares)):
                            r = min(np.sqrt(squares[t]), farthest)
                            factor = weight * (one + r * (linear + r * square))
                            totals[t] += factor * _decay(r, rate, floor, series)
                for t in range(min(BLOCK, len(left) - start)):
                    out[rows[start + t], column] += left_weights[start + t] * totals[t]


@_compiled
def _pulls(
    starts: Array,
    left: Array,
    owners: Array,
    right: Array,
    right_weights: Array,
    bounds: Array,
    upstream: Array,
    shape: Any,
    series: Any,
    out: Array,
) -> None:
    gaussian, rate, floor, one, linear, square, pole, level, rise, tiny = shape
    farthest = floor / rate
    for start in starts:
        block, count = _block_of(left, start), min(BLOCK, len(left) - start)
        squares, totals, moves = np.empty_like(block[0]), np.empty_like(block[0]), block.copy()
        scales, column = np.zeros_like(block[0]), 0
        for first in range(0, len(right), FLUSH):  # across episodes, which may be single points
            totals[:], moves[:] = 0, 0
            for step in range(first, min(first + FLUSH, len(right))):
                if step == bounds[column]:
                    for t in range(count):
                        scales[t] = upstream[owners[start + t], column]
                    column += 1
                _squared_distances(block, right, step, squares)
                weight = right_weights[step]
                # `squares` is overwritten with the factor of (y − x) in the gradient.
                if gaussian:
                    for t in range(len(squares)):
                        squares[t] = weight * scales[t] * _decay(squares[t], rate, floor, series)
                        totals[t] += squares[t]
                else:
                    for t in range(len(squares)):
                        r = min(np.sqrt(squares[t]), farthest)
                        value = weight * scales[t] * _decay(r, rate, floor, series)
                        totals[t] += value * (one + r * (linear + r * square))
                        squares[t] = value * (pole / max(r, tiny) + level + rise * r)
                for d in range(len(block)):
                    target = right[step, d]
                    for t in range(len(squares)):
                        moves[d, t] += squares[t] * (target - block[d, t])
            for t in range(count):
                out[start + t, 0] += totals[t]
                for d in range(len(block)):
                    out[start + t, 1 + d] += moves[d, t]


def _padded(points: Tensor) -> Array:
    extra = -points.shape[1] % GROUP
    return (torch.nn.functional.pad(points, (0, extra)) if extra else points).contiguous().numpy()


def _right_side(right: Packed) -> tuple[Array, Array, Array]:
    bounds = np.append(0, right.lengths.cumsum())
    return _padded(right.points), right.weights[:, 0].contiguous().numpy(), bounds


def _constants(profile: Stationary, dtype: np.dtype) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
    """In the points' dtype: a single float64 constant would promote all the arithmetic."""
    rate, floor = -math.log2(math.e) / (1 + profile.gaussian), FLOORS[dtype.itemsize]
    shape = profile.gaussian, rate, floor, 1, *profile.factor, *profile.slope, 1e-18
    series = (math.log(2) ** n / math.factorial(n) for n in range(DEGREES[dtype.itemsize], -1, -1))
    return tuple(map(dtype.type, shape)), tuple(map(dtype.type, series))


def _shares(steps: int) -> list[Array]:
    """Each job's blocks. They are interleaved, since a symmetric sum's first blocks cost most."""
    starts = np.arange(0, steps, BLOCK)
    count = min(JOBS_PER_THREAD * torch.get_num_threads(), len(starts))
    return [starts[job::count].copy() for job in range(count)]


def sums(profile: Stationary, left: Packed, right: Packed, upper: bool) -> Tensor:
    points, owners = _padded(left.points), left.episode_of_step()
    # A row for each episode in each block, so that no two threads add to the same number.
    rows = owners + np.arange(len(owners)) // BLOCK
    out = np.zeros((rows[-1] + 1, len(right.lengths)))
    weights = left.weights[:, 0].double().contiguous().numpy()
    constants = _constants(profile, points.dtype)
    given: tuple[Any, ...] = points, weights, rows, *_right_side(right), *constants, out
    in_parallel([partial(_sums, s, owners[s] * upper, *given) for s in _shares(len(points))])
    firsts = rows[left.lengths.cumsum() - left.lengths]
    counts = torch.from_numpy(np.diff(firsts, append=len(out)))
    return torch.segment_reduce(torch.from_numpy(out), "sum", lengths=counts)


def pulls(profile: Stationary, left: Packed, right: Packed, upstream: Tensor) -> Tensor:
    points, owners = _padded(left.points), left.episode_of_step()
    out = np.zeros((len(points), 1 + points.shape[1]))
    gradient, constants = upstream.contiguous().numpy(), _constants(profile, points.dtype)
    given: tuple[Any, ...] = points, owners, *_right_side(right), gradient, *constants, out
    in_parallel([partial(_pulls, starts, *given) for starts in _shares(len(points))])
    return torch.from_numpy(out[:, : 1 + left.points.shape[1]])
