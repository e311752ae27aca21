"""Paying to find good episodes, in sequence and in rounds."""

import gymnasium as gym
import numpy as np
import pytest
import torch

from gp_rl import Trainer, UserError
from tests.toys import Counted, Homing, homing_reward, parameters, small_trainer

pytestmark = pytest.mark.filterwarnings("ignore::gp_rl.errors.Caution")
TARGET = 0.6 * np.sin(np.arange(8))


class Schedule(gym.Env):
    """A design of `steps` choices. It observes the time alone."""

    observation_space = gym.spaces.Box(0, 1, (1,), np.float64)

    def __init__(self, letters=0, steps=8):
        self.steps = steps
        self.action_space = gym.spaces.Discrete(letters) if letters else gym.spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return np.zeros(1), {}

    def step(self, action):
        self.time += 1
        return np.array([self.time / self.steps]), 0.0, self.time == self.steps, False, {}


def closeness(episode):
    """At most 1, as a model that extrapolates does not know."""
    return float(np.exp(-np.square(episode.actions[:, 0] - TARGET).sum() / 3))


def matches(episode):
    return float(np.mean(episode.actions == np.arange(len(episode)) % 3))


def designer(reward=closeness, env=Schedule, **settings):
    return Trainer(env, reward, **{"episodes": 16, "rank": 16, "device": "cpu", **settings})


def paid(trainer):
    return list(map(trainer.ledger.episode, trainer.ledger.ids("done")))


def counts(trainer):
    return np.diff([0] + [row["paid_episodes"] for row in trainer.metrics]).tolist()


@pytest.mark.parametrize("rhythm", [{}, {"rounds": 4}], ids=["in sequence", "in rounds"])
def test_it_finds_a_design_and_the_noiseless_policy_has_it_with_an_honest_interval(rhythm, device):
    trainer = designer(budget=80, device=device, **rhythm).learn(20)
    truth = trainer.evaluate(1, closeness, best=True)[0]
    rng = np.random.default_rng(0)
    by_chance = np.exp(-np.square(rng.uniform(-1, 1, (500, 8)) - TARGET).sum(1) / 3).max()
    assert min(truth, max(map(closeness, paid(trainer)))) > max(0.9, by_chance)
    assert trainer.best.low <= truth <= trainer.best.high < trainer.best.low + 0.3


def test_it_finds_a_sequence_and_pays_twice_only_to_see_whether_the_scorer_is_noisy():
    trainer = designer(matches, lambda: Schedule(3), budget=72, paid=4).learn(18)
    designs = [episode.actions.tobytes() for episode in paid(trainer)]
    assert max(map(matches, paid(trainer))) == 1
    assert len(designs) - len(set(designs)) == 2


@pytest.mark.brief_fits
@pytest.mark.parametrize("noise", [0, 1])
def test_a_small_space_is_bought_once_unless_the_scorer_is_noisy(noise):
    rng = np.random.default_rng(0)
    trainer = designer("external", lambda: Schedule(3, 3), budget=60, paid=6, episodes=64)
    while episodes := trainer.ask():
        for episode in episodes:
            trainer.tell(episode.id, matches(episode) + 0.1 * noise * rng.normal())
        if not noise and len(trainer.ledger) >= 28:
            break
    assert len(trainer.ledger) == (60 if noise else 28)


def test_ask_ends_when_no_new_episode_is_left(monkeypatch):
    monkeypatch.setattr("gp_rl.pg.trainer.PATIENCE", 3)
    trainer = designer("external", lambda: Schedule(2, 2), paid=8)
    for episode in (asked := trainer.ask()):
        trainer.tell(episode.id, None if episode.actions.all() else matches(episode))
    assert (len(asked), trainer.ask()) == (4, [])


@pytest.mark.brief_fits
@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"budget": 10, "rounds": 3}, [4, 0, 3, 0, 3, 0]),
        ({"budget": 8, "paid": 4}, [4, 0, 0, 4, 0, 0]),
        ({"budget": 40, "rounds": 2}, [20, 0, 0, 20, 0, 0]),
        ({"budget": 12, "paid": 2}, [2] * 6),
    ],
)
def test_rounds_and_a_fixed_number_are_spread_over_the_run(settings, expected):
    assert counts(designer(env=Homing, reward=homing_reward, **settings).learn(6)) == expected


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"rounds": 3}, "need a budget of at least 3"),
        ({"rounds": 3, "budget": 12, "paid": 5}, "pay for 4 each"),
        ({"rounds": 3, "budget": 12, "method": "full"}, "only 'posterior' pays in rounds"),
    ],
)
def test_rounds_that_cannot_be_are_named(settings, message):
    with pytest.raises(UserError, match=message):
        designer(**settings)


def test_between_rounds_a_policy_stops_where_the_model_is_unsure(monkeypatch):
    def updates():
        trainer = designer(lambda e: e.actions.sum() ** 3, budget=6, rounds=1, policy_rate=0.01)
        return sum(row["policy_loss"] is not None for row in trainer.learn(12).metrics)

    few = updates()
    monkeypatch.setattr("gp_rl.pg.methods.posterior.TRUST", np.inf)
    assert 1 <= few < updates() == 12


@pytest.mark.brief_fits
def test_a_laboratory_that_loads_anew_for_each_round_gets_the_unbroken_run(tmp_path):
    settings = {"budget": 48, "rounds": 3, "planned_iterations": 6}
    unbroken, sizes = designer(**settings).resume(), []
    designer("external", out=tmp_path, **settings).ask()
    while episodes := Trainer.load(tmp_path, Schedule if sizes else None, device="cpu").ask():
        sizes.append(len(episodes))
        for episode in episodes:
            Trainer.load(tmp_path).tell(episode.id, closeness(episode))
    trainer = Trainer.load(tmp_path, Schedule, device="cpu").resume()
    assert sizes == [16] * 3
    assert torch.equal(parameters(trainer), parameters(unbroken))
    assert [row | {"seconds": 0} for row in trainer.metrics] == [
        row | {"seconds": 0} for row in unbroken.metrics
    ]


def test_inherited_scores_shape_the_very_first_round(tmp_path):
    designer(budget=48, rounds=2, out=tmp_path).learn(4)
    heir, fresh = (
        designer("external", budget=16, rounds=2, payments_from=run, seed=1)
        for run in (tmp_path, None)
    )
    first = [np.median(list(map(closeness, trainer.ask()))) for trainer in (heir, fresh)]
    assert first[0] > 0.7 > first[1]


def test_every_paid_episode_is_one_that_the_environment_gives_from_its_recorded_start(monkeypatch):
    monkeypatch.setattr("gp_rl.pg.methods.posterior.SEARCH_SHARE", -1)
    monkeypatch.setattr("gp_rl.pg.methods.posterior.ENOUGH", 0)
    trainer = small_trainer(feedback="episode").learn(4)
    assert any(int(episode.id.rpartition("e")[2]) >= 12 for episode in paid(trainer))
    for episode in paid(trainer):
        env = Homing()
        seen = [env.reset(seed=trainer.ledger.start(episode.id))[0]]
        seen += [env.step(action)[0] for action in episode.actions]
        np.testing.assert_array_equal(seen, episode.observations)
        np.testing.assert_allclose(trainer.ledger.rewards(episode.id), homing_reward(episode))


@pytest.mark.brief_fits
def test_an_environment_that_does_not_replay_gets_no_edits():
    class Drifting(Schedule):
        def step(self, action):
            observation, *rest = super().step(action)
            return observation * rng.random(), *rest

    rng, scorer = np.random.default_rng(0), Counted(closeness)
    extra = [
        designer(scorer, env, budget=60, rounds=2).learn(2).metrics[-1]["extra_steps"]
        for env in (Schedule, Drifting)
    ]
    assert extra[1] < extra[0] / 4 and len(scorer.calls) == 120
