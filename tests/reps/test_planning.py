"""The parts of a plan against closed forms, and what the learner does with them."""

import gymnasium as gym
import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import xlogy

from gp_rl import BatchREPS, Columns, OnlineREPS
from gp_rl.reps.dual import weigh_by_state
from gp_rl.reps.dynamics import END, LAST_REWARD, MOVE, REWARD, Dynamics, effects_of
from gp_rl.reps.exploration import Noise, matching_correlation
from gp_rl.reps.history import is_unbeaten, rare_rows
from gp_rl.reps.kernels import TrainableKernel
from gp_rl.reps.memory import Samples
from gp_rl.reps.plan import Objective
from gp_rl.reps.planning import Planner
from gp_rl.reps.regression import InducingRegression
from gp_rl.reps.units import Units, model_inputs
from tests.toys import Slider

PLAIN = Units(np.zeros(1), np.ones(1), np.ones(1), np.array(1.0))


def steps(states, following=None, actions=None, rewards=None, ends=None):
    zeros = np.zeros(len(states))
    following, actions, rewards, ends = (
        zeros if given is None else np.asarray(given, float)
        for given in (following, actions, rewards, ends)
    )
    actions = np.c_[actions]
    return Samples(np.c_[states], actions, actions, rewards, np.c_[following], ends, zeros)


def basis_on(inputs, rank):
    columns = Columns(range(1), range(1, inputs.shape[1]))
    return TrainableKernel.make(None, columns).basis(inputs, rank, np.random.default_rng(0))


def dynamics_of(samples):
    inputs = model_inputs(samples.observations, samples.actions)
    return Dynamics.fit(basis_on(inputs, 120), inputs, effects_of(samples, PLAIN, 0.0))


def test_weights_by_state_solve_the_primal_problem_and_ignore_how_good_a_state_is():
    worths = np.random.default_rng(0).normal(size=(4, 3))
    limits = [
        {"type": "eq", "fun": lambda w: w.reshape(4, 3).mean(0) - 1},
        {"type": "ineq", "fun": lambda w: 0.3 - xlogy(w, w).mean()},
    ]
    best = minimize(
        lambda w: -w @ worths.ravel(), np.ones(12), bounds=[(1e-9, 4)] * 12, constraints=limits
    )
    weights, _, divergence = weigh_by_state(worths + np.array([0, 100, -7]), 0.3)
    np.testing.assert_allclose(weights.ravel(), best.x, atol=2e-3)
    assert divergence == pytest.approx(0.3)
    assert weigh_by_state(worths, 5.0)[2] == pytest.approx(np.log(4))
    assert weigh_by_state(np.ones((4, 3)), 0.3)[0].tolist() == np.ones((4, 3)).tolist()


def test_a_planner_finds_the_value_of_a_linear_policy_from_other_actions():
    rng = np.random.default_rng(0)
    states, actions = rng.uniform(-1, 1, (2, 600))
    samples = steps(states, states + 0.2 * actions, actions, -(states**2))
    dynamics, basis = dynamics_of(samples), basis_on(samples.observations, 40)
    features, means = basis(samples.observations), -0.5 * samples.observations
    actor = InducingRegression.fit(basis, features, means, np.ones(600), 1e-3)
    missed = np.zeros((600, 4))
    planner = Planner(dynamics, Objective(0.9, 0.0), basis, samples.observations, features, missed)
    value, probes = planner.evaluate(means, actor), np.c_[-0.8:0.9:0.2]
    np.testing.assert_allclose(value(probes), -(probes[:, 0] ** 2) / (1 - 0.9**3), atol=0.03)
    better = planner.improve(means, value, 0.2, 0.5, rng)[0]
    assert ((better - means)[:, 0] * states < 0)[np.abs(states) > 0.3].all()


def test_the_level_of_the_rewards_shifts_every_value_alike():
    samples = steps([0, 0], rewards=[2, 5], ends=[0, 1])
    gains, discounts = Objective(0.9, 3.0).terms(effects_of(samples, PLAIN, 3.0))
    later, shift = 7.0, 3 / (1 - 0.9)
    np.testing.assert_allclose(gains + discounts * (later - shift) + shift, [2 + 0.9 * later, 5])


def test_an_ending_leaves_no_trace_in_the_model_of_other_steps():
    states = np.linspace(-1, 1, 200)
    ends = states > 0.9
    samples = steps(states, np.where(ends, 50, states + 0.1), rewards=100 * ends, ends=ends)
    effects = dynamics_of(samples).expect(np.c_[[-0.5, 0.7, 1.0]], np.zeros((3, 1)))
    np.testing.assert_allclose(effects[MOVE], 0.1, atol=0.01)
    np.testing.assert_allclose(effects[REWARD], 0, atol=1e-9)
    np.testing.assert_allclose(effects[LAST_REWARD], 100)
    np.testing.assert_allclose(effects[END].clip(0, 1), [0, 0, 1], atol=0.1)


def test_rare_states_and_rare_rewards_are_among_the_chosen():
    rng = np.random.default_rng(0)
    states, rewards = np.append([-3, 2, 4], rng.normal(0, 0.01, 3000)), np.zeros(3003)
    rewards[3] = 1e-6
    samples = steps(states, rewards=rewards)
    basis, effects = basis_on(samples.observations[:30], 10), effects_of(samples, PLAIN, 0.0)
    assert set(rare_rows(basis, samples.observations, effects, 100, rng)) > {0, 1, 2, 3}


@pytest.mark.parametrize(
    ("rewards", "ends_early", "ends_late", "unbeaten"),
    [
        ([1] * 10, True, False, True),
        ([1] * 10, False, True, False),
        ([-1] * 10, True, False, False),  # it has lost the way to the end
        ([0] * 10, False, False, True),
        ([1] + [0] * 9, False, False, False),
    ],
)
def test_when_there_is_nothing_to_gain(rewards, ends_early, ends_late, unbeaten):
    ends = [ends_early, *[0] * 8, ends_late]
    assert is_unbeaten(steps(np.zeros(10), rewards=rewards, ends=ends)) == unbeaten


def test_noise_is_standard_normal_and_lasts_one_radian_of_an_oscillation():
    wave = 5 + 3 * np.sin(np.arange(2001) / 10)
    correlation = matching_correlation(steps(wave[:-1], wave[1:]), images=False)
    assert correlation == pytest.approx(0.9, abs=0.005)
    noise, rng = Noise(np.zeros(20_000), correlation), np.random.default_rng(0)
    draws = np.array([noise.draw(rng, afresh) for afresh in (True, False, True)])
    np.testing.assert_allclose(np.cov(draws), [[1, 0.9, 0], [0.9, 1, 0], [0, 0, 1]], atol=0.03)


def test_only_the_refreshed_online_learner_plans_by_default_and_not_on_images():
    assert OnlineREPS("toy").search.planning
    others = OnlineREPS("toy", refresh=False), BatchREPS("toy"), OnlineREPS("pixel-swing-up")
    assert not any(agent.search.planning for agent in others)


def test_correlated_noise_finds_the_goal_of_gymnasiums_car():
    assert OnlineREPS("MountainCarContinuous-v0", seed=100).learn(20).evaluate(2).min() > 90


def test_gymnasiums_pendulum_swings_up_from_random_starts():
    assert OnlineREPS("Pendulum-v1", seed=100).learn(35).evaluate(10).mean() > -250


def test_old_transitions_are_dropped_when_the_dynamics_change_and_only_then():
    agent = OnlineREPS("swing-up", seed=100).learn(40)
    assert len(agent.memory) == 1600
    agent.env.unwrapped.torque *= -1
    assert agent.learn(25).evaluate(3).mean() / 40 > -55  # chance is at −100
    assert len(agent.memory) <= 25 * 40


def test_without_a_signal_exploration_stays_wide():
    with pytest.warns(match="no signal"):
        agent = OnlineREPS(gym.wrappers.TimeLimit(Slider(), 10)).learn(40)
    assert agent.metrics[-1]["action_noise"] == 1
