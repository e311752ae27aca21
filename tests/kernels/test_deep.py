import gpytorch
import pytest
import torch

from gp_rl import DeepKernel, episode_covariance


def test_it_is_the_papers_kernel():
    kernel, x, y = DeepKernel(5), torch.randn(6, 5), torch.randn(4, 5)
    kernel.base_kernel.outputscale = torch.tensor(0.7).exp()
    shapes = [tuple(layer.weight.shape) for layer in kernel.network[::2]]
    assert shapes == [(5, 5), (5, 5), (10, 5)]
    expected = (0.7 - (kernel.network(x)[:, None] - kernel.network(y)).square().sum(-1)).exp()
    torch.testing.assert_close(kernel(x, y).to_dense(), expected)


def test_a_point_alone_and_in_a_batch_has_the_same_value():
    kernel, x = DeepKernel(3), torch.randn(9, 3)
    torch.testing.assert_close(kernel(x[:1], x[4:5]).to_dense()[0, 0], kernel(x).to_dense()[0, 4])


@pytest.mark.parametrize("nu", [0.5, 1.5, 2.5])
def test_deep_matern_has_finite_gradients_on_duplicates(nu):
    kernel = DeepKernel(3, base_kernel=gpytorch.kernels.MaternKernel(nu))
    episode_covariance(kernel, torch.randn(2, 3).repeat(4, 1), [3, 5]).to_dense().sum().backward()
    assert all(p.grad.isfinite().all() for p in kernel.parameters())


def test_diagonals_and_batches_agree_with_the_plain_matrix():
    kernel, x, y = DeepKernel(3), torch.randn(2, 5, 3), torch.randn(2, 5, 3)
    plain = torch.stack([kernel(a, b).to_dense() for a, b in zip(x, y, strict=True)])
    torch.testing.assert_close(kernel(x, y).to_dense(), plain)
    torch.testing.assert_close(kernel(x, y, diag=True), plain.diagonal(dim1=1, dim2=2))
