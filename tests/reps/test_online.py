"""`update`, as a user's own control loop calls it."""

import gc
import sys
import tracemalloc

import gymnasium as gym
import numpy as np
import pytest

from gp_rl import BatchREPS, OnlineREPS, UserError
from gp_rl.envs.control import Toy
from gp_rl.reps.fitting import bellman_for, discounted_returns
from gp_rl.reps.memory import Samples
from gp_rl.reps.regression import InducingRegression
from gp_rl.reps.solution import Solution
from gp_rl.reps.units import model_inputs
from tests.reps.loops import assert_same, drive, snapshot
from tests.toys import Homing

SMALL = {"min_window": 100, "max_window": 200, "state_points": 20, "model_points": 30}


def test_after_10000_updates_the_state_equals_a_batch_solve_on_the_same_weights(monkeypatch):
    agent, env = OnlineREPS(Homing, refresh=False, max_window=11_000).learn(9), Homing()
    solution, first = agent.solution, agent.memory.latest(11_000)
    units, basis, bellman = solution.units, solution.basis, solution.bellman

    def batch(samples):
        states = units.states(samples.observations)
        inputs, features = model_inputs(states, samples.actions), basis(states)
        moves, ended = basis(units.states(samples.next_observations)) - features, samples.terminated
        models = [
            InducingRegression.fit(
                online.basis, online.basis(inputs), targets, weights, online.noise
            )
            for online, targets, weights in (
                (solution.embedding.regression, moves, 1 - ended),
                (solution.ending, ended[:, None] - bellman.end_rate, np.ones(len(ended))),
            )
        ]
        rewards, changes = bellman.terms(
            samples.rewards, features, *(m.mean(inputs) for m in models)
        )
        alpha, eta, baseline, *_ = solution.weighting
        return models, states, np.exp((rewards + changes @ alpha - baseline) / eta)

    weights, absorb = list(batch(first)[2]), Solution.absorb
    cap = max(weights)
    monkeypatch.setattr(Solution, "absorb", lambda *given: weights.append(absorb(*given)))
    drive(agent, env, 10_000)
    samples = agent.memory.latest(11_000)
    models, states, fresh_weights = batch(samples)
    policy = InducingRegression.fit(basis, basis(states), samples.draws, np.array(weights), 0.6)

    assert agent.solution is solution
    assert max(weights) == pytest.approx(cap)
    assert weights[-1] == pytest.approx(min(fresh_weights[-1], cap), rel=1e-6)
    kept = solution.embedding.regression, solution.ending, solution.policy.regression
    for online, fresh in zip(kept, [*models, policy], strict=True):
        for name, array in fresh.state().items():
            found = online.state()[name]
            np.testing.assert_allclose(found, array, rtol=0, atol=1e-8 * np.abs(array).max())


def test_an_own_loop_learns_and_every_transition_moves_only_the_online_policy():
    for learner, moves in ((OnlineREPS, True), (BatchREPS, False)):
        agent = learner(Homing, **SMALL)
        before = agent.evaluate(20).mean()
        drive(agent, Homing(), 600)
        assert agent.evaluate(20).mean() > 0.35 * before
        agent.refit()
        action = agent.predict([0.1, 0.1])[0]  # where the best action is within its bounds
        agent.update([0.1, 0.1], [-0.3, -0.3], 0.0, [0.01, 0.01])
        assert (agent.predict([0.1, 0.1])[0] != action).any() == moves


def test_the_inducing_points_follow_the_policy_unless_frozen():
    def share_near_the_goal(rollouts=40, **settings):
        solution = OnlineREPS("toy", **settings).learn(rollouts).solution
        points = solution.policy.regression.basis.points
        positions = points * solution.units.unit + solution.units.centre
        return np.mean(positions > -0.5)

    assert share_near_the_goal(planning=False) > 0.95
    assert share_near_the_goal(rollouts=76) > 0.95  # a plan looks back on 36 more
    assert share_near_the_goal(refresh=False) < 0.7


def test_memory_levels_off_and_a_loop_that_never_ends_still_learns():
    agent, env, sizes = OnlineREPS("toy", **SMALL), Toy(), []
    drive(agent, env, 400)
    tracemalloc.start()
    for _ in range(3):
        drive(agent, env, 1000)
        sys._clear_type_cache()  # it holds up to 4,096 names that libraries looked up
        gc.collect()
        sizes.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert sizes[2] - sizes[1] < 4000  # less than half a float a step
    assert agent.clock.episodes == 0
    assert agent.predict([2.5])[0] > 0.1 > -0.1 > agent.predict([3.5])[0]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"observation": [np.nan, 0]}, "observation contains NaN"),
        ({"observation": np.array([1e200, 0])}, "beyond"),
        ({"observation": [0, 0, 0]}, r"has shape \(3,\)"),
        ({"observation": ["a", "b"]}, "must hold real numbers"),
        ({"observation": [[0], 0]}, "not an array"),
        ({"next_observation": np.array([0, np.inf], np.float32)}, "NaN or infinity"),
        ({"next_observation": None}, r"has shape \(\)"),
        ({"action": [np.nan, 0]}, "action contains NaN"),
        ({"action": [0]}, "action must be non-empty and 2"),
        ({"action": (np.zeros(2), None)}, "action must hold real numbers"),
        ({"reward": -np.inf}, "reward contains NaN or infinity"),
        ({"reward": None}, "reward must hold real numbers"),
        ({"reward": [1, 2]}, "reward must be non-empty and one number"),
        ({"terminated": "no"}, "terminated must be True or False"),
        ({"truncated": np.array([True, False])}, "truncated must be True or False"),
    ],
)
def test_a_bad_transition_is_named_and_changes_nothing(change, message):
    agent = OnlineREPS(Homing, **SMALL).learn(10)
    good = {"observation": [0, 0], "action": [0, 0], "reward": 0, "next_observation": [0, 0]}
    before = snapshot(agent)
    with pytest.raises(UserError, match=message):
        agent.update(**{**good, **change})
    assert_same(agent, before)


def test_a_bad_observation_in_predict_changes_nothing():
    agent = OnlineREPS(Homing, **SMALL).learn(10)
    before = snapshot(agent)
    with pytest.raises(UserError, match="NaN"):
        agent.predict([np.nan, 0], deterministic=False)
    assert_same(agent, before)


def test_a_wild_transition_is_forgotten_with_its_window():
    agent = OnlineREPS(Homing, **SMALL).learn(30)
    agent.update([1e30, 0], [1e9, 0], 1e30, [0, -1e30], truncated=True)
    assert agent.learn(60).evaluate(20).mean() > -2


def test_only_an_action_of_our_own_stands_for_its_unclipped_draw():
    agent = OnlineREPS("Pendulum-v1")  # bounds at ±2
    while abs(action := agent.predict([1, 0, 0], deterministic=False)[0]) < 2:
        pass
    agent.predict([0, 1, 0])
    for applied in (action, -action, [9.0]):
        agent.update([1, 0, 0], applied, np.float32(0), [1, 0, 0], np.False_, 0)
    kept, sign = agent.memory.latest(3), np.sign(action[0])
    assert kept.actions[:, 0].tolist() == [sign, -sign, 1]
    assert 1 < sign * kept.draws[0, 0] <= 2
    assert kept.draws[1:, 0].tolist() == [-sign, 2]


def samples_of(rewards, terminated, ages):
    blank = np.zeros((len(ages), 1))
    return Samples(
        blank, blank, blank, np.array(rewards), blank, *map(np.array, (terminated, ages))
    )


def test_the_bellman_error_goes_on_after_a_time_limit_and_starts_afresh_after_a_termination():
    samples, values = samples_of([1.0, 1, 1, 1], [0, 1, 0, 0], [0, 1, 0, 1]), [2.0, 5, 4, 6]
    features, following = np.c_[values], np.c_[[5.0, 99, 6, 10]]
    bellman = bellman_for(samples, features, gamma=0.9)
    ends = samples.terminated[:, None] - bellman.end_rate
    rewards, changes = bellman.terms(samples.rewards, features, following - features, ends)
    start, forfeit = 3, 9 * 4 / (4 + 9)  # nine idle steps, at 4 rewards in 13 steps
    expected = 1 + 0.9 * np.array([5, start, 6, 10]) + 0.1 * start - values - [0, forfeit, 0, 0]
    np.testing.assert_allclose(rewards + changes[:, 0], expected)
    np.testing.assert_allclose(discounted_returns(samples, 0.9), [1.9, 1, 10, 10])


class Ledge(gym.Env):
    """Every step earns the same, so only the episode's length can tell actions apart."""

    observation_space = gym.spaces.Box(-2, 2, (1,), np.float64)
    action_space = gym.spaces.Box(-1, 1, (1,))

    def __init__(self, reward):
        self.reward = reward

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position = np.zeros(1)
        return self.position, {}

    def step(self, action):
        self.position = self.position + 0.4 * action + 0.1
        return self.position, self.reward, bool(abs(self.position[0]) > 1), False, {}


@pytest.mark.parametrize("learner", [OnlineREPS, BatchREPS])
def test_termination_is_avoided_if_steps_earn_and_sought_if_they_cost(learner):
    stay, leave = (learner(Ledge(r), horizon=40).learn(n) for r, n in ((1.0, 40), (-1.0, 150)))
    assert stay.evaluate(1).tolist() == [40]
    assert leave.evaluate(1)[0] >= -3


@pytest.mark.parametrize("learner", [OnlineREPS, BatchREPS])
def test_terminations_that_no_action_causes_teach_nothing_wrong(learner):
    """Homing ends at random. A model that fits those ends leaves returns near −10, not −0.5."""
    assert all(learner(Homing, seed).learn(80).evaluate(20).mean() > -1.5 for seed in range(3))


def test_a_loop_that_never_explores_is_told_so():
    agent = OnlineREPS("toy")
    with pytest.warns(match="deterministic=False"):
        for _ in range(60):
            agent.update([0.0], agent.predict([0.0])[0], 1.0, [0.0], truncated=True)
