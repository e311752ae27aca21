"""A kernel with noise on each step, as the paper's methods and REPS train theirs."""

import math

import gpytorch
import torch
from gpytorch.constraints import GreaterThan
from gpytorch.kernels import Kernel
from gpytorch.likelihoods import GaussianLikelihood
from linear_operator.operators import LinearOperator
from torch import Tensor

from gp_rl.errors import blame
from gp_rl.gp.safeguards import move_into_supports
from gp_rl.kernels import Columns, DeepKernel, KernelFactory
from gp_rl.kernels.checks import refuse_faults
from gp_rl.kernels.columns import make_kernel
from gp_rl.kernels.inducing import whiten
from gp_rl.kernels.pairwise import embed
from gp_rl.operators import episode_covariance

NOISE_FLOOR = 1e-5  # the paper's; GPyTorch's own is 1e-4
INITIAL_NOISE = 0.5
PROBE_POINTS = 16


def in_float64(model: gpytorch.Module) -> gpytorch.Module:
    """Convert all of `model` but the feature networks of deep kernels."""
    for module in model.double().modules():
        if isinstance(module, DeepKernel):
            module.network.float()
    return model


def log_prior(model: gpytorch.Module) -> Tensor | int:
    return sum(prior.log_prob(value(m)).sum() for _, m, prior, value, _ in model.named_priors())


class NoisyKernel(gpytorch.Module):
    """k(z, z′) + σ² δ. It holds no data and predicts nothing. Float64, but for feature networks."""

    def __init__(self, kernel: Kernel) -> None:
        super().__init__()
        self.likelihood = GaussianLikelihood(noise_constraint=GreaterThan(NOISE_FLOOR))
        self.likelihood.noise = INITIAL_NOISE
        self.covar_module = kernel
        in_float64(self)

    def loss(self, points: Tensor, targets: Tensor) -> Tensor:
        """The negative log marginal likelihood per step, of `targets` (n,) at `points` (n, D).

        Eq. 12 of Hayakawa and Morimura 2024, with the inverse that its print lacks:
        (yᵀ K⁻¹ y + log det K + n log 2π) / 2n, less the log priors that the kernel has.
        Targets (k, n) are k independent draws, and give the mean of their losses.
        """
        self.train()
        # Not by GPyTorch's likelihood, which keeps reading values back from a GPU.
        features, amplitude, pairwise, state = embed(self.covar_module, points.double())
        noise = self.likelihood.noise.expand(len(points)).diag()
        covariance = amplitude**2 * pairwise(features, features, state) + noise
        root, failed = torch.linalg.cholesky_ex(covariance)
        draws = targets.double().reshape(-1, len(points))
        misfit = whiten(draws, root).square().sum() / len(draws)
        total = misfit / 2 + root.diagonal().log().sum() - log_prior(self)
        per_step = total / len(points) + math.log(2 * math.pi) / 2
        return per_step * torch.where(failed > 0, torch.nan, 1)

    def episode_covariance(
        self, points: Tensor, lengths: Tensor, weights: Tensor, rank: int | None, seed: int
    ) -> LinearOperator:
        """The covariance (N, N) of each episode's weighted sum of noisy steps.

        The noise belongs to a step, so it adds σ² Σ c_t² to the diagonal and nothing between
        equal points of different episodes. With `weights` (S, J) the sums are vectors, and an
        entry is the mean of their inner product.
        """
        points, weights = points.double(), weights.double()
        signal = episode_covariance(
            self.covar_module, points, lengths, weights, rank, seed=seed, inner_product=True
        )
        squares = weights.reshape(len(points), -1).square().sum(1)
        squared_weights = torch.segment_reduce(squares, "sum", lengths=lengths)
        return signal.add_diagonal(self.likelihood.noise * squared_weights)


def checked_kernel(
    kernel: KernelFactory | str, columns: Columns, device: torch.device
) -> NoisyKernel:
    """With the user's kernel, which has been tried on all that training asks of it."""
    gp = NoisyKernel(make_kernel(kernel, columns)).to(device)
    points = torch.randn(PROBE_POINTS, len(columns)).to(device, torch.float64)
    with blame("the kernel's values cannot be moved into its priors' support"):
        move_into_supports(gp)
    refuse_faults(gp.covar_module, [points])
    with blame(f"the kernel fails on inputs of {len(columns)} columns"), torch.enable_grad():
        episode_covariance(gp.covar_module, points, [1] * len(points)).to_dense()
        gp.loss(points, points[:, 0]).backward()
    gp.zero_grad()
    return gp
