"""Each verdict's likelihood against quadrature, on three weights."""

import numpy as np
import pytest
import torch
from scipy.stats import norm

from gp_rl.episodes import COMPARISON, PASS, RATING, Verdict
from gp_rl.gp.episode.likelihoods.intervals import Intervals, tilted
from gp_rl.gp.episode.likelihoods.ratings import as_comparisons, blur_and_cuts
from gp_rl.gp.episode.likelihoods.verdicts import Verdicts
from gp_rl.gp.episode.solver import Prior

BLUR, SLIP, TIE, GAP = 0.5, 0.05, 0.3, 1.2
AXIS = np.linspace(-4.5, 4.5, 45)
GRID = np.stack(np.meshgrid(AXIS, AXIS, AXIS), -1).reshape(-1, 3)
OUTCOMES = {  # the bounds of each value, and the chance that a slip gives it
    PASS: {0: (-np.inf, 0, 0.9), 1: (0, np.inf, 0.1)},
    RATING: {
        1: (-np.inf, -GAP / 2, 1 / 3),
        2: (-GAP / 2, GAP / 2, 1 / 3),
        5: (GAP / 2, np.inf, 1 / 3),
    },
    COMPARISON: {0: (-np.inf, -TIE, 0.48), 0.5: (-TIE, TIE, 0.04), 1: (TIE, np.inf, 0.48)},
}


def judged(kind, seed, count=16):
    """Features, their verdicts, and the rows whose product with the weights was judged."""
    rng = np.random.default_rng(seed)
    features, weights = rng.normal(size=(count + 1, 3)), rng.normal(size=3) / 2
    rows = features[1:] - (kind == COMPARISON) * features[:-1]
    verdicts = [Verdict(None)]
    for other, value in enumerate(rows @ weights + BLUR * rng.normal(size=count)):
        (told,) = (v for v, (low, high, _) in OUTCOMES[kind].items() if low < value <= high)
        verdicts.append(Verdict(kind, told, other=other if kind == COMPARISON else -1))
    return features, verdicts, rows


def settled(features, verdicts, slip=SLIP):
    likelihood = Verdicts().double()
    likelihood.verdicts += verdicts
    likelihood.observe([np.array([v.value]) for v in verdicts], torch.ones(len(verdicts)).double())
    with torch.no_grad():
        likelihood.log_blurs.fill_(2 * np.log(BLUR))
        likelihood.log_strictness.fill_(-25)
        likelihood.logit_slips.fill_(np.log(slip / (1 - slip)))
        likelihood.log_tie.fill_(np.log(TIE))
        for _ in range(10):
            prior = Prior(torch.ones(3).double(), None, torch.ones(()))
            posterior = likelihood.posterior(prior, torch.from_numpy(features))
        weights = torch.eye(3, len(posterior.mean)).double()
        return [part.numpy() for part in posterior.predict(weights)]


def by_quadrature(verdicts, rows, slip):
    density = np.exp(-np.square(GRID).sum(1) / 2)
    for verdict, row in zip(verdicts, rows, strict=True):
        low, high, guess = OUTCOMES[verdict.kind][verdict.value]
        inside = norm.cdf(high, GRID @ row, BLUR) - norm.cdf(low, GRID @ row, BLUR)
        density *= (1 - slip) * inside + slip * guess
    return np.average(GRID, 0, density), np.cov(GRID.T, aweights=density, bias=True)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("kind", [PASS, COMPARISON])
@pytest.mark.parametrize(
    ("slip", "shift", "ratios"), [(1e-9, 0.1, (0.85, 1.05)), (SLIP, 0.4, (0.85, 1.4))]
)
def test_the_posterior_is_near_that_of_quadrature(kind, seed, slip, shift, ratios):
    """Slips give it heavy tails, which a Gaussian follows less well."""
    features, verdicts, rows = judged(kind, seed)
    assert {v.value for v in verdicts[1:]} == OUTCOMES[kind].keys()
    mean, covariance = settled(features, verdicts, slip)
    true_mean, true_covariance = by_quadrature(verdicts[1:], rows, slip)
    spreads = np.sqrt(true_covariance.diagonal())
    assert spreads.max() < 0.7  # the prior's are 1
    assert np.all(abs(mean - true_mean) < shift * spreads)
    found = np.sqrt(covariance.diagonal()) / spreads
    assert ratios[0] < found.min() and found.max() < ratios[1]


def test_ratings_tell_less_than_to_one_who_knows_the_cut_points_and_are_no_surer_than_is_right():
    """The reference is the ordinal likelihood that made them."""
    shifts, ratios = [], []
    for seed in range(20):
        features, verdicts, rows = judged(RATING, seed)
        mean, covariance = settled(features, verdicts)
        true_mean, true_covariance = by_quadrature(verdicts[1:], rows, SLIP)
        shifts.append((mean - true_mean) / np.sqrt(covariance.diagonal()))
        ratios.append(np.sqrt(covariance.diagonal() / true_covariance.diagonal()))
    assert np.sqrt(np.mean(np.square(shifts))) < 1
    assert np.min(ratios) > 1 and np.median(ratios) < 1.7


@pytest.mark.parametrize("kind", [PASS, COMPARISON])
def test_for_one_verdict_it_is_exact(kind):
    features, verdicts, rows = judged(kind, 0, count=1)
    found, expected = settled(features / 2, verdicts), by_quadrature(verdicts[1:], rows / 2, SLIP)
    for own, true in zip(found, expected, strict=True):
        np.testing.assert_allclose(own, true, atol=1e-3)


def test_of_ratings_only_the_order_counts():
    features, verdicts, _ = judged(RATING, 0)
    other = [v._replace(value=v.value**3 - 40) for v in verdicts]
    for own, theirs in zip(settled(features, verdicts), settled(features, other), strict=True):
        np.testing.assert_array_equal(own, theirs)


def pairs_of(marks, raters=None):
    verdicts = map(Verdict, [RATING] * len(marks), marks, raters or [None] * len(marks))
    return [(row, one.other) for row, one in as_comparisons(list(verdicts)) if one.other >= 0]


def test_a_rating_is_held_against_the_nearest_marks_of_late():
    assert pairs_of([1, 2, 2, 5, 3])[-3:] == [(4, 1), (4, 2), (4, 3)]
    assert pairs_of([3] * 9) == []
    assert max(pairs_of([5] + [4] * 20)) == (4, 0) and max(pairs_of([4] + [5] * 20)) == (16, 0)
    assert max(pairs_of([1, 5] * 6, "ab" * 6)) == (3, 2)  # until each has two of their own


def test_many_ratings_make_few_more_comparisons():
    marks = np.random.default_rng(0).integers(5, size=2000).tolist()
    assert 1500 < len(pairs_of(marks)) < 2800


@pytest.mark.parametrize("blur", [0.125, 1.0])
def test_a_steady_raters_cut_points_and_blur_are_found(blur):
    rng, cuts = np.random.default_rng(0), [-1.0, 0.0, 1.5]
    values = rng.normal(size=4000)
    marks = np.searchsorted(cuts, values + blur * rng.normal(size=4000)) ** 2
    found = blur_and_cuts(torch.from_numpy(values)[:, None], marks, torch.zeros(1))[:, 0]
    assert found[0] == blur
    np.testing.assert_allclose(found[1:], cuts, atol=0.1)


def test_a_contradiction_cancels_out():
    features = np.eye(2, 3)
    both = [Verdict(COMPARISON, value, other=0) for value in (0, 1)]
    mean, covariance = settled(features[[0, 1, 1]], [Verdict(None), *both])
    np.testing.assert_allclose(mean, 0, atol=1e-6)
    assert np.all(covariance.diagonal() > 0.4)


def test_the_derivatives_are_those_of_autograd():
    leaves = [torch.randn(20).double().requires_grad_() for _ in range(5)]
    mean, low, width, log_blur, logit_slip = leaves
    high = (low.detach() + width.detach().exp()).requires_grad_()
    outcomes = Intervals(low, high, log_blur.exp(), logit_slip.sigmoid(), torch.rand(20).double())
    found = tilted(outcomes, mean, torch.rand(20).double())
    inputs = mean, low, high, log_blur, logit_slip
    slopes = torch.autograd.grad(found.log_chance.sum(), inputs, create_graph=True)
    (bend,) = torch.autograd.grad(slopes[0].sum(), mean)
    torch.testing.assert_close(list(found[1:]), [slopes[0], bend, *slopes[1:]])
