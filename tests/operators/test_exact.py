import gpytorch
import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from gp_rl import DeepKernel, UserError, episode_covariance
from tests.operators.reference import (
    KERNELS,
    assert_same,
    centred_error,
    dense,
    make_batch,
    make_kernel,
)
from tests.toys import Cauchy

LENGTHS = [3, 1, 17, 7, 2]


@pytest.mark.parametrize("name", KERNELS)
def test_values_and_gradients_match_the_dense_sum(name, small_tiles, device):
    kernel, batch = make_kernel(name).to(device), make_batch(LENGTHS, device=device)
    actual = episode_covariance(kernel, *batch).to_dense()
    assert_same(actual, dense(kernel, batch), kernel, batch)


@pytest.mark.parametrize("seed", range(12))
def test_random_shapes_second_batches_and_weight_columns(seed, small_tiles):
    rng = np.random.default_rng(seed)
    kernel = make_kernel(["deep", "matern", "sum"][seed % 3])
    left, right = (
        make_batch(rng.integers(1, rng.choice([2, 4, 20]), rng.integers(1, 9)).tolist(), columns)
        for columns in rng.integers(1, 4, 2)
    )
    cross = episode_covariance(kernel, *left, other=right).to_dense()
    assert_same(cross, dense(kernel, left, right), kernel, left, right)
    assert_same(episode_covariance(kernel, *left).to_dense(), dense(kernel, left), kernel, left)


VIEWS = {
    "diagonal": lambda K: K.diagonal(),
    "row": lambda K: K[2],
    "last row": lambda K: K[-1],
    "last column": lambda K: K[..., -1],
    "entry": lambda K: K[1, 3],
    "block": lambda K: K[1:4, ::2].to_dense(),
    "symmetric block": lambda K: K[1:4, 1:4].to_dense(),
    "chosen rows": lambda K: K[torch.tensor([4, 0, 4])].to_dense(),
    "pairs": lambda K: K[torch.tensor([0, 2, -1]), torch.tensor([3, 2, 1])],
    "grid": lambda K: K[torch.tensor([[3], [1]]), torch.tensor([3, 1])],
    "transposed block": lambda K: K[:2].mT.to_dense(),
    "product": lambda K: K @ torch.arange(K.shape[1], dtype=K.dtype),
    "batched product": lambda K: K @ torch.arange(6.0 * K.shape[1]).double().reshape(2, -1, 3),
    "log determinant": lambda K: (K + torch.eye(K.shape[0]).double()).logdet(),
    "solve": lambda K: torch.linalg.solve(K, torch.ones(K.shape[0], 1).double()),
}


@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize("columns", [None, 2])
def test_views_match_the_dense_matrix(view, columns, small_tiles):
    kernel, batch = make_kernel("matern"), make_batch([3, 2, 17, 7, 2], columns)
    actual = VIEWS[view](episode_covariance(kernel, *batch))
    assert_same(actual, VIEWS[view](dense(kernel, batch)), kernel, batch, tolerance=1e-7)


@pytest.mark.parametrize("view", ["product", "batched product"])
def test_products_of_large_operators_skip_the_dense_matrix(view, small_tiles, monkeypatch):
    monkeypatch.setattr("gp_rl.operators.exact.DENSE_ENTRIES", 0)
    kernel, batch = make_kernel("deep"), make_batch(LENGTHS, 2)
    actual = VIEWS[view](episode_covariance(kernel, *batch))
    assert_same(actual, VIEWS[view](dense(kernel, batch)), kernel, batch)


def test_a_view_costs_only_its_own_steps(monkeypatch):
    monkeypatch.setattr("gp_rl.operators.exact.DIAGONAL_STEPS", 1)
    kernel = Cauchy().double()
    K = episode_covariance(kernel, *make_batch(LENGTHS))
    assert kernel.pairs <= 1
    for view, pairs in [
        (K.diagonal, sum(n * n for n in LENGTHS)),
        (lambda: K[3], 7 * 30),
        (lambda: K[:2, 3:].to_dense(), 4 * 9),
        (lambda: K[torch.tensor([0, 4]), torch.tensor([1, 3])], 3 * 1 + 2 * 7),
    ]:
        kernel.pairs = 0
        view()
        assert kernel.pairs == pairs


def test_only_half_of_the_tiles_are_computed(small_tiles):
    kernel = Cauchy().double()
    K = episode_covariance(kernel, *make_batch([20, 50]))
    kernel.pairs = 0
    K.to_dense()
    assert (kernel.pairs, kernel.largest) == (55 * 49, 49)


@pytest.mark.parametrize("rank", [None, 5])
def test_each_step_is_embedded_once(rank, small_tiles):
    kernel, rows = make_kernel("deep"), []
    kernel.network.register_forward_hook(lambda _, inputs, __: rows.append(len(inputs[0])))
    K = episode_covariance(gpytorch.kernels.ScaleKernel(kernel), *make_batch(LENGTHS), rank)
    (K.to_dense().sum() + K.diagonal().sum()).backward()
    assert rows == [sum(LENGTHS)]


class LargestTensor(TorchDispatchMode):
    largest = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        if torch.is_tensor(result):
            self.largest = max(self.largest, result.numel())
        return result


@pytest.mark.parametrize("name", ["deep", "matern", "sum"])
def test_no_steps_by_steps_tensor_is_built_or_kept(name):
    kernel, batch, kept = make_kernel(name), make_batch([1100, 900]), []

    def keep(tensor):
        kept.append(tensor.numel())
        return tensor

    with LargestTensor() as watch:
        with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
            total = episode_covariance(kernel, *batch).to_dense().sum()
        total.backward()
    assert 2000 < watch.largest <= 512**2
    assert sum(kept) < 100 * 2000


@pytest.mark.parametrize(("offset", "scale"), [(0, 1), (1000, 1), (0, 100)])
def test_float32_stays_accurate_far_from_the_origin(offset, scale):
    kernel, lengths = gpytorch.kernels.RBFKernel(), [100] * 8
    points = offset + scale * torch.randn(800, 3)
    actual = episode_covariance(kernel, points, lengths).to_dense()
    expected = dense(kernel.double(), (points.double(), lengths, torch.ones(800).double()))
    assert actual.dtype == torch.float32
    assert centred_error(actual, expected) < 1e-5


@pytest.mark.parametrize("name", ["rbf", "matern"])
def test_an_operator_keeps_its_parameters_and_a_new_one_follows_the_kernel(name):
    kernel, batch = make_kernel(name), make_batch(LENGTHS)
    K, before = episode_covariance(kernel, *batch), dense(kernel, batch)
    with torch.no_grad():
        for parameter in kernel.parameters():
            parameter += 1
    torch.testing.assert_close(K.to_dense(), before)
    torch.testing.assert_close(episode_covariance(kernel, *batch).to_dense(), dense(kernel, batch))


def test_casting_the_operator_keeps_its_lengths():
    kernel, points = gpytorch.kernels.MaternKernel(), torch.randn(30, 2)
    K = episode_covariance(kernel, points, torch.tensor(LENGTHS))
    torch.testing.assert_close(K.to(torch.double)[2], K[2].double(), rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"lengths": [2, 2]}, "add up to 4"),
        ({"lengths": [5, 0]}, "positive whole"),
        ({"lengths": [2.5, 2.5]}, "positive whole"),
        ({"points": torch.zeros(5)}, r"shape \(steps, D\)"),
        ({"points": torch.full((5, 2), torch.nan)}, "points contain NaN"),
        ({"points": torch.zeros(5, 3)}, "takes 2 columns"),
        ({"weights": torch.ones(4)}, "weights must have shape"),
        ({"rank": 0}, "rank must be"),
        ({"other": (torch.zeros(2, 3), [2])}, "same number of columns"),
        ({"kernel": torch.exp}, "gpytorch Kernel"),
        ({"kernel": gpytorch.kernels.RBFKernel(batch_shape=torch.Size([2]))}, "no batch shape"),
        ({"kernel": gpytorch.kernels.RBFKernel(ard_num_dims=3)}, "ard_num_dims=3"),
    ],
)
def test_bad_input_is_named(changes, message):
    good = {"kernel": DeepKernel(2), "points": torch.zeros(5, 2), "lengths": [2, 3]}
    with pytest.raises(UserError, match=message):
        episode_covariance(**{**good, **changes})
