"""Run folders of format version 1 must open in every later release. Never regenerate them."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

from gp_rl import BatchREPS, OnlineREPS, Trainer, UserError
from gp_rl.runs.plots import draw_trust, group_runs
from tests.toys import plain_gp

STORED = Path(__file__).parent / "format_1"


def documented_outputs(run, observations, name="policy"):
    """The network of docs/runs.md, in NumPy alone."""
    stored = load_file(run / f"{name}.safetensors")
    scaled = ((observations - stored["scaler.mean"]) / stored["scaler.variance"] ** 0.5).clip(
        -10, 10
    )
    hidden = np.tanh(scaled @ stored["network.0.weight"].T + stored["network.0.bias"])
    return hidden @ stored["network.2.weight"].T + stored["network.2.bias"]


@pytest.mark.parametrize(
    ("name", "columns", "to_action"),
    [("box", 3, lambda out: 2 * out.clip(-1, 1)), ("discrete", 4, lambda out: out.argmax(1))],
)
def test_a_stored_run_opens_whole(name, columns, to_action):
    run, observations = STORED / name, np.random.default_rng(0).normal(size=(50, columns))
    trainer, expected = Trainer.load(run), to_action(documented_outputs(run, observations))
    assert np.ptp(expected) > 0.1
    np.testing.assert_allclose(trainer.predict(observations)[0], expected, atol=1e-5)
    assert [m["paid_episodes"] for m in trainer.metrics] == [2, 4, 6]
    assert (trainer.plan.method, trainer.plan.horizon) == ("kq-reward", 20)
    (panel,) = group_runs([run]).values()
    assert panel["kq-reward, ppo"][0]["iteration"].tolist() == [1, 2, 3]


def test_a_stored_posterior_run_opens_with_its_best_policy_and_predictions(tmp_path):
    run, observations = STORED / "posterior", np.random.default_rng(0).normal(size=(50, 3))
    trainer = Trainer.load(run)
    for name, best in (("policy", False), ("best", True)):
        expected = 2 * documented_outputs(run, observations, name).clip(-1, 1)
        np.testing.assert_allclose(trainer.predict(observations, best=best)[0], expected, atol=1e-5)
    assert (trainer.plan.paid, trainer.plan.feedback) == ("auto", "episode")
    assert trainer.best.low < trainer.best.estimate < trainer.best.high
    draw_trust(trainer.metrics, tmp_path / "plot.svg")
    count = sum(len(row["predictions"]) for row in trainer.metrics)
    assert f"of {count} inside" in (tmp_path / "plot.svg").read_text()


@pytest.mark.parametrize("name", ["box", "discrete", "posterior"])
def test_a_run_without_a_ledger_says_that_it_cannot_go_on_and_is_left_alone(name):
    before = sorted((STORED / name).iterdir())
    with pytest.raises(UserError, match="has no ledger"):
        Trainer.load(STORED / name).learn(1)
    assert sorted((STORED / name).iterdir()) == before


def test_a_stored_ledger_opens_whole_and_its_run_goes_on(tmp_path):
    trainer = Trainer.load(shutil.copytree(STORED / "ledger", tmp_path / "run"))
    ledger = trainer.ledger
    assert [len(ledger.ids(state)) for state in ("done", "failed", "open")] == [3, 1, 2]
    for episode in map(ledger.episode, ledger.ids("done")):
        assert ledger.rewards(episode.id) == episode.observations[-1, 0]
    for episode in trainer.ask():
        trainer.tell(episode.id, episode.observations[-1, 0])
    assert [row["paid_episodes"] for row in trainer.resume().metrics] == [2, 4, 6]
    assert len(plain_gp(trainer).episodes) == 5


def test_a_stored_checkpoint_of_the_papers_method_goes_on(tmp_path):
    trainer = Trainer.load(shutil.copytree(STORED / "kq", tmp_path / "run"))
    assert [row["paid_episodes"] for row in trainer.resume().metrics] == [2, 4]


@pytest.mark.parametrize(("name", "learner"), [("online", OnlineREPS), ("batch", BatchREPS)])
def test_a_stored_reps_learner_acts_as_its_arrays_say_and_goes_on(name, learner):
    stored, observations = load_file(STORED / name / "agent.safetensors"), np.c_[-1.0:4:0.5]
    points = stored.get("policy.points", stored.get("policy.inputs"))

    def matern(left):
        distances = 3**0.5 * np.abs(left - points.T)
        return (1 + distances) * np.exp(-distances)

    gram, cross = (
        matern(points),
        matern((observations - stored["units.centre"]) / stored["units.unit"]),
    )
    if name == "online":
        weights = np.linalg.solve(np.linalg.cholesky(gram).T, stored["policy.coefficients"])
    else:
        noises = np.diag(stored["policy.noise"] / stored["policy.weights"])
        weights = np.linalg.solve(gram + noises, stored["policy.targets"])
    agent = learner.load(STORED / name)
    np.testing.assert_allclose(
        agent.predict(observations)[0], (cross @ weights).clip(-1, 1), atol=1e-5
    )
    assert agent.learn(2).metrics[-1]["rollout"] == 6


def test_a_stored_reps_setting_that_is_now_a_constant_keeps_its_policy_and_is_named(tmp_path):
    config = shutil.copytree(STORED / "online", tmp_path / "run") / "config.json"
    config.write_text(config.read_text().replace('"value_ridge": 0.02', '"value_ridge": 0.5'))
    with pytest.warns(UserWarning, match="further fits take value_ridge=0.02, not 0.5"):
        agent = OnlineREPS.load(tmp_path / "run")
    assert agent.predict([1.0])[0] == OnlineREPS.load(STORED / "online").predict([1.0])[0]


def test_a_stored_run_with_components_opens_whole_and_goes_on(tmp_path):
    trainer = Trainer.load(shutil.copytree(STORED / "components", tmp_path / "run"))
    ledger, efforts = trainer.ledger, []
    for episode in map(ledger.episode, ledger.ids("done")):
        assert ledger.rewards(episode.id)["height"] == episode.observations[-1, 0]
        efforts.append(ledger.rewards(episode.id)["effort"] is None)
    assert efforts == [False, True] * 2
    for episode in trainer.ask():
        trainer.tell(episode.id, {"height": episode.observations[-1, 0]})
    last = trainer.resume().metrics[-1]
    means = last["components"]
    assert last["estimated_return"] == pytest.approx(means["height"] - 0.5 * means["effort"])
    assert [len(rows) for rows in trainer.estimator.reward_model.chain.rows.values()] == [2, 6]
