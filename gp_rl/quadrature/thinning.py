"""Kernel thinning (Dwivedi and Mackey 2021), for any number of points."""

import numpy as np

FAILURE_PROBABILITY = 0.5


def thinning(centred: np.ndarray, n: int, rng: np.random.Generator) -> np.ndarray:
    """Halve down to groups of n points, keep the best group and improve it by swaps.

    Halving needs n·2ᵏ points, so it starts from a random subset of that size. The choice of
    the group and the swaps are judged against all N points.
    """
    count = len(centred)
    halvings = int(count // n).bit_length() - 1
    groups = [rng.permutation(count)[: n * 2**halvings]]
    for _ in range(halvings):
        groups = [half for group in groups for half in _halve(centred, group, rng)]
    best = min(groups, key=lambda group: centred[np.ix_(group, group)].sum())
    return np.bincount(_swap(centred, best), minlength=count) / n


def _halve(centred: np.ndarray, group: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Kernel halving: split each pair, with odds that push the halves towards balance."""
    pairs = np.arange(len(group)).reshape(-1, 2)
    gram = centred[np.ix_(group, group)]
    log_term = np.sqrt(2 * np.log(2 * len(pairs) / FAILURE_PROBABILITY))
    imbalance = np.zeros(len(group))  # first half less second half, at every point
    variance = 0.0  # the sub-Gaussian constant of the imbalance
    for pair in pairs:
        first, second = pair
        gap = max(gram[first, first] + gram[second, second] - 2 * gram[first, second], 0.0)
        if gap < np.finfo(float).eps:
            continue
        threshold = max(np.sqrt(gap * variance) * log_term, gap)
        variance += gap * max(1 + (gap - 2 * threshold) * variance / threshold**2, 0.0)
        if rng.random() < (1 + (imbalance[first] - imbalance[second]) / threshold) / 2:
            pair[:] = second, first
        imbalance += gram[pair[0]] - gram[pair[1]]
    return group[pairs.T]


def _swap(centred: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    """Replace each point in turn by the best one that is not already among the others."""
    chosen = chosen.copy()
    total = centred[chosen].sum(0)
    for slot in range(len(chosen)):
        total -= centred[chosen[slot]]
        added_error = centred.diagonal() + 2 * total
        added_error[np.delete(chosen, slot)] = np.inf
        chosen[slot] = added_error.argmin()
        total += centred[chosen[slot]]
    return chosen
