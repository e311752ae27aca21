"""Convex kernel quadrature by recombination (Hayakawa, Oberhauser and Lyons 2022)."""

import numpy as np
from scipy.optimize import linprog, nnls

NEGLIGIBLE = 1e-12  # the centred matrix arrives with largest entry 1


def recombination(centred: np.ndarray, n: int, rng: np.random.Generator) -> np.ndarray:
    """Match the top n − 1 eigenvectors on n points, then give those points their best weights.

    Section 3.1 of Hayakawa and Morimura 2024. The eigenvectors are the centred matrix's: the
    constant is matched already, by the weights' sum.
    """
    values, vectors = np.linalg.eigh(centred)
    kept = np.flatnonzero(values > NEGLIGIBLE)[::-1]
    values, vectors = values[kept], vectors[:, kept]
    features = vectors * np.sqrt(values)
    residual_diagonal = np.square(features[:, n - 1 :]).sum(1)
    weights = _best_weights(features, _matching_points(vectors[:, : n - 1], residual_diagonal))

    # The best weights may leave a point out. Spend its place where the error falls fastest.
    for _ in range(2 * n):
        support = np.flatnonzero(weights)
        slopes = centred[:, support] @ weights[support]
        if len(support) == n or slopes.min() > weights @ slopes - NEGLIGIBLE:
            break
        weights = _best_weights(features, np.union1d(support, slopes.argmin()))
    return weights


def _matching_points(vectors: np.ndarray, cost: np.ndarray) -> np.ndarray:
    """The support of a vertex of {w ≥ 0, Σw = 1, vectorsᵀ w = 0}.

    Any vertex is valid, but some are very uneven. `cost` steers towards the points that the
    matched eigenvectors explain well.
    """
    count = len(vectors)
    constraints = np.vstack([np.ones(count), vectors.T * np.sqrt(count)])
    sums = np.eye(len(constraints))[0]
    solution = linprog(cost / (cost.max() or 1.0), A_eq=constraints, b_eq=sums, method="highs-ds")
    if not solution.success:
        raise RuntimeError(f"recombination's linear program failed: {solution.message}")
    largest = np.argsort(-solution.x)[: len(constraints)]
    return largest[solution.x[largest] > 0]


def _best_weights(features: np.ndarray, support: np.ndarray) -> np.ndarray:
    """Minimise ‖featuresᵀ w‖ over the simplex on `support`.

    The objective is homogeneous, so a penalty on Σw − 1 changes only the solution's length.
    """
    system = np.vstack([features[support].T, np.ones(len(support))])
    target = np.append(np.zeros(len(system) - 1), 1.0)
    weights = np.zeros(len(features))
    weights[support], _ = nnls(system, target, maxiter=100 * len(support))
    weights[weights < NEGLIGIBLE] = 0  # not worth a payment
    return weights / weights.sum()
