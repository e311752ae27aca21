import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from gpytorch.kernels import RBFKernel

from gp_rl import BatchREPS, OnlineREPS, Trainer, UserError
from gp_rl.runs.folder import AGENT, RunFolder
from tests.reps.loops import assert_same, drive, snapshot
from tests.toys import Homing, small_trainer


@pytest.mark.parametrize("steps", [0, 30, 555])
@pytest.mark.parametrize(
    ("learner", "settings"),
    [
        (OnlineREPS, {}),
        (OnlineREPS, {"planning": False}),
        (OnlineREPS, {"refresh": False}),
        (BatchREPS, {}),
    ],
)
def test_a_loaded_learner_goes_on_as_if_it_had_not_stopped(learner, settings, steps, tmp_path):
    agent = learner(Homing(1000.0), seed=3, min_window=100, max_window=200, **settings)
    drive(agent, Homing(1000.0), steps)
    agent.save(tmp_path)
    loaded = learner.load(tmp_path, env=Homing(1000.0))
    assert_same(loaded, snapshot(agent))
    for each in (agent, loaded):
        drive(each, Homing(1000.0), 70, seed=1)
        each.learn(10)
    assert_same(loaded, snapshot(agent))


@pytest.mark.parametrize("learner", [OnlineREPS, BatchREPS])
def test_a_learner_stored_by_fbdb365_opens_whole_and_goes_on_without_planning(learner, tmp_path):
    stored = Path(__file__).parents[1] / "runs" / "format_1" / "fbdb365" / learner.mode
    run = shutil.copytree(stored, tmp_path / "run")
    arrays = {name: each.numpy() for name, each in RunFolder(run).policy(AGENT).items()}
    agent = learner.load(run)
    assert len(agent.metrics) == arrays.pop("rollouts")
    assert_same(agent, arrays)
    agent.learn(3).save(run)
    assert learner.load(run).search.planning is False


def test_learn_keeps_its_folder_up_to_date_and_a_stop_leaves_a_whole_earlier_state(tmp_path):
    def stop(metrics):
        if metrics["rollout"] == 15:
            raise KeyboardInterrupt

    agent = OnlineREPS("toy", out=tmp_path).learn(10)
    assert OnlineREPS.load(tmp_path).metrics == agent.metrics
    with pytest.raises(KeyboardInterrupt):
        agent.learn(10, stop)
    assert [row["rollout"] for row in RunFolder(tmp_path).metrics()] == list(range(1, 16))
    loaded = OnlineREPS.load(tmp_path)
    assert loaded.clock.steps == 40 * len(loaded.metrics) >= 400
    assert_same(loaded.learn(15 - len(loaded.metrics)), snapshot(agent))


def test_save_replaces_only_a_state_that_this_learner_wrote_or_read(tmp_path):
    first = OnlineREPS("toy").learn(1)
    first.save(tmp_path)
    first.learn(1).save(tmp_path)
    with pytest.raises(UserError, match="already exists"):
        OnlineREPS("toy").save(tmp_path)
    second = OnlineREPS.load(tmp_path).learn(2)
    assert len(RunFolder(tmp_path).metrics()) == 2
    second.save(tmp_path)
    with pytest.raises(UserError, match="another learner has saved"):
        first.save(tmp_path)
    assert len(OnlineREPS.load(tmp_path).metrics) == 4


def test_a_folder_says_what_it_needs(tmp_path):
    custom, batch, train = (tmp_path / name for name in ("custom", "batch", "train"))
    OnlineREPS(Homing, kernel=lambda columns: RBFKernel(), out=custom).learn(10)
    BatchREPS("toy", out=batch).learn(10)
    small_trainer(out=train).learn(1)
    for message, call in {
        "pass it to `load`": lambda: OnlineREPS.load(custom, Homing),
        "pass it as env": lambda: OnlineREPS.load(custom, kernel=lambda c: RBFKernel()).learn(1),
        "has mode 'batch'": lambda: OnlineREPS.load(batch),
        "does not fit": lambda: BatchREPS.load(batch, env="mountain-car"),
        "used the kernel .*, not .*RBF": lambda: OnlineREPS.load(custom, kernel=RBFKernel),
        "without a kernel of yours": lambda: BatchREPS.load(batch, kernel=lambda c: RBFKernel()),
        "open it with Trainer.load": lambda: OnlineREPS.load(train),
        "open it with OnlineREPS.load": lambda: Trainer.load(batch),
    }.items():
        with pytest.raises(UserError, match=message):
            call()


def test_a_damaged_or_newer_folder_is_refused(tmp_path):
    OnlineREPS("toy", out=tmp_path).learn(10)
    folder, path = RunFolder(tmp_path), tmp_path / "agent.safetensors"
    state = folder.policy(path.name)
    for name in state:
        folder.save_policy({key: state[key] for key in state.keys() - {name}}, path.name)
        if "constraint" not in name:  # GPyTorch fills those in
            with pytest.raises(UserError, match="does not fit"):
                OnlineREPS.load(tmp_path)
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(UserError, match="damaged"):
        OnlineREPS.load(tmp_path)
    (tmp_path / "config.json").write_text(json.dumps({**folder.config(), "format_version": 99}))
    with pytest.raises(UserError, match="format version 99"):
        OnlineREPS.load(tmp_path)


def test_a_loaded_learner_predicts_a_batch_as_it_does_each_row(tmp_path):
    agent, observations = OnlineREPS("toy", out=tmp_path).learn(20), np.c_[-1.0:4:0.5]
    rows = [agent.predict(row)[0] for row in observations]
    np.testing.assert_allclose(OnlineREPS.load(tmp_path).predict(observations)[0], rows, atol=1e-6)
