"""The REPS dual: from rewards and expected feature changes to sample weights."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import brentq
from scipy.special import xlogy

from gp_rl.errors import UserError
from gp_rl.reps.inputs import finite
from gp_rl.settings import POSITIVE

COLDEST = 1e-6  # the least η, for standardised rewards; η tends to 0 if the KL bound is slack
NEWTON_STEPS, HALVINGS, TOLERANCE = 100, 40, 1e-12


@dataclass(frozen=True)
class Dual:
    """The function that `solve_dual` minimises. It is convex in the point (α, η), (m + 1,)."""

    rewards: np.ndarray  # (n,)
    changes: np.ndarray  # (n, m)
    epsilon: float
    ridge: float

    def weights(self, point: np.ndarray) -> tuple[np.ndarray, float]:
        """exp(δ / η) scaled to a mean of 1, and the δ whose weight is 1."""
        errors, temperature = self.rewards + self.changes @ point[:-1], point[-1]
        weights = np.exp((errors - errors.max()) / temperature)
        return weights / weights.mean(), errors.max() + temperature * np.log(weights.mean())

    def divergence(self, point: np.ndarray) -> float:
        weights, _ = self.weights(point)
        return float(xlogy(weights, weights).mean())

    def value(self, point: np.ndarray) -> float:
        penalty = self.ridge * point[:-1] @ point[:-1] / 2
        return point[-1] * self.epsilon + self.weights(point)[1] + penalty

    def derivatives(self, point: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The gradient (m + 1,) and the Hessian (m + 1, m + 1)."""
        shares, temperature = self.weights(point)[0] / len(self.rewards), point[-1]
        errors = self.rewards + self.changes @ point[:-1]
        slopes = np.column_stack([self.changes, -errors / temperature])
        mean = shares @ slopes
        spread = (slopes - mean) * np.sqrt(shares / temperature)[:, None]
        ridges = np.append(np.full(len(point) - 1, self.ridge), 0.0)
        gradient = np.append(mean[:-1], self.epsilon - self.divergence(point)) + ridges * point
        return gradient, spread.T @ spread + np.diag(ridges)


class DualSolution(NamedTuple):
    """δ = reward + change · coefficients has the weight exp((δ − baseline) / temperature)."""

    coefficients: np.ndarray  # (m,): α, in the unit of the rewards
    temperature: float  # η; infinite if all rewards are equal
    baseline: float
    weights: np.ndarray  # (n,), with a mean of 1
    divergence: float  # their KL from uniform: ε, or less where no more is to be gained


def solve_dual(
    rewards: ArrayLike, changes: ArrayLike, epsilon: float = 1.0, ridge: float = 1e-4
) -> DualSolution:
    """The weights of n samples that earn most within a KL of `epsilon` from uniform.

    They are ∝ exp(δ / η), with δ = rewards + changes α, where α and η minimise
    ηε + η log mean exp(δ / η) + ridge ‖α‖² / 2: Eq. 8 of Chen, Poupart and Geng 2016.

    Args:
        rewards: (n,). They are standardised first, so their unit does not matter.
        changes: (n, m), the expected value features after each step less those before it.
        epsilon: the KL bound ε.
        ridge: keeps α finite where no weights balance the features.

    Example:
        >>> dual = gp_rl.solve_dual([0.0, 1.0, 2.0], np.zeros((3, 1)), epsilon=0.1)
        >>> round(dual.divergence, 3)
        0.1
    """
    rewards, changes = finite("rewards", rewards, None), finite("changes", changes, None, None)
    if len(rewards) != len(changes):
        raise UserError(f"there are {len(rewards)} rewards but {len(changes)} rows of changes")
    epsilon, ridge = POSITIVE.check("epsilon", epsilon), POSITIVE.check("ridge", ridge)
    size = np.abs(rewards).max()
    if np.ptp(rewards) <= 1e-12 * size:
        return DualSolution(np.zeros(changes.shape[1]), np.inf, 0.0, np.ones(len(rewards)), 0.0)
    level, unit = size * (rewards / size).mean(), size * (rewards / size).std()

    dual = Dual((rewards - level) / unit, changes, epsilon, ridge)
    point = _newton(dual)
    point[-1] = _temperature(dual, point[:-1])
    weights, baseline = dual.weights(point)
    coefficients, temperature = unit * point[:-1], unit * point[-1]
    return DualSolution(
        coefficients, temperature, level + unit * baseline, weights, dual.divergence(point)
    )


def weigh_by_state(worths: np.ndarray, epsilon: float) -> tuple[np.ndarray, float, float]:
    """Weights (K, n) for K actions in each of n states, their temperature η, and their KL.

    They earn most within a KL of `epsilon`, given that each state keeps its share: the dual with
    a free value for every state. So none of the bound is spent on preferring lucky states.
    """
    regrets = worths.max(0) - worths
    if (unit := regrets.max()) <= 1e-12 * np.abs(worths).max():
        return np.ones_like(worths), np.inf, 0.0

    def weights_at(log_temperature: float) -> np.ndarray:
        weights = np.exp(-regrets / unit / np.exp(log_temperature))
        return weights / weights.mean(0)

    def excess(log_temperature: float) -> float:
        weights = weights_at(log_temperature)
        return float(xlogy(weights, weights).mean()) - epsilon

    found = np.log(COLDEST)
    if excess(found) > 0:
        found = brentq(excess, found, np.log(2 / epsilon), xtol=1e-8)
    return weights_at(found), float(unit * np.exp(found)), excess(found) + epsilon


def _newton(dual: Dual) -> np.ndarray:
    point = np.append(np.zeros(dual.changes.shape[1]), 1.0)
    value = dual.value(point)
    for _ in range(NEWTON_STEPS):
        gradient, hessian = dual.derivatives(point)
        hessian[-1, -1] += TOLERANCE  # η has no curvature once all weight is on equal errors
        step = -np.linalg.solve(hessian, gradient)
        if -gradient @ step < TOLERANCE or point[-1] < COLDEST:
            break
        # Far from the optimum a full step would make η negative.
        step /= max(1.0, -2 * step[-1] / point[-1])
        for _ in range(HALVINGS):
            if (trial := dual.value(point + step)) <= value + 0.1 * gradient @ step:
                break
            step /= 2
        else:
            break
        point, value = point + step, trial
    return point


def _temperature(dual: Dual, coefficients: np.ndarray) -> float:
    """The η at which the KL is ε for this α, even if Newton's method did not converge."""

    def excess(log_temperature: float) -> float:
        return dual.divergence(np.append(coefficients, np.exp(log_temperature))) - dual.epsilon

    if excess(np.log(COLDEST)) <= 0:
        return COLDEST
    # The KL is at most the errors' range over η.
    hottest = 2 * np.ptp(dual.rewards + dual.changes @ coefficients) / dual.epsilon
    return float(np.exp(brentq(excess, np.log(COLDEST), np.log(hottest))))
