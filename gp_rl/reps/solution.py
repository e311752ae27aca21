"""What one fit leaves behind: it acts, and on inducing points it absorbs further samples."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gp_rl.kernels.inducing import Basis
from gp_rl.reps.embedding import ConditionalEmbedding
from gp_rl.reps.inputs import updatable
from gp_rl.reps.kernels import TrainableKernel
from gp_rl.reps.memory import Samples
from gp_rl.reps.policy import GPPolicy
from gp_rl.reps.units import Units, model_inputs


class Kernels(NamedTuple):
    state: TrainableKernel  # of the value and the policy
    model: TrainableKernel  # of the embedding


class Bellman(NamedTuple):
    """δ = R − forfeit P(end) + γ E[V(s′)] + (1 − γ) E[V(s₀)] − V(s), with V = α · features.

    Eq. 12 of Chen, Poupart and Geng 2016, with restarts and terminations. The embedding's
    outcomes are the features' change, which is smoother than they are, and whether it ended.
    """

    gamma: float
    forfeit: float  # the reward that a termination forgoes
    start: np.ndarray  # (m,): the mean features of an episode's first state
    restart: np.ndarray  # (m,): those of s₀

    def outcomes(
        self, features: np.ndarray, next_features: np.ndarray, terminated: np.ndarray
    ) -> np.ndarray:
        ended = terminated[..., None]
        return np.concatenate([np.where(ended, self.start, next_features) - features, ended], -1)

    def terms(
        self, rewards: np.ndarray, features: np.ndarray, expected: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """δ as rewards + changes · α, given the `expected` outcomes."""
        changes = self.gamma * expected[..., :-1] + (1 - self.gamma) * (self.restart - features)
        return rewards - self.forfeit * expected[..., -1], changes


class Weighting(NamedTuple):
    """w = exp((δ − baseline) / η), capped at the largest of the fit (Eq. 28)."""

    coefficients: np.ndarray  # (m,): α
    temperature: float
    baseline: float
    log_cap: float
    divergence: float

    def weight(self, reward: np.ndarray, changes: np.ndarray) -> float:
        error = float(reward + changes @ self.coefficients)
        return math.exp(min((error - self.baseline) / self.temperature, self.log_cap))


@dataclass(frozen=True, eq=False)
class Solution:
    kernels: Kernels
    units: Units
    basis: Basis  # the value's features
    embedding: ConditionalEmbedding
    bellman: Bellman
    weighting: Weighting
    policy: GPPolicy

    def draw(self, observations: np.ndarray, rng: np.random.Generator | None) -> np.ndarray:
        """(n, D) to actions (n, A) before clipping: the means, if `rng` is None."""
        states = self.units.states(observations)
        if rng is None:
            return self.policy.regression.mean(states)
        mean, variance = self.policy.moments(states)
        return mean + np.sqrt(variance) * rng.standard_normal(mean.shape)

    def absorb(self, sample: Samples) -> float:
        """Algorithm 2, line 6, for one checked transition. Returns its weight."""
        states = self.units.states(np.array([sample.observations, sample.next_observations]))
        features, next_features = self.basis(states)
        outcomes = self.bellman.outcomes(features, next_features, sample.terminated)
        point = model_inputs(states[0], sample.actions)
        expected = updatable(self.embedding.regression).update(point, outcomes, 1.0)
        weight = self.weighting.weight(*self.bellman.terms(sample.rewards, features, expected))
        updatable(self.policy.regression).absorb(features, sample.draws, weight)
        return weight
