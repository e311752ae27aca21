"""The default likelihood, for scores that are numbers."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from gp_rl.gp.episode.likelihoods.base import SAMPLES, ScoreLikelihood
from gp_rl.gp.episode.priors import add_log_variance, prior_slopes
from gp_rl.gp.episode.solver import Posterior
from gp_rl.gp.episode.unit import standardise

NOISE_CENTRE = -5.0
NOISE_FLOOR = 1e-6
WILD_NOISE = 1e8
FREEDOM = 3.0


class Student(ScoreLikelihood):
    """score = latent + Student's t noise, of which one share is fixed and one grows with T.

    Each observed score's variance has a factor of its own, with an inverse gamma prior. Given the
    factors the noise is Gaussian, and averaging over them makes it Student's t.
    """

    additive = True
    log_factors: Tensor

    def __init__(self) -> None:
        super().__init__()
        add_log_variance(self, "log_noises", self.lengths.new_full((2,), NOISE_CENTRE))
        add_log_variance(self, "log_step_noise", self.lengths.new_zeros(1))
        self.register_buffer("log_factors", self.lengths.new_zeros(0))

    def observe(self, rewards: Sequence[np.ndarray], lengths: Tensor) -> None:
        self.unit, targets, wild = standardise(rewards)
        self.lengths, self.targets = lengths, lengths.new_tensor(targets)
        self.wild = torch.as_tensor(wild, device=lengths.device)
        fresh = lengths.new_zeros(len(lengths) - len(self.log_factors))
        self.log_factors = torch.cat([self.log_factors, fresh])

    def _shares(self) -> Tensor:
        """(n, 2): the fixed variance of each observed score, and the one that grows."""
        relative = self.lengths / self.lengths.mean()
        bearings = torch.stack([torch.ones_like(relative), relative], 1)
        return bearings * (self.log_factors[:, None] + self.log_noises).exp()

    def _total(self, shares: Tensor) -> Tensor:
        return (shares.sum(1) + NOISE_FLOOR).masked_fill(self.wild, WILD_NOISE)

    def training_noise(self) -> Tensor:
        return self._total(self._shares())

    def step_noise(self) -> Tensor:
        return self.log_step_noise[0].exp() + NOISE_FLOOR

    def coordinates(self) -> list[Tensor]:
        return [self.log_noises, self.log_step_noise, self.log_factors]

    def slopes(
        self, posterior: Posterior, features: Tensor, totals: Tensor, steps: Tensor
    ) -> Tensor:
        # Each noise's share of its score's whole noise variance.
        shares = self._shares()
        shares = shares * (~self.wild / self._total(shares))[:, None]
        step = steps[:, None] * (1 - NOISE_FLOOR / self.step_noise())
        own, precisions = torch.cat([totals @ shares, step], 1), (-self.log_factors).exp()
        own[0] += prior_slopes(self)
        inverse_gamma = FREEDOM / 2 * torch.stack([precisions - 1, precisions.clamp(min=1)])
        return torch.cat([own, totals * shares.sum(1) + inverse_gamma], 1)

    def noise_levels(self) -> Tensor:
        """The fixed variance, and that for each step."""
        fixed, growing = self.log_noises.exp()
        return torch.stack([fixed, growing / self.lengths.mean().nan_to_num(1.0)])

    def noise(self, levels: Tensor, draws: Tensor, lengths: Tensor) -> Tensor:
        """The square of the t's scale."""
        return levels[0] + lengths[:, None] * levels[1] + NOISE_FLOOR

    def simulate(
        self, levels: Tensor, draws: Tensor, noise: Tensor, rng: np.random.Generator
    ) -> Tensor:
        errors = noise.new_tensor(rng.standard_t(FREEDOM, (SAMPLES, draws.shape[1])))
        return (draws[:, None] + noise.sqrt()[:, None] * errors).flatten(1)
