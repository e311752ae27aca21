"""The embedding and the policy, each alone, against dense formulas."""

import numpy as np
import pytest
import torch
from gpytorch.kernels import LinearKernel, MaternKernel, RBFKernel, ScaleKernel

from gp_rl import ConditionalEmbedding, DeepKernel, GPPolicy, UserError
from tests.toys import Cauchy

KERNELS = {
    "matern": lambda: MaternKernel(1.5),
    "custom": lambda: ScaleKernel(Cauchy()) + LinearKernel(),
    "deep": lambda: DeepKernel(3) * MaternKernel(0.5),
}


def samples(count, seed=0):
    rng = np.random.default_rng(seed)
    states = rng.normal(size=(count, 3))
    targets = np.sin(states[:, :2]) + 0.3 * rng.normal(size=(count, 2))
    return states, targets, rng.exponential(size=count)


def dense(kernel, left, right):
    return kernel.double()(torch.tensor(left), torch.tensor(right)).to_dense().detach().numpy()


@pytest.mark.parametrize("count", [40, 801])
@pytest.mark.parametrize("name", KERNELS)
def test_the_exact_policy_is_equation_9(name, count):
    kernel, (states, actions, weights), new = KERNELS[name](), samples(count), samples(9, 1)[0]
    policy = GPPolicy.fit(kernel, states, actions, weights, 0.3, min_variance=0, curiosity=0.5)
    gram, cross = dense(kernel, states, states), dense(kernel, new, states)
    inverse = np.linalg.inv(gram + np.diag(0.3 / weights))
    latent = np.diag(dense(kernel, new, new) - cross @ inverse @ cross.T)
    residual = np.average((actions - gram @ inverse @ actions) ** 2, 0, weights)
    mean, variance = policy.distribution(new)
    np.testing.assert_allclose([mean, policy.mean(new)], [cross @ inverse @ actions] * 2, atol=1e-6)
    np.testing.assert_allclose(variance, residual + 0.5 * latent[:, None], atol=1e-6)


@pytest.mark.parametrize("by_count", [False, True])
@pytest.mark.parametrize("name", KERNELS)
def test_with_every_sample_as_an_inducing_point_the_reduced_form_is_exact(name, by_count):
    kernel, (states, targets, weights), new = KERNELS[name](), samples(80), samples(9, 1)[0]
    states[40:50], weights[:5] = states[0], 0  # as roll-outs that share their start
    inducing = len(states) if by_count else states
    exact, reduced = (
        GPPolicy.fit(kernel, states, targets, weights, inducing=points).distribution(new)
        for points in (None, inducing)
    )
    np.testing.assert_allclose(reduced, exact, atol=1e-9)
    exact, reduced = (
        ConditionalEmbedding.fit(kernel, states, targets, inducing=points).expect(new)
        for points in (None, inducing)
    )
    np.testing.assert_allclose(reduced, exact, atol=1e-8)


def test_after_10000_updates_the_parts_equal_a_batch_solve_in_the_papers_terms():
    kernel, (states, targets, weights), new = MaternKernel(1.5), samples(10_050), samples(9, 1)[0]
    points, first = states[:50], (states[:50], targets[:50])
    embedding = ConditionalEmbedding.fit(kernel, *first, ridge=1e-3, inducing=points)
    policy = GPPolicy.fit(kernel, *first, weights[:50], 0.6, points, min_variance=0, curiosity=1)
    for state, target, weight in zip(states[50:], targets[50:], weights[50:], strict=True):
        latest = embedding.update(state, target)
        policy.update(state, target, weight)

    small, cross, row = (dense(kernel, rows, points) for rows in (points, states, new))
    coefficients = np.linalg.solve(cross.T @ cross + 1e-3 * small, cross.T @ targets)
    np.testing.assert_allclose(embedding.expect(new), row @ coefficients, atol=1e-8)
    np.testing.assert_allclose(latest, cross[-1] @ coefficients, atol=1e-8)

    inverse = np.linalg.inv(cross.T * weights @ cross + 0.6 * small)
    coefficients = inverse @ (cross.T * weights) @ targets
    latent = 1 + np.diag(row @ (0.6 * inverse - np.linalg.inv(small)) @ row.T)
    residual = np.average((targets - cross @ coefficients) ** 2, 0, weights)
    expected = row @ coefficients, residual + latent[:, None]
    np.testing.assert_allclose(policy.distribution(new), expected, atol=1e-8)


@pytest.mark.parametrize(("count", "inducing", "within"), [(2000, None, 0.03), (50_000, 60, 0.015)])
def test_the_embedding_of_linear_gaussian_dynamics_nears_the_closed_form(count, inducing, within):
    """For s′ ~ N(μ, σ²), E exp(−(s′ − c)² / 2) = exp(−(μ − c)² / 2v) / √v, with v = 1 + σ²."""
    rng, centres, slopes = np.random.default_rng(0), np.linspace(-2, 2, 5), [[0.8], [0.5]]
    inputs, new = rng.uniform(-2, 2, (count, 2)), rng.uniform(-1.5, 1.5, (50, 2))
    next_states = inputs @ slopes + 0.5 * rng.normal(size=(count, 1))
    kernel = RBFKernel()
    kernel.lengthscale = 2.0
    features = np.exp(-((next_states - centres) ** 2) / 2)
    found = ConditionalEmbedding.fit(kernel, inputs, features, 0.01, inducing).expect(new)
    squares = (new @ slopes - centres) ** 2
    np.testing.assert_allclose(found, np.exp(-squares / 2.5) / 1.25**0.5, atol=within)
    assert np.abs(found - np.exp(-squares / 2)).max() > 0.08  # not the features of the mean


@pytest.mark.parametrize("inducing", [None, 10])
def test_far_from_the_samples_the_policy_explores_more(inducing):
    states = torch.randn(200, 3) / 10
    policy = GPPolicy.fit(MaternKernel(), states, torch.ones(200, 1), [1] * 200, inducing=inducing)
    mean, variance = policy.distribution([[0, 0, 0], [50, 0, 0]])
    np.testing.assert_allclose(mean[:, 0], [1, 0], atol=0.05)
    assert variance[0, 0] < 0.01
    assert variance[1, 0] == pytest.approx(policy.min_variance + policy.curiosity)


def test_bad_input_is_named_and_changes_nothing():
    kernel, (states, actions, weights) = MaternKernel(), samples(20)
    policy = GPPolicy.fit(kernel, states, actions, weights, inducing=5)
    exact, before = ConditionalEmbedding.fit(kernel, states, actions), policy.distribution(states)
    many = np.zeros((10_001, 1))
    for message, call in {
        "state contains NaN": lambda: policy.update([0, np.nan, 0], [0, 0], 1),
        "action must be non-empty and 2,": lambda: policy.update([0, 0, 0], [0], 1),
        "weight must be 0 or more": lambda: policy.update([0, 0, 0], [0, 0], -1),
        "states must be non-empty and any × 3": lambda: policy.mean([0, 0, 0]),
        "not all 0": lambda: GPPolicy.fit(kernel, states, actions, 0 * weights),
        "actions must be non-empty and 20 × any": lambda: GPPolicy.fit(kernel, states, [[1]], [1]),
        "only the inducing-point form": lambda: exact.update([0, 0, 0], [0, 0]),
        "inducing must be a whole": lambda: ConditionalEmbedding.fit(kernel, states, actions, 1, 0),
        "10,001 samples are more": lambda: ConditionalEmbedding.fit(kernel, many, many),
    }.items():
        with pytest.raises(UserError, match=message):
            call()
    np.testing.assert_array_equal(policy.distribution(states), before)
