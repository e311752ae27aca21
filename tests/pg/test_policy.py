import numpy as np
import pytest
import torch
from torch.distributions import Categorical, Normal

from gp_rl.pg.agent.policy import Categoricals, Gaussian
from gp_rl.pg.agent.scaler import Scaler


@pytest.mark.parametrize("tanh_mean", [False, True])
def test_the_gaussian_is_torchs(tanh_mean):
    ours, outputs, samples = Gaussian(3, -0.7, tanh_mean), torch.randn(5, 3), torch.randn(5, 3)
    theirs = Normal(outputs.tanh() if tanh_mean else outputs, np.exp(-0.7).item())
    torch.testing.assert_close(ours.log_prob(outputs, samples), theirs.log_prob(samples).sum(1))
    torch.testing.assert_close(ours.entropy(outputs), theirs.entropy().sum(1))
    draws = torch.from_numpy(
        ours.sampler()(outputs.expand(4000, 5, 3).numpy(), np.random.default_rng(0))
    )
    torch.testing.assert_close(draws.mean(0), theirs.mean, atol=0.03, rtol=0)
    torch.testing.assert_close(draws.std(0), theirs.stddev, atol=0.03, rtol=0)


def test_the_categoricals_are_torchs():
    ours, outputs = Categoricals([2, 3]), torch.randn(1, 5).expand(8000, 5)
    first, second = Categorical(logits=outputs[:, :2]), Categorical(logits=outputs[:, 2:])
    draws = torch.from_numpy(ours.sampler()(outputs.numpy(), np.random.default_rng(0)))
    expected = first.log_prob(draws[:, 0]) + second.log_prob(draws[:, 1])
    torch.testing.assert_close(ours.log_prob(outputs, draws), expected)
    torch.testing.assert_close(ours.entropy(outputs), first.entropy() + second.entropy())
    torch.testing.assert_close(draws[:, 1].bincount() / 8000, second.probs[0], atol=0.02, rtol=0)


def test_the_scaler_pools_its_batches_at_any_offset_and_unit():
    rows = torch.randn(100, 3).double() * torch.tensor([1, 1e-9, 0]) + torch.tensor([1e9, 0, 5])
    scaler = Scaler(3, active=True)
    for part in rows.split([1, 60, 39]):
        scaler.observe(part)
    expected = ((rows - rows.mean(0)) / rows.std(0, correction=0)).nan_to_num(0)
    torch.testing.assert_close(scaler(rows), expected.float())
