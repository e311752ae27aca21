"""Noise on a sum of steps: a variance for each step, and one more for a score as a whole."""

import math
from typing import Any

import torch
from gpytorch.distributions import MultivariateNormal
from gpytorch.likelihoods import _GaussianLikelihoodBase
from torch import Tensor, nn

from gp_rl.errors import UserError
from gp_rl.gp.defaults import moments, step_moments
from gp_rl.gp.observations import Sums

FIRST_NOISE, NOISE_FLOOR = 0.05, 1e-7  # as shares of the values' variance


class EpisodeNoise(_GaussianLikelihoodBase):
    """It depends on the episodes, so a model's output carries them, as `inputs`."""

    def __init__(self) -> None:
        super().__init__(None)

    def variances(self, inputs: Any) -> Tensor:
        """Flat, in the rewards' unit."""
        raise NotImplementedError

    def marginal(self, function_dist: MultivariateNormal, *_: Any, **__: Any) -> MultivariateNormal:
        if not hasattr(function_dist, "inputs"):
            raise UserError("the noise depends on the episodes, so pass the model's output whole")
        noise = self.variances(function_dist.inputs)
        covariance = function_dist.lazy_covariance_matrix.add_diagonal(noise)
        return type(function_dist)(function_dist.mean, covariance)


class RewardLikelihood(EpisodeNoise):
    """Each step has the noise variance `step_noise`, and a score `score_noise` on top of its
    steps'. Both are (P,), and can be set, frozen (`raw_step_noise`) and given priors."""

    units: Tensor

    def __init__(self, data: Sums) -> None:
        super().__init__()
        assert data.values is not None
        centre, spread = step_moments(data)
        scores = (data.values - data.add_up(centre[None]))[data.lengths > 1]
        of_scores = torch.where(scores.isnan().all(0), spread, moments(scores)[1])
        self.register_buffer("units", torch.stack([spread, of_scores]).square())
        self.raw_step_noise = nn.Parameter(torch.full_like(spread, math.log(FIRST_NOISE)))
        self.raw_score_noise = nn.Parameter(torch.full_like(spread, math.log(FIRST_NOISE)))

    @property
    def step_noise(self) -> Tensor:
        return self.units[0] * (self.raw_step_noise.exp() + NOISE_FLOOR)

    @step_noise.setter
    def step_noise(self, value: Tensor | float) -> None:
        self.raw_step_noise.data = _raw(value / self.units[0])

    @property
    def score_noise(self) -> Tensor:
        return self.units[1] * (self.raw_score_noise.exp() + NOISE_FLOOR)

    @score_noise.setter
    def score_noise(self, value: Tensor | float) -> None:
        self.raw_score_noise.data = _raw(value / self.units[1])

    def variances(self, sums: Sums) -> Tensor:
        """For the entries that have values or, if none are given, for all."""
        steps = sums.add_up(self.step_noise[None], power=2)
        noise = steps + (sums.lengths > 1)[:, None] * self.score_noise
        if sums.noise is not None:
            known = sums.noise.nan_to_num().maximum(NOISE_FLOOR * self.units[0])
            noise = torch.where(sums.noise.isnan(), noise, known)
        return noise.flatten() if sums.values is None else noise.flatten()[sums.observed]


def _raw(share: Tensor) -> Tensor:
    if not (share >= 0).all():
        raise UserError("a noise variance cannot be negative")
    return (share - NOISE_FLOOR).clamp(min=1e-3 * NOISE_FLOOR).log()
