"""The exact posterior of a linear model's weights, given episode totals and steps' contrasts.

A reward for each step tells an episode's total and, apart from that, how its steps differ from
their mean. The second is kept as sums whose size does not depend on the number of steps.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.linalg import solve_triangular

from gp_rl.compute.products import product, rough_product
from gp_rl.compute.waiting import cholesky

JITTER = 1e-11  # relative to the diagonal


class Contrasts(NamedTuple):
    """With Φ (S, k) and r (S,) centred in each episode: ΦᵀΦ, Φᵀr, rᵀr, and S less the episodes."""

    gram: Tensor
    cross: Tensor
    squares: Tensor
    freedom: int

    @classmethod
    def of(cls, features: Tensor, rewards: Tensor) -> "Contrasts":
        """Of one episode."""
        features, rewards = features - features.mean(0), rewards - rewards.mean()
        return cls(features.mT @ features, rewards @ features, rewards @ rewards, len(rewards) - 1)

    def plus(self, other: "Contrasts") -> "Contrasts":
        return Contrasts(*(mine + theirs for mine, theirs in zip(self, other, strict=True)))  # type: ignore


def _cholesky(matrix: Tensor, diagonal: Tensor | float) -> Tensor:
    return cholesky(matrix + torch.diag(diagonal + JITTER * matrix.diagonal()))


def _inverse_diagonal(factor: Tensor) -> Tensor:
    if factor.is_cpu:  # quicker, but it waits for a GPU
        return torch.cholesky_inverse(factor).diagonal()
    identity = torch.ones_like(factor[0]).diag()
    return solve_triangular(factor, identity, upper=False).square().sum(0)


class Prior:
    """Weights with `variances` (m,), after the contrasts, which bear on the first k of them.

    They are deviations × (mean + root v), for standard normal v.
    """

    def __init__(self, variances: Tensor, contrasts: Contrasts | None, step_noise: Tensor) -> None:
        self.deviations, self.contrasts, self.step_noise = variances.sqrt(), contrasts, step_noise
        self.size = size = 0 if contrasts is None else len(contrasts.gram)
        self.mean = torch.zeros_like(variances)
        self.log_evidence = variances.new_zeros(())
        if contrasts is None:
            return
        scales = self.deviations[:size]
        self.factor = _cholesky(scales[:, None] * contrasts.gram * (scales / step_noise), 1.0)
        pull = scales * contrasts.cross / step_noise
        mean = torch.cholesky_solve(pull[:, None], self.factor)[:, 0]
        self.mean = torch.cat([mean, self.mean[size:]])
        misfit = contrasts.squares / step_noise - pull @ mean
        volume = contrasts.freedom * (2 * math.pi * step_noise).log()
        self.log_evidence = -(misfit + volume) / 2 - self.factor.diagonal().log().sum()

    def project(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """The mean (n,) of `features` (n, m) × weights, and its covariance's root (n, m)."""
        rows = features * self.deviations
        mean = rows @ self.mean
        if self.size:
            informed = solve_triangular(
                self.factor.mT, rows[:, : self.size], upper=True, left=False
            )
            rows = torch.cat([informed, rows[:, self.size :]], 1)
        return mean, rows

    def root_times(self, values: Tensor) -> Tensor:
        """root @ `values` (m, j)."""
        if not self.size:
            return values
        informed = solve_triangular(self.factor.mT, values[: self.size], upper=True)
        return torch.cat([informed, values[self.size :]])


class Posterior:
    """The weights after `totals` (n,) = `features` (n, m) × weights + independent `noise` (n,)."""

    def __init__(self, prior: Prior, features: Tensor, totals: Tensor, noise: Tensor) -> None:
        self.prior, self.noise = prior, noise
        expected, self.rows = prior.project(features)
        self.factor = _cholesky(product(self.rows, self.rows.mT), noise)
        self.solved = torch.cholesky_solve((totals - expected)[:, None], self.factor)[:, 0]
        self.shift = self.solved @ self.rows
        self.standard_mean = prior.mean + prior.root_times(self.shift[:, None])[:, 0]
        self.mean = prior.deviations * self.standard_mean

    def log_evidence(self) -> Tensor:
        misfit = (self.factor.mT @ self.solved).square().sum()
        volume = len(self.solved) * math.log(2 * math.pi) + 2 * self.factor.diagonal().log().sum()
        return self.prior.log_evidence - (misfit + volume) / 2

    def predict(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """The mean and the covariance of `features` times the weights."""
        expected, rows = self.prior.project(features)
        explained = solve_triangular(self.factor, self.rows @ rows.mT, upper=False)
        return expected + rows @ self.shift, rows @ rows.mT - explained.mT @ explained

    def draw(self, count: int, rng: np.random.Generator) -> Tensor:
        """(m, count) weights: draws from the prior, moved by the data (Matheron's rule)."""
        free, errors = (
            self.rows.new_tensor(rng.standard_normal((size, count)))
            for size in self.rows.shape[::-1]
        )
        seen = product(self.rows, free) + self.noise.sqrt()[:, None] * errors
        free = free - product(self.rows.mT, torch.cholesky_solve(seen, self.factor))
        return self.mean[:, None] + self.prior.deviations[:, None] * self.prior.root_times(free)

    def slopes(self) -> tuple[Tensor, Tensor, Tensor]:
        """The log evidence's gradient, and under it a bound on its curvature: in the log of each
        weight's variance (2, m), of each total's noise (2, n), and of the steps' noise (2,).

        By Fisher's identity a gradient is (E[value²] / variance − 1) / 2 under the posterior.
        """
        prior, identity = self.prior, torch.ones_like(self.noise).diag()
        inverse = solve_triangular(self.factor, identity, upper=False)
        determined = prior.root_times(rough_product(inverse, self.rows).mT).square_().sum(1)
        noisy = self.noise * inverse.square().sum(0)
        step_gradient = step_curvature = self.noise.new_zeros(())
        if (contrasts := prior.contrasts) is not None:
            determined[: prior.size] += 1 - _inverse_diagonal(prior.factor)
            mean = self.mean[: prior.size]
            misfit = contrasts.squares + mean @ (contrasts.gram @ mean - 2 * contrasts.cross)
            step_curvature = contrasts.freedom - determined.sum() + (1 - noisy).sum()
            step_gradient = misfit / prior.step_noise - step_curvature
        return (
            torch.stack([self.standard_mean.square() - determined, determined]) / 2,
            torch.stack([self.noise * self.solved.square() - noisy, noisy]) / 2,
            torch.stack([step_gradient, step_curvature]) / 2,
        )
