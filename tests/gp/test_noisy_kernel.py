import gpytorch
import numpy as np
import pytest
import torch
from scipy.stats import multivariate_normal

from gp_rl import DeepKernel
from gp_rl.gp.noisy_kernel import NoisyKernel
from gp_rl.nets.descent import Descent
from gp_rl.nets.layers import minibatches
from tests.operators.reference import KERNELS, assert_same, make_kernel


@pytest.mark.parametrize("count", [1, 800, 801])
def test_the_loss_is_the_dense_negative_log_likelihood(count):
    gp, points, targets = (
        NoisyKernel(gpytorch.kernels.RBFKernel()),
        torch.randn(count, 2),
        torch.randn(count),
    )
    gp.likelihood.noise = 0.01
    scaled = points.double() / gp.covar_module.lengthscale.item()
    covariance = (-0.5 * torch.cdist(scaled, scaled) ** 2).exp().numpy()
    covariance += gp.likelihood.noise.item() * np.eye(count)
    expected = -multivariate_normal(cov=covariance).logpdf(targets.double().numpy()) / count
    with gpytorch.settings.max_cholesky_size(800), gpytorch.settings.fast_computations():
        assert gp.loss(points, targets).item() == pytest.approx(expected, rel=1e-8)


def test_minibatch_fitting_recovers_the_lengthscale_and_the_noise():
    points = 4 * torch.rand(600, 2).double()
    truth = (-0.5 * (torch.cdist(points, points) / 0.3) ** 2).exp() + 0.02 * torch.eye(600)
    targets = torch.linalg.cholesky(truth) @ torch.randn(600).double()
    gp = NoisyKernel(gpytorch.kernels.RBFKernel())
    parts = minibatches(600, 200, 50, np.random.default_rng(0), points.device)
    Descent(gp, 0.05, 10.0).run(lambda rows: gp.loss(points[rows], targets[rows]), parts)
    assert gp.covar_module.lengthscale.item() == pytest.approx(0.3, rel=0.15)
    assert gp.likelihood.noise.item() == pytest.approx(0.02, rel=0.3)


@pytest.mark.parametrize("rank", [None, 4])
def test_noise_belongs_to_a_step_and_not_to_a_point(rank, device):
    gp = NoisyKernel(gpytorch.kernels.RBFKernel()).to(device)
    gp.likelihood.noise = 0.5
    lengths, weights = torch.tensor([2, 1], device=device), torch.tensor([1, 2, 4], device=device)
    K = gp.episode_covariance(torch.ones(3, 2, device=device), lengths, weights, rank, 0)
    np.testing.assert_allclose(K.to_dense().tolist(), [[9 + 2.5, 12], [12, 16 + 8]], rtol=1e-6)


class Exact(gpytorch.models.GP):
    def __init__(self, noisy):
        super().__init__()
        self.noisy = noisy

    def forward(self, points):
        return gpytorch.distributions.MultivariateNormal(
            0 * points[:, 0], self.noisy.covar_module(points)
        )


@pytest.mark.parametrize("name", KERNELS)
def test_the_loss_and_its_gradient_are_gpytorchs_with_priors(name):
    gp, points, targets = (
        NoisyKernel(make_kernel(name)),
        torch.randn(20, 4).double(),
        torch.randn(3, 20).double(),
    )
    gp.likelihood.noise_covar.register_prior("prior", gpytorch.priors.GammaPrior(2, 3), "noise")
    found = gp.loss(points, targets)
    evidence = gpytorch.mlls.ExactMarginalLogLikelihood(gp.likelihood, Exact(gp))
    expected = -torch.stack([evidence(evidence.model(points), draw) for draw in targets])
    assert_same(found, expected.mean(), gp, tolerance=1e-5)


def test_the_loss_reads_no_value_back_from_its_device():
    """A tensor on the meta device has no values, so reading one would raise."""
    gp, points = NoisyKernel(DeepKernel(3)).to("meta"), torch.empty(9, 3, device="meta")
    gp.loss(points, points[:, 0]).backward()
    assert gp.likelihood.raw_noise.grad.is_meta
