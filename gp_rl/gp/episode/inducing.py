"""Many totals as a fixed number of weighted sums of them, at a cost that is linear in the totals.

Each sum weighs the totals by their covariance with one inducing episode, over their noise. The
posterior given the sums is exact; what is lost is what the totals say beyond them.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.linalg import solve_triangular

from gp_rl.gp.episode.solver import Posterior, Prior

MANY = 700  # totals; up to here each is taken by itself
INDUCING = 700
KEPT_STEPS = 3  # of a walk; sums that are kept for longer let outliers in
LEAST_LEFT = 1e-9


class Sums(NamedTuple):
    """With the orthonormal `basis` (n, k): basisᵀ (values / √`noise`), of features and totals."""

    basis: Tensor
    noise: Tensor
    features: Tensor
    totals: Tensor

    @classmethod
    def of(cls, prior: Prior, features: Tensor, totals: Tensor, noise: Tensor) -> "Sums":
        rows = np.linspace(0, len(features) - 1, min(INDUCING, len(features))).round().astype(int)
        roots, scales = prior.project(features[rows])[1], noise.rsqrt()[:, None]
        covariances = features @ (prior.deviations[:, None] * prior.root_times(roots.mT))
        basis = torch.linalg.qr((scales * covariances).detach()).Q
        return cls(basis, noise, (scales * basis).mT @ features, totals @ (scales * basis))


class InducedPosterior(Posterior):
    """Making the sums is most of the work, so a walk keeps those of its `earlier` posterior for
    some steps. Meanwhile they follow the noise's common level, but not each total's own."""

    def __init__(
        self,
        prior: Prior,
        features: Tensor,
        totals: Tensor,
        noise: Tensor,
        earlier: Posterior | None = None,
    ) -> None:
        if isinstance(earlier, InducedPosterior) and earlier.age < KEPT_STEPS:
            self.sums: Sums = earlier.sums
            self.age: int = earlier.age + 1
        else:
            self.sums, self.age = Sums.of(prior, features, totals, noise), 1
        level = (noise / self.sums.noise).log().mean().exp()
        even = level.expand(len(self.sums.totals))
        super().__init__(prior, self.sums.features, self.sums.totals, even)
        self._own_noise, self._used_noise = noise, level * self.sums.noise
        self._residuals = totals - features @ self.mean

    def slopes(self) -> tuple[Tensor, Tensor, Tensor]:
        """A total's come from its leave-one-out prediction, and so are for its present noise."""
        of_weights, _, of_steps = super().slopes()
        basis, noise = self.sums.basis, self._own_noise
        unexplained = solve_triangular(self.factor.mT, basis, upper=True, left=False)
        beyond = (1 - basis.square().sum(1)).clamp(min=0)
        left = (beyond + self.noise[0] * unexplained.square_().sum(1)).clamp(LEAST_LEFT, 1)
        variances = noise + self._used_noise * (1 / left - 1)
        solved, noisy = self._residuals / left / variances, noise / variances
        return of_weights, torch.stack([noise * solved.square() - noisy, noisy]) / 2, of_steps
