"""The loop of train, ask, tell and resume."""

import csv
import io
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from PIL import Image

from gp_rl import OnlineREPS, Trainer
from tests.cli.test_main import TRAIN
from tests.toys import Homing


def requests(cli, command="ask a"):
    return list(csv.DictReader(io.StringIO(cli(command).out)))


def test_sheets_filled_from_the_files_alone_give_the_run_of_a_function(cli):
    assert "gp-rl ask a > sheet.csv" in cli(f"{TRAIN} --reward external --out a").out
    while rows := requests(cli):
        assert list(rows[0]) == ["id", "file", "score"]
        for left, row in zip((1, 0), rows, strict=True):
            with np.load(row["file"]) as episode:
                assert (episode["actions"].shape, episode["terminated"]) == ((5, 1), False)
                score = float(episode["observations"][-1, 0])
            Path("sheet.csv").write_text(f"id;score\n{row['id']};{repr(score).replace('.', ',')}")
            assert cli("tell a sheet.csv").out.startswith(f"1 recorded, {left} still open")
            printed = cli("resume a").out
            assert not left or "Waiting for 1 score." in printed
    assert "Best policy" in printed
    settings = {"episodes": 6, "paid": 2, "horizon": 5}
    direct = Trainer("Pendulum-v1", lambda e: e.observations[-1, 0], **settings).learn(2)
    assert Trainer.load("a").evaluate(2).tolist() == direct.evaluate(2).tolist()


def test_resume_finds_the_runs_own_reward_and_can_add_iterations(cli):
    cli(f"{TRAIN} --reward my_rewards:calm --out a")
    cli("resume a")
    assert len(sys.modules["my_rewards"].calls) == 4
    assert "iteration 3/3" in cli("resume a --more 1").out
    assert len(sys.modules["my_rewards"].calls) == 6
    assert "iteration 4/4" in cli("resume a --more 1 --workers 2").out
    assert (len(sys.modules["my_rewards"].calls), len(Trainer.load("a").ledger.ids("done"))) == (
        6,
        8,
    )


def test_resume_of_reps(cli):
    OnlineREPS("toy", out="a").learn(12, lambda metrics: metrics["rollout"] < 10)
    assert "rollout 12/12" in cli("resume a").out
    assert "asks for no scores" in cli("ask a", code=2).err
    assert OnlineREPS.load("a").evaluate(1) == OnlineREPS("toy").learn(12).evaluate(1)


def test_a_method_that_needs_step_rewards_takes_no_sheet(cli):
    assert "cannot use" in cli(f"{TRAIN} --reward external --method kq-reward", code=2).err


class Drawn(Homing):
    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012

    def __init__(self, render_mode=None, drift=0.0):
        super().__init__(offset=drift if render_mode else 0.0)
        self.render_mode = render_mode

    def render(self):
        return np.full((4, 4, 3), 20 * self.left, np.uint8)


@pytest.mark.parametrize("drift", [0.0, 1.0])
def test_a_video_shows_the_very_episode_or_is_refused(cli, monkeypatch, drift):
    spec = gym.envs.registration.EnvSpec("Drawn-v0", Drawn, kwargs={"drift": drift})
    monkeypatch.setitem(gym.registry, spec.id, spec)
    cli("train Drawn-v0 --episodes 6 --paid 2 --reward external --out a")
    if drift:
        assert "goes another way at step 0" in cli("ask a --video", code=2).err
        return
    for row in requests(cli, "ask a --video"):
        with Image.open(Path(row["file"]).with_suffix(".gif")) as video, np.load(row["file"]) as e:
            assert video.n_frames == len(e["observations"])
            assert video.convert("L").getpixel((0, 0)) == 20 * len(e["actions"])
