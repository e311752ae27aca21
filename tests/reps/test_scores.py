"""REPS from scores: what it pays for, what it learns, and what a stop or a mistake leaves."""

from contextlib import closing
from itertools import product

import gymnasium as gym
import numpy as np
import pytest
from gpytorch.kernels import MaternKernel

from gp_rl import BatchREPS, OnlineREPS, RewardModel, UserError
from gp_rl.kernels.frozen import FrozenKernel
from gp_rl.kernels.inducing import Basis, spread_points
from gp_rl.reps.dynamics import smooth_rows
from gp_rl.reps.scores import round_size
from gp_rl.rewards.ledger import Ledger
from tests.reps.loops import assert_same, snapshot
from tests.toys import Homing

pytestmark = pytest.mark.filterwarnings("ignore:recorded as failed", "ignore::gp_rl.errors.Caution")
SMALL = {"min_window": 60, "rank": 16, "state_points": 15, "model_points": 20}
GOAL = np.array([0.6, -0.4])  # not where the environment's own reward leads


def nearness(episode):
    return -np.square(episode.observations[1:] - GOAL).sum(1).mean()


def judge(first, second):
    return float(nearness(first) > nearness(second))


def miss(learner):
    """The mean squared distance from the goal after five steps, by the known dynamics."""
    positions = np.array(list(product([-0.6, 0.0, 0.6], repeat=2)))
    for _ in range(5):
        positions = positions + 0.3 * learner.predict(positions)[0]
    return np.square(positions - GOAL).sum(1).mean()  # 1 for a policy that stays put


def small(reward=nearness, env=Homing, kind=OnlineREPS, **settings):
    return kind(env, reward=reward, **{"budget": 6} | SMALL | settings)


def steps_of(seed, agent):
    """One episode of a rig that is no Gymnasium environment."""
    position = np.random.default_rng(seed).uniform(-1, 1, 2)
    for time in range(8):
        action, _ = agent.predict(position, deterministic=False)
        yield position, action, None, (position := position + 0.3 * action), False, time == 7


def rig(reward, **settings):
    return small(reward, (Homing.observation_space, Homing.action_space), **settings)


@pytest.mark.parametrize(
    ("kind", "feedback", "scorer", "budget"),
    [
        (OnlineREPS, "step", nearness, 20),
        (BatchREPS, "step", nearness, 20),
        (OnlineREPS, "comparison", judge, 36),
        (OnlineREPS, "rating", lambda episode: max(round(5 + 2 * nearness(episode)), 1), 30),
    ],
)
def test_it_learns_what_the_scorer_wants_within_the_budget(kind, feedback, scorer, budget):
    calls = []

    def reward(*episodes):
        calls.append(tuple(episode.id for episode in episodes))
        return scorer(*episodes)

    learner = small(reward, kind=kind, feedback=feedback, budget=budget).learn(48)
    assert budget - 2 <= len(calls) == learner.metrics[-1]["paid_episodes"] <= budget
    assert feedback == "comparison" or len(set(calls)) == len(calls)
    assert miss(learner) < 0.3


def test_the_environments_reward_is_unseen_unless_it_plays_the_scorer():
    plain = small().learn(11)
    assert_same(small(env=lambda: Homing(reward_scale=np.nan)).learn(11), snapshot(plain))
    own = small(None, feedback="episode").learn(11)
    for name in own.ledger.requested():
        squares = np.square(own.ledger.episode(name).observations[1:])
        assert own.ledger.rewards(name) == pytest.approx(-squares.sum(1))
    assert all(row["return"] is not None for row in own.metrics)
    assert plain.metrics[0]["return"] is None


def test_kept_transitions_are_relabelled_also_after_a_correction():
    def agreement():
        kept = learner.memory.latest(len(learner.memory))
        return np.corrcoef(kept.rewards, kept.next_observations[:, 0])[0, 1]

    def rightwards(episode):
        return episode.observations[1:, 0].sum()

    learner = small(rightwards, budget=12).learn(20)
    assert len(learner.memory) == learner.clock.steps and agreement() > 0.8
    for name in learner.ledger.requested():
        learner.tell(name, -rightwards(learner.ledger.episode(name)), correct=True)
    assert learner.resume().clock.episodes == 20 and agreement() < -0.8


def test_ask_and_tell_across_loads_equal_a_function(tmp_path):
    called = small().learn(14)
    small("external", out=tmp_path, planned_rollouts=14).ask()
    for _ in range(10):
        with closing(OnlineREPS.load(tmp_path, Homing)) as learner:
            for episode in learner.ask():
                learner.tell(episode.id, nearness(episode))
    assert_same(learner, snapshot(called))
    episodes = [called.ledger.episode(name) for name in called.ledger.requested()]
    np.testing.assert_allclose(
        RewardModel.load(tmp_path).predict(episodes), called.reward_model.predict(episodes)
    )


def test_a_rig_learns_step_by_step_while_its_answers_are_out():
    agent, waiting = rig("external", budget=20), []
    for seed in range(60):
        for step in steps_of(seed, agent):
            agent.update(*step)
        for episode in waiting:  # an episode late
            assert np.allclose(np.diff(episode.observations, axis=0), 0.3 * episode.actions)
            agent.tell(episode.id, nearness(episode))
        waiting = agent.ask()
    assert agent.clock.episodes == 60 and miss(agent) < 0.3
    with pytest.raises(UserError, match="call `update`"):
        agent.learn(1)
    assert agent.planned_rollouts is None


def test_a_rig_that_is_saved_in_mid_episode_goes_on_alike(tmp_path):
    def run(stop):
        agent, count = rig(nearness), 0
        for seed in range(13):
            for step in steps_of(seed, agent):
                agent.update(*step)
                if (count := count + 1) == stop:
                    with pytest.raises(UserError, match="action"):
                        agent.update(step[0], [np.nan, 0], None, step[3])
                    agent.save(tmp_path)
                    vars(agent).update(vars(OnlineREPS.load(tmp_path, reward=nearness)))
        return agent

    whole, broken = run(None), run(75)
    assert_same(broken, snapshot(whole))
    assert broken.ledger.archive(name := whole.ledger.requested()[-1]) == whole.ledger.archive(name)


def test_saving_never_replaces_a_score_that_was_told_to_the_folder(tmp_path):
    learner = small("external")
    first, *_ = learner.ask()
    learner.save(tmp_path)
    learner.save(tmp_path)
    with closing(Ledger.open(tmp_path / "ledger.sqlite")) as ledger:
        ledger.tell(first.id, 4.0)
        with pytest.raises(UserError, match="choose another"):
            learner.save(tmp_path)
        assert ledger.rewards(first.id) == 4


def test_a_broken_scorer_stops_the_run_which_then_goes_on(tmp_path):
    with pytest.raises(UserError, match="open again"):
        small(lambda episode: 1 / 0, budget=9, out=tmp_path).learn(14)
    learner = OnlineREPS.load(tmp_path, Homing, reward=nearness).resume()
    assert len(learner.metrics) == 14 and learner.solution and learner.ledger.spent() <= 9
    with pytest.raises(UserError, match="moved=True"):
        OnlineREPS.load(tmp_path, Homing, reward=judge).learn(1)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"reward": 3}, "reward must be"),
        ({"reward": "nowhere:score"}, "cannot import"),
        ({"reward": nearness, "command": "solver {file}"}, "not both"),
        ({"reward": nearness, "budget": 0}, "budget must be"),
        ({"reward": nearness, "clip_steps": 3}, "clip_steps is for"),
        ({"reward": nearness, "asynchronous": True}, "leave out asynchronous"),
        ({"feedback": "rating"}, "give a reward"),
        ({"workers": 2}, "for learning from scores"),
        ({"env": (gym.spaces.Discrete(2), 3)}, "a rig is"),
    ],
)
def test_bad_settings_are_refused_before_anything_is_written(tmp_path, settings, message):
    with pytest.raises(UserError, match=message):
        OnlineREPS(**{"env": Homing} | settings, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(("budget", "period"), [(1, 3), (12, 3), (35, 12), (70, 7), (500, 5)])
def test_rounds_spend_the_budget_by_the_planned_end(budget, period):
    left = budget - round_size(9, budget, 91, first=True)
    for done in range(9 + period, 101, period):
        left -= round_size(period, left, 100 - done, first=False)
    assert left == max(budget - done, 0)


def test_most_jumps_are_kept_out_of_the_planners_model_and_no_step_of_a_smooth_task():
    inputs, kernel = (
        np.random.default_rng(0).uniform(-1, 1, (600, 2)),
        FrozenKernel(MaternKernel(), 2),
    )
    moves, falls = 0.3 * inputs[:, 1:], inputs @ [1, 0.3] > 1  # off an edge
    basis, everyone = Basis(kernel, spread_points(kernel, inputs, 20)), np.ones(600, bool)
    assert smooth_rows(basis, basis(inputs), moves, everyone).all()
    kept = smooth_rows(basis, basis(inputs), moves - 3 * falls[:, None], everyone)
    assert kept[falls].mean() < 0.25 and kept[~falls].mean() > 0.95
