"""The Gaussian policy that generalises weighted samples to all states."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from gpytorch.kernels import Kernel
from numpy.typing import ArrayLike

from gp_rl.errors import UserError
from gp_rl.reps.config import Search
from gp_rl.reps.inputs import Inducing, finite, regress, updatable
from gp_rl.reps.regression import Regression
from gp_rl.settings import NON_NEGATIVE, POSITIVE


@dataclass(frozen=True)
class GPPolicy:
    """The mean is k(s)ᵀ (K + noise / weights)⁻¹ A: Eqs. 9 and 29 of Chen, Poupart and Geng 2016.

    The variance is max(weighted residual variance, min_variance) + curiosity × latent variance.
    The paper adds the constant `noise` to the latent variance, and so never stops exploring.

    Example:
        >>> from gpytorch.kernels import RBFKernel
        >>> states = np.linspace(-1, 1, 20)[:, None]
        >>> policy = gp_rl.GPPolicy.fit(RBFKernel(), states, -states, np.ones(20))
        >>> mean, variance = policy.distribution([[0.5]])
    """

    regression: Regression
    min_variance: float
    curiosity: float

    @classmethod
    def fit(
        cls,
        kernel: Kernel,
        states: ArrayLike,
        actions: ArrayLike,
        weights: ArrayLike,
        noise: float = Search.policy_noise,
        inducing: Inducing = None,
        min_variance: float = Search.min_variance,
        curiosity: float = Search.curiosity,
    ) -> Self:
        """Learn it from n weighted samples.

        Args:
            kernel: on the states; used as it is.
            states: (n, D).
            actions: (n, A).
            weights: (n,), with a mean near 1, as from `solve_dual`.
            noise: the variance of a sample of weight 1.
            inducing: None for the exact form, a number of points to choose, or the points (m, D).
            min_variance: the least variance of an action.
            curiosity: the share of the GP's variance that is added to it.
        """
        states = finite("states", states, None, None)
        actions = finite("actions", actions, len(states), None)
        weights = finite("weights", weights, len(states))
        if weights.min() < 0 or weights.max() == 0:
            raise UserError("weights must be 0 or more, and not all 0")
        return cls(
            regress(kernel, states, actions, weights, POSITIVE.check("noise", noise), inducing),
            NON_NEGATIVE.check("min_variance", min_variance),
            NON_NEGATIVE.check("curiosity", curiosity),
        )

    def mean(self, states: ArrayLike) -> np.ndarray:
        """(n, D) to (n, A)."""
        return self.regression.mean(self._checked(states))

    def distribution(self, states: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        """(n, D) to the mean and the variance of each action, both (n, A)."""
        return self.moments(self._checked(states))

    def moments(self, states: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """`distribution`, for float64 states that need no check."""
        mean, latent = self.regression.posterior(states)
        return mean, self.base_variance() + self.curiosity * latent[:, None]

    def base_variance(self) -> np.ndarray:
        """(A,): the variance where samples are plenty."""
        return np.maximum(self.regression.residual_variance, self.min_variance)

    def update(self, state: ArrayLike, action: ArrayLike, weight: float) -> None:
        """Add one sample, (D,) and (A,)."""
        columns, outputs = self.regression.shape
        sample = finite("state", state, columns), finite("action", action, outputs)
        updatable(self.regression).update(*sample, NON_NEGATIVE.check("weight", weight))

    def _checked(self, states: ArrayLike) -> np.ndarray:
        return finite("states", states, None, self.regression.shape[0])


@dataclass(frozen=True)
class AnnealedPolicy(GPPolicy):
    """A given variance takes the place of the residual one."""

    variance: float

    def base_variance(self) -> np.ndarray:
        return np.full(self.regression.shape[1], max(self.variance, self.min_variance))
