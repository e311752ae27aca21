import gpytorch
import pytest
import torch

from gp_rl import DeepKernel, episode_covariance
from tests.operators.reference import (
    COLUMNS,
    KERNELS,
    assert_same,
    centred_error,
    dense,
    make_batch,
    make_kernel,
    summing_matrix,
)

LENGTHS = [3, 1, 17, 7, 2]


@pytest.mark.parametrize("name", ["scaled ard", "matern", "deep matern", "custom"])
@pytest.mark.parametrize("two_batches", [False, True])
def test_given_inducing_points_match_dense_nystrom(name, two_batches, small_tiles, device):
    kernel, left = make_kernel(name).to(device), make_batch(LENGTHS, 2, device)
    right = make_batch([4, 9], device=device) if two_batches else left
    inducing = make_batch([4], device=device)[0]
    actual = episode_covariance(
        kernel, *left, other=right if two_batches else None, inducing_points=inducing
    )
    first, second = (
        summing_matrix(*side[1:]).mT @ kernel(side[0], inducing).to_dense()
        for side in (left, right)
    )
    expected = first @ torch.linalg.solve(kernel(inducing).to_dense(), second.mT)
    assert_same(actual.to_dense(), expected, kernel, left, right, [inducing], tolerance=1e-6)


@pytest.mark.parametrize("name", KERNELS)
def test_every_step_as_an_inducing_point_is_exact(name):
    kernel, batch = make_kernel(name), make_batch(LENGTHS)
    actual = episode_covariance(kernel, *batch, rank=100).to_dense()
    torch.testing.assert_close(actual, dense(kernel, batch), rtol=1e-7, atol=1e-7)


def test_the_error_falls_with_the_rank_in_float32():
    kernel, lengths = gpytorch.kernels.RBFKernel(), [100] * 20
    kernel.lengthscale = 2.0
    points = torch.randn(2000, COLUMNS)
    approximations = [episode_covariance(kernel, points, lengths, rank=m) for m in (16, 64, 256)]
    expected = dense(kernel.double(), (points.double(), lengths, torch.ones(2000).double()))
    errors = [centred_error(K.to_dense(), expected) for K in approximations]
    assert errors == sorted(errors, reverse=True)
    assert errors[-1] < 1e-3


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_identical_episodes_need_few_points_and_have_finite_gradients(dtype):
    kernel = DeepKernel(2, base_kernel=gpytorch.kernels.MaternKernel(1.5))
    points = torch.randn(3, 2, dtype=dtype).repeat(64, 1)
    K = episode_covariance(kernel, points, [3] * 64, rank=32)
    K.to_dense().sum().backward()
    assert K.root.shape[1] <= 3
    assert all(p.grad.isfinite().all() for p in kernel.parameters())
    expected = kernel(points[:3]).to_dense().sum().expand(64, 64)
    torch.testing.assert_close(K.to_dense(), expected, rtol=1e-4, atol=0)


def test_a_kernel_that_is_zero_everywhere():
    K = episode_covariance(gpytorch.kernels.LinearKernel(), torch.zeros(6, 2), [2, 4], rank=3)
    assert K.to_dense().tolist() == [[0, 0], [0, 0]]


def test_inducing_points_go_where_the_weights_are_and_follow_the_seed():
    kernel, (points, lengths, weights) = make_kernel("rbf"), make_batch([200] * 4)
    weights = weights * (torch.arange(800) % 200 < 2)
    state = torch.get_rng_state()
    first, again = (episode_covariance(kernel, points, lengths, weights, 8, seed=1) for _ in "12")
    assert torch.equal(first.to_dense(), again.to_dense())
    assert torch.equal(state, torch.get_rng_state())
    torch.testing.assert_close(first.to_dense(), dense(kernel, (points, lengths, weights)))
