"""A run keeps its spaces, and refuses an environment that it would misread."""

import json
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces, wrappers
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv
from gymnasium.vector.utils import batch_space

from gp_rl import OnlineREPS, Trainer, UserError
from tests.envs.test_spaces import ACTIONS, BOX, NESTED, OBSERVATIONS
from tests.toys import AnySpaces, Homing, homing_reward, small_trainer

ENDLESS = [spaces.Box(0, np.inf, (1,), dtype) for dtype in (np.int64, np.int32, np.int16)]
WIDE = [
    spaces.Box(-np.inf, np.inf, (2,), np.int64),
    spaces.Box(0, np.iinfo(np.int64).max, (1,), np.int64),
    spaces.Box(0, np.iinfo(np.uint32).max, (1,), np.uint32),
]


def trained(learner, env, out):
    if learner is Trainer:
        return small_trainer(env, method="full", out=out).learn(1)
    return OnlineREPS(env, random_rollouts=1, out=out).learn(21)


@pytest.mark.parametrize("space", [*ENDLESS, *WIDE], ids=str)
@pytest.mark.parametrize("learner", [Trainer, OnlineREPS])
def test_integers_without_a_bound_start_small(learner, space, tmp_path):
    agent = trained(learner, lambda: AnySpaces(BOX, space), tmp_path / "run")
    observations = batch_space(BOX, 200).sample()
    drawn = agent.predict(observations, deterministic=False)[0]
    assert all(map(space.contains, drawn)) and 0 < np.abs(drawn).max() < 20
    if space is ENDLESS[0]:
        learner.load(tmp_path / "run").export(tmp_path / "p.pt2")
        exported = torch.export.load(tmp_path / "p.pt2").module()(torch.tensor(observations))
        np.testing.assert_array_equal(exported, agent.predict(observations)[0])


@pytest.mark.parametrize(
    ("observations", "actions"),
    [
        *((BOX, space) for space in (*ACTIONS, *ENDLESS, *WIDE)),
        *((space, BOX) for space in OBSERVATIONS),
        (spaces.Dict({1: BOX, 2: spaces.Box(0, 1, (2,), bool)}), BOX),
    ],
    ids=str,
)
def test_a_loaded_run_acts_without_its_environment_and_knows_it_again(
    observations, actions, tmp_path
):
    env = partial(AnySpaces, observations, actions)
    trainer, probes = trained(Trainer, env, tmp_path), batch_space(observations, 9).sample()
    json.loads((tmp_path / "config.json").read_text(), parse_constant=pytest.fail)
    for loaded in (Trainer.load(tmp_path), Trainer.load(tmp_path, env)):
        found = loaded.predict(probes)[0]
        np.testing.assert_array_equal(found, trainer.predict(probes)[0], strict=True)


@pytest.mark.parametrize("learner", [Trainer, OnlineREPS])
@pytest.mark.parametrize(
    ("observations", "actions", "message"),
    [
        (NESTED, spaces.Box(0, 20, (1,)), r"action space is Box\(0.0, 20.0.*was Box\(0.0, 2.0"),
        (NESTED, spaces.Box(0, 2, (1,), np.int64), "action space"),
        (spaces.Dict(z=BOX, a=spaces.Dict(mode=spaces.Discrete(3))), None, "observation space"),
        (spaces.Dict(y=BOX, a=NESTED["a"]), None, "observation space"),
        (spaces.Dict(z=spaces.Box(-255, 255, (2,)), a=NESTED["a"]), None, "observation space"),
    ],
)
def test_other_spaces_are_refused_by_name(learner, observations, actions, message, tmp_path):
    trained(learner, partial(AnySpaces, NESTED, spaces.Box(0, 2, (1,))), tmp_path)
    learner.load(tmp_path, partial(AnySpaces, NESTED, spaces.Box(0, 2, (1,), np.float64)))
    with pytest.raises(UserError, match=message):
        learner.load(tmp_path, partial(AnySpaces, observations, actions or spaces.Box(0, 2, (1,))))


def test_so_is_a_named_environment_that_has_changed(monkeypatch, tmp_path):
    trained(Trainer, "tests.toys:Homing", tmp_path)
    monkeypatch.setattr(Homing, "action_space", spaces.Box(-9, 9, (2,)))
    with pytest.raises(UserError, match="action space"):
        Trainer.load(tmp_path).evaluate()


@pytest.mark.parametrize("dtype", [np.int8, np.int32, np.int64])
def test_an_older_folder_keeps_the_scale_that_it_gave_integers(dtype, tmp_path):
    trained(Trainer, env := partial(AnySpaces, BOX, spaces.Box(0, np.inf, (1,), dtype)), tmp_path)
    config = json.loads((tmp_path / "config.json").read_text())
    del config["spaces"]
    (tmp_path / "config.json").write_text(json.dumps(config))
    middle = pytest.approx(np.iinfo(dtype).max / 2, rel=0.2)
    assert Trainer.load(tmp_path, env).learn(1).predict([0, 0])[0].item() == middle
    for loaded in (Trainer.load(tmp_path), Trainer.load(tmp_path, env)):
        assert loaded.predict([0, 0])[0].item() == middle


def normalised():
    return wrappers.TimeLimit(wrappers.NormalizeObservation(Homing()), 5)


@pytest.mark.parametrize(
    "env",
    [
        normalised,
        lambda: SyncVectorEnv([normalised] * 2),
        lambda: AsyncVectorEnv([normalised] * 2),
        lambda: wrappers.vector.NormalizeObservation(SyncVectorEnv([Homing] * 2)),
    ],
)
def test_statistics_that_would_be_lost_are_refused(env):
    with pytest.raises(UserError, match="NormalizeObservation changes its statistics"):
        small_trainer(env)


def test_in_reps_and_for_rewards_too_but_not_once_they_are_frozen_or_unused():
    with pytest.raises(UserError, match="NormalizeObservation"):
        OnlineREPS(normalised)
    for learner in (Trainer, OnlineREPS):
        with pytest.raises(UserError, match="NormalizeReward"):
            learner(lambda: wrappers.NormalizeReward(Homing()))
    small_trainer(lambda: wrappers.NormalizeReward(Homing()), reward=homing_reward).learn(1)

    def frozen():
        (env := normalised()).set_wrapper_attr("update_running_mean", False)
        return env

    assert len(small_trainer(lambda: SyncVectorEnv([frozen] * 2)).learn(1).metrics) == 1


class Wide(gym.Env):
    observation_space, action_space = spaces.Box(0, 1, (2000,), np.uint8), spaces.Discrete(2)
    steps = 0

    def reset(self, *, seed=None, options=None):
        return np.zeros(2000, np.uint8), {}

    def step(self, action):
        Wide.steps += 1
        assert Wide.steps < 64 * 600, "it goes on filling the memory"
        return np.zeros(2000, np.uint8), 0.0, False, False, {}


@pytest.mark.parametrize(
    ("horizon", "message"), [(None, "67,108,864 numbers.*--horizon"), (9000, "536,870,912")]
)
def test_an_endless_wide_environment_is_refused_at_a_stated_size(horizon, message):
    Wide.steps = 0
    with pytest.raises(UserError, match=message):
        Trainer(Wide, horizon=horizon, device="cpu").learn(1)
