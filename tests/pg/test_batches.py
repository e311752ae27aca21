"""Batches that are sized by steps, and the noise of long episodes that end early."""

import math
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch

import gp_rl
from gp_rl.pg import abridging
from gp_rl.pg.methods import explorer, noise
from tests.toys import Counting, Homing, parameters, small_trainer


class Ledge(gym.Env):
    """A walk that ends if it strays, or at the horizon. It earns its position."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (1,), np.float64)
    action_space = gym.spaces.Box(-1, 1, (1,), np.float64)

    def __init__(self, width=1.5):
        self.width = width

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = np.zeros(1)
        return self.place, {}

    def step(self, action):
        self.place = self.place + action
        return self.place, self.place[0], bool(abs(self.place[0]) > self.width), False, {}


def sizes(trainer):
    return [row["episodes"] for row in trainer.metrics]


@pytest.mark.brief_fits
@pytest.mark.parametrize(
    ("length", "settings", "second"),
    [
        (10, {"batch_steps": 60}, 6),
        (10, {"batch_steps": 10}, 4),  # those that are paid for
        (10, {"batch_steps": 10, "paid": "auto"}, 3),  # a quarter
        (10, {"batch_steps": 10**6}, 12),  # nothing ends before its time
        (10, {"batch_steps": 10**6, "horizon": 15}, 18),
        (10, {"batch_steps": 200, "horizon": 1000}, 20),
        (10, {"batch_steps": 10**6, "horizon": 1000}, 24),  # twice
        (10, {"horizon": 1000}, 12),  # `episodes` was given
    ],
)
def test_a_batch_follows_the_length_of_the_last_ones_episodes(length, settings, second):
    trainer = small_trainer(partial(Counting, length), **settings).learn(2)
    assert sizes(trainer) == [12, second]
    assert trainer.metrics[-1]["env_steps"] == length * (12 + second)


def test_only_posterior_sizes_its_batches_and_it_does_so_unasked():
    assert gp_rl.Trainer(Homing).plan.batch_steps == 16_000
    assert gp_rl.Trainer(Homing, method="full").plan.batch_steps is None
    with pytest.raises(gp_rl.UserError, match="only 'posterior' takes batch_steps"):
        gp_rl.Trainer(Homing, method="kq-reward", batch_steps=100)


@pytest.mark.brief_fits
def test_a_run_whose_batches_vary_resumes_as_if_it_had_not_stopped(tmp_path, monkeypatch):
    monkeypatch.setattr(abridging, "LARGE_BATCH", 0)  # so the best batch is rolled out again
    settings = {"horizon": 130, "batch_steps": 70, "planned_iterations": 8, "feedback": "episode"}
    whole = small_trainer(Ledge, **settings).learn(8)
    small_trainer(Ledge, out=tmp_path / "run", **settings).learn(6).close()
    resumed = gp_rl.Trainer.load(tmp_path / "run", Ledge)
    assert resumed.best.iteration > 1 and len(set(sizes(whole))) > 2
    assert torch.equal(parameters(resumed.resume()), parameters(whole))
    assert (sizes(resumed), resumed.best) == (sizes(whole), whole.best)


def test_long_episodes_enter_for_best_only_now_and_then_and_at_the_end():
    settings = {"horizon": 760, "episodes": 4, "paid": 1, "feedback": "episode"}
    log = small_trainer(partial(Ledge, math.inf), **settings).learn(7).metrics
    assert {row["best_iteration"] for row in log} <= {1, 4, 7}
    assert 1 not in {row["best_iteration"] for row in log[3:]}


@pytest.mark.brief_fits
@pytest.mark.parametrize(("width", "ends_early"), [(1.5, True), (math.inf, False)])
def test_early_ends_raise_the_noise_at_first_and_lower_it_at_last(width, ends_early, monkeypatch):
    def last_log_std(iterations, planned, **constants):
        with monkeypatch.context() as patch:
            for name, value in constants.items():
                patch.setattr(noise, name, value)
            settings = {"horizon": 130, "planned_iterations": planned, "feedback": "episode"}
            trainer = small_trainer(partial(Ledge, width), **settings).learn(iterations)
        return float(trainer.policy.distribution.log_std.detach())

    assert (last_log_std(1, 100) > last_log_std(1, 100, RESTLESSNESS=0)) == ends_early
    # Three quarters are gone, which is 3/8 of the way from −0.2 to −1.8.
    assert (last_log_std(3, 3, EARLY=0) == pytest.approx(-0.8)) == ends_early
    assert last_log_std(3, 3) > -0.6


def test_a_policy_that_fails_without_its_noise_does_not_become_the_best(monkeypatch):
    settings = {"horizon": 130, "feedback": "episode", "policy_rate": 0.01}
    usual, spoilt = (small_trainer(partial(Ledge, math.inf), **settings).learn(2) for _ in "ab")

    def backwards(policy):
        def act(observations, rng):
            return (np.full((len(observations), 1), -1.0),) * 2

        return act

    before = spoilt.best.iteration
    assert usual.learn(3).best.iteration > before
    monkeypatch.setattr(explorer, "Actor", backwards)
    assert spoilt.learn(3).best.iteration == before
