import numpy as np
import pytest
from scipy.stats import multivariate_normal

from gp_rl.reps.regression import NOISE_STEPS, likeliest_noise


@pytest.mark.parametrize("noise", [1e-6, 0.03, 3.0])
def test_the_likeliest_noise_maximises_the_dense_likelihood(noise):
    rng = np.random.default_rng(0)
    features = rng.normal(size=(60, 10)) / 3
    targets = 50 * (features @ rng.normal(size=(10, 4)) + noise**0.5 * rng.normal(size=(60, 4)))

    def likelihood(candidate):
        shape = features @ features.T + candidate * np.eye(60)
        scale = np.mean(targets * np.linalg.solve(shape, targets))
        return multivariate_normal(cov=scale * shape).logpdf(targets.T).sum()

    found = likeliest_noise(features, targets, least=1e-3)
    assert found == max(1e-3 * NOISE_STEPS, key=likelihood)
    assert 0.4 < found / max(noise, 1e-3) < 2.5
