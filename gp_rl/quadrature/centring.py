"""A checked covariance, centred on the mean that a rule stands in for."""

from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dpotrf

from gp_rl.compute.compiled import compiled
from gp_rl.errors import UserError

# Relative to the largest variance. Loose enough for a matrix that was computed in float32.
TOLERANCE = 1e-3
CHECKED_ROWS = 512  # for definiteness; all would take cubic time
ROUNDING = 1e-13
GOLDEN = (5**0.5 - 1) / 2


class Centred(NamedTuple):
    """C[i, j] = (matrix[i, j] − offsets[i] − offsets[j]) / unit, whose largest entry is 1.

    Weights w with sum 1 have the squared worst-case error unit × wᵀ C w.
    """

    matrix: np.ndarray
    offsets: np.ndarray
    unit: float

    def dense(self) -> np.ndarray:
        values = (self.matrix + self.matrix.T) / 2
        values -= self.offsets
        values -= self.offsets[:, None]
        values /= self.unit
        return values

    def error(self, indices: np.ndarray, weights: np.ndarray) -> float:
        return _error(self.matrix, self.offsets, indices, weights)


@compiled
def _error(matrix: np.ndarray, offsets: np.ndarray, rows: np.ndarray, weights: np.ndarray) -> float:
    total = 0.0
    for a, i in enumerate(rows):
        for b, j in enumerate(rows):
            total += weights[a] * weights[b] * (matrix[i, j] - offsets[i] - offsets[j])
    return np.sqrt(max(total, 0.0))


@compiled(fastmath={"reassoc", "contract"})
def _survey(matrix: np.ndarray, shares: np.ndarray) -> tuple[np.ndarray, float, np.ndarray, bool]:
    """`Centred`'s offsets and unit, a submatrix to test definiteness on, and whether symmetric."""
    count, offsets, largest, unit = len(matrix), np.zeros(len(matrix)), 0.0, 0.0
    # Reading the transpose is slow, so symmetry is first tested as K p = Kᵀ p for an irregular
    # vector p. Only the rows that fail are compared entry by entry.
    probe, gaps = 1 + np.arange(count) * GOLDEN % 1, np.zeros(count)
    for i in range(count):
        largest, total, probed, weight = max(largest, abs(matrix[i, i])), 0.0, 0.0, probe[i]
        for j in range(count):
            total += matrix[i, j] * shares[j]
            probed += matrix[i, j] * probe[j]
            gaps[j] -= matrix[i, j] * weight
        offsets[i] = total
        gaps[i] += probed
    offsets -= (offsets * shares).sum() / 2
    largest, lopsided = largest or 1.0, 0
    for i in range(count):
        for j in range(count if abs(gaps[i]) > TOLERANCE * largest / 10 else 0):
            lopsided += abs(matrix[i, j] - matrix[j, i]) > TOLERANCE * largest
    stride = -(-count // CHECKED_ROWS)
    sample = matrix[::stride, ::stride] / largest
    for i in range(len(sample)):
        sample[i, i] += TOLERANCE * len(sample) ** 0.5
    for i in range(count):
        unit = max(unit, matrix[i, i] - 2 * offsets[i])
        if matrix[i, i] < -TOLERANCE * largest * count**0.5:
            sample[0, 0] = -1  # a negative variance: make the factorisation fail
    # If all episodes are equal, the centred matrix is rounding error; do not scale that up to 1.
    return offsets, unit if unit > ROUNDING * largest else largest, sample, not lopsided


def centre(matrix: np.ndarray, shares: np.ndarray) -> Centred:
    """Check `matrix`, and centre it on the mean under `shares`: positive, with sum 1."""
    offsets, unit, sample, symmetric = _survey(matrix, shares)
    if not np.isfinite(offsets).all():
        raise UserError("the covariance contains NaN or infinity")
    if not symmetric:
        raise UserError("the covariance is not symmetric")
    if dpotrf(sample.T, lower=True, clean=False, overwrite_a=True)[1]:
        raise UserError("the covariance is not positive semi-definite")
    return Centred(matrix, offsets, unit)
