"""Action masks, from the roll-out to the exported policy."""

from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv

from gp_rl import Trainer, UserError
from gp_rl.envs.masks import checked_masks
from gp_rl.envs.spaces import actions_of
from gp_rl.pg.agent.losses import ALGORITHMS, Objective, policy_loss
from tests.pg.test_backprop import assert_the_update_is_autograds
from tests.toys import small_trainer


class NoRepeats(gym.Env):
    """Large actions earn most, but none may come twice in a row. It raises if one does."""

    observation_space = spaces.Discrete(4)
    action_space = spaces.Discrete(4, start=1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.last, self.left = 3, self.np_random.integers(3, 6)
        return self.last, self.info()

    def step(self, action):
        assert action - 1 != self.last, "a forbidden action"
        self.last, self.left = int(action) - 1, self.left - 1
        return self.last, float(action), self.left == 0, False, self.info()

    def allowed(self):
        return np.arange(4) != self.last

    def info(self):
        return {"action_mask": self.allowed().astype(np.int8)}


class ByMethod(NoRepeats):
    action_masks = NoRepeats.allowed

    def info(self):
        return {}


def total(episode):
    return episode.actions.sum()


@pytest.mark.parametrize("env", [NoRepeats, ByMethod])
@pytest.mark.parametrize("mode", [None, *AutoresetMode])
def test_no_simulator_is_given_a_forbidden_action(env, mode):
    def make():
        if mode is None:
            return gym.wrappers.TimeLimit(env(), 9)
        return SyncVectorEnv([env] * 5, autoreset_mode=mode)

    trainer = small_trainer(make, method="full").learn(1)
    before = np.concatenate([episode.observations[:-1] for episode in trainer.last_episodes])
    np.testing.assert_array_equal(trainer.last_episodes.masks, np.eye(4)[before] == 0)
    assert len(trainer.evaluate(3)) == 3


@pytest.mark.parametrize(
    "settings",
    [
        {"reward": total},  # which searches, by edits
        {"method": "kq-reward", "gradient_aware": True},
        {"method": "kq-return"},
    ],
)
def test_every_method_keeps_the_masks_and_learns_with_them(settings, monkeypatch):
    trainer, seen = small_trainer(NoRepeats, **settings), []
    update = trainer.agent.update
    monkeypatch.setattr(
        trainer.agent, "update", lambda o, *rest: seen.append(o) or update(o, *rest)
    )
    trainer.learn(2)
    assert len(seen) == 2
    for objective in seen:
        assert (objective.masks.sum(1) == 3).all()
        assert objective.masks.gather(1, objective.samples).all()


def test_the_loss_is_that_of_the_allowed_actions_alone(monkeypatch):
    trainer = small_trainer(NoRepeats, method="full", entropy=0.1, minibatch_size=25).learn(1)
    trainer._loop.propose()
    batch = trainer._loop.open.batch
    gains, ones = torch.randn(len(batch.states), 1).double(), torch.ones(len(batch.states), 1)
    values = batch.states, gains[:, 0], ones[:, 0].double()
    objective = Objective(batch.states, batch.samples, gains, ones, *values, masks=batch.masks)
    odds = trainer.policy.network(batch.states).exp() * batch.masks
    policy = torch.distributions.Categorical(odds / odds.sum(1, keepdim=True))
    expected = -(gains[:, 0] * policy.log_prob(batch.samples[:, 0]) + 0.1 * policy.entropy()).mean()

    def loss(objective):
        function = policy_loss(trainer.policy, objective, ALGORITHMS["vpg"], trainer.learning)
        return function(torch.arange(len(gains))).item()

    assert loss(objective) == pytest.approx(expected.item(), abs=1e-5)
    assert loss(replace(objective, masks=None)) != pytest.approx(expected.item(), abs=1e-3)
    assert_the_update_is_autograds(trainer, objective, monkeypatch)


def test_predict_and_the_export_take_masks(tmp_path):
    small_trainer(NoRepeats, method="full", out=tmp_path / "run").learn(1).close()
    trainer, seen, only = Trainer.load(tmp_path / "run"), np.zeros(4, int), np.eye(4, dtype=bool)
    for deterministic in (True, False):
        assert trainer.predict(seen, deterministic, action_masks=only)[0].tolist() == [1, 2, 3, 4]
    assert trainer.predict(0, action_masks=[0, 0, 1, 0])[0] == 3
    with pytest.warns(UserWarning, match="without action_masks"):
        trainer.predict(0)
    with pytest.raises(UserError, match="4 observations need 4 action masks, not 3"):
        trainer.predict(seen, action_masks=only[:3])
    trainer.export(tmp_path / "policy.pt2")
    policy = torch.export.load(tmp_path / "policy.pt2").module()
    assert policy(torch.tensor(seen), torch.tensor(only)).tolist() == [1, 2, 3, 4]
    with pytest.raises(RuntimeError, match="allows nothing"):
        policy(torch.tensor(seen), torch.zeros(4, 4, dtype=torch.bool))


@pytest.mark.parametrize(
    ("mask", "message"),
    [
        ([0, 0, 0, 0], "step 1 of s0-i1-e0 allows nothing"),
        ([1, 1, 0], "a 0 or 1 for each of the 4 options"),
        ([1, 0.5, 0, 0], "has 0.5, not only 0 and 1"),
    ],
)
def test_a_bad_mask_stops_the_run_before_it_pays(mask, message, tmp_path):
    env = type("Bad", (ByMethod,), {"action_masks": lambda self: mask})
    with pytest.raises(UserError, match=message):
        small_trainer(env, reward=pytest.fail, out=tmp_path / "run").learn(1)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("space", "mask", "flags"),
    [
        (spaces.MultiDiscrete([2, 3]), (np.int8([0, 1]), np.int8([1, 0, 1])), [0, 1, 1, 0, 1]),
        (spaces.MultiBinary(3), np.int8([0, 1, 2]), [1, 0, 0, 1, 1, 1]),
    ],
)
def test_gymnasiums_masks_are_read_as_sb3s(space, mask, flags):
    assert checked_masks([mask, flags], actions_of(space), str).tolist() == [flags, flags]
