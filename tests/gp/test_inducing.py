import numpy as np
import pytest
import torch

from gp_rl import EpisodeGP
from gp_rl.gp.averaging import average
from gp_rl.gp.episode import inducing
from gp_rl.gp.episode.inducing import InducedPosterior
from gp_rl.gp.episode.solver import Contrasts, Prior
from tests.gp.walks import COLUMNS, after, walks

COUNT, WIDTH = 60, 12


def problem():
    """With contrasts on the first five weights. The last result is the dense covariance."""
    features, steps = torch.randn(COUNT, WIDTH).double(), torch.randn(9, 5).double()
    variances, noise = (torch.randn(n).double().exp().requires_grad_() for n in (WIDTH, COUNT))
    totals, rewards = torch.randn(COUNT).double(), torch.randn(9).double()
    prior = Prior(variances.detach(), Contrasts.of(steps, rewards), totals.new_tensor(0.3))
    centred = torch.nn.functional.pad(steps - steps.mean(0), (0, WIDTH - 5))
    rows, values = torch.cat([features, centred]), torch.cat([totals, rewards - rewards.mean()])
    joint = rows * variances @ rows.mT + torch.cat([noise, noise.new_full((9,), 0.3)]).diag()
    return prior, features, totals, variances, noise, rows, values, joint


def test_enough_inducing_episodes_give_the_dense_posterior_and_its_gradient(monkeypatch):
    monkeypatch.setattr(inducing, "INDUCING", WIDTH + 3)
    prior, features, totals, variances, noise, rows, values, joint = problem()
    evidence = torch.distributions.MultivariateNormal(0 * values, joint).log_prob(values)
    gradients = torch.autograd.grad(evidence, [variances, noise])
    with torch.no_grad():
        gain = torch.linalg.solve(joint, rows * variances).mT
        # The second keeps the sums that the first made at another level of noise.
        first = InducedPosterior(prior, features, totals, 3 * noise)
        found = InducedPosterior(prior, features, totals, noise.detach(), first)
        assert found.sums is first.sums and len(found.rows) == WIDTH + 3
        mean, covariance = found.predict(torch.eye(WIDTH).double())
        torch.testing.assert_close(mean, gain @ values)
        torch.testing.assert_close(covariance, variances.diag() - gain @ (rows * variances))
        for slopes, gradient, own in zip(
            found.slopes(), gradients, (variances, noise), strict=False
        ):
            torch.testing.assert_close(slopes[0], gradient * own)


@pytest.mark.parametrize("wild", [0, 30])
def test_a_fifth_as_many_sums_predict_as_well_as_all_scores(monkeypatch, wild):
    episodes, rng = walks(1000), np.random.default_rng(0)
    truth = np.array([float(after(e)[:, 0].sin().sum()) for e in episodes])
    scores = truth[:400] + 0.3 * rng.standard_normal(400) + wild * (np.arange(400) % 50 == 7)

    def error(seed):
        model = EpisodeGP(episodes[:64], COLUMNS, rank=8)
        model.observe(episodes[:400], scores)
        centre, scale, _ = model.likelihood.unit
        means = model.design(episodes[400:]).detach() @ average(model, 40, seed).mean
        # A median, since a few far episodes would decide a mean.
        return np.median(np.abs(centre + scale * means.numpy() - truth[400:]))

    exact = np.mean([error(0), error(1)])
    monkeypatch.setattr("gp_rl.gp.episode.model.MANY", 80)
    monkeypatch.setattr(inducing, "INDUCING", 80)
    # One walk's error differs from another's by a tenth.
    assert exact != np.mean([error(0), error(1)]) < 1.2 * exact < 0.06
