"""A unit for scores that no wild score can distort."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

# A gap is how many times farther from the median some scores lie than all the others.
LONE_GAP = 10.0  # past this, one score among many does not set the unit
WILD_GAP = 1e3  # past this, scores are set aside
MANY = 20  # among fewer, a lone score is as likely a first success
MOST_WILD = 0.1  # of all scores


def rounded(values: np.ndarray | float) -> np.ndarray:
    """To float32's digits, which makes a ratio the very same number in any unit."""
    return np.asarray(values).astype(np.float32).astype(np.float64)


class Unit(NamedTuple):
    """A value in the user's unit is centre + scale × that in the standard unit."""

    centre: float = 0.0
    scale: float = 1.0
    varied: bool = False  # false while nothing has set a scale


def _beyond_gap(distances: np.ndarray, gap: float, most: int) -> np.ndarray:
    """Which of `distances`, `most` at most, are over `gap` times all the others."""
    ordered = np.sort(distances)[::-1]
    for count in range(most if len(ordered) > 3 else 0, 0, -1):
        if 0 < ordered[count] < ordered[count - 1] / gap:
            return distances > ordered[count]
    return np.zeros(len(distances), dtype=bool)


def standardise(rewards: Sequence[np.ndarray]) -> tuple[Unit, np.ndarray, np.ndarray]:
    """The unit, each episode's total in it, and which are wild. Those count as 0."""
    totals = np.array([reward.sum() for reward in rewards])
    centre = float(np.median(totals))
    distances = np.abs(totals - centre)
    distances[distances <= 1e-12 * abs(centre)] = 0  # rounding in the user's sum
    wild = _beyond_gap(distances, WILD_GAP, max(int(MOST_WILD * len(totals)), 1))
    offsets = np.where(wild, 0, np.sign(totals - centre) * distances)
    usual = distances[~wild]
    usual = usual[~_beyond_gap(usual, LONE_GAP, int(len(usual) >= MANY))]
    scale = float(np.hypot.reduce(usual, initial=0) / np.sqrt(max(len(usual), 1)))
    scale = scale or max((float(np.ptp(reward)) for reward in rewards), default=0.0)
    unit = scale or abs(centre) or 1.0
    return Unit(centre, unit, scale > 0), rounded(offsets / unit), wild
