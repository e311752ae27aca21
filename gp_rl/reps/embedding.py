"""The conditional embedding of the transitions."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from gpytorch.kernels import Kernel
from numpy.typing import ArrayLike

from gp_rl.reps.inputs import Inducing, finite, regress, updatable
from gp_rl.reps.regression import Regression
from gp_rl.settings import POSITIVE


@dataclass(frozen=True)
class ConditionalEmbedding:
    """E[φ(s′) | s, a] = Σ β_i(s, a) φ(s′_i), with β = (K + ridge I)⁻¹ k(s, a).

    Eq. 6 of Chen, Poupart and Geng 2016. On inducing points it is H Π q (Eqs. 16 to 27).

    Example:
        >>> from gpytorch.kernels import RBFKernel
        >>> inputs = np.random.default_rng(0).normal(size=(50, 2))
        >>> embedding = gp_rl.ConditionalEmbedding.fit(RBFKernel(), inputs, np.sin(inputs))
        >>> expected = embedding.expect([[0.5, 0.0]])
    """

    regression: Regression

    @classmethod
    def fit(
        cls,
        kernel: Kernel,
        inputs: ArrayLike,
        next_features: ArrayLike,
        ridge: float = 1e-3,
        inducing: Inducing = None,
    ) -> Self:
        """Learn it from n transitions.

        Args:
            kernel: on the inputs; used as it is.
            inputs: (n, D), states with their actions.
            next_features: (n, k), any φ(s′).
            ridge: added to K's diagonal.
            inducing: None for the exact form, a number of points to choose, or the points (m, D).
        """
        inputs = finite("inputs", inputs, None, None)
        features = finite("next_features", next_features, len(inputs), None)
        weights, ridge = np.ones(len(inputs)), POSITIVE.check("ridge", ridge)
        return cls(regress(kernel, inputs, features, weights, ridge, inducing))

    def expect(self, inputs: ArrayLike) -> np.ndarray:
        """(n, D) to the expected next features (n, k)."""
        return self.regression.mean(finite("inputs", inputs, None, self.regression.shape[0]))

    def update(self, point: ArrayLike, next_features: ArrayLike) -> np.ndarray:
        """Add one transition, (D,) and (k,), and return the new expectation (k,) there."""
        columns, outputs = self.regression.shape
        sample = finite("point", point, columns), finite("next_features", next_features, outputs)
        return updatable(self.regression).update(*sample, weight=1.0)
