"""`select`: the checks and the arithmetic that all selectors share."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from linear_operator.operators import LinearOperator
from torch import Tensor

from gp_rl.errors import UserError, look_up, whole_number
from gp_rl.quadrature.centring import Centred, centre
from gp_rl.quadrature.greedy import greedy
from gp_rl.quadrature.herding import herding
from gp_rl.quadrature.recombination import recombination
from gp_rl.quadrature.thinning import thinning


@dataclass(frozen=True, eq=False)
class Rule:
    """What `select` returns: Σ weights[i] f(indices[i]) stands in for f's mean over N points.

    Attributes:
        indices: distinct and ascending.
        weights: float64, positive, with sum 1.
        worst_case_error: √((w − 1/N)ᵀ K (w − 1/N)), the deviation of that sum's error under the GP.

    Example:
        >>> rule, values = gp_rl.select(torch.eye(8), 2), torch.randn(8).double()
        >>> estimate = rule.weights @ values[rule.indices]
    """

    indices: Tensor
    weights: Tensor
    worst_case_error: float


# From the centred covariance, n < N and a seed, to weights (N,) of which at most n are not zero.
Selector = Callable[[Centred, int, int], np.ndarray]


def random_subset(centred: Centred, n: int, seed: int) -> np.ndarray:
    """The control: n distinct points with equal weights."""
    count = len(centred.matrix)
    picks = np.random.default_rng(seed).choice(count, n, replace=False)
    return np.bincount(picks, minlength=count) / n


def _on_dense(method: Callable[[np.ndarray, int, np.random.Generator], np.ndarray]) -> Selector:
    return lambda centred, n, seed: method(centred.dense(), n, np.random.default_rng(seed))


SELECTORS: dict[str, Selector] = {
    "recombination": _on_dense(recombination),
    "greedy": greedy,
    "herding": _on_dense(herding),
    "thinning": _on_dense(thinning),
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
    """A `Rule` whose weights w make (w − 1/N)ᵀ K (w − 1/N) small.

    Args:
        K: (N, N), positive semi-definite.
        n: the most points to choose.
        method: "recombination", "greedy", "herding", "thinning" or "random".
        seed: for the last two.
        masses: (N,), positive, to stand in for a weighted mean.

    Example:
        >>> features = torch.randn(64, 10)
        >>> rule = gp_rl.select(features @ features.T, 8)
    """
    selector = look_up("selector", method, SELECTORS)
    seed = whole_number("seed", seed, minimum=0)
    if not isinstance(K, (Tensor, LinearOperator)):
        K = torch.as_tensor(np.array(K))
    if len(shape := K.shape) != 2 or shape[0] != shape[1]:
        raise UserError(f"the covariance must be a square matrix, not of shape {tuple(shape)}")
    if (n := whole_number("n", n)) > (count := shape[0]):
        raise UserError(f"cannot select {n} of {count} points")

    if not isinstance(K, Tensor):
        with torch.no_grad():
            K = K.to_dense()
    shares = _shares(masses, count)
    centred = centre(np.ascontiguousarray(K.double().numpy(force=True)), shares)
    weights = shares if n == count else selector(centred, n, seed)
    (indices,) = weights.nonzero()
    error = 0.0 if n == count else centred.error(indices, weights[indices])
    rule = torch.from_numpy(indices), torch.from_numpy(weights[indices])
    return (
        Rule(*rule, error) if K.is_cpu else Rule(rule[0].to(K.device), rule[1].to(K.device), error)
    )


def _shares(masses: Tensor | None, count: int) -> np.ndarray:
    if masses is None:
        return np.full(count, 1 / count)
    values = torch.as_tensor(masses).double().numpy(force=True)
    if values.shape != (count,) or not (np.isfinite(values) & (values > 0)).all():
        raise UserError(f"masses must be {count} positive numbers")
    return values / values.sum()
