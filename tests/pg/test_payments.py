"""Failed, corrected, withdrawn, inherited and late scores, as the learner sees them."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from gymnasium import spaces

from gp_rl import Trainer, UserError
from gp_rl.pg.methods.pacing import Allowance
from gp_rl.reward_model.choice import once_scored
from tests.toys import AnySpaces, Homing, homing_reward, parameters, plain_gp, small_trainer

pytestmark = [pytest.mark.brief_fits, pytest.mark.filterwarnings("ignore:recorded as failed")]


def score(episode):
    return homing_reward(episode).sum()


def known(trainer):
    return [float(reward.sum()) for reward in plain_gp(trainer).rewards]


@pytest.mark.parametrize("told", [False, True])
def test_of_minus_one_none_nan_and_infinity_only_the_first_reaches_the_gp(told):
    scores = [-1, None, np.nan, np.inf]
    trainer = small_trainer(reward="external" if told else lambda episode: scores.pop(0))
    for episode in trainer.ask() if told else ():
        trainer.tell(episode.id, scores.pop(0))
    row = trainer.learn(1).metrics[0]
    assert (row["paid_episodes"], row["failed_episodes"], row["paid_return"]) == (4, 3, -1)
    assert known(trainer) == [-1]


@pytest.mark.parametrize("method", ["full", "kq-return", "kq-reward"])
def test_the_papers_methods_share_a_failed_episodes_weight_among_the_rest(method):
    trainer = small_trainer(reward="external", method=method)
    lost, *kept = trainer.ask()
    weights = trainer._loop.open.proposal.rule.weights[1:].numpy()
    trainer.withdraw(lost.id)
    for episode in kept:
        trainer.tell(episode.id, homing_reward(episode))
    expected = np.average([score(episode) for episode in kept], weights=weights)
    assert trainer.learn(1).metrics[0]["paid_return"] == pytest.approx(expected)


def test_many_failures_in_a_row_stop_a_run_that_then_goes_on_as_if_whole(tmp_path):
    calls = []

    def outage(episode):
        calls.append(episode.id)
        return None if len(calls) in (6, 7) else score(episode)

    with pytest.raises(UserError, match=r"2 episodes in a row.*the score None"):
        small_trainer(reward=outage, max_failures=2, out=tmp_path).learn(3)
    assert len(calls) == 7
    resumed = Trainer.load(tmp_path, Homing, outage, device="cpu").resume()
    assert torch.equal(parameters(resumed), parameters(small_trainer(reward=score).learn(3)))


def test_an_iteration_with_nothing_to_learn_from_asks_again():
    trainer = small_trainer(reward="external")
    for episode in (asked := trainer.ask()):
        trainer.tell(episode.id, None)
    with pytest.raises(UserError, match="open again"):
        trainer.learn(1)
    assert [episode.id for episode in trainer.ask()] == [episode.id for episode in asked]


@pytest.mark.full_fits
def test_the_gp_follows_a_correction_a_withdrawal_and_a_late_score():
    def backwards(episode):
        return -score(episode)

    trainer = small_trainer(
        reward=backwards, budget=16, policy_rate=1e-9, selector="variance"
    ).learn(4)
    assert trainer.metrics[-1]["estimated_low"] > 0
    first, *others = episodes = list(map(trainer.ledger.episode, trainer.ledger.ids("done")))
    with pytest.raises(UserError, match="already has other rewards"):
        trainer.tell(first.id, 0.0)
    trainer.withdraw(first.id)
    for episode in others:
        trainer.tell(episode.id, score(episode), correct=True)
    assert trainer.learn(1).metrics[-1]["estimated_high"] < 0 > trainer.best.high
    assert known(trainer) == [score(episode) for episode in others]

    trainer.tell(first.id, score(first))
    assert [row["id"] for row in trainer.learn(1).metrics[-1]["predictions"]] == [first.id]
    assert sorted(known(trainer)) == sorted(map(score, episodes))

    for episode in episodes:
        trainer.withdraw(episode.id)
    with pytest.raises(UserError, match="no score is left"):
        trainer.learn(1)


def test_a_new_run_starts_from_an_earlier_ones_payments_outside_its_budget(tmp_path):
    earlier = small_trainer(reward=score, out=tmp_path / "a").learn(6)
    settings = {"reward": score, "budget": 1, "paid": 1, "payments_from": tmp_path / "a"}
    small_trainer(out=tmp_path / "b", planned_iterations=12, **settings).learn(2)
    heir = Trainer.load(tmp_path / "b", Homing, score).resume()
    assert known(heir)[:-1] == known(earlier)
    assert heir.metrics[-1]["paid_episodes"] == 1
    assert heir.evaluate(20, score).mean() > 0.5 * small_trainer().evaluate(20).mean()
    with pytest.raises(UserError, match="has shape"):
        small_trainer("Pendulum-v1", **settings)


def test_an_episode_from_the_ledger_is_the_same_to_the_gp_as_one_from_the_batch():
    inner = spaces.Dict({"a/b": spaces.Discrete(3), "#1": spaces.Box(0, 255, (2, 2), np.uint8)})
    space = spaces.Dict({"file": inner, "x": spaces.Box(-9, 9, (2,), np.float64)})
    trainer = small_trainer(lambda: AnySpaces(space, spaces.Box(0, 7, (2,))), paid=12)
    stored, method = trainer.ask(), trainer.estimator
    torch.testing.assert_close(
        list(map(method.recipe.steps, stored)), method.forecast.episodes, rtol=0, atol=0
    )


@torch.no_grad()
def test_a_pending_episode_counts_as_a_dense_gp_would_have_it_and_its_copy_is_passed_over():
    trainer = small_trainer(reward=score, selector="variance").learn(4)
    trainer.ask()
    method, batch = trainer.estimator, trainer._loop.open.batch
    first = int(method.choose(batch, Allowance(1), 0).indices)
    method.pending = [method.episodes[first]]
    assert int(method.choose(batch, Allowance(1), 0).indices) != first

    forecast = method.forecast
    prior, noise = forecast.root @ forecast.root.mT, forecast.noise[first].quantile(0.5)
    expected = prior - prior[first].outer(prior[first]) / (prior[first, first] + noise)
    (root,) = once_scored(method.reward_model.chain.forecast(method.pending), forecast.root)
    torch.testing.assert_close(root @ root.mT, expected, rtol=1e-3, atol=1e-6)


def test_an_asynchronous_run_trains_on_while_a_score_is_out_and_uses_it_when_it_comes():
    release, slow = threading.Event(), []

    def reward(episode):
        if "-i2-" in episode.id:
            slow.append(episode.id)
            assert release.wait(60)
        return score(episode)

    def watch(metrics):
        if metrics["iteration"] == 5:
            assert slow[0] in trainer.ledger.ids("open")
            release.set()

    with ThreadPoolExecutor(2) as pool:
        trainer = small_trainer(reward=reward, paid=1, executor=pool, workers=2, asynchronous=True)
        trainer.learn(9, watch)
    assert slow[0] in [row["id"] for m in trainer.metrics[5:] for row in m["predictions"]]
    assert len(trainer.ledger.ids("done")) == len(trainer.ledger) == 9


def test_failures_of_earlier_iterations_that_stop_a_run_are_paid_when_it_resumes():
    outage = True

    def reward(episode):
        return None if outage and "-i1-" not in episode.id else score(episode)

    trainer = small_trainer(reward=reward, paid=1, max_failures=3)
    with pytest.raises(UserError, match="3 episodes in a row"):
        trainer.learn(6)
    outage = False
    assert len(known(trainer.resume())) == 6


def test_resume_uses_scores_that_were_asked_for_past_the_planned_end():
    trainer = small_trainer(reward="external", planned_iterations=1)
    for done in (1, 2):
        for episode in trainer.ask():
            trainer.tell(episode.id, score(episode))
        assert len(trainer.resume().metrics) == done
