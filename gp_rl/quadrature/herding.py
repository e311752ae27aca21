"""Kernel herding (Chen, Welling and Smola 2010)."""

import numpy as np


def herding(centred: np.ndarray, n: int, rng: np.random.Generator) -> np.ndarray:
    """Add, n times, the point that lowers the worst-case error of the equal weights most.

    Appendix C of Hayakawa and Morimura 2024. A point picked twice gets twice the weight.
    """
    picks = np.zeros(len(centred))
    added_error = centred.diagonal().copy()
    for _ in range(n):
        best = added_error.argmin()
        picks[best] += 1
        added_error += 2 * centred[best]
    return picks / n
