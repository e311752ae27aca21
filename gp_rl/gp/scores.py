"""A unit for scores that no wild score can distort."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

# A score is wild if it lies this many times farther from the median than the next one. A second
# score like it bears it out, as a rare success would, unless the gap is absurd.
LONE_GAP, SHARED_GAP = 10.0, 1e3
SHARED_WILD = 0.1  # of all scores, at most


def rounded(values: np.ndarray | float) -> np.ndarray:
    """To float32's digits, which makes a ratio the very same number in any unit."""
    return np.asarray(values).astype(np.float32).astype(np.float64)


class Scores(NamedTuple):
    """Episodes' totals as centre + scale × standard. A wild one has the standard value 0."""

    centre: float
    scale: float
    standard: Tensor
    wild: np.ndarray
    varied: bool  # false while nothing has set a unit


def _wild(distances: np.ndarray) -> np.ndarray:
    ordered = np.sort(distances)[::-1]
    most = max(int(SHARED_WILD * len(ordered)), 1) if len(ordered) > 3 else 0
    for count in range(most, 0, -1):
        if 0 < (SHARED_GAP if count > 1 else LONE_GAP) * ordered[count] < ordered[count - 1]:
            return distances > ordered[count]
    return np.zeros(len(distances), dtype=bool)


def standardise(rewards: Sequence[np.ndarray], device: torch.device) -> Scores:
    """Each of `rewards` is an episode's score, or its steps' rewards."""
    totals = np.array([reward.sum() for reward in rewards])
    centre = float(np.median(totals)) if len(totals) else 0.0
    distances = np.abs(totals - centre)
    distances[distances <= 1e-12 * abs(centre)] = 0  # rounding in the user's sum
    wild = _wild(distances)
    offsets = np.where(wild, 0, np.sign(totals - centre) * distances)
    scale = float(np.hypot.reduce(offsets, initial=0) / np.sqrt(max((~wild).sum(), 1)))
    scale = scale or max((float(np.ptp(reward)) for reward in rewards), default=0.0)
    unit = scale or abs(centre) or 1.0
    return Scores(
        centre, unit, torch.as_tensor(rounded(offsets / unit), device=device), wild, scale > 0
    )
