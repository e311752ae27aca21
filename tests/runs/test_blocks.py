"""What a large run writes: only the blocks that changed, and no batch that it can roll again."""

import numpy as np
import pytest
import torch

from gp_rl import RewardModel, Trainer, UserError
from gp_rl.pg import abridging
from gp_rl.reward_model import recipe
from gp_rl.runs import blocks
from gp_rl.runs.checkpoint import read_checkpoint
from gp_rl.runs.folder import RunFolder
from tests.toys import Counted, Homing, homing_reward, parameters, small_trainer

pytestmark = pytest.mark.brief_fits


@pytest.fixture(autouse=True)
def as_if_large(monkeypatch):
    monkeypatch.setattr(blocks, "SMALL_CHECKPOINT", 0)
    monkeypatch.setattr(abridging, "LARGE_BATCH", 0)
    monkeypatch.setattr(recipe, "SHORT", 0)


def test_a_grown_tensor_writes_only_its_end_and_comes_back_whole(tmp_path):
    rows, stamps = torch.randn(700, 500).double(), []
    for count in (600, 700):
        left, needed = blocks.set_aside({"rows": rows[:count], "few": rows[0]}, tmp_path)
        blocks.drop_all_but(needed, tmp_path)
        stamps.append({(p.name, p.stat().st_mtime_ns) for p in (tmp_path / "blocks").iterdir()})
    assert (len(stamps[1]), len(stamps[1] - stamps[0])) == (3, 1)
    assert "rows" not in left and blocks.brought_back(left, tmp_path)["rows"].equal(rows)


def test_a_run_resumes_as_if_unbroken_without_its_best_batch(tmp_path):
    def log(trainer):
        return [row | {"seconds": 0} for row in trainer.metrics]

    settings = {"planned_iterations": 7, "rank": 8, "policy_rate": 0.02}
    unbroken, first = (small_trainer(out=out, **settings) for out in (None, tmp_path))
    unbroken.learn(7), first.learn(5)
    assert read_checkpoint(RunFolder(tmp_path))["method"]["best"][abridging.AGAIN]
    assert Trainer.load(tmp_path).best == first.best
    resumed = Trainer.load(tmp_path, Homing)
    resumed.ask()
    for mine, theirs in zip(
        *(t.estimator.champion.episodes for t in (first, resumed)), strict=True
    ):
        assert mine.equal(theirs)
    resumed = Trainer.load(tmp_path, Homing).resume()
    assert log(resumed) == log(unbroken)
    assert parameters(resumed).equal(parameters(unbroken))

    next((tmp_path / "blocks").iterdir()).write_bytes(b"other")
    with pytest.raises(UserError, match=r"is damaged.*blocks/\w+ is missing or has changed"):
        RewardModel.load(tmp_path)


@pytest.mark.parametrize("method", ["posterior", "kq-reward"])
def test_paid_episodes_stand_where_the_batch_comes_out_otherwise(method, tmp_path):
    asked = small_trainer(method=method, reward=Counted(homing_reward), out=tmp_path).ask()
    reward = Counted(homing_reward)
    trainer = Trainer.load(tmp_path, lambda: Homing(offset=5.0), reward).learn(1)
    batch = {episode.id: episode for episode in trainer.last_episodes}
    assert reward.calls == [episode.id for episode in asked] and len(batch) == 12
    np.testing.assert_equal([vars(batch.pop(e.id)) for e in asked], list(map(vars, asked)))
    assert all(episode.observations.mean() > 2 for episode in batch.values())


def test_a_reader_tries_again_if_a_trainer_has_just_dropped_a_block(tmp_path, monkeypatch):
    trainer, read = small_trainer(out=tmp_path, rank=8).learn(1), blocks.brought_back

    def overtaken(tensors, run):
        trainer.learn(2 - len(trainer.metrics))
        return read(tensors, run)

    monkeypatch.setattr(blocks, "brought_back", overtaken)
    assert read_checkpoint(RunFolder(tmp_path))["iterations"] == 2
