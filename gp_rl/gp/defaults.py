"""RewardGP's default mean and kernel. Their parameters are relative to the data's size."""

import math

import torch
from gpytorch.kernels import Kernel, RBFKernel, ScaleKernel
from gpytorch.means import Mean
from gpytorch.priors import LogNormalPrior
from torch import Tensor, nn

from gp_rl.compute.moments import unit
from gp_rl.gp.observations import Sums
from gp_rl.kernels.outputs import on_log_scale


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
