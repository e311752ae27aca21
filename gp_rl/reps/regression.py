"""GP regression of several outputs in which sample i has the noise variance noise / weight_i.

Exact, or on inducing points with rank-one updates. All arrays are NumPy's, in float64.
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from scipy.linalg import solve_triangular
from scipy.linalg.blas import dgemm

from gp_rl.kernels.frozen import FrozenKernel
from gp_rl.kernels.inducing import Basis

State = dict[str, np.ndarray]

NOISE_STEPS = np.logspace(0, 7, 29)


class ExactRegression:
    """Of `targets` (n, k) on `inputs` (n, D). It costs O(n³), and O(n²) for a variance."""

    def __init__(
        self,
        kernel: FrozenKernel,
        inputs: np.ndarray,
        targets: np.ndarray,
        weights: np.ndarray,
        noise: float,
        device: torch.device | str = "cpu",
    ) -> None:
        """The cubic work is done on `device`. Predictions are the CPU's."""
        self.kernel, self.noise, self._values = kernel, noise, kernel.against(inputs)
        self.inputs, self.targets, self.weights = inputs, targets, weights
        self.shape = inputs.shape[1], targets.shape[1]
        # Scaling by √w, in place of dividing the noise by w, allows weights of zero.
        gram, self._roots = self._values(inputs), np.sqrt(weights)[:, None]
        scaled = self._roots * gram * self._roots.T
        scaled[np.diag_indices(len(inputs))] += noise
        matrix, right = (torch.from_numpy(x).to(device) for x in (scaled, self._roots * targets))
        factor = torch.linalg.cholesky(matrix)
        self._factor = factor.numpy(force=True)
        self._coefficients = self._roots * torch.cholesky_solve(right, factor).numpy(force=True)
        errors = targets - gram @ self._coefficients
        self.residual_variance = weights @ errors**2 / weights.sum()  # (k,)

    def mean(self, inputs: np.ndarray) -> np.ndarray:
        return self._values(inputs) @ self._coefficients

    def expansion(self) -> tuple[np.ndarray, np.ndarray]:
        """The points and the weights for which the mean is kernel(x, points) @ weights."""
        return self.inputs, self._coefficients

    def posterior(self, inputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The mean (n, k), and the latent variance (n,) that the outputs share."""
        values = self._values(inputs)
        right = self._roots * values.T
        known = solve_triangular(self._factor, right, lower=True, check_finite=False)
        variance = self.kernel.diagonal(inputs) - (known * known).sum(0)
        return values @ self._coefficients, np.maximum(variance, 0)

    def state(self) -> State:
        samples = {"inputs": self.inputs, "targets": self.targets, "weights": self.weights}
        return {**samples, "noise": np.array(self.noise)}


@dataclass(eq=False)
class InducingRegression:
    """Ridge regression on the whitened features q (m,) of inducing points. It keeps no samples."""

    basis: Basis
    noise: float
    inverse: np.ndarray  # (m, m): Π = (Σ w q qᵀ + noise I)⁻¹
    coefficients: np.ndarray  # (m, k): Π Σ w q yᵀ
    loss: np.ndarray  # (k,): Σ w error² + noise ‖coefficients‖²
    total_weight: float

    @classmethod
    def fit(
        cls,
        basis: Basis,
        features: np.ndarray,
        targets: np.ndarray,
        weights: np.ndarray,
        noise: float,
    ) -> Self:
        """`features` (n, m) are `basis` at the inputs."""
        roots = np.sqrt(weights)[:, None]
        features, targets = roots * features, roots * targets
        inverse = np.linalg.inv(features.T @ features + noise * np.eye(features.shape[1]))
        inverse = (inverse + inverse.T) / 2
        coefficients = inverse @ (features.T @ targets)
        errors = targets - features @ coefficients
        loss = (errors**2).sum(0) + noise * (coefficients**2).sum(0)
        return cls(basis, noise, inverse, coefficients, loss, float(weights.sum()))

    @property
    def kernel(self) -> FrozenKernel:
        return self.basis.kernel

    @property
    def shape(self) -> tuple[int, int]:
        """(D, k)."""
        return self.basis.points.shape[1], len(self.loss)

    def mean(self, inputs: np.ndarray) -> np.ndarray:
        return self.basis(inputs) @ self.coefficients

    def expansion(self) -> tuple[np.ndarray, np.ndarray]:
        return self.basis.points, self.basis.whitening @ self.coefficients

    def posterior(self, inputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """As the exact one. The variance includes what the inducing points do not span."""
        features = self.basis(inputs)
        known = np.vecdot(features, features - self.noise * (features @ self.inverse))
        variance = self.kernel.diagonal(inputs) - known
        return features @ self.coefficients, np.maximum(variance, 0)

    @property
    def residual_variance(self) -> np.ndarray:
        penalty = self.noise * np.vecdot(self.coefficients.T, self.coefficients.T)
        return (self.loss - penalty) / self.total_weight

    def update(self, point: np.ndarray, target: np.ndarray, weight: float) -> np.ndarray:
        """Add one sample in O(m² + m k), and return the new mean (k,) at its `point` (D,)."""
        return self.absorb(self.basis(point[None])[0], target, weight)

    def absorb(self, features: np.ndarray, target: np.ndarray, weight: float) -> np.ndarray:
        """Eqs. 23 and 31 to 33 of Chen, Poupart and Geng 2016, as recursive least squares."""
        direction, error = self.inverse @ features, target - features @ self.coefficients
        kept = 1 / (1 + weight * float(features @ direction))
        # The same factor on both sides keeps Π symmetric.
        root = math.sqrt(weight * kept)
        direction, surprise = root * direction, root * error
        self.inverse = _add_outer(self.inverse, -1.0, direction, direction)
        self.coefficients = _add_outer(self.coefficients, 1.0, direction, surprise)
        self.loss += surprise * surprise
        self.total_weight += weight
        return target - kept * error

    def state(self) -> State:
        arrays = {"inverse": self.inverse, "coefficients": self.coefficients, "loss": self.loss}
        numbers = {"noise": np.array(self.noise), "total_weight": np.array(self.total_weight)}
        return {"points": self.basis.points, **arrays, **numbers}


Regression = ExactRegression | InducingRegression


def restore_regression(kernel: FrozenKernel, state: State) -> Regression:
    noise = float(state["noise"])
    if "points" not in state:
        return ExactRegression(kernel, state["inputs"], state["targets"], state["weights"], noise)
    arrays = state["inverse"], state["coefficients"], state["loss"]
    basis = Basis(kernel, state["points"])
    return InducingRegression(basis, noise, *arrays, float(state["total_weight"]))


def likeliest_noise(features: np.ndarray, targets: np.ndarray, least: float) -> float:
    """The noise, relative to the prior variance, with the highest marginal likelihood.

    For `targets` (n, k) on whitened `features` (n, m). Their common scale is maximised out.
    """
    if not targets.any():
        return least
    spectrum, directions = np.linalg.eigh(features.T @ features)
    energy = ((directions.T @ (features.T @ targets)) ** 2).sum(1)
    noises = least * NOISE_STEPS[:, None]
    loss = (targets**2).sum() - (energy / (spectrum + noises)).sum(1)
    cost = len(targets) * np.log(loss) + np.log1p(spectrum / noises).sum(1)
    return noises[cost.argmin()].item()


def _add_outer(matrix: np.ndarray, sign: float, left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """matrix += sign × left rightᵀ, in place. `dgemm`, since `dger` would wake BLAS's threads."""
    return dgemm(sign, right[:, None], left[None], 1.0, matrix.T, overwrite_c=True).T
