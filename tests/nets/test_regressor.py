import numpy as np
import pytest
import torch

from gp_rl.nets.descent import Descent
from gp_rl.nets.layers import minibatches
from gp_rl.nets.regressor import Regressor


def fit(model, points, targets, weights):
    parts = minibatches(len(points), len(points), 200, np.random.default_rng(0), points.device)
    Descent(model, 0.02, 10.0).run(model.prepare_fit(points, targets, weights), parts)


@pytest.mark.parametrize("unit", [1e-8, 1, 1e8])
def test_it_finds_the_weighted_mean_at_each_point_in_any_unit(unit):
    model, points = Regressor(1, [8], torch.nn.Tanh, True), torch.tensor([[0.0], [0], [1]])
    fit(model, points, unit * torch.tensor([1, 5, -3]).double(), torch.tensor([3, 1, 2]).double())
    assert (model(points) / unit).tolist() == pytest.approx([2, 2, -3], abs=1e-2)


@pytest.mark.parametrize("spread", [0, 100])
def test_a_new_scale_leaves_the_function_alone(spread):
    model, points = Regressor(2, [8], torch.nn.Tanh, True), torch.randn(20, 2)
    weights = torch.ones(20).double()
    fit(model, points, points[:, 0].double(), weights)
    before = model(points)
    model.prepare_fit(points, 7 + spread * torch.randn(20).double(), weights)
    torch.testing.assert_close(model(points), before, rtol=0, atol=1e-4)
