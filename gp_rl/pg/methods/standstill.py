"""Verdicts show that lasting pays well before they show what else does. A policy that believes
this learns to stand still, and stays so even after its reward has been put right.

`elapsed` is the share of the planned run that is gone, and 0 if there is no plan."""

import numpy as np
from torch import Tensor

from gp_rl.pg.methods.noise import EARLY
from gp_rl.reward_model.chain import Chain
from gp_rl.reward_model.forecast import Forecast

HIGHEST_LEVEL = 3.0  # deviations of the steps' rewards
FADING = 0.5, 0.7  # of the run
LAST_RESTART = 1 / 3  # of the run, so that a new policy has twice as long
GAIN, PATIENCE = 0.1, 1 / 3  # in deviations of all the episodes seen, and of the iterations so far


def with_modest_level(rewards: Tensor, elapsed: float) -> Tensor:
    """What merely lasting earns is held down in the first part of a run."""
    degree = float(np.interp(elapsed, FADING, [1, 0])) * (elapsed > 0)
    excess = rewards.mean() - HIGHEST_LEVEL * rewards.std(correction=0)
    return rewards - degree * excess.clamp(min=0)


class Plateau:
    """Keeps the middle episode of the last batch that was a clear gain, to be judged again by every
    later model."""

    STORED = ("landmark", "updates")

    def __init__(self) -> None:
        self.landmark: Tensor | None = None
        self.updates = 0  # since then; between rounds a policy may wait without any

    def is_reached(self, chain: Chain, forecast: Forecast, iteration: int, elapsed: float) -> bool:
        """Whether to begin with a new policy. If the task was merely solved, it is solved again."""
        if not 0 < elapsed <= LAST_RESTART:
            self.landmark = None
            return False
        middle, row = forecast.mean.median(0)
        self.updates += 1
        if self.landmark is None or middle > chain.forecast([self.landmark]).mean[0] + GAIN:
            self.landmark, self.updates = forecast.episodes[int(row)].clone(), 0
        if reached := iteration > EARLY and self.updates >= PATIENCE * iteration:
            self.landmark = None
        return reached
