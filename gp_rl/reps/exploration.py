"""Exploration noise that lasts as long as the state takes to change."""

import math
from dataclasses import dataclass

import numpy as np

from gp_rl.reps.memory import Samples
from gp_rl.reps.units import column_spread


@dataclass(eq=False)
class Noise:
    """Standard normal at every step, and autoregressive within an episode."""

    last: np.ndarray  # (A,)
    correlation: float = 0.0  # between one step and the next

    def draw(self, rng: np.random.Generator, afresh: bool) -> np.ndarray:
        kept = 0.0 if afresh else self.correlation
        self.last = kept * self.last + math.sqrt(1 - kept**2) * rng.standard_normal(len(self.last))
        return self.last


def matching_correlation(samples: Samples, images: bool) -> float:
    """1 − 1 / τ, where τ steps of the usual size cross one deviation of the observations.

    For an oscillator τ is 1 / ω, at which the noise has the most power at its resonance.
    """
    spread, going = column_spread(samples.observations, images), samples.terminated == 0
    moves = (samples.next_observations - samples.observations)[going][:, spread > 0]
    if not moves.any():
        return 0.0
    return max(0.0, 1 - math.sqrt(np.mean((moves / spread[spread > 0]) ** 2)))
