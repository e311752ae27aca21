"""`gp-rl reps` with a scorer, and the commands that it shares with `train`."""

import csv
import json
import shlex
import sys
from pathlib import Path

import numpy as np

from gp_rl import OnlineREPS

SMALL = "toy --horizon 8 --min-window 40 --state-points 8 --model-points 8 --rank 8 --out run"


def status(cli):
    return json.loads(cli("status run --json").out)


def test_sheets_status_and_resume(cli):
    printed = cli(f"reps {SMALL} --reward external --feedback pass --budget 5 --rollouts 13").out
    assert "Waiting for 3 scores" in printed and "gp-rl rate run" in printed
    assert "gp-rl rate run" in status(cli)["next"]
    for _ in range(3):
        if status(cli)["state"] == "waiting":
            rows = list(csv.DictReader(cli("ask run").out.splitlines()))
            ends = [np.load(row["file"])["observations"][-1, 0] for row in rows]
            lines = [f"{r['id']},{int(end > 0)}" for r, end in zip(rows, ends, strict=True)]
            Path("sheet.csv").write_text("\n".join(["id,score", *lines]))
            cli("tell run sheet.csv")
            assert status(cli)["next"] == ["gp-rl resume run"]
            cli("resume run")
    found = status(cli)
    assert (found["state"], found["iterations"], found["answered"]) == ("finished", 13, 5)
    assert "predicted return" in cli(found["next"][0].removeprefix("gp-rl")).out
    assert "takes no rounds" in cli("resume run --rounds 2", 2).err
    assert "5 are spent" in cli("resume run --budget 4", 2).err
    assert "Waiting for" in cli("resume run --budget 7 --more 6").out


def test_a_command_runs_only_with_consent(cli, monkeypatch, tmp_path):
    script = "import json, sys; print(json.load(open(sys.argv[1]))['observations'][-1][0])"
    solver = shlex.quote(shlex.join([sys.executable, "-c", script]) + " {json}")
    assert "Paid for 3" in cli(f"reps {SMALL} --command {solver} --budget 3 --rollouts 10").out
    assert len(list(Path("run/calls").iterdir())) == 3
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "receiver"))
    assert status(cli)["needs_trust"]
    assert "--trust" in cli("resume run --budget 4", 2).err
    assert "Paid for 4" in cli("resume run --budget 4 --trust").out


def test_a_rig_takes_a_sheet_in_while_it_runs(cli):
    agent = OnlineREPS(
        "toy", reward="external", budget=3, out="run", random_rollouts=3, horizon=20, rank=8
    )

    def go_on(steps):
        for _ in range(steps):
            action, _ = agent.predict([0.0], deterministic=False)
            agent.update([0.0], action, None, action)

    go_on(65)
    ids = [row["id"] for row in status(cli)["open"]]
    Path("sheet.csv").write_text("id,score\n" + "".join(f"{n},{k}\n" for k, n in enumerate(ids)))
    assert "3 recorded, 0 still open. The rig" in cli("tell run sheet.csv").out
    assert "through `update`" in cli("resume run", 2).err and agent.solution is None
    go_on(15)
    assert agent.solution and status(cli)["answered"] == 3


def test_a_run_with_a_reward_at_every_step_asks_for_nothing(cli):
    cli("reps toy --rollouts 1 --out run")
    assert "asks for no scores" in cli("ask run", 2).err
    assert "calls no function" in cli("resume run --budget 4", 2).err
