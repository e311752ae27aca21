"""Convex kernel quadrature by recombination (Hayakawa, Oberhauser and Lyons 2022)."""

import numpy as np
from scipy.optimize import linprog, nnls

NEGLIGIBLE = 1e-12  # the centred matrix arrives with largest entry 1
EXACT_POINTS, POWER_STEPS = 512, 3


def recombination(centred: np.ndarray, n: int, rng: np.random.Generator) -> np.ndarray:
    """Match the top n − 1 eigenvectors on n points, then give those points their best weights.

    Section 3.1 of Hayakawa and Morimura 2024. The eigenvectors are the centred matrix's: the
    constant is matched already, by the weights' sum.
    """
    values, vectors = _top_eigenpairs(centred, n - 1)
    residual_diagonal = (centred.diagonal() - np.square(vectors) @ values).clip(min=0)
    weights = _best_weights(centred, _matching_points(vectors, residual_diagonal))

    # The best weights may leave a point out. Replace it by the one that lowers the error fastest.
    for _ in range(2 * n):
        support = np.flatnonzero(weights)
        slopes = weights[support] @ centred[support]
        if len(support) == n or slopes.min() > weights @ slopes - NEGLIGIBLE:
            break
        weights = _best_weights(centred, np.union1d(support, slopes.argmin()))
    return weights


def _top_eigenpairs(centred: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """At most `count`. A large matrix's come from subspace iteration (Halko and others 2011)."""
    if len(centred) <= max(EXACT_POINTS, 4 * count):
        values, vectors = np.linalg.eigh(centred)
    else:
        basis = np.random.default_rng(0).standard_normal((len(centred), 2 * count + 8))
        for _ in range(POWER_STEPS):
            basis = np.linalg.qr(centred @ basis)[0]
        values, turns = np.linalg.eigh(basis.T @ centred @ basis)
        vectors = basis @ turns
    kept = np.flatnonzero(values > NEGLIGIBLE)[::-1][:count]
    return values[kept], vectors[:, kept]


def _matching_points(vectors: np.ndarray, cost: np.ndarray) -> np.ndarray:
    """The support of a vertex of {w ≥ 0, Σw = 1, vectorsᵀ w = 0}.

    Any vertex is valid, but some are very uneven. `cost` steers towards the points that the
    matched eigenvectors explain well.
    """
    count = len(vectors)
    constraints = np.vstack([np.ones(count), vectors.T * np.sqrt(count)])
    sums = np.eye(len(constraints))[0]
    solution = linprog(
        cost / (cost.max() or 1.0),
        A_eq=constraints,
        b_eq=sums,
        method="highs-ds",
        options={"presolve": False},
    )
    if not solution.success:
        raise RuntimeError(f"recombination's linear program failed: {solution.message}")
    largest = np.argsort(-solution.x)[: len(constraints)]
    return largest[solution.x[largest] > 0]


def _best_weights(centred: np.ndarray, support: np.ndarray) -> np.ndarray:
    """Minimise wᵀ `centred` w over the simplex on `support`.

    The objective is homogeneous, so a penalty on Σw − 1 changes only the solution's length.
    """
    values, vectors = np.linalg.eigh(centred[np.ix_(support, support)])
    system = np.vstack([(vectors * np.sqrt(values.clip(min=0))).T, np.ones(len(support))])
    target = np.append(np.zeros(len(system) - 1), 1.0)
    weights = np.zeros(len(centred))
    weights[support], _ = nnls(system, target, maxiter=100 * len(support))
    weights[weights < NEGLIGIBLE] = 0  # not worth a payment
    return weights / weights.sum()
