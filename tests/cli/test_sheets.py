"""The loop of train, ask, tell and resume."""

import csv
import io
import os
import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import openpyxl
import pytest
from PIL import Image

from gp_rl import OnlineREPS, Trainer
from tests.cli.test_main import TRAIN
from tests.toys import Homing

pytestmark = pytest.mark.brief_fits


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


def filled(cli, run, *scores):
    header, *rows = cli(f"ask {run}").out.splitlines()
    lines = [header, *(f"{row}{score}" for row, score in zip(rows, scores, strict=True))]
    Path("sheet.csv").write_text("\n".join(lines), "utf-8")


def test_tell_shows_how_many_scores_it_took_and_their_range(cli):
    cli(f"{TRAIN} --reward external --paid 4 --out a")
    filled(cli, "a", 2500.125, "failed", "85%", "")
    printed = cli("tell a sheet.csv").out
    assert (
        printed == "3 recorded, 1 still open.\n  score: lowest 0.85, highest 2500.125, 1 failed\n"
    )


def test_a_sheet_is_for_its_own_run_wherever_that_moves(cli):
    for run in "ab":
        cli(f"{TRAIN} --reward external --out {run}")
    filled(cli, "a", 1, 2)
    assert "a file of another run" in cli("tell b sheet.csv", 2).err
    Path("a").rename("c")
    assert "a file of another run" in cli("tell b sheet.csv", 2).err
    cli(f"{TRAIN} --reward external --out a")
    assert "a file of another run" in cli("tell a sheet.csv", 2).err
    assert len(requests(cli, "ask b")) == 2
    assert "2 recorded" in cli("tell c sheet.csv").out


def test_a_workbook_goes_out_and_comes_back_and_untold_scores_are_not_overwritten(cli):
    cli(f"{TRAIN} --reward external --out größe")
    cli(ask := "ask größe --out new/=sheet.xlsx")
    workbook = openpyxl.load_workbook("new/=sheet.xlsx")
    assert list(workbook.active.values)[1][:2] == tuple(requests(cli, "ask größe")[0].values())[:2]
    workbook.active["C2"], workbook.active["C3"] = 1.234, 0.5
    workbook.save("new/=sheet.xlsx")
    assert "scores that are not recorded" in cli(ask, 2).err
    assert "left as it is" in cli("ask größe --out my_rewards.py", 2).err
    assert "2 recorded, 0 still open" in cli("tell größe new/=sheet.xlsx").out
    cli("resume größe")
    assert "2 open" in cli(ask).out
    cli("ask größe --out sheet.txt")
    assert Path("sheet.txt").read_text("utf-8-sig") == cli("ask größe").out


@pytest.mark.parametrize("change", ["worksheet", "column", "title", "comment"])
def test_ask_overwrites_nothing_of_the_users(cli, change):
    cli(f"{TRAIN} --reward external --out a")
    cli("ask a --out sheet.xlsx")
    sheet = (workbook := openpyxl.load_workbook("sheet.xlsx")).active
    if change == "title":
        sheet.insert_rows(1)
    sheet = workbook.create_sheet() if change == "worksheet" else sheet
    sheet[{"column": "D2", "comment": "B9"}.get(change, "A1")] = "mine"
    workbook.save("sheet.xlsx")
    assert "of your own" in cli("ask a --out sheet.xlsx", 2).err


def test_ask_writes_through_a_link_and_into_a_pipe(cli):
    cli(f"{TRAIN} --reward external --out a")
    Path("link.csv").symlink_to("target.csv")
    os.mkfifo("pipe")
    reader = os.open("pipe", os.O_RDONLY | os.O_NONBLOCK)
    cli("ask a --out link.csv"), cli("ask a --out pipe")
    assert os.read(reader, 9999).decode() == Path("target.csv").read_text() == cli("ask a").out
    os.close(reader)


def test_ask_prints_any_path_in_any_locale_and_is_silent_when_its_reader_leaves(cli):
    cli(f"{TRAIN} --reward external --out 実験")
    command = [Path(sys.executable).with_name("gp-rl"), "ask", "実験"]
    printed = subprocess.check_output(command, env=os.environ | {"PYTHONIOENCODING": "cp1252"})
    assert "実験" in printed.decode()
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert process.stderr.read() == b""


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
