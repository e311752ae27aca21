"""A checkpoint's fields are a format: the manual lists them, and the code's attributes are free."""

import gc
import re
import weakref
from pathlib import Path

import pytest
import torch
from gymnasium import spaces

from gp_rl import Trainer, UserError
from gp_rl.gp.episode.terms import TERMS
from gp_rl.pg.methods.pacing import Pacer
from gp_rl.runs.checkpoint import CHECKPOINT, read_checkpoint
from gp_rl.runs.folder import RunFolder
from gp_rl.runs.tree import flatten
from tests.gp.test_own_parts import Late
from tests.toys import AnySpaces, Homing, small_trainer

pytestmark = pytest.mark.brief_fits

MANUAL = (Path(__file__).parents[2] / "docs" / "runs.md").read_text("utf-8")


def rewrite(run, change):
    change(fields := read_checkpoint(folder := RunFolder(run)))
    count = torch.tensor(fields.pop("iterations"))
    folder.save_policy(flatten(fields) | {"iterations": count}, CHECKPOINT)


@pytest.mark.parametrize("method", ["posterior", "kq-reward"])
def test_the_manual_names_every_field(method, tmp_path):
    small_trainer(out=tmp_path, method=method).learn(1)
    fields = read_checkpoint(RunFolder(tmp_path))
    section = MANUAL.partition("## The checkpoint")[2].partition("\n## ")[0]
    names = {*fields, *fields["method"], *(fields["reward_model"] or ())}
    assert names <= set(re.findall(r"`(\w+)`", section))
    assert "/policy/module/network.0.weight" in RunFolder(tmp_path).policy(CHECKPOINT)


@pytest.mark.parametrize("change", ["a term", "an attribute", "another fit"])
def test_a_stored_run_goes_on_whole_after_the_code_has_changed(change, tmp_path, monkeypatch):
    trainer = small_trainer(reward="external", out=tmp_path, planned_iterations=3)
    for episode in trainer.ask():
        trainer.tell(episode.id, episode.actions.sum())
    waiting, log = [episode.id for episode in trainer.ask()], list(trainer.metrics)
    if change == "a term":
        for module in ("gp.episode.model", "reward_model.recipe"):
            monkeypatch.setattr(f"gp_rl.{module}.TERMS", (*TERMS, Late))
    elif change == "an attribute":
        monkeypatch.setattr(Pacer, "__init__", lambda self: vars(self).update(mood=1))
    else:
        rewrite(tmp_path, lambda fields: fields["reward_model"].update(fit={"version": 0}))
    loaded = Trainer.load(tmp_path, Homing)
    assert [episode.id for episode in loaded.ask()] == waiting
    for episode in loaded.ask():
        loaded.tell(episode.id, episode.actions.sum())
    *earlier, last = loaded.learn(1).metrics
    assert earlier == log
    assert ("late" in last["parts"]) == (change == "a term")
    assert len(last["predictions"]) == 4
    assert len(loaded.reward_model.taken) == 8


def test_a_newer_checkpoint_is_refused_by_its_version(tmp_path):
    small_trainer(out=tmp_path).learn(1)
    rewrite(tmp_path, lambda fields: fields.update(version=4))
    with pytest.raises(UserError, match="has version 4"):
        Trainer.load(tmp_path)


def test_a_folder_of_format_1_keeps_its_flat_network_for_images(tmp_path):
    def images():
        return AnySpaces(spaces.Box(0, 1, (16, 16)), spaces.Discrete(2))

    small_trainer(images, method="full", convolutions=False, out=tmp_path).learn(1)
    text = (config := tmp_path / "config.json").read_text()
    old = text.replace('"format_version": 2', '"format_version": 1').replace(
        '"convolutions": false,', ""
    )
    config.write_text(old)
    for count in (2, 3):
        assert len(Trainer.load(tmp_path, images).learn(1).metrics) == count


def test_flattening_keeps_no_tensor_alive():
    alive = weakref.ref((tree := {"features": [torch.zeros(3)]})["features"][0].untyped_storage())
    gc.disable()
    try:
        assert len(flatten(tree)) == 2 and alive() is not None
        tree.clear()
        assert alive() is None
    finally:
        gc.enable()
