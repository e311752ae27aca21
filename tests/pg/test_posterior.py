from functools import partial

import numpy as np
import pytest
import torch

from gp_rl import Trainer, UserError
from gp_rl.pg.agent.advantages import clock
from tests.toys import Cliff, Counting, Homing, homing_reward, parameters, plain_gp, small_trainer

SCORES = {
    "sum": lambda e: homing_reward(e).sum(),
    "mean": lambda e: homing_reward(e).mean(),
    "last": lambda e: homing_reward(e)[-1],
    "worst of the second half": lambda e: homing_reward(e)[len(e) // 2 :].min(),
    "mixed": lambda e: homing_reward(e) if len(e) % 2 else homing_reward(e).sum(),
}
QUICK = {"episodes": 24, "policy_epochs": 4, "critic_epochs": 4, "policy_rate": 3e-3, "rank": 32}


@pytest.mark.brief_fits
@pytest.mark.parametrize(("kind", "algo"), [*((kind, "ppo") for kind in SCORES), ("sum", "vpg")])
def test_it_learns_from_any_kind_of_score(kind, algo, device):
    settings = {**QUICK, "budget": 40} if algo == "ppo" else {"budget": 40, "episodes": 32}
    trainer = Trainer(Homing, SCORES[kind], algo=algo, device=device, **settings)
    before = trainer.evaluate(50, SCORES[kind]).mean()
    assert trainer.learn(15).evaluate(50, SCORES[kind]).mean() > before / 4  # they are negative


@pytest.mark.parametrize("algo", ["ppo", "vpg"])
def test_full_learns_from_scores(algo, device):
    trainer = Trainer(Homing, SCORES["last"], "full", algo, device=device)
    before = trainer.evaluate(50, SCORES["last"]).mean()
    assert trainer.learn(15).evaluate(50, SCORES["last"]).mean() > before / 2


@pytest.mark.parametrize("method", ["kq-return", "kq-reward"])
def test_the_papers_methods_refuse_the_first_score(method):
    calls = []
    with pytest.raises(UserError, match=f"single number.*{method}.*'posterior'"):
        small_trainer(method=method, reward=lambda e: calls.append(e) or 1.0).learn(1)
    assert len(calls) == 1


@pytest.mark.brief_fits
@pytest.mark.parametrize("method", ["posterior", "full"])
def test_episode_feedback_shows_only_the_sum(method):
    make = partial(small_trainer, method=method)
    summed, scored = make(feedback="episode"), make(reward=SCORES["sum"])
    assert torch.equal(parameters(summed.learn(3)), parameters(scored.learn(3)))
    assert not torch.equal(parameters(summed), parameters(make().learn(3)))


# The budget goes in the first two iterations, to episodes that stay far from the edge.
EARLY = {"budget": 12, "paid": 6, "planned_iterations": 2, "final_rate": 1, "selector": "variance"}


def on_the_cliff(**settings):
    return Trainer(Cliff, feedback="episode", device="cpu", **QUICK, **settings).learn(16)


@pytest.mark.parametrize("seed", range(3))
def test_after_the_budget_it_improves_but_stays_in_the_scored_region(seed):
    trainer = on_the_cliff(**EARLY, seed=seed)
    assert max(episode[:, -1].max() for episode in plain_gp(trainer).episodes) < Cliff.EDGE
    spent, last = trainer.metrics[2], trainer.metrics[-1]
    assert (spent["paid_episodes"], last["paid_episodes"], last["iteration"]) == (12, 12, 16)
    assert last["true_return"] > spent["true_return"] + 5
    assert last["estimated_return"] == pytest.approx(last["true_return"], abs=2)


def test_without_the_penalty_it_would_fall_off_the_cliff(monkeypatch):
    monkeypatch.setattr("gp_rl.pg.methods.posterior.PENALTY", 0)
    last = on_the_cliff(**EARLY).metrics[-1]
    assert last["true_return"] < 0 < 40 < last["estimated_return"]


def test_with_budget_in_hand_it_finds_the_cliff_and_keeps_a_sound_best_policy():
    trainer = on_the_cliff(budget=30)
    checks = [check for row in trainer.metrics for check in row["predictions"]]
    assert any(check["paid"] < check["low"] - 10 for check in checks)
    returns = trainer.evaluate(200, deterministic=False, best=True)
    assert returns.mean() > 20
    assert trainer.best.low - 2 < returns.mean() < trainer.best.high + 2


def test_while_all_scores_are_equal_leaving_the_region_is_not_punished():
    trainer = small_trainer(Cliff, reward=lambda episode: 0.0, paid=1, budget=1)
    before = trainer.policy.network[-1].weight.clone()
    assert max(row["unscored_ground"] for row in trainer.learn(3).metrics) > 0.1
    assert torch.equal(trainer.policy.network[-1].weight, before)


def test_it_stops_paying_when_it_is_sure_and_starts_again_when_surprised():
    def reward(episode):
        return episode.actions[:, 0].sum() * (1 if len(trainer.metrics) < 12 else -3)

    trainer = small_trainer(reward=reward, paid="auto", budget=100, policy_rate=1e-9, episodes=24)
    counts = np.diff([0] + [m["paid_episodes"] for m in trainer.learn(34).metrics])
    assert (counts[5:12] == 0).sum() >= 5
    assert counts[12:].sum() > 20


@pytest.mark.brief_fits
@pytest.mark.parametrize("feedback", ["step", "episode"])
def test_the_unit_of_the_scores_changes_nothing(feedback):
    runs = [
        small_trainer(partial(Homing, reward_scale=scale), paid="auto", feedback=feedback).learn(4)
        for scale in (1, 1e6, 1e-6)
    ]
    for run, scale in zip(runs[1:], (1e6, 1e-6), strict=True):
        assert torch.equal(parameters(run), parameters(runs[0]))
        assert run.best.estimate == pytest.approx(scale * runs[0].best.estimate)


@pytest.mark.parametrize(("call", "wild"), [(2, 1e300), (20, -1e9), (20, 50.0)])
def test_one_wild_score_does_not_wreck_a_run(call, wild):
    calls = []

    def reward(episode):
        calls.append(episode.id)
        return wild if len(calls) == call else SCORES["sum"](episode)

    trainer = Trainer(Homing, reward, paid=2, device="cpu", **QUICK)
    before = trainer.evaluate(50, "environment").mean()
    assert trainer.learn(15).evaluate(50, "environment").mean() > before / 4
    assert len(calls) > call
    assert before < trainer.best.low < trainer.best.high < -before


def test_a_prediction_is_made_before_its_score_is_known():
    def run(bonus):
        trainer = small_trainer(reward="external", planned_iterations=2)
        for extra in (0, bonus):
            for episode in trainer.ask():
                trainer.tell(episode.id, SCORES["sum"](episode) + extra)
        return trainer.learn(1).metrics

    (first, plain), (_, shifted) = run(0), run(1000)
    assert (first["predictions"], first["coverage"], first["prediction_error"]) == ([], None, None)
    for one, other in zip(plain["predictions"], shifted["predictions"], strict=True):
        assert other == {**one, "paid": pytest.approx(one["paid"] + 1000)}
    inside = [c["low"] <= c["paid"] <= c["high"] for c in plain["predictions"]]
    errors = [abs(c["paid"] - c["predicted"]) for c in plain["predictions"]]
    assert (plain["coverage"], shifted["coverage"]) == (np.mean(inside), 0)
    assert plain["prediction_error"] == pytest.approx(np.mean(errors))


@pytest.mark.brief_fits
def test_the_best_policy_is_the_one_that_acted_in_its_iteration(tmp_path):
    trainer, acting = small_trainer(planned_iterations=6, out=tmp_path), []
    observations = np.random.default_rng(0).normal(size=(5, 2))
    for _ in range(6):
        acting.append(trainer.predict(observations)[0])
        trainer.learn(1)
    loaded = Trainer.load(tmp_path, env=Homing)
    assert loaded.best == trainer.best and trainer.best.iteration > 1
    for source in (trainer, loaded):
        actions, _ = source.predict(observations, best=True)
        assert np.array_equal(actions, acting[trainer.best.iteration - 1])
    with pytest.raises(UserError, match="only a `posterior` run"):
        small_trainer(method="full").learn(1).predict(observations, best=True)


@pytest.mark.brief_fits
@pytest.mark.parametrize("budget", [4, 1000])
def test_ask_trains_through_the_iterations_that_need_no_scores_to_the_planned_end(budget):
    settings = {"paid": "auto", "budget": budget, "planned_iterations": 10}
    told = small_trainer(reward="external", **settings)
    while episodes := told.ask():
        for episode in episodes:
            told.tell(episode.id, homing_reward(episode))
    assert len(told.metrics) == 10
    assert torch.equal(parameters(told), parameters(small_trainer(**settings).learn(10)))


@pytest.mark.parametrize(("feedback", "target"), [("episode", 1), ("step", 10)])
def test_a_score_ends_at_the_time_limit_and_step_rewards_go_on(feedback, target):
    trainer = small_trainer(partial(Counting, 2, False), feedback=feedback, gamma=0.9).learn(1)
    trainer._loop.propose()
    batch = trainer._loop.open.batch
    rewards = torch.ones(len(batch.states)).double()
    objective = trainer.estimator.valuer.objective(batch, rewards, lambda s: 10 * rewards[: len(s)])
    assert objective.value_targets[batch.last_steps].tolist() == [target] * len(batch)
    assert clock(batch, 2, 0.9)[:2, 0].tolist() == pytest.approx([0, 2 * 0.9 / 1.9])
