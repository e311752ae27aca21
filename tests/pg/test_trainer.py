from functools import partial

import gpytorch
import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces

from gp_rl import Trainer, UserError
from gp_rl.pg.methods import METHODS
from gp_rl.quadrature import SELECTORS
from tests.toys import AnySpaces, Cauchy, Counting, Homing, homing_reward, parameters, small_trainer

pytestmark = pytest.mark.brief_fits

EVERY_METHOD = pytest.mark.parametrize("method", METHODS)
EVERY_ALGO = pytest.mark.parametrize("algo", ["ppo", "vpg"])


class Recorder:
    def __init__(self, fail_at=None):
        self.ids, self.fail_at = [], fail_at

    def __call__(self, episode):
        self.ids.append(episode.id)
        if len(self.ids) == self.fail_at:
            raise RuntimeError("the solver diverged")
        return homing_reward(episode)


@pytest.mark.full_fits
@EVERY_METHOD
@EVERY_ALGO
def test_it_learns(method, algo, device):
    trainer = Trainer(Homing, method=method, algo=algo, episodes=32, device=device)
    before = trainer.evaluate(50).mean()
    assert trainer.learn(15).evaluate(50).mean() > before / 3  # returns are negative


@pytest.mark.parametrize("method", ["posterior", "kq-return", "kq-reward"])
@EVERY_ALGO
def test_poisoning_every_unpaid_reward_changes_nothing(method, algo):
    def key(observation):
        return observation.tobytes()

    paid_starts = set()

    def reward(episode):
        paid_starts.add(key(episode.observations[0]))
        return homing_reward(episode)

    class Poisoned(Homing):
        def reset(self, **kwargs):
            observation, info = super().reset(**kwargs)
            self.reward_scale = 1.0 if key(observation) in paid_starts else np.nan
            return observation, info

    clean = small_trainer(reward=reward, method=method, algo=algo).learn(3)
    poisoned = small_trainer(Poisoned, method=method, algo=algo).learn(3)
    assert torch.equal(parameters(clean), parameters(poisoned))
    assert [m["true_return"] for m in poisoned.metrics] == [None] * 3


@EVERY_METHOD
@pytest.mark.parametrize("selector", SELECTORS)
def test_the_reward_is_called_exactly_as_often_as_the_log_says(method, selector):
    reward, calls = Recorder(), []
    trainer = small_trainer(reward=reward, method=method, selector=selector)
    trainer.learn(3, callback=lambda _: calls.append(len(reward.ids)))
    assert calls == [m["paid_episodes"] for m in trainer.metrics]
    assert len(set(reward.ids)) == len(reward.ids) <= 3 * trainer.plan.paid
    assert all("true_return" not in m for m in trainer.metrics)


@EVERY_METHOD
def test_the_budget_is_a_hard_cap(method):
    reward = Recorder()
    trainer = small_trainer(reward=reward, method=method, budget=14).learn(10)
    assert len(reward.ids) == trainer.metrics[-1]["paid_episodes"] == 14
    assert len(trainer.metrics) == trainer.expected_iterations()
    assert trainer.ask() == []


def test_the_log_counts_steps_and_the_whole_batchs_return():
    lengths = iter([1, 2, 3, 6])
    metrics = small_trainer(lambda: Counting(next(lengths)), episodes=4, paid=1).learn(2).metrics
    logged = [
        (m["iteration"], m["env_steps"], m["paid_episodes"], m["true_return"]) for m in metrics
    ]
    assert logged == [(1, 12, 1, 31 / 4), (2, 24, 2, 31 / 4)]


@EVERY_METHOD
def test_one_seed_fixes_the_run_however_it_is_driven(method):
    make = partial(small_trainer, method=method, planned_iterations=4)
    state = torch.get_rng_state()
    whole = make().learn(4)
    assert torch.equal(state, torch.get_rng_state())

    parts = make().learn(2)
    parts.predict(np.zeros(2), deterministic=False)
    parts.evaluate(3, deterministic=False)
    parts.learn(2)

    told = make(reward="external")
    for _ in range(4):
        for episode in reversed(told.ask()):
            told.tell(episode.id, homing_reward(episode))
    told.learn(1)

    assert torch.equal(parameters(whole), parameters(parts))
    assert torch.equal(parameters(whole), parameters(told))
    assert not torch.equal(parameters(whole), parameters(make(seed=1).learn(4)))


def test_the_first_learn_call_sets_the_schedule():
    trainer, rates = small_trainer(policy_rate=0.01, final_rate=0.2), []

    def note(metrics):
        rates.append(trainer.agent.policy_descent.optimizer.param_groups[0]["lr"])

    trainer.learn(2, note).learn(2, note)
    assert rates == pytest.approx([0.01, 0.006, 0.002, 0.002])


def test_external_rewards_stop_learn_until_all_are_told():
    trainer = small_trainer(reward="external").learn(5)
    first, *others = trainer.ask()
    trainer.tell(first.id, homing_reward(first))
    assert trainer.learn(5).metrics == []
    assert [e.id for e in trainer.ask()] == [e.id for e in others]


def test_a_call_that_succeeds_on_its_retry_changes_nothing():
    reward = Recorder(fail_at=7)
    with pytest.warns(match=r"episode s0-i2-e\d+: RuntimeError: the solver diverged"):
        trainer = small_trainer(reward=reward, retries=1).learn(3)
    assert torch.equal(parameters(trainer), parameters(small_trainer().learn(3)))
    assert len(reward.ids) == len(set(reward.ids)) + 1


def test_a_reward_function_cannot_change_the_learners_data():
    def vandal(episode):
        rewards = homing_reward(episode)
        episode.observations[:], episode.actions[:] = np.nan, np.nan
        return rewards

    trainers = small_trainer(reward=vandal), small_trainer()
    assert torch.equal(*(parameters(trainer.learn(2)) for trainer in trainers))


@EVERY_METHOD
@pytest.mark.parametrize("scale", [2.0**-30, 2.0**30])
def test_the_rewards_unit_does_not_matter(method, scale):
    policies = [
        small_trainer(partial(Homing, reward_scale=factor), method=method).learn(3).policy
        for factor in (1, scale)
    ]
    torch.testing.assert_close(*(policy.state_dict() for policy in policies))


@EVERY_METHOD
@pytest.mark.parametrize("preset", ["default", "paper"])
@pytest.mark.parametrize(
    "case",
    [
        {"env": partial(Counting, 1), "episodes": 1, "paid": 1},
        {"env": partial(Counting, 1), "minibatch_size": 11},
        {"env": partial(AnySpaces, spaces.Discrete(1), spaces.Discrete(1)), "episodes": 64},
        {"reward": lambda episode: np.full(len(episode), 5.0)},
    ],
    ids=["one step in all", "uneven minibatches", "identical episodes", "constant reward"],
)
def test_degenerate_batches_leave_finite_parameters(method, preset, case):
    trainer = small_trainer(method=method, preset=preset, **case).learn(3)
    assert parameters(trainer).isfinite().all()
    assert None not in trainer.metrics[-1].values()


@pytest.mark.parametrize(("method", "after"), [("kq-reward", range(0)), ("posterior", range(4, 6))])
def test_a_users_kernel_is_told_the_columns_and_is_trained(method, after):
    made = []

    def factory(columns):
        assert (columns.state, columns.action, columns.next_state) == (range(2), range(2, 4), after)
        made.append(Cauchy(active_dims=columns.state))
        return made[0] * gpytorch.kernels.MaternKernel(active_dims=columns.action)

    small_trainer(method=method, kernel=factory).learn(2)
    assert made[0].raw_lengthscale != 0


@pytest.mark.parametrize("method", ["kq-reward", "posterior"])
def test_every_tensor_is_made_on_the_trainers_device(method):
    """Stands in for a GPU: what is made without naming a device lands on `meta`, and fails."""
    for env in (Homing, partial(Counting, 400)):
        trainer, plain = small_trainer(env, method=method), small_trainer(env, method=method)
        with torch.device("meta"):
            trainer.learn(2)
        assert torch.equal(parameters(trainer), parameters(plain.learn(2)))


@EVERY_METHOD
def test_it_trains_when_the_user_has_made_float64_the_default(method):
    torch.set_default_dtype(torch.float64)
    try:
        trainer = small_trainer(method=method).learn(2)
    finally:
        torch.set_default_dtype(torch.float32)
    assert parameters(trainer).isfinite().all()
    assert trainer.policy.network[0].weight.dtype == torch.float32


def test_divergence_stops_the_run_and_keeps_the_last_good_policy(tmp_path):
    scales = iter([1.0] * 4 + [1e300] * 4)
    trainer = small_trainer(
        method="kq-reward", reward=lambda e: next(scales) * homing_reward(e), out=tmp_path
    )
    expected = trainer.learn(1).predict(np.ones(2))[0]
    with pytest.raises(UserError, match="diverged"):
        trainer.learn(1)
    assert np.array_equal(Trainer.load(tmp_path, env=Homing).predict(np.ones(2))[0], expected)


class Formula(gpytorch.kernels.Kernel):
    has_lengthscale = True

    def __init__(self, formula):
        super().__init__()
        self.formula = formula

    def forward(self, x1, x2, **params):
        return self.formula((x1[:, None] - x2[None]) / self.lengthscale)


class Blinded(gym.ObservationWrapper):
    def observation(self, observation):
        return observation * np.nan


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"method": "kq"}, "choose from posterior, full"),
        ({"algo": "sac"}, "unknown algo"),
        ({"selector": "best"}, "unknown selector"),
        ({"preset": "fast"}, "unknown preset"),
        ({"activation": "gelu"}, "unknown activation"),
        ({"gama": 0.9}, "unknown setting 'gama'"),
        ({"gamma": 1.5}, "gamma must be between"),
        ({"policy_rate": float("nan")}, "policy_rate must be"),
        ({"paid": 13}, "13 of 12"),
        ({"paid": "some"}, "whole number or 'auto'"),
        ({"paid": "auto", "method": "kq-reward"}, "needs the method 'posterior'"),
        ({"selector": "variance", "method": "kq-reward"}, "unknown selector"),
        ({"feedback": "score"}, "unknown feedback"),
        ({"feedback": "episode", "method": "kq-return"}, "needs a reward for each step"),
        ({"feedback": "episode", "method": "kq-reward"}, "needs a reward for each step"),
        ({"episodes": 0}, "episodes must be"),
        ({"budget": 0}, "budget must be"),
        ({"horizon": 2.5}, "horizon must be"),
        ({"seed": -1}, "seed must be"),
        ({"device": "tpu"}, "unknown device"),
        ({"device": "cuda:99"}, "not available"),
        ({"reward": 3}, "reward must be"),
        ({"reward": "module:function"}, "cannot import"),
        ({"reward": homing_reward, "timeout": 1}, "give workers too"),
        ({"reward": homing_reward, "executor": "dask"}, "unknown executor"),
        ({"reward": lambda episode: 0, "workers": 2}, "can be pickled"),
        ({"reward": homing_reward, "asynchronous": True}, "needs workers"),
        ({"reward": None, "asynchronous": True, "workers": 2}, "needs a reward function"),
        ({"method": "kq-reward", "payments_from": "other"}, "only 'posterior'"),
        ({"payments_from": "nowhere"}, "nowhere"),
        ({"env": lambda: Blinded(Homing())}, "observation contains NaN"),
        ({"env": partial(Counting, np.inf), "episodes": 1, "paid": 1}, "--horizon"),
        ({"kernel": gpytorch.kernels.RBFKernel()}, "function that makes one"),
        ({"kernel": lambda columns: 3}, "gpytorch Kernel"),
        ({"kernel": lambda c: gpytorch.kernels.MaternKernel(ard_num_dims=9)}, "of 6 columns"),
        ({"kernel": lambda c: Formula(lambda d: d.square().sum(-1))}, "positive semi-definite"),
        ({"kernel": lambda c: Formula(lambda d: (-d.square().sum(-1).sqrt()).exp())}, "gradient"),
    ],
)
def test_bad_input_is_named_before_any_payment_or_file(settings, message, tmp_path):
    reward = Recorder()
    with pytest.raises(UserError, match=message):
        small_trainer(**{"reward": reward, "out": tmp_path / "run", **settings}).learn(1)
    assert reward.ids == []
    assert not (tmp_path / "run").exists()


def test_full_says_that_it_pays_for_all():
    with pytest.warns(UserWarning, match="pays for all 12"):
        small_trainer(method="full", paid=4)


def test_settings_go_on_top_of_the_preset():
    trainer = Trainer(Homing, preset="paper", gamma=0.9)
    learning = trainer.learning
    assert (learning.gamma, learning.gae_lambda, learning.hidden) == (0.9, 1, (200, 100))
    assert (trainer.plan.episodes, trainer.plan.paid) == (64, "auto")
    assert Trainer(Homing, method="kq-reward").plan.paid == 8
