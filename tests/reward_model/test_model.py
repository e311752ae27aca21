"""The learnt reward, as users take it away."""

import pickle
from copy import deepcopy

import cloudpickle
import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.utils.env_checker import check_env
from torch.distributions import Bernoulli

from gp_rl import DeepKernel, OfflineStudy, RewardModel, Trainer, UserError
from gp_rl.episodes import Episode
from tests.toys import (
    AnySpaces,
    Cauchy,
    Homing,
    Slider,
    homing_reward,
    parameters,
    position,
    slider_trainer,
    small_trainer,
)

pytestmark = pytest.mark.filterwarnings("ignore::gp_rl.errors.Caution")


def play(env, seed=0):
    observations, actions, rewards, ended = [env.reset(seed=seed)[0]], [], [], False
    env.action_space.seed(seed)
    while not ended:
        actions.append(env.action_space.sample())
        observation, reward, terminated, truncated, _ = env.step(actions[-1])
        observations, rewards, ended = (
            [*observations, observation],
            [*rewards, reward],
            terminated or truncated,
        )
    return Episode("played", np.array(observations), np.array(actions), terminated), np.array(
        rewards
    )


def parts(episode):
    return {"near": homing_reward(episode), "effort": np.square(episode.actions).sum(1)}


def total(episode):
    return homing_reward(episode).sum()


CASES = {
    "sum": {"reward": total},
    "steps": {"reward": homing_reward},
    "last": {"reward": lambda e: homing_reward(e)[-1]},
    "peak": {"reward": lambda e: e.actions.max()},
    "deep": {"reward": total, "kernel": lambda columns: DeepKernel(len(columns))},
    "own kernel": {"reward": total, "kernel": Cauchy},
    "weights": {"reward": parts, "combine": {"near": 2, "effort": -0.5}},
    "product": {"reward": parts, "combine": lambda c: c["near"] * c["effort"]},
    "worst": {"reward": parts, "combine": lambda c: c["near"].min() - c["effort"].sum()},
    "verdict": {"reward": lambda e: total(e) > -8, "likelihood": lambda f: Bernoulli(logits=f)},
}


@pytest.mark.brief_fits
@pytest.mark.parametrize("case", CASES)
def test_wrap_and_step_rewards_agree_and_add_up_to_the_prediction(case, device):
    model = small_trainer(rank=16, device=device, **CASES[case]).learn(3).reward_model
    env = model.wrap(Homing())
    episodes, rewards = zip(*(play(env, seed) for seed in range(4)), strict=True)
    found = model.predict(episodes)
    np.testing.assert_allclose(list(map(sum, rewards)), found.mean, rtol=1e-5, atol=1e-5)
    for episode, paid in zip(episodes, rewards, strict=True):
        np.testing.assert_allclose(model.step_rewards(episode), paid, atol=1e-4)
    assert (found.low <= found.high).all()


@pytest.mark.parametrize(
    ("case", "truth"),
    [
        ("sum", homing_reward),
        ("steps", homing_reward),
        ("weights", lambda e: 2 * parts(e)["near"] - 0.5 * parts(e)["effort"]),
        ("product", lambda e: parts(e)["near"] * parts(e)["effort"]),
        ("last", lambda e: np.diff(homing_reward(e), prepend=0)),
    ],
)
def test_each_step_earns_what_it_truly_did(case, truth):
    model = small_trainer(rank=16, paid=12, policy_rate=1e-9, **CASES[case]).learn(4).reward_model
    episodes, rewards = zip(*(play(model.wrap(Homing()), seed) for seed in range(10)), strict=True)
    expected = np.hstack(list(map(truth, episodes)))
    assert np.abs(np.hstack(rewards) - expected).mean() < 0.05 * expected.std()


@pytest.mark.parametrize("ragged", [False, True])
def test_a_constant_in_the_score_rewards_no_length_and_is_no_spike_at_the_end(ragged):
    make = small_trainer if ragged else lambda **settings: small_trainer(horizon=5, **settings)
    model = make(reward=lambda e: 100 + total(e), paid=12, rank=16).learn(4).reward_model
    episode, rewards = play(model.wrap(Homing()))
    expected = 100 * (np.arange(len(episode)) == 0) if ragged else np.full(5, 20)
    np.testing.assert_allclose(rewards - homing_reward(episode), expected, atol=0.2)


def test_intervals_hold_for_a_noisy_scorer():
    rng = np.random.default_rng(0)

    def noisy(episode):
        return total(episode) + rng.normal()

    model = small_trainer(reward=noisy, paid=12, policy_rate=1e-9).learn(5).reward_model
    episodes = small_trainer(episodes=300, seed=1).learn(1).last_episodes
    found, scores = model.predict(episodes), np.array(list(map(noisy, episodes)))
    assert 0.84 < np.mean((found.low < scores) & (scores < found.high)) < 0.98


def test_load_needs_no_environment_writes_nothing_and_follows_the_ledger(tmp_path):
    trainer = slider_trainer(position, out=tmp_path).learn(4)
    episodes, before = list(trainer.last_episodes), {p: p.read_bytes() for p in tmp_path.iterdir()}
    random_state, model = torch.get_rng_state(), RewardModel.load(tmp_path)
    found = model.predict(episodes)
    np.testing.assert_array_equal(found, trainer.reward_model.predict(episodes))
    np.testing.assert_allclose(found.mean, list(map(position, episodes)), atol=0.02)
    assert before == {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert torch.get_rng_state().equal(random_state)

    for name in trainer.ledger.ids("done"):
        trainer.tell(name, -position(trainer.ledger.episode(name)), correct=True)
    for current in (RewardModel.load(tmp_path), trainer.reward_model):
        np.testing.assert_allclose(current.predict(episodes).mean, -found.mean, atol=0.05)
    np.testing.assert_array_equal(model.predict(episodes), found)


def test_load_takes_other_weights(tmp_path):
    trainer = small_trainer(reward=parts, out=tmp_path, paid=8).learn(2)
    model = RewardModel.load(tmp_path, combine={"near": 0, "effort": -1})
    expected = [-parts(episode)["effort"].sum() for episode in trainer.last_episodes]
    np.testing.assert_allclose(model.predict(trainer.last_episodes).mean, expected, atol=0.05)


@pytest.mark.brief_fits
def test_taking_the_model_changes_nothing_and_training_does_not_change_it():
    trainer, plain = (small_trainer(planned_iterations=4).learn(2) for _ in range(2))
    model, episodes = trainer.reward_model, trainer.last_episodes
    found = model.predict(episodes)
    assert torch.equal(parameters(trainer.resume()), parameters(plain.resume()))
    np.testing.assert_array_equal(model.predict(episodes), found)


@pytest.mark.filterwarnings("ignore:.*(unwrapped version|infinity|not having a spec)")
def test_the_wrapper_is_a_sound_environment_that_ends_at_the_runs_horizon():
    model = slider_trainer(position).learn(2).reward_model
    check_env(env := model.wrap(Slider()))
    episode, rewards = play(env)
    assert (len(episode), episode.terminated) == (10, False)
    with pytest.raises(UserError, match="call reset"):
        env.step(env.action_space.sample())
    for copy in (deepcopy(env), pickle.loads(cloudpickle.dumps(env))):
        np.testing.assert_array_equal(play(copy)[1], rewards)


@pytest.mark.brief_fits
def test_it_takes_discrete_spaces_and_a_studys_model_too():
    def make():
        return AnySpaces(gym.spaces.Discrete(3, start=1), gym.spaces.Discrete(2))

    logged = [play(make(), seed)[0] for seed in range(30)]
    spaces = {"observation_space": make().observation_space, "action_space": make().action_space}
    study = OfflineStudy([(e.observations, e.actions) for e in logged], 12, **spaces)
    env = study.score(lambda episode: episode.actions.sum()).reward_model.wrap(make())
    env.reset(seed=0)
    assert [env.step(action)[1] for action in (1, 0, 1)] == pytest.approx([1, 0, 1], abs=0.05)


def test_bad_input_is_named_and_extrapolation_is_said(tmp_path):
    model = slider_trainer(position).learn(2).reward_model
    good = np.zeros((4, 1)), np.zeros((3, 1))
    assert model.predict([]).mean.shape == (0,)
    with pytest.warns(UserWarning, match="extrapolation"):
        model.predict([(good[0] + 50, good[1])])
    slider_trainer(position, method="full", out=tmp_path).learn(1)
    for call, message in [
        (lambda: model.predict(Episode("a", *good, False)), "put a single one in a list"),
        (lambda: model.predict([good, (good[0][1:], good[1])]), "episode 1: 3 actions need 4"),
        (lambda: model.step_rewards((np.zeros((4, 2)), good[1])), r"has shape \(2,\)"),
        (lambda: model.step_rewards((good[0], good[1] * np.nan)), "NaN"),
        (lambda: model.wrap(Homing()), "was learnt on the space"),
        (lambda: model.wrap("Pendulum-v1"), "one gymnasium.Env, not a str"),
        (lambda: RewardModel.load(tmp_path), "has no reward model"),
        (lambda: Trainer.load(tmp_path).reward_model, "has no model"),
        (lambda: slider_trainer(position).reward_model, "has no model"),
    ]:
        with pytest.raises(UserError, match=message):
            call()
