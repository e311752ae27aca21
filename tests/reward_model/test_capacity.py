import numpy as np
import pytest
import torch

import gp_rl
from gp_rl.gp.episode import inducing
from gp_rl.gp.episode.inducing import InducedPosterior
from gp_rl.reward_model import capacity, entries, failures
from tests.toys import Homing, homing_reward, logged, parameters, plain_gp, small_trainer

pytestmark = pytest.mark.brief_fits


def test_a_run_with_many_scores_resumes_as_if_unbroken(monkeypatch, tmp_path):
    for module in ("gp.episode.model", "reward_model.component"):
        monkeypatch.setattr(f"gp_rl.{module}.MANY", 10)
    monkeypatch.setattr(inducing, "INDUCING", 10)
    settings = {"reward": homing_reward, "planned_iterations": 4, "paid": 6, "rank": 8}
    unbroken = small_trainer(**settings).learn(4)
    assert isinstance(plain_gp(unbroken).walked_weights(), InducedPosterior)
    small_trainer(out=tmp_path, **settings).learn(3)
    resumed = gp_rl.Trainer.load(tmp_path, Homing, homing_reward).resume()
    assert parameters(resumed).equal(parameters(unbroken))


def test_a_run_pays_until_the_model_is_full_and_then_trains_on(monkeypatch, tmp_path):
    monkeypatch.setattr(capacity, "MOST_SCORES", 6)
    with pytest.warns(UserWarning, match="full"):
        trainer = small_trainer(rank=8, out=tmp_path).learn(3)
    assert [row["paid_episodes"] for row in trainer.metrics] == [4, 6, 6]
    assert len(gp_rl.RewardModel.load(tmp_path).taken) == 6

    monkeypatch.setattr(capacity, "MOST_SCORES", 5)
    with pytest.raises(gp_rl.UserError, match="at most 5 scores, not 6"):
        gp_rl.RewardModel.load(tmp_path)
    with pytest.raises(gp_rl.UserError, match="at most 5 scores, not 6"):
        small_trainer(payments_from=tmp_path)


def test_a_study_refuses_a_budget_that_its_model_could_not_take():
    gp_rl.OfflineStudy(logged(), budget=10**6)  # it has too few episodes to get there
    with pytest.raises(gp_rl.UserError, match="at most 2,000 results"):
        gp_rl.OfflineStudy(logged(), budget=2001, feedback="comparison")


def test_too_many_zeros_and_ones_are_taken_as_scores():
    found, step = entries.Entries(detect_passes=True), torch.zeros(1, 1)
    found.add([step] * 2000, [np.array(1.0)] * 2000)
    assert found.form == "pass"
    found.add([step], [np.array(0.0)])
    assert found.form is None


def test_failures_are_learnt_from_the_latest_outcomes(monkeypatch):
    monkeypatch.setattr(failures, "MANY", 4)
    monkeypatch.setattr(failures, "FORGOTTEN", 3)
    study = gp_rl.OfflineStudy(logged(), budget=8)
    names = [episode.id for episode in study.ask(8)]
    for place, name in enumerate(names):
        study.ledger.fail(name, "no mesh") if place % 2 else study.tell(name, float(place))
    assert list(study.reward_model.failures.worked) == names[3:]


def test_a_large_round_of_a_study_is_filled_up_at_random(monkeypatch):
    first = {episode.id for episode in gp_rl.OfflineStudy(logged(), budget=20).ask(5)}
    monkeypatch.setattr("gp_rl.offline.study.MANY", 5)
    asked = {episode.id for episode in gp_rl.OfflineStudy(logged(), budget=20).ask(20)}
    assert len(asked) == 20 and first < asked
