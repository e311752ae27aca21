import numpy as np
import pytest
import torch
from gpytorch import kernels as k

from gp_rl import DeepKernel, UserError
from gp_rl.kernels.frozen import FrozenKernel
from gp_rl.kernels.inducing import Basis, spread_points
from tests.toys import Cauchy


class Doubled(k.RBFKernel):
    def forward(self, *args, **kwargs):
        return 2 * super().forward(*args, **kwargs)


KERNELS = {
    **{f"matern {nu}": lambda d, nu=nu: k.MaternKernel(nu) for nu in (0.5, 1.5, 2.5)},
    "ard": lambda d: k.RBFKernel(ard_num_dims=d),
    "scaled part": lambda d: k.ScaleKernel(k.MaternKernel(active_dims=[2, 0])),
    "part of scaled": lambda d: k.ScaleKernel(k.RBFKernel(), active_dims=[1]),
    "product": lambda d: k.MaternKernel(active_dims=[0, 1]) * k.RBFKernel(active_dims=[2]),
    "no columns": lambda d: k.MaternKernel() * k.RBFKernel(active_dims=range(0)),
    "sum": lambda d: k.ScaleKernel(k.RBFKernel() + k.LinearKernel(active_dims=[1])),
    "deep": lambda d: DeepKernel(2, active_dims=[1, 2]) * k.MaternKernel(),
    "periodic": lambda d: k.PeriodicKernel(active_dims=[0]),
    "subclass": lambda d: Doubled(),
    "ignores diag": lambda d: Cauchy(),
}


@pytest.mark.parametrize("columns", [3, 20])
@pytest.mark.parametrize("name", KERNELS)
def test_values_equal_gpytorchs_and_stay_when_the_original_changes(name, columns):
    kernel = KERNELS[name](columns).double().requires_grad_(False)
    for parameter in kernel.parameters():
        parameter += 0.3 * torch.randn_like(parameter)
    left, right = (5 + torch.randn(n, columns).double() / columns**0.5 for n in (7, 5))
    cross, diagonal = kernel(left, right).to_dense(), kernel(left).to_dense().diagonal()
    frozen = FrozenKernel(kernel, columns).scaled(3.0)
    for parameter in kernel.parameters():
        parameter += 1
    np.testing.assert_allclose(frozen.against(right.numpy())(left.numpy()), 3 * cross, atol=1e-10)
    np.testing.assert_allclose(frozen.diagonal(left.numpy()), 3 * diagonal, atol=1e-6)


@pytest.mark.parametrize("columns", [2, 40])
def test_repeated_points_give_one_inducing_point_each_and_exact_features(columns):
    distinct = 30 * np.random.default_rng(0).normal(size=(6, columns))
    samples, kernel = np.tile(distinct, (20, 1)), FrozenKernel(k.MaternKernel(0.5), columns)
    points = spread_points(kernel, samples, 50)
    assert sorted(points[:, 0]) == sorted(distinct[:, 0])
    features = Basis(kernel, points)(distinct)
    np.testing.assert_allclose(features @ features.T, np.eye(6), atol=1e-5)


@pytest.mark.parametrize(
    ("kernel", "message"),
    [
        ("matern", "must be a gpytorch Kernel"),
        (k.RBFKernel(ard_num_dims=5), "fails on inputs of 3 columns"),
        (k.RBFKernel(batch_shape=torch.Size([2])), "no batch shape"),
    ],
)
def test_an_unusable_kernel_is_named(kernel, message):
    with pytest.raises(UserError, match=message):
        FrozenKernel(kernel, 3)
