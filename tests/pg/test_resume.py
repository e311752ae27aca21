import json
import os
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
import torch
from gpytorch.kernels import RBFKernel

from gp_rl import DeepKernel, EarlyStopping, OnlineREPS, Trainer, UserError
from gp_rl.pg.methods import METHODS
from gp_rl.runs.folder import RunFolder
from gp_rl.runs.tree import flatten, unflatten
from tests.toys import Homing, homing_reward, parameters, plain_gp, small_trainer

pytestmark = pytest.mark.brief_fits


def score(episode):
    return homing_reward(episode).sum()


def log(trainer):
    return [{**row, "seconds": None} for row in trainer.metrics]


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.parametrize("method", [*METHODS, "reps", "reps-scores"])
def test_kills_interrupts_and_full_disks_change_nothing_and_repay_nothing(method, tmp_path):
    printed = subprocess.check_output(
        [sys.executable, "-m", "tests.pg.crashes", method, tmp_path],
        cwd=Path(__file__).parents[2],
        env={**os.environ, "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"},
    )
    found = json.loads(printed)
    assert found["same"] == [True, True]
    assert found["stops"] >= 8
    assert found["states"] == ([] if method == "reps" else ["open"])
    assert 0 <= found["repeats"] <= found["stops"]


@pytest.mark.parametrize(
    "settings",
    [
        {"paid": "auto", "budget": 14},
        {"paid": 2, "kernel": lambda columns: DeepKernel(len(columns))},
        {"method": "kq-reward", "algo": "vpg"},
    ],
)
def test_loading_anew_for_every_sheet_gives_the_unbroken_run(settings, tmp_path):
    reward = homing_reward if "method" in settings else score
    unbroken = small_trainer(reward=reward, **settings).learn(7)
    trainer = small_trainer(reward="external", out=tmp_path, planned_iterations=7, **settings)
    while len(trainer.resume().metrics) < 7:
        for episode in trainer.ledger.open_requests():
            Trainer.load(tmp_path, Homing).tell(episode.id, reward(episode))
        trainer = Trainer.load(tmp_path, Homing, kernel=settings.get("kernel"), device="cpu")
    assert log(trainer) == log(unbroken)
    assert torch.equal(parameters(trainer), parameters(unbroken))


def test_requests_stand_when_a_resumed_run_would_roll_out_and_choose_otherwise(tmp_path, device):
    asked = small_trainer(reward="external", out=tmp_path, planned_iterations=3).ask()
    loaded = Trainer.load(tmp_path, lambda: Homing(offset=5.0), device=device)
    again = loaded.ask()
    np.testing.assert_equal([vars(e) for e in again], [vars(e) for e in asked])
    for episode in again:
        loaded.tell(episode.id, score(episode))
    assert np.abs(loaded.learn(1).last_episodes.observations).mean() < 2


@pytest.mark.full_fits
def test_a_checkpoint_whose_features_come_out_otherwise_is_learnt_anew(tmp_path):
    trainer = small_trainer(out=tmp_path).learn(4)
    folder, name = RunFolder(tmp_path), "checkpoint.safetensors"
    state = unflatten(tensors := folder.policy(name), torch.device("cpu"))
    component = state["reward_model"]["fit"]["components"][""]
    component["features"], component["belief"] = component["features"][:, 1:], None
    folder.save_policy(flatten(state) | {"iterations": tensors["iterations"]}, name)
    resumed, unbroken = (
        t.metrics[-1] for t in (Trainer.load(tmp_path, Homing).learn(1), small_trainer().learn(5))
    )
    assert resumed["estimated_low"] < resumed["true_return"] < resumed["estimated_high"]
    assert resumed["prediction_error"] < 3 * unbroken["prediction_error"] + 0.1
    assert len(trainer.metrics) == 4


def test_after_an_interrupted_update_the_same_trainer_goes_back_to_its_checkpoint(tmp_path):
    trainer = small_trainer(out=tmp_path, planned_iterations=3).learn(1)
    trainer.agent.update = lambda *arguments: (_ for _ in ()).throw(KeyboardInterrupt)
    with pytest.raises(KeyboardInterrupt):
        trainer.learn(1)
    assert log(trainer.resume()) == log(small_trainer().learn(3))


def test_a_second_trainer_is_refused_while_tell_works_beside_the_first(tmp_path):
    def meddle(metrics):
        other = Trainer.load(tmp_path, Homing)
        with pytest.raises(UserError, match="another trainer is running"):
            other.learn(1)
        other.tell(other.ledger.ids("done")[0], 5.0, correct=True)

    first = small_trainer(out=tmp_path).learn(2, meddle)
    assert plain_gp(first).rewards[0].tolist() == [5.0]
    Trainer.load(tmp_path, Homing).learn(1)
    with pytest.raises(UserError, match="another trainer has continued"):
        first.learn(1)

    def meddle_with_reps(metrics):
        with pytest.raises(UserError, match="another trainer is running"):
            OnlineREPS.load(tmp_path / "reps", resume=True).learn(1)

    OnlineREPS("toy", out=tmp_path / "reps").learn(1, meddle_with_reps)


def newer_ledger(run):
    with closing(sqlite3.connect(run / "ledger.sqlite")) as ledger:
        ledger.execute("PRAGMA user_version = 4")


def cut(name, keep):
    return lambda run: (run / name).write_bytes((run / name).read_bytes()[:keep])


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (newer_ledger, "format version 4"),
        (cut("ledger.sqlite", 9000), "ledger.sqlite is damaged"),
        (cut("ledger.sqlite", 0), "format version 0"),
        (lambda run: (run / "ledger.sqlite").unlink(), "has no ledger"),
        (cut("checkpoint.safetensors", -10), "checkpoint.safetensors is damaged"),
        (lambda run: (run / "checkpoint.safetensors").unlink(), "its checkpoint 0"),
        (cut("proposal.safetensors", 50), "proposal.safetensors is damaged"),
        (lambda run: (run / "proposal.safetensors").unlink(), "ledger is ahead"),
        (cut("metrics.jsonl", 0), "its log has 0 iterations"),
    ],
)
def test_a_damaged_or_newer_folder_is_named_and_left_untouched(damage, message, tmp_path):
    small_trainer(out=tmp_path).learn(2).ask()
    damage(tmp_path)
    before = contents(tmp_path)
    with pytest.raises(UserError, match=message):
        Trainer.load(tmp_path, Homing).learn(1)
    assert contents(tmp_path) == before


def test_a_run_never_goes_on_with_another_reward_or_kernel_unasked(tmp_path):
    own, custom = tmp_path / "own", tmp_path / "custom"
    small_trainer(out=own).learn(1)
    small_trainer(reward=score, kernel=lambda c: RBFKernel(), out=custom).learn(1)
    for run, given, message in [
        (own, {"reward": score}, "without a reward of yours"),
        (custom, {"kernel": lambda c: RBFKernel()}, "used the reward .*score; pass it"),
        (custom, {"reward": score}, "used the kernel"),
        (custom, {"reward": score, "kernel": lambda c: DeepKernel(len(c))}, "another kernel"),
        (own, {"episodes": 3}, "'episodes' is no setting that a run can change"),
    ]:
        with pytest.raises(UserError, match=message):
            Trainer.load(run, Homing, **given).learn(1)


def test_early_stopping_and_tensorboard(tmp_path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    stop = EarlyStopping("paid_episodes", target=8)
    assert len(small_trainer(out=tmp_path / "a", tensorboard=True).learn(3, stop).metrics) == 2
    trainer = Trainer.load(tmp_path / "a", Homing).resume()
    agent = OnlineREPS("toy", out=tmp_path / "b", tensorboard=True)
    assert len(agent.learn(9, EarlyStopping("env_steps", patience=2, min_gain=1e3)).metrics) == 3
    for name, run, key in (("a", trainer, "true_return"), ("b", agent, "mean_reward")):
        events = EventAccumulator(str(tmp_path / name / "tensorboard")).Reload().Scalars(key)
        expected = [(step, row[key]) for step, row in enumerate(run.metrics, 1)]
        np.testing.assert_allclose([(e.step, e.value) for e in events], expected, rtol=1e-6)
    with pytest.raises(UserError, match="no metric 'score'"):
        agent.learn(1, EarlyStopping("score"))
