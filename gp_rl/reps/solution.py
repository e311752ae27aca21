"""What one fit by the dual leaves behind: a policy, and the weights of further samples."""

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
from gp_rl.reps.regression import Regression
from gp_rl.reps.units import Units, model_inputs


class Kernels(NamedTuple):
    state: TrainableKernel  # of the value and the policy
    model: TrainableKernel  # of the embedding


class Bellman(NamedTuple):
    """δ = R − forfeit P(end) + γ E[V(s′)] + (1 − γ) E[V(s₀)] − V(s), with V = α · features.

    Eq. 12 of Chen, Poupart and Geng 2016, with restarts. After an end, s′ is a fresh start.
    """

    gamma: float
    forfeit: float  # the reward that a termination forgoes
    end_rate: float  # the share of the samples that terminate
    start: np.ndarray  # (m,): the mean features of an episode's first state
    restart: np.ndarray  # (m,): those of s₀

    def terms(
        self, rewards: np.ndarray, features: np.ndarray, moves: np.ndarray, ends: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """δ as rewards + changes · α.

        `moves` is the features' expected change if the episode goes on. `ends`, with a last
        axis of 1, is P(end) less `end_rate`, or None if nothing ends.
        """
        if ends is not None:
            chance = (ends + self.end_rate).clip(0, 1)
            moves = moves + chance * (self.start - features - moves)
            rewards = rewards - self.forfeit * chance[..., 0]
        return rewards, self.gamma * moves + (1 - self.gamma) * (self.restart - features)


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
    embedding: ConditionalEmbedding  # predicts the features' change, not the next features
    ending: Regression | None  # P(end), where some samples terminate
    bellman: Bellman
    weighting: Weighting
    policy: GPPolicy

    def absorb(self, sample: Samples) -> float:
        """Algorithm 2, line 6, for one checked transition. Returns its weight."""
        states = self.units.states(np.array([sample.observations, sample.next_observations]))
        features, next_features = self.basis(states)
        model, ended = updatable(self.embedding.regression), float(sample.terminated)
        point = model.basis(model_inputs(states[0], sample.actions)[None])[0]
        moves = model.absorb(point, next_features - features, 1 - ended)
        ends = np.array([ended - self.bellman.end_rate]) if ended or self.ending else None
        if self.ending and ends is not None:
            ends = updatable(self.ending).absorb(point, ends, 1.0)
        weight = self.weighting.weight(*self.bellman.terms(sample.rewards, features, moves, ends))
        updatable(self.policy.regression).absorb(features, sample.draws, weight)
        return weight
