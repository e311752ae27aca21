"""The centred GP over steps whose kernel decides which episodes are paid for."""

from collections.abc import Iterator
from contextlib import contextmanager

import gpytorch
import torch
from gpytorch.constraints import GreaterThan
from gpytorch.distributions import MultivariateNormal
from gpytorch.kernels import Kernel
from linear_operator.operators import LinearOperator
from torch import Tensor

from gp_rl.errors import UserError, blame
from gp_rl.kernels import Columns, DeepKernel, KernelFactory
from gp_rl.operators import episode_covariance

NOISE_FLOOR = 1e-5  # the paper's; GPyTorch's own is 1e-4
INITIAL_NOISE = 0.5
PROBE_POINTS = 16


@contextmanager
def exact_solves() -> Iterator[None]:
    """Cholesky at every size. GPyTorch's default turns approximate above 800 points."""
    with gpytorch.settings.fast_computations(False, False, False):
        yield


def in_float64(model: gpytorch.Module) -> gpytorch.Module:
    """Convert all of `model` but the feature networks of deep kernels."""
    for module in model.double().modules():
        if isinstance(module, DeepKernel):
            module.network.float()
    return model


class StepGP(gpytorch.models.ExactGP):
    """A zero-mean GP with independent noise on each step. Float64, but for feature networks."""

    def __init__(self, kernel: Kernel) -> None:
        likelihood = gpytorch.likelihoods.GaussianLikelihood(
            noise_constraint=GreaterThan(NOISE_FLOOR)
        )
        likelihood.noise = INITIAL_NOISE
        super().__init__(None, None, likelihood)
        self.mean_module = gpytorch.means.ZeroMean()
        self.covar_module = kernel
        in_float64(self)

    def forward(self, points: Tensor) -> MultivariateNormal:
        return MultivariateNormal(self.mean_module(points), self.covar_module(points))

    def loss(self, points: Tensor, targets: Tensor) -> Tensor:
        """The negative log marginal likelihood per step, of `targets` (n,) at `points` (n, D).

        Eq. 12 of Hayakawa and Morimura 2024, with the inverse that its print lacks:
        (yᵀ K⁻¹ y + log det K + n log 2π) / 2n, less the log priors that the kernel has.
        Targets (k, n) are k independent draws, and give the mean of their losses.
        """
        points, targets = points.double(), targets.double()
        self.train()
        self.set_train_data(points, targets, strict=False)
        with exact_solves():
            evidence = gpytorch.mlls.ExactMarginalLogLikelihood(self.likelihood, self)
            return -evidence(self(points), targets).mean()

    def episode_covariance(
        self, points: Tensor, lengths: Tensor, weights: Tensor, rank: int | None, seed: int
    ) -> LinearOperator:
        """The covariance (N, N) of each episode's weighted sum of noisy steps.

        The noise belongs to a step, so it adds σ² Σ c_t² to the diagonal and nothing between
        equal points of different episodes.
        """
        points, weights = points.double(), weights.double()
        signal = episode_covariance(self.covar_module, points, lengths, weights, rank, seed=seed)
        squared_weights = torch.segment_reduce(weights.square(), "sum", lengths=lengths)
        return signal.add_diagonal(self.likelihood.noise * squared_weights)

    def check(self, points: Tensor) -> None:
        """Try on `points` (n, D) all that training will ask of the kernel."""
        with blame(f"the kernel fails on inputs of {points.shape[1]} columns"), torch.enable_grad():
            lengths = [1] * len(points)
            gram = episode_covariance(self.covar_module, points.double(), lengths).to_dense()
            direct = self.covar_module(points.double()).to_dense()
            if not gram.isfinite().all():
                raise UserError("the kernel gives NaN or infinity")
            slack = 1e-5 * len(points) * gram.abs().max()
            if (direct - direct.mT).abs().max() > slack or torch.linalg.eigvalsh(gram)[0] < -slack:
                raise UserError("the kernel is not symmetric and positive semi-definite")
            self.loss(points, points[:, 0]).backward()
        if not all(p.grad is None or p.grad.isfinite().all() for p in self.parameters()):
            raise UserError("the kernel's gradient is NaN or infinite, perhaps at distance zero")
        self.zero_grad()


def checked_gp(kernel: KernelFactory, columns: Columns, device: torch.device) -> StepGP:
    """A GP with the user's kernel, which has been tried on all that training asks of it."""
    if isinstance(kernel, torch.nn.Module) or not callable(kernel):
        raise UserError("kernel must be a function that makes one: kernel=lambda columns: ...")
    with blame("the kernel function failed"):
        made = kernel(columns)
    gp = StepGP(made).to(device)
    gp.check(torch.randn(PROBE_POINTS, len(columns)).to(device))
    return gp
