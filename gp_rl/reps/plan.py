"""What one fit with planning leaves behind: it acts, and absorbs further samples."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from gp_rl.reps.dynamics import (
    END,
    LAST_REWARD,
    MOVE,
    REWARD,
    Dynamics,
    Expansion,
    effects_of,
    surprise,
)
from gp_rl.reps.inputs import updatable
from gp_rl.reps.memory import Samples
from gp_rl.reps.policy import AnnealedPolicy
from gp_rl.reps.solution import Kernels
from gp_rl.reps.units import Units


class Objective(NamedTuple):
    """Discounted rewards, counted from a level so that their offset costs no precision."""

    gamma: float
    level: float

    def terms(self, effects: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The gain and the discount of steps. A termination forgoes the level for ever."""
        chance = np.minimum(np.maximum(effects[END], 0.0), 1.0)
        last = effects[LAST_REWARD] - self.gamma * self.level / (1 - self.gamma)
        return (1 - chance) * effects[REWARD] + chance * last, self.gamma * (1 - chance)

    def worth(self, value: Expansion, states: np.ndarray, effects: np.ndarray) -> np.ndarray:
        """Q = R + γ V(s′), (n,), of steps from `states` (n, D) with those `effects`."""
        gains, discounts = self.terms(effects)
        return gains + discounts * value(states + effects[MOVE])


class Greed(NamedTuple):
    """Of the last improvement: w ∝ exp(Q / temperature) in each state, and the weights' KL."""

    temperature: float
    divergence: float


@dataclass(frozen=True, eq=False)
class Plan:
    kernels: Kernels
    units: Units
    dynamics: Dynamics
    objective: Objective
    value: Expansion
    weighting: Greed
    policy: AnnealedPolicy

    def absorb(self, sample: Samples) -> float:
        """Weigh the action against its mirror image in the policy's mean. Returns its weight."""
        actor = updatable(self.policy.regression)
        states = self.units.states(np.array([sample.observations, sample.observations]))
        features = actor.basis(states[:1])[0]
        mirrored = 2 * features @ actor.coefficients - sample.draws
        effects = self.dynamics.expect(states, np.array([sample.actions, mirrored]))
        effects += surprise(effects_of(sample, self.units, self.objective.level), effects[0])
        taken, other = self.objective.worth(self.value, states, effects)
        weight = 2 * float(expit((taken - other) / self.weighting.temperature))
        actor.absorb(features, sample.draws, weight)
        return weight
