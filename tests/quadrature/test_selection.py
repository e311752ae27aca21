import itertools
from importlib import import_module

import numpy as np
import pytest
import torch
from linear_operator import to_linear_operator
from scipy.optimize import minimize

from gp_rl import UserError, select
from gp_rl.quadrature import SELECTORS
from gp_rl.quadrature.recombination import _matching_points
from gp_rl.quadrature.thinning import _halve

SMART = ["recombination", "herding", "thinning"]


def rbf_gram(count, dimensions=2, lengthscale=1.0, seed=0):
    points = torch.as_tensor(np.random.default_rng(seed).normal(size=(count, dimensions)))
    return (-0.5 * (torch.cdist(points, points) / lengthscale).square()).exp()


def low_rank(count, rank, seed=0):
    factor = torch.as_tensor(np.random.default_rng(seed).normal(size=(count, rank)))
    return factor @ factor.T


def squared_error(K, indices, weights):
    """The usual three-term formula, with no centring."""
    K = K.double()
    return float(
        weights @ K[indices][:, indices] @ weights - 2 * weights @ K[indices].mean(1) + K.mean()
    )


def assert_valid(rule, K, n):
    assert 1 <= len(rule.indices) <= n
    assert rule.indices.tolist() == sorted(set(rule.indices.tolist()))
    assert (rule.weights > 0).all()
    assert float(rule.weights.sum()) == pytest.approx(1, abs=1e-12)
    expected = max(squared_error(K, rule.indices, rule.weights), 0)
    assert rule.worst_case_error**2 == pytest.approx(expected, abs=1e-10 * float(K.abs().max()))


MATRICES = {
    "rbf": rbf_gram(13),
    "float32": low_rank(13, 3).float(),
    "rank 2": low_rank(13, 2),
    "identical": torch.ones(13, 13),
    "zero": torch.zeros(13, 13),
    "identity": torch.eye(13),
    "duplicates": rbf_gram(4).repeat(3, 3),
    "large constant": rbf_gram(13) + 1e9,
    "uneven": torch.diag(torch.logspace(-12, 12, 13)),
    "single": torch.ones(1, 1),
}


@pytest.mark.parametrize("method", SELECTORS)
@pytest.mark.parametrize("name", MATRICES)
def test_every_n_gives_a_valid_rule(method, name):
    K = MATRICES[name]
    for n in range(1, len(K) + 1):
        rule = select(K, n, method)
        assert_valid(rule, K, n)
    assert rule.weights.tolist() == [1 / len(K)] * len(K)
    assert rule.worst_case_error == 0


@pytest.mark.parametrize("method", SELECTORS)
def test_random_ill_conditioned_matrices(method):
    rng = np.random.default_rng(0)
    for seed in range(60):
        count = int(rng.integers(2, 70))
        scales = torch.as_tensor(10 ** rng.uniform(-3, 3, count) if seed % 2 else np.ones(count))
        K = rbf_gram(count, rng.integers(1, 5), 10 ** rng.uniform(-1, 2), seed)
        K, n = scales[:, None] * K * scales, int(rng.integers(1, count + 1))
        assert_valid(select(K, n, method, seed), K, n)


@pytest.mark.parametrize("method", SELECTORS)
@pytest.mark.parametrize("scale", [1e-200, 1e-12, 1e12, 1e200])
def test_the_scale_changes_only_the_error(method, scale):
    rule, scaled = (select(rbf_gram(40) * factor, 6, method) for factor in (1, scale))
    assert torch.equal(rule.indices, scaled.indices)
    torch.testing.assert_close(rule.weights, scaled.weights)
    assert scaled.worst_case_error / scale**0.5 == pytest.approx(rule.worst_case_error)


@pytest.mark.parametrize("method", SMART)
@pytest.mark.parametrize(("count", "n", "dimensions"), [(64, 8, 2), (100, 12, 3), (256, 16, 5)])
def test_under_half_the_squared_error_of_a_random_subset(method, count, n, dimensions):
    for seed in range(5):
        K = rbf_gram(count, dimensions, dimensions**0.5, seed)
        # The mean over all subsets, by the variance of sampling without replacement.
        chance = float(K.diagonal().mean() - K.mean()) / n * (count - n) / (count - 1)
        assert select(K, n, method, seed).worst_case_error ** 2 < chance / 2


def test_random_is_uniform_and_seeded():
    picks = torch.cat([select(torch.eye(8), 2, "random", seed).indices for seed in range(800)])
    assert torch.bincount(picks).sub(200).abs().max() < 45
    assert torch.equal(select(torch.eye(8), 2, "random", 0).indices, picks[:2])


def test_recombination_is_exact_below_its_rank():
    assert select(low_rank(64, 7), 8).worst_case_error < 1e-6


def test_recombinations_points_can_match_the_top_eigenvectors():
    vectors = np.linalg.eigh(rbf_gram(50).numpy())[1][:, -5:]
    vectors -= vectors.mean(0)
    support = _matching_points(vectors, np.arange(50.0))
    system = np.vstack([np.ones(6), vectors[support].T])
    assert (np.linalg.solve(system, [1, *vectors.mean(0)]) > 0).all()


def test_recombinations_weights_are_the_best_on_its_points():
    K = rbf_gram(64)
    rule = select(K, 8)
    best = minimize(
        lambda weights: squared_error(K, rule.indices, torch.as_tensor(weights)),
        np.full(8, 1 / 8),
        bounds=[(0, 1)] * 8,
        constraints={"type": "eq", "fun": lambda weights: weights.sum() - 1},
        tol=1e-14,
    )
    np.testing.assert_allclose(rule.weights, best.x, atol=1e-5)


def test_herding_is_the_exhaustive_greedy_search_and_merges_repeats():
    K, picks = rbf_gram(12, 1), []
    for size in range(1, 11):
        weights = torch.full((size,), 1 / size).double()
        picks.append(min(range(12), key=lambda i: squared_error(K, [*picks, i], weights)))
    indices, counts = np.unique(picks, return_counts=True)
    rule = select(K, 10, "herding")
    assert len(indices) < 10
    assert (rule.indices.tolist(), rule.weights.tolist()) == (list(indices), list(counts / 10))


def test_halving_alone_balances_better_than_a_coin():
    K = rbf_gram(512, 1).numpy()
    gaps = {"halving": [], "coin": []}
    for seed, name in itertools.product(range(20), gaps):
        rng = np.random.default_rng(seed)
        order = rng.permutation(512)
        first, second = _halve(K, order, rng) if name == "halving" else order.reshape(2, -1)
        signs = np.bincount(first, minlength=512) - np.bincount(second, minlength=512)
        gaps[name].append(signs @ K @ signs)
    assert np.mean(gaps["halving"]) < np.mean(gaps["coin"]) / 2


def test_operators_and_tensors_agree_on_their_device(device):
    K = rbf_gram(20).to(device).requires_grad_()
    rule = select(to_linear_operator(K), 5)
    assert torch.equal(rule.indices, select(K, 5).indices)
    assert rule.indices.device == rule.weights.device == K.device


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((torch.eye(3), 0), "at least 1"),
        ((torch.eye(3), 1.5), "whole number"),
        ((torch.eye(3), 4), "4 of 3"),
        ((torch.ones(3, 2), 1), "square"),
        ((torch.eye(3) / 0, 1), "NaN"),
        ((torch.ones(3, 3).triu(), 1), "not symmetric"),
        ((1 - torch.eye(3), 1), "not positive semi-definite"),
        ((torch.eye(3), 1, "best"), "choose from recombination"),
    ],
)
def test_bad_input_is_named(arguments, message):
    with pytest.raises(UserError, match=message):
        select(*arguments)


@pytest.mark.parametrize("method", ["recombination", "greedy", "herding", "thinning"])
def test_with_masses_the_rule_stands_for_the_weighted_mean(method):
    points = torch.linspace(-2, 2, 40).double()
    K, masses = (-(points - points[:, None]).square()).exp(), (2 * points).exp()
    rule = select(K, 8, method, masses=masses)
    gap = (masses / masses.sum()).index_add(0, rule.indices, -rule.weights)
    assert rule.worst_case_error == pytest.approx((gap @ K @ gap).sqrt().item())
    assert rule.worst_case_error < 0.1
    torch.testing.assert_close(select(K, 40, method, masses=masses).weights, masses / masses.sum())
    with pytest.raises(UserError, match="40 positive"):
        select(K, 8, masses=points)


def test_greedy_takes_the_best_next_point_and_gives_the_best_weights():
    K, chosen = rbf_gram(30).numpy(), []
    centred = K - K.mean(0) - K.mean(1, keepdims=True) + K.mean()

    def best(points):
        weights = np.linalg.solve(centred[np.ix_(points, points)], np.ones(len(points)))
        return 1 / weights.sum() if (weights > 0).all() else np.inf, weights / weights.sum()

    for n in range(1, 7):
        chosen.append(min(set(range(30)) - set(chosen), key=lambda j: best([*chosen, j])[0]))
        rule = select(K, n, "greedy")
        assert rule.indices.tolist() == sorted(chosen)
        np.testing.assert_allclose(rule.weights, best(sorted(chosen))[1], atol=1e-8)


def test_a_large_matrix_is_recombined_about_as_well_as_by_all_its_eigenvectors(monkeypatch):
    K = rbf_gram(600)
    quick = select(K, 10).worst_case_error
    monkeypatch.setattr(import_module("gp_rl.quadrature.recombination"), "EXACT_POINTS", 600)
    assert quick == pytest.approx(select(K, 10).worst_case_error, rel=0.2)


@pytest.mark.parametrize("seed", range(5))
def test_one_lopsided_or_lost_entry_is_found_in_a_large_matrix(seed):
    row, column = np.random.default_rng(seed).choice(600, 2, replace=False)
    for change, message in ((0.01, "not symmetric"), (np.inf, "NaN or infinity")):
        K = rbf_gram(600)
        K[row, column] += change
        with pytest.raises(UserError, match=message):
            select(K, 3, "greedy")


@pytest.mark.parametrize("value", [0.1, 1 / 3, 0.7, 1.0, 3.3])
def test_equal_episodes_give_a_rule_however_their_mean_rounds(value):
    for count in range(3, 40):
        rule = select(torch.full((count, count), value, dtype=torch.float64), 2, "recombination")
        assert rule.weights.sum() == pytest.approx(1)
