"""Any other likelihood, by Laplace's approximation (Rasmussen and Williams 2006, section 3.4)."""

from collections.abc import Callable, Sequence
from copy import deepcopy

import numpy as np
import torch
from gpytorch import Module
from torch import Tensor, nn
from torch.distributions import Distribution

from gp_rl.errors import UserError, blame
from gp_rl.gp.episode.likelihoods.base import SAMPLES, ScoreLikelihood
from gp_rl.gp.episode.solver import Posterior, Prior
from gp_rl.gp.episode.unit import Unit
from gp_rl.gp.noisy_kernel import log_prior
from gp_rl.nets.layers import seeded

# From latent values (n,) to the distribution of their scores, as a GPyTorch likelihood is.
Density = Callable[[Tensor], Distribution]

NEWTON_STEPS, HALVINGS = 50, 40
NOISE_RANGE = 1e-6, 1e8
PARAMETER_SPREAD = 3.0  # of the normal prior around each raw parameter's first value


class Laplace(ScoreLikelihood):
    """A score becomes the observation f + ℓ′/W with the variance 1/W, at the posterior's mode f.

    ℓ is the log density. W is (d mean/df)² / variance: that is −ℓ″ for an exponential family with
    its canonical link, and unlike −ℓ″ it is positive for every density.
    """

    additive = False
    scores: Tensor
    pseudo_noise: Tensor
    start: Tensor

    def __init__(self, density: Density) -> None:
        super().__init__()
        self.density = deepcopy(density).double() if isinstance(density, nn.Module) else density
        self.register_buffer("scores", self.lengths.new_zeros(0))
        self.register_buffer("pseudo_noise", self.lengths.new_zeros(0))
        self.register_buffer("start", self._flat(self.coordinates()).detach())
        with blame("the likelihood must give a distribution with a mean, a variance and samples"):
            self.simulate(
                zeros := self.lengths.new_zeros(1, 2), zeros, zeros, np.random.default_rng(0)
            )
            means = self.density(zeros.new_tensor([0, 0.1])).mean
            if not (means[1] > means[0] and self._information(zeros[0]).all()):
                raise UserError("the likelihood's mean must rise with the latent value, from 0 too")

    def _flat(self, parts: Sequence[Tensor]) -> Tensor:
        return torch.cat([self.lengths[:0], *(part.flatten() for part in parts)])

    def check(self, owner: str, rewards: np.ndarray) -> None:
        score = self.lengths.new_tensor([rewards.sum()])
        if not self._log_density(0 * score, score).isfinite():
            raise UserError(
                f"{owner} has the score {float(score):g}, which the likelihood rules out"
            )

    def _log_density(self, latent: Tensor, scores: Tensor) -> Tensor:
        try:
            return self.density(latent).log_prob(scores).sum()
        except ValueError:  # torch's word for a parameter or a score outside its range
            return latent.new_tensor(-torch.inf)

    @torch.enable_grad()
    def _slope(self, latent: Tensor) -> Tensor:
        latent = latent.detach().requires_grad_()
        return torch.autograd.grad(self.density(latent).log_prob(self.scores).sum(), latent)[0]

    @torch.enable_grad()
    def _information(self, latent: Tensor) -> Tensor:
        distribution = self.density(latent := latent.detach().requires_grad_())
        (gain,) = torch.autograd.grad(distribution.mean.sum(), latent)
        return (gain.square() / distribution.variance.detach()).nan_to_num(0.0, 0.0)

    def _latent(self, standard: Tensor) -> Tensor:
        return self.unit.centre + self.unit.scale * standard

    def observe(self, rewards: Sequence[np.ndarray], lengths: Tensor) -> None:
        """The unit comes from the one latent value that best explains all scores."""
        self.scores = scores = lengths.new_tensor([values.sum() for values in rewards])

        def merit(level: Tensor) -> Tensor:
            return self._log_density(level, scores)

        level = max(0 * scores, scores.median().expand_as(scores), key=merit)
        for _ in range(NEWTON_STEPS):
            before, step = merit(level), self._slope(level).sum() / self._information(level).sum()
            level = _climb(merit, level, step)
            if merit(level) < before + 0.1:  # if all have failed, the best level is −∞
                break
        spread = float((self._slope(level) / self._information(level)).std(correction=0))
        varied = bool(scores.max() > scores.min())
        self.unit = Unit(float(level[0]), spread if varied and spread > 0 else 1.0, varied)
        self.lengths, self.wild = lengths, torch.zeros_like(lengths, dtype=torch.bool)
        self._linearise(0 * scores)

    def _linearise(self, latent: Tensor) -> None:
        self.pseudo_noise = self.noise(latent, latent, self.lengths)
        slope = self.unit.scale * self._slope(self._latent(latent))
        self.targets = latent + self.pseudo_noise * slope

    def training_noise(self) -> Tensor:
        return self.pseudo_noise

    def posterior(self, prior: Prior, features: Tensor) -> Posterior:
        """Newton's method on a, where f = K a. It starts from the last call's observations."""
        with torch.no_grad():
            rows = prior.project(features)[1]
            gram, solved = rows @ rows.mT, torch.zeros_like(self.targets)

            def merit(point: Tensor) -> Tensor:
                latent = gram @ point
                return self._log_density(self._latent(latent), self.scores) - point @ latent / 2

            for count in range(NEWTON_STEPS):
                newton = torch.linalg.solve(gram + self.pseudo_noise.diag(), self.targets)
                before, solved = merit(solved), _climb(merit, solved, newton - solved)
                self._linearise(gram @ solved)
                if count and merit(solved) < before + 1e-6:
                    break
        return super().posterior(prior, features)

    @torch.enable_grad()
    def slopes(
        self, posterior: Posterior, features: Tensor, totals: Tensor, steps: Tensor
    ) -> Tensor:
        """By Fisher's identity, with each latent value one deviation to either side of its mode."""
        if not (parameters := self.coordinates()):
            return totals[:, :0]
        mode = self.targets - posterior.noise * posterior.solved
        spread = (posterior.noise * (1 - 2 * totals[1])).clamp(min=0).sqrt()
        value = -((self._flat(parameters) - self.start) / PARAMETER_SPREAD).square().sum() / 2
        value = value + (log_prior(self.density) if isinstance(self.density, Module) else 0)
        for side in (spread, -spread) if len(mode) else ():
            value = value + self._log_density(self._latent(mode + side), self.scores) / 2
        gradient = self._flat(torch.autograd.grad(value, parameters))
        return torch.stack([gradient, torch.full_like(gradient, len(mode))])

    def noise(self, levels: Tensor, draws: Tensor, lengths: Tensor) -> Tensor:
        information = self.unit.scale**2 * self._information(self._latent(draws.flatten()))
        return information.reciprocal().clamp(*NOISE_RANGE).view_as(draws)

    def expected(self, levels: Tensor, draws: Tensor) -> Tensor:
        means = self.density(self._latent(draws.flatten())).mean.view_as(draws)
        return (means - self.unit.centre) / self.unit.scale

    def simulate(
        self, levels: Tensor, draws: Tensor, noise: Tensor, rng: np.random.Generator
    ) -> Tensor:
        with seeded(int(rng.integers(2**31))):
            scores = self.density(self._latent(draws.repeat(1, SAMPLES).flatten())).sample()
        return (scores.view(len(draws), -1) - self.unit.centre) / self.unit.scale


def _climb(merit: Callable[[Tensor], Tensor], point: Tensor, step: Tensor) -> Tensor:
    """`point` plus the longest of `step`, its half and so on that does not lower `merit`."""
    least, trials = merit(point), (point + step / 2**count for count in range(HALVINGS))
    return next((trial for trial in trials if merit(trial) >= least), point)
