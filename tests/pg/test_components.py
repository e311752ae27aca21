import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from gp_rl import Trainer, UserError
from tests.toys import Homing, homing_reward, parameters, small_trainer

WEIGHTS = {"distance": -1.0, "effort": -0.01}


def parts(episode):
    return {"distance": -homing_reward(episode), "effort": np.square(episode.actions).sum(1)}


def totals(episode):
    return {name: steps.sum() for name, steps in parts(episode).items()}


def patchy(episode):
    return totals(episode) | ({"effort": None} if int(episode.id[-1]) % 2 else {})


def weighted(components):
    return -components["distance"] - 0.01 * components["effort"]


@pytest.mark.parametrize("combine", [WEIGHTS, weighted, "distance=-1, effort=-1e-2"])
@pytest.mark.parametrize("method", ["full", "kq-reward"])
def test_the_papers_methods_see_the_combined_reward(method, combine):
    combined = small_trainer(reward=parts, method=method, combine=combine).learn(2)
    plain = small_trainer(reward=lambda e: weighted(parts(e)), method=method).learn(2)
    np.testing.assert_allclose(parameters(combined), parameters(plain), atol=1e-6)
    expected = plain.evaluate(3, lambda e: weighted(parts(e)))
    np.testing.assert_allclose(combined.evaluate(3, parts), expected, rtol=1e-4)


def test_without_combine_the_components_are_added_up():
    trainer = small_trainer(reward=totals, method="full").learn(1)
    expected = np.mean([sum(totals(e).values()) for e in trainer.last_episodes])
    assert trainer.metrics[0]["paid_return"] == pytest.approx(expected)


@pytest.mark.brief_fits
@pytest.mark.parametrize(
    ("reward", "combine"),
    [
        (parts, WEIGHTS),
        pytest.param(patchy, WEIGHTS, marks=pytest.mark.full_fits),
        (lambda e: parts(e) | {"effort": totals(e)["effort"]}, WEIGHTS),
        (totals, lambda c: -np.hypot(c["distance"], 0.01 * c["effort"])),
        (parts, lambda c: -np.maximum(c["distance"], 0.01 * c["effort"])),
    ],
)
def test_posterior_learns_the_components_and_their_combination(reward, combine, device):
    settings = {"combine": combine, "policy_rate": 0.01, "paid": 3, "device": device}
    trainer = small_trainer(reward=reward, **settings)
    before, last = trainer.evaluate(30, parts).mean(), trainer.learn(10).metrics[-1]
    assert trainer.evaluate(30, parts).mean() > before / 3
    truth = [totals(episode) for episode in trainer.last_episodes]
    for name, mean in last["components"].items():
        assert mean == pytest.approx(np.mean([row[name] for row in truth]), rel=0.15)
    assert last["coverage"] > 0.6


@pytest.mark.brief_fits
@pytest.mark.parametrize("reward", [patchy, parts])
def test_loading_anew_for_every_round_gives_the_unbroken_run(reward, tmp_path):
    settings = {"combine": WEIGHTS, "planned_iterations": 4, "paid": 3}
    unbroken = small_trainer(reward=reward, **settings).learn(4)
    trainer = small_trainer(reward="external", out=tmp_path, **settings)
    while len(trainer.resume().metrics) < 4:
        for episode in trainer.ask():
            trainer.tell(episode.id, reward(episode))
        trainer = Trainer.load(tmp_path, Homing, device="cpu")
    assert parameters(trainer).equal(parameters(unbroken))


@pytest.mark.brief_fits
def test_a_component_that_comes_late_joins_the_others_and_reaches_the_model():
    trainer = small_trainer(reward="external", combine=WEIGHTS, planned_iterations=5)
    for episode in (first := trainer.ask()):
        trainer.tell(episode.id, {"distance": totals(episode)["distance"]})
    with pytest.warns(UserWarning, match="no episode has 'effort' yet"):
        second = trainer.ask()
    assert trainer.metrics[0]["components"]["effort"] is None
    for episode in first:
        trainer.tell(episode.id, {"effort": totals(episode)["effort"]})
    for episode in second:
        trainer.tell(episode.id, totals(episode))
    trainer.ask()
    assert [len(rows) for rows in trainer.estimator.reward_model.chain.rows.values()] == [8, 8]


@pytest.mark.brief_fits
def test_new_weights_need_no_new_payment_and_are_kept(tmp_path):
    small_trainer(reward=totals, combine=WEIGHTS, out=tmp_path, budget=8).learn(2)
    turned = {"distance": 0.0, "effort": 5.0}
    Trainer.load(tmp_path, Homing, totals, combine=turned).learn(1)
    assert json.loads((tmp_path / "config.json").read_text())["combine_id"] == turned
    last = Trainer.load(tmp_path, Homing, totals).learn(1).metrics[-1]
    assert last["estimated_return"] == pytest.approx(5 * last["components"]["effort"])
    assert last["paid_episodes"] == 8


def test_a_combine_function_must_be_given_again(tmp_path):
    small_trainer(reward=totals, combine=weighted, out=tmp_path).learn(1)
    loaded = Trainer.load(tmp_path, Homing, totals)
    assert loaded.evaluate(1, "environment").shape == (1,)
    for use in (lambda: loaded.learn(1), lambda: loaded.evaluate(1, totals), loaded.evaluate):
        with pytest.raises(UserError, match="used the combine"):
            use()


def test_the_papers_methods_pass_over_an_incomplete_episode():
    with pytest.warns(UserWarning, match="lacks 'effort'"):
        trainer = small_trainer(reward=patchy, method="full", combine=WEIGHTS).learn(1)
    complete = [weighted(totals(e)) for e in trainer.last_episodes if patchy(e)["effort"]]
    assert trainer.metrics[0]["paid_return"] == pytest.approx(np.mean(complete))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"combine": {"distance": np.nan}}, "weight of 'distance'"),
        ({"combine": {"distance": 0}}, "not 0"),
        ({"combine": "distance=far"}, "cannot read the weights"),
        ({"combine": "a=1,a=2"}, "two weights"),
        ({"combine": 3}, "not a function"),
        ({"combine": lambda c: c["sped"]}, "KeyError: 'sped'"),
        ({"combine": lambda c: np.nan}, "combine function failed"),
        ({"combine": WEIGHTS, "reward": homing_reward}, "has none"),
        ({"combine": WEIGHTS, "reward": None}, "environment's own reward has no components"),
        ({"combine": lambda c: 1.0, "method": "kq-return"}, "combine to a single number"),
        ({"reward": totals, "method": "kq-return"}, "got a single number"),
        ({"reward": lambda e: {"a": 1, "b": None}, "method": "full"}, "no episode .* is complete"),
    ],
)
def test_what_cannot_be_combined_is_named(settings, message):
    with pytest.raises(UserError, match=message):
        small_trainer(**{"reward": parts, **settings}).learn(1)


def test_a_ledger_of_version_1_takes_components(tmp_path):
    stored = Path(__file__).parents[1] / "runs" / "format_1" / "ledger"
    ledger = Trainer.load(shutil.copytree(stored, tmp_path / "run")).ledger
    assert ledger.component_names() == []
    for name in (done := ledger.ids("done")):
        ledger.fail(name, "withdrawn", correct=True)
    ledger.tell(done[0], {"a": 1.0})
    assert Trainer.load(tmp_path / "run").ledger.rewards(done[0]) == {"a": 1.0}


@pytest.mark.parametrize("reward", [None, homing_reward, totals])
def test_weights_that_do_not_fit_a_stored_run_are_refused_and_not_kept(reward, tmp_path):
    small_trainer(reward=reward, out=tmp_path, method="full").learn(1)
    with pytest.raises(UserError, match="combine"):
        Trainer.load(tmp_path, Homing, reward, combine={"speed": 1}).learn(1)
    assert len(Trainer.load(tmp_path, Homing, reward).learn(1).metrics) == 2
