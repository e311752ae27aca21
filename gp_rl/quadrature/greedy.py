"""Forward selection with the best positive weights, from n rows of the covariance alone.

With C the centred covariance and A = C + 1, the best weights are proportional to the v that
minimises vᵀ A v − 2 Σ v. A Cholesky factor of A gives each candidate's gain, in O(N n) a pick.
"""

import numpy as np

from gp_rl.compute.compiled import compiled
from gp_rl.quadrature.centring import Centred

NEGLIGIBLE = 1e-12


def greedy(centred: Centred, n: int, seed: int) -> np.ndarray:
    return _greedy(*centred, n)


@compiled
def _weights(factor: np.ndarray, chosen: np.ndarray, targets: np.ndarray, out: np.ndarray) -> bool:
    """Solve for the chosen points' weights, and say whether all are positive."""
    for k in range(len(chosen) - 1, -1, -1):
        total = targets[k]
        for later in range(k + 1, len(chosen)):
            total -= factor[k, chosen[later]] * out[later]
        out[k] = total / factor[k, chosen[k]]
        if out[k] <= NEGLIGIBLE:
            return False
    return True


@compiled(fastmath={"contract"})
def _greedy(matrix: np.ndarray, offsets: np.ndarray, unit: float, n: int) -> np.ndarray:
    count = len(matrix)
    factor, chosen, targets = np.zeros((n, count)), np.zeros(n, np.int64), np.zeros(n)
    variances = (np.diag(matrix) - 2 * offsets) / unit + 1
    residuals, gains, trial, weights = np.ones(count), np.zeros(count), np.zeros(n), np.zeros(count)
    for k in range(n):
        for j in range(count):
            useful = residuals[j] > NEGLIGIBLE and variances[j] > NEGLIGIBLE
            gains[j] = residuals[j] ** 2 / variances[j] if useful else 0.0
        # The best candidate that leaves every weight positive.
        pick, found = gains.argmax(), False
        while gains[pick] > 0 and not found:
            chosen[k], factor[k, pick], gains[pick] = pick, np.sqrt(variances[pick]), 0
            targets[k] = residuals[pick] / factor[k, pick]
            found = _weights(factor, chosen[: k + 1], targets, trial)
            pick = pick if found else gains.argmax()
        if not found:
            break
        for place in range(k + 1):
            weights[chosen[place]] = trial[place]
        row, pivot = factor[k], factor[k, pick]
        for j in range(count):
            row[j] = (matrix[pick, j] - offsets[pick] - offsets[j]) / unit + 1
        for earlier in range(k):
            shared = factor[earlier, pick]
            for j in range(count):
                row[j] -= shared * factor[earlier, j]
        for j in range(count):
            row[j] /= pivot
            variances[j] -= row[j] ** 2
            residuals[j] -= row[j] * targets[k]
        variances[pick] = 0
    return weights / weights.sum()
