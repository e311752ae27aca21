"""`select`: the checks and the arithmetic that all selectors share."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch
from linear_operator.operators import LinearOperator
from torch import Tensor

from gp_rl.errors import UserError, look_up, whole_number
from gp_rl.quadrature.herding import herding
from gp_rl.quadrature.recombination import recombination
from gp_rl.quadrature.thinning import thinning

# Relative to the largest entry. Loose enough for a matrix that was computed in float32.
TOLERANCE = 1e-3


@dataclass(frozen=True, eq=False)
class Rule:
    """A weighted subset that stands in for the mean over all N points."""

    indices: Tensor  # distinct and ascending
    weights: Tensor  # float64, positive, with sum 1
    worst_case_error: float  # not squared: √((w − 1/N)ᵀ K (w − 1/N))


class Selector(Protocol):
    """Weights (N,), at most n < N of them non-zero, from the centred covariance (N, N).

    On the centred matrix C, weights w with sum 1 have the squared worst-case error wᵀ C w.
    """

    def __call__(self, centred: np.ndarray, n: int, rng: np.random.Generator) -> np.ndarray: ...


def random_subset(centred: np.ndarray, n: int, rng: np.random.Generator) -> np.ndarray:
    """The control: n distinct points with equal weights."""
    return np.bincount(rng.choice(len(centred), n, replace=False), minlength=len(centred)) / n


SELECTORS: dict[str, Selector] = {
    "recombination": recombination,
    "herding": herding,
    "thinning": thinning,
    "random": random_subset,
}


def select(
    K: LinearOperator | Tensor,
    n: int,
    method: str = "recombination",
    seed: int = 0,
    *,
    masses: Tensor | None = None,
) -> Rule:
    """Choose at most `n` of the N points of the positive semi-definite `K` (N, N).

    The rule stands in for their mean or, given positive `masses` (N,), their weighted mean.
    """
    selector = look_up("selector", method, SELECTORS)
    rng = np.random.default_rng(whole_number("seed", seed, minimum=0))
    if not isinstance(K, LinearOperator | Tensor):
        K = torch.as_tensor(np.array(K))
    if K.dim() != 2 or K.shape[0] != K.shape[1]:
        raise UserError(f"the covariance must be a square matrix, not of shape {tuple(K.shape)}")
    count = K.shape[0]
    if whole_number("n", n) > count:
        raise UserError(f"cannot select {n} of {count} points")

    with torch.no_grad():
        matrix, scale = _checked(K.to_dense().detach().double().cpu().numpy())
    shares = _shares(masses, count)
    means = matrix @ shares
    centred = matrix - means - means[:, None] + shares @ means
    if n == count:
        weights, error = shares, 0.0
    else:
        weights = selector(centred / (np.abs(centred).max() or 1.0), n, rng)
        error = float(np.sqrt(max(weights @ centred @ weights, 0.0)) * np.sqrt(scale))
    indices = np.flatnonzero(weights)
    return Rule(
        indices=torch.as_tensor(indices, device=K.device),
        weights=torch.as_tensor(weights[indices], device=K.device),
        worst_case_error=error,
    )


def _shares(masses: Tensor | None, count: int) -> np.ndarray:
    values = np.ones(count) if masses is None else torch.as_tensor(masses).numpy(force=True)
    if values.shape != (count,) or not (np.isfinite(values) & (values > 0)).all():
        raise UserError(f"masses must be {count} positive numbers")
    return values / values.sum(dtype=np.float64)


def _checked(matrix: np.ndarray) -> tuple[np.ndarray, float]:
    """The symmetric matrix with largest entry 1, and the scale that was divided out."""
    if not np.isfinite(matrix).all():
        raise UserError("the covariance contains NaN or infinity")
    scale = float(np.abs(matrix).max()) or 1.0
    matrix = matrix / scale
    if np.abs(matrix - matrix.T).max() > TOLERANCE:
        raise UserError("the covariance is not symmetric")
    matrix = (matrix + matrix.T) / 2
    try:
        np.linalg.cholesky(matrix + TOLERANCE * len(matrix) ** 0.5 * np.eye(len(matrix)))
    except np.linalg.LinAlgError:
        raise UserError("the covariance is not positive semi-definite") from None
    return matrix, scale
