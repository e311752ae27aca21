"""How far steps lie outside all that was scored.

The posterior cannot say that. Scores that fit a line exactly make it sure of the line
everywhere, though nothing has ruled out a cliff just past the last of them.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from gp_rl.compute.devices import with_all_digits
from gp_rl.gp.episode.features import MAX_INPUTS, Standardiser
from gp_rl.gp.episode.steps import sample_steps, selector
from gp_rl.kernels import Columns

MARGIN = 0.25  # deviations outside the region that are the ordinary scatter of a known policy
OUTSIDE_SHARE = 0.05  # of the steps; with more beyond the margin, a prediction is an extrapolation
ANCHORS = 128
CANDIDATES = 4096
CHUNK = 4096


def outside_share(distances: Tensor) -> float:
    return float((distances > MARGIN).double().mean())


def _yardstick(sample: Tensor) -> Standardiser:
    """A rare category or a rarely lit pixel has a tiny deviation, yet is no long way off."""
    standardise, (low, high) = Standardiser(sample), sample.aminmax(dim=0)
    two_valued = ((sample == low) | (sample == high)).all(0) & (low < high)
    standardise.spread = torch.where(two_valued, high - low, standardise.spread)
    if sample.shape[1] > MAX_INPUTS // 2:
        standardise.spread = standardise.spread.max()
    return standardise


class ScoredRegion:
    """The box around the steps of `episodes`, less the holes between their next states."""

    def __init__(self, episodes: Sequence[Tensor], columns: Columns, seed: int) -> None:
        self.boxed = selector([*columns.action, *columns.next_state])
        self.actions = len(columns.action)
        sample = sample_steps(episodes, CANDIDATES, np.random.default_rng(seed))[
            :, self.boxed
        ].contiguous()
        self.standardise = _yardstick(sample)
        ends = torch.stack([end for episode in episodes for end in episode.aminmax(dim=0)])
        self.low, self.high = self.standardise(ends[:, self.boxed]).aminmax(dim=0)

        # Farthest-point sampling: every candidate ends up within `radius` of an anchor.
        states = self.standardise(sample)[:, self.actions :]
        distances, anchors = torch.full_like(states[:, 0], torch.inf), []
        for _ in range(min(ANCHORS, (len(states) + 1) // 2)):
            anchors.append(states[distances.argmax()[None]])  # a bare index would be read back
            distances = distances.minimum((states - anchors[-1]).norm(dim=1))
        self.anchors, self.radius = torch.cat(anchors), distances.max()

    def distance(self, steps: Tensor) -> Tensor:
        """(S,): the distance outside, in standard deviations of the scored steps."""
        values = self.standardise(steps[:, self.boxed])
        outside = torch.maximum(values - self.high, self.low - values).amax(1)
        parts = with_all_digits(values[:, self.actions :]).split(CHUNK)
        nearest = torch.cat([torch.cdist(part, self.anchors.to(part)).amin(1) for part in parts])
        return torch.maximum(outside, nearest - self.radius).clamp(min=0).double()
