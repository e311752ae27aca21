"""What fbdb365 stored halfway through a run, and the actions that it took. Never regenerate it."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

from gp_rl import BatchREPS, OfflineStudy, OnlineREPS, RewardModel, Trainer
from gp_rl.reward_model.model import FIT_VERSION
from gp_rl.runs.checkpoint import read_checkpoint
from gp_rl.runs.folder import RunFolder
from gp_rl.runs.tree import unflatten

pytestmark = pytest.mark.brief_fits

STORED = Path(__file__).parent / "format_1" / "fbdb365"
ACTIONS = json.loads((STORED / "actions.json").read_text())


def height(episode):
    return episode.observations[-1, 0]


REWARDS = {
    "posterior": height,
    "components": lambda e: {"height": height(e), "effort": np.square(e.actions).sum(1)},
    "kq-reward": lambda episode: episode.observations[1:, 0],
}


def results(ledger):
    return {name: ledger.rewards(name) for name in ledger.ids("done")}


def assert_acts_as_it_did(learner, name):
    observations = np.array(ACTIONS[name]["observations"])
    for key, options in (("actions", {}), ("best_actions", {"best": True})):
        if key in ACTIONS[name]:
            actions = learner.predict(observations, **options)[0]
            np.testing.assert_allclose(actions, ACTIONS[name][key], atol=1e-5)


@pytest.mark.parametrize("name", REWARDS)
def test_a_trainer_acts_as_it_did_and_goes_on_without_paying_again(name, tmp_path):
    trainer = Trainer.load(shutil.copytree(STORED / name, tmp_path / "run"))
    assert_acts_as_it_did(trainer, name)
    ledger, log, paid = trainer.ledger, list(trainer.metrics), []
    before, waiting = results(ledger), ledger.ids("open")
    assert (len(log), len(before), len(ledger.ids("failed")), len(waiting)) == (2, 6, 1, 2)
    np.testing.assert_equal(before, {i: REWARDS[name](ledger.episode(i)) for i in before})

    while episodes := trainer.ask():
        for episode in episodes:
            paid.append(episode.id)
            trainer.tell(episode.id, REWARDS[name](episode))
    assert paid[:2] == waiting and len(set(paid) - set(before)) == len(paid) == 5
    again = Trainer.load(tmp_path / "run")
    assert again.metrics[:2] == log
    assert [row["paid_episodes"] for row in again.metrics] == [3, 6, 9, 12]
    np.testing.assert_equal({i: again.ledger.rewards(i) for i in before}, before)


@pytest.mark.parametrize(("name", "learner"), [("online", OnlineREPS), ("batch", BatchREPS)])
def test_a_reps_learner_acts_as_it_did_and_goes_on(name, learner, tmp_path):
    agent = learner.load(shutil.copytree(STORED / name, tmp_path / "run"), resume=True)
    assert_acts_as_it_did(agent, name)
    log = list(agent.metrics)
    agent.resume()
    again = learner.load(tmp_path / "run")
    assert again.metrics[:4] == log
    assert [row["env_steps"] for row in again.metrics] == list(range(40, 241, 40))


def test_an_offline_study_goes_on_without_paying_again(tmp_path):
    logged = [
        (np.sin(i + np.arange(8.0)).reshape(4, 2).round(3), np.cos(i * np.arange(3.0)).round(3))
        for i in range(16)
    ]
    study = OfflineStudy(logged, 10, out=shutil.copy(STORED / "offline.sqlite", tmp_path))
    before, paid = results(study.ledger), []
    assert before == {name: height(study.episodes[int(name)]) for name in before}
    found = study.score(lambda episode: paid.append(episode.id) or height(episode)).predict()
    assert len(before) == len(set(paid) - set(before)) == len(paid) == 5
    np.testing.assert_allclose(found.scores.mean, list(map(height, study.episodes)), atol=0.1)


@pytest.mark.filterwarnings("ignore::gp_rl.errors.Caution")
@pytest.mark.parametrize("name", ["posterior", "components"])
def test_a_reward_model_is_rebuilt_from_the_ledger_and_then_stored_anew(name, tmp_path):
    run = shutil.copytree(STORED / name, tmp_path / "run")
    model, trainer = RewardModel.load(run), Trainer.load(run)
    episodes = list(map(trainer.ledger.episode, trainer.ledger.ids("done")))
    truth = [
        height(e) - 0.5 * (name == "components") * np.square(e.actions).sum() for e in episodes
    ]
    found = model.predict(episodes)
    assert ((found.low < truth) & (truth < found.high)).all()
    assert np.corrcoef(found.mean, truth)[0, 1] > 0.95
    np.testing.assert_array_equal(model.predict(episodes), trainer.reward_model.predict(episodes))

    for episode in trainer.ask():
        trainer.tell(episode.id, REWARDS[name](episode))
    trainer.learn(1)
    assert json.loads((run / "config.json").read_text())["format_version"] == 2
    assert read_checkpoint(RunFolder(run))["reward_model"]["fit"]["version"] == FIT_VERSION


def test_the_papers_method_keeps_every_array_that_it_had_learnt(tmp_path):
    run = shutil.copytree(STORED / "kq-reward", tmp_path / "run")
    old = unflatten(RunFolder(run).policy("checkpoint.safetensors"), torch.device("cpu"))
    (trainer := Trainer.load(run)).ask()
    new = trainer._loop.checkpoint()
    for part in (lambda c: c["method"]["gp"], lambda c: c["method"]["mean"], lambda c: c["critic"]):
        torch.testing.assert_close(dict(part(new)["module"]), part(old)["module"], rtol=0, atol=0)
        torch.testing.assert_close(part(new)["optimizer"]["state"], part(old)["optimizer"]["state"])
