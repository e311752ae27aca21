"""RewardGP's default mean, noise and kernel. Their parameters are relative to the data's size."""

import math
from typing import Any

import torch
from gpytorch.distributions import MultivariateNormal
from gpytorch.kernels import Kernel, RBFKernel, ScaleKernel
from gpytorch.likelihoods import _GaussianLikelihoodBase
from gpytorch.means import Mean
from gpytorch.priors import LogNormalPrior
from torch import Tensor, nn

from gp_rl.compute.moments import unit
from gp_rl.errors import UserError
from gp_rl.gp.observations import Sums
from gp_rl.kernels.outputs import on_log_scale

FIRST_NOISE, NOISE_FLOOR = 0.05, 1e-7  # as shares of the values' variance


def moments(values: Tensor) -> tuple[Tensor, Tensor]:
    """Each column's mean and a positive deviation, without its NaN."""
    mean = values.nanmean(0).nan_to_num()
    return mean, unit((values - mean).square().nanmean(0).nan_to_num().sqrt(), mean)


def step_moments(data: Sums) -> tuple[Tensor, Tensor]:
    """Those of each component's value for one step."""
    assert data.values is not None
    return moments(data.values / data.add_up(data.values.new_ones(1, 1)))


class Level(Mean):
    """A constant reward for each step and component."""

    centre: Tensor
    spread: Tensor

    def __init__(self, data: Sums) -> None:
        super().__init__()
        for name, value in zip(("centre", "spread"), step_moments(data), strict=True):
            self.register_buffer(name, value)
        self.raw_constant = nn.Parameter(torch.zeros_like(self.centre))

    @property
    def constant(self) -> Tensor:
        return self.centre + self.spread * self.raw_constant

    def forward(self, points: Tensor) -> Tensor:
        return self.constant.expand(len(points), -1)


class RewardLikelihood(_GaussianLikelihoodBase):
    """Each step has the noise variance `step_noise`, and a score `score_noise` on top of its
    steps'. Both are (P,), and can be set, frozen (`raw_step_noise`) and given priors."""

    units: Tensor

    def __init__(self, data: Sums) -> None:
        super().__init__(None)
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
        """Flat, for the entries that have values or, if none are given, for all."""
        steps = sums.add_up(self.step_noise[None], power=2)
        noise = (steps + (sums.lengths > 1)[:, None] * self.score_noise).flatten()
        return noise if sums.values is None else noise[sums.observed]

    def marginal(self, function_dist: MultivariateNormal, *_: Any, **__: Any) -> MultivariateNormal:
        if not hasattr(function_dist, "sums"):
            raise UserError("the noise depends on the episodes, so pass the model's output whole")
        noise = self.variances(function_dist.sums)
        covariance = function_dist.lazy_covariance_matrix.add_diagonal(noise)
        return type(function_dist)(function_dist.mean, covariance)


def _raw(share: Tensor) -> Tensor:
    if not (share >= 0).all():
        raise UserError("a noise variance cannot be negative")
    return (share - NOISE_FLOOR).clamp(min=1e-3 * NOISE_FLOOR).log()


def smooth_kernel_for(points: Tensor) -> Kernel:
    """An RBF kernel with a lengthscale for each column, held near the points' spread by a prior."""
    usual = moments(points)[1].cpu() * math.sqrt(points.shape[1])
    prior = LogNormalPrior(usual.log() + 1, torch.ones_like(usual))  # its mode is `usual`
    kernel = RBFKernel(len(usual), lengthscale_prior=prior, lengthscale_constraint=on_log_scale())
    kernel.double().lengthscale = usual / 3  # from a long one, a fit may take all for noise
    return kernel


def scaled(kernel: Kernel, spread: Tensor) -> Kernel:
    kernel = ScaleKernel(kernel, outputscale_constraint=on_log_scale()).double()
    kernel.outputscale = spread.square().item()
    return kernel
