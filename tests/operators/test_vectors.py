import pytest
import torch
from gpytorch.kernels import LCMKernel, MultitaskKernel, RBFKernel
from linear_operator.operators import KroneckerProductLinearOperator

from gp_rl import UserError, episode_covariance
from gp_rl.operators.exact import EpisodeCovariance
from tests.operators.reference import assert_same, make_batch, make_kernel, summing_matrix

LENGTHS = [3, 1, 9, 4]


@pytest.mark.parametrize("several", [False, True])
@pytest.mark.parametrize("rank", [None, 40])
def test_a_multi_output_kernel_gives_the_dense_sum(several, rank, device):
    base = [make_kernel("matern"), make_kernel("deep matern")]
    kernel = (LCMKernel(base, 3) if several else MultitaskKernel(base[0], 3)).double().to(device)
    # GPyTorch's MultitaskKernel passes over its base's active_dims, so the reference cannot use it.
    terms = kernel.covar_module_list if several else [kernel]
    left, right = make_batch(LENGTHS, device=device), make_batch([2, 5], device=device)
    gram = sum(
        term.data_covar_module(left[0], right[0])
        .to_dense()
        .kron(term.task_covar_module.covar_matrix.to_dense())
        for term in terms
    )
    identity = torch.eye(3).to(gram)
    rows, columns = (summing_matrix(*side[1:]).kron(identity) for side in (left, right))
    K = episode_covariance(kernel, *left, rank, other=right)
    assert_same(K.to_dense(), rows.mT @ gram @ columns, kernel, tolerance=1e-6)


def test_the_kronecker_structure_is_kept_and_serves_solves():
    kernel, batch = MultitaskKernel(RBFKernel(), 3).double(), make_batch(LENGTHS)
    K = episode_covariance(kernel, *batch)
    assert isinstance(K, KroneckerProductLinearOperator) and K.shape == (12, 12)
    assert isinstance(K.linear_ops[0], EpisodeCovariance)
    values, noisy = torch.randn(12, 1).double(), K.to_dense() + 0.1 * torch.eye(12).double()
    torch.testing.assert_close(K.add_jitter(0.1).solve(values), noisy.inverse() @ values)
    torch.testing.assert_close(K.diagonal(), K.to_dense().diagonal())


@pytest.mark.parametrize("name", ["scaled ard", "deep", "custom"])
@pytest.mark.parametrize("rank", [None, 40])
def test_inner_products_of_weights_give_the_dense_sum(name, rank, small_tiles, device):
    kernel = make_kernel(name).to(device)
    left, right = make_batch(LENGTHS, 5, device), make_batch([2, 5], 5, device)
    pairs = kernel(left[0], right[0]).to_dense() * (left[2] @ right[2].mT)
    rows, columns = (summing_matrix(s[1], torch.ones_like(s[0][:, 0])) for s in (left, right))
    K = episode_covariance(kernel, *left, rank, other=right, inner_product=True).to_dense()
    inputs = () if rank else (left, right)
    assert_same(K, rows.mT @ pairs @ columns, kernel, *inputs, tolerance=1e-5)
    with pytest.raises(UserError, match="as many columns"):
        episode_covariance(kernel, *left, other=right[:2], inner_product=True)
