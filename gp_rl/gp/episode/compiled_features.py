"""Sums and products of `InputFeatures` on a CPU, without ever storing the features.

`inputs` (n, Q) are standardised, and the features of the first C are a square and H cosines.
"""

import numpy as np

from gp_rl.compute.compiled import compiled

BLOCK = 256  # steps; their values stay in the L1 cache, and float32 can add them up
_compiled = compiled(fastmath={"contract", "reassoc", "nsz", "arcp"})


@compiled(inline="always")
def _start(column: np.ndarray, warp: np.float32, work: np.ndarray) -> None:
    """The rows of `work`: the input, the first cosine, and the cosines of order 0 and 1."""
    for t in range(len(column)):
        work[0, t] = column[t]
    for t in range(len(column)):
        work[1, t] = work[3, t] = work[0, t] / np.sqrt(work[0, t] * work[0, t] + warp * warp)
        work[2, t] = 1


@_compiled
def sums(
    inputs: np.ndarray, bounds: np.ndarray, curved: int, warp: np.float32, out: np.ndarray
) -> None:
    """Add to `out` (N, Q + (1 + H) C) the sums between each two `bounds`."""
    width, work = inputs.shape[1], np.empty((4, BLOCK), np.float32)
    harmonics = (out.shape[1] - width) // max(curved, 1) - 1
    for episode in range(len(out)):
        for start in range(bounds[episode], bounds[episode + 1], BLOCK):
            count = min(BLOCK, bounds[episode + 1] - start)
            for q in range(width):
                _start(inputs[start : start + count, q], warp, work)
                line = square = cosine = np.float32(0)
                for t in range(count):
                    line += work[0, t]
                    square += work[0, t] * work[0, t]
                    cosine += work[1, t]
                out[episode, q] += line
                if q >= curved:
                    continue
                out[episode, width + q] += square
                out[episode, width + curved + q] += cosine
                for order in range(2, harmonics + 1):
                    sign, total = np.float32(2 if order % 2 else -2), np.float32(0)
                    older, newer = work[2 + order % 2], work[3 - order % 2]
                    for t in range(count):
                        older[t] += sign * work[1, t] * newer[t]
                        total += older[t]
                    out[episode, width + order * curved + q] += total


@_compiled
def dot(
    inputs: np.ndarray, weights: np.ndarray, curved: int, warp: np.float32, out: np.ndarray
) -> None:
    """Add to `out` (n,) the features times `weights` (Q + (1 + H) C,)."""
    width, work = inputs.shape[1], np.empty((4, BLOCK), np.float32)
    harmonics = (len(weights) - width) // max(curved, 1) - 1
    for start in range(0, len(inputs), BLOCK):
        totals = out[start : start + BLOCK]
        for q in range(width):
            _start(inputs[start : start + BLOCK, q], warp, work)
            line, square, cosine = weights[q], np.float32(0), np.float32(0)
            if q < curved:
                square, cosine = weights[width + q], weights[width + curved + q]
            for t in range(len(totals)):
                totals[t] += (line + square * work[0, t]) * work[0, t] + cosine * work[1, t]
            for order in range(2, harmonics + 1 if q < curved else 0):
                sign = np.float32(2 if order % 2 else -2)
                weight = weights[width + order * curved + q]
                older, newer = work[2 + order % 2], work[3 - order % 2]
                for t in range(len(totals)):
                    older[t] += sign * work[1, t] * newer[t]
                    totals[t] += weight * older[t]
