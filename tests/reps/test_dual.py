import numpy as np
import pytest
import torch
from scipy.optimize import minimize
from scipy.special import softmax
from scipy.stats import entropy

from gp_rl import UserError, solve_dual
from gp_rl.reps.dual import Dual


def problem(seed, count=200, width=8):
    rng = np.random.default_rng(seed)
    return rng.normal(size=count), rng.normal(size=(count, width))


@pytest.mark.parametrize("temperature", [0.05, 1.0, 30.0])
def test_value_gradient_and_hessian_equal_autograds(temperature):
    rewards, changes = problem(0)

    def reference(point):
        alpha, eta = point[:-1], point[-1]
        errors = torch.tensor(rewards) + torch.tensor(changes) @ alpha
        return eta * (0.5 + (errors / eta).logsumexp(0) - np.log(200)) + 0.05 * alpha @ alpha

    point, dual = np.append(0.2 * problem(1)[0][:8], temperature), Dual(rewards, changes, 0.5, 0.1)
    gradient, hessian = dual.derivatives(point)
    at, functional = torch.tensor(point), torch.autograd.functional
    assert dual.value(point) == pytest.approx(reference(at).item(), rel=1e-12)
    np.testing.assert_allclose(gradient, functional.jacobian(reference, at), atol=1e-10)
    np.testing.assert_allclose(hessian, functional.hessian(reference, at), atol=1e-8)


@pytest.mark.parametrize("seed", range(25))
def test_the_weights_meet_epsilon_and_follow_from_the_solution(seed):
    rng = np.random.default_rng(seed)
    rewards, changes = problem(seed, rng.integers(100, 500), rng.integers(1, 30))
    rewards = rewards**3 * 10.0 ** rng.uniform(-6, 6) + rng.normal()
    epsilon, changes = 10 ** rng.uniform(-2, 0), changes + 0.2 * rng.normal(size=changes.shape[1])
    found = solve_dual(rewards, changes, epsilon, ridge=10 ** rng.uniform(-6, -1))
    assert entropy(found.weights, np.ones(len(rewards))) == pytest.approx(epsilon, rel=1e-8)
    assert (found.divergence, found.weights.mean()) == pytest.approx((epsilon, 1))
    errors = rewards + changes @ found.coefficients
    expected = np.exp((errors - found.baseline) / found.temperature)
    np.testing.assert_allclose(found.weights, expected, rtol=1e-6, atol=1e-12)


def test_the_weights_solve_the_primal_problem():
    rewards, changes = problem(2, 30, 3)
    constraints = [
        {"type": "eq", "fun": lambda logits: softmax(logits) @ changes},
        {"type": "ineq", "fun": lambda logits: 0.3 - entropy(softmax(logits), np.ones(30))},
    ]
    primal = minimize(
        lambda logits: -softmax(logits) @ rewards, np.zeros(30), constraints=constraints, tol=1e-12
    )
    weights = solve_dual(rewards, changes, 0.3, ridge=1e-10).weights
    np.testing.assert_allclose(weights, 30 * softmax(primal.x), atol=1e-3)


@pytest.mark.parametrize("reward", [0.0, 0.1, -3e7])
def test_equal_rewards_give_uniform_weights(reward):
    assert solve_dual(np.full(200, reward), problem(0)[1] + 1).weights.tolist() == [1] * 200


@pytest.mark.parametrize(("factor", "shift"), [(1e6, 0), (1e-200, 0), (1e90, 0), (1, 1e4)])
def test_the_rewards_unit_does_not_matter(factor, shift):
    rewards, changes = problem(3)
    scaled = solve_dual(factor * rewards + shift, changes)
    np.testing.assert_allclose(scaled.weights, solve_dual(rewards, changes).weights, rtol=1e-6)


def test_where_the_bound_is_slack_the_best_samples_share_all_weight():
    found = solve_dual([1, 1, 1, 0], np.zeros((4, 2)))
    np.testing.assert_allclose(found.weights, [4 / 3, 4 / 3, 4 / 3, 0])
    assert found.divergence == pytest.approx(np.log(4 / 3))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([1, np.nan], [[0], [1]]), "rewards contains NaN"),
        (([1, 2], [[0], [np.inf]]), "changes contains NaN or infinity"),
        (([1, 2], [[0]]), "2 rewards but 1 rows"),
        (([], [[0]]), "rewards must be non-empty"),
        ((["a"], [[0]]), "rewards must hold real numbers"),
        (([1, 2], [[0], [1]], 0), "epsilon must be above 0"),
    ],
)
def test_bad_input_is_named(arguments, message):
    with pytest.raises(UserError, match=message):
        solve_dual(*arguments)
