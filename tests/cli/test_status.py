"""gp-rl status, and the consent that a stored command needs."""

import json
import shutil
from pathlib import Path

import pytest

from gp_rl import Trainer, UserError
from tests.runs.test_released_folders import STORED
from tests.toys import Slider, count_of_g, position, slider_trainer, strand_trainer

pytestmark = [
    pytest.mark.brief_fits,
    pytest.mark.filterwarnings("ignore:recorded as failed", "ignore::gp_rl.errors.Caution"),
]


def status(cli, run="run"):
    return json.loads(cli(f"status {run} --json").out)


def test_it_follows_a_run_in_rounds_and_its_next_command_works(cli):
    plan = {"budget": 8, "rounds": 2, "planned_iterations": 2, "selector": "variance"}
    trainer = strand_trainer(out="run", **plan)
    first, second, *rest = trainer.ask()
    trainer.tell(first.id, 7)
    trainer.tell(second.id, None)
    found = status(cli)
    assert (found["state"], found["spent"], found["budget"], found["round"]) == ("waiting", 4, 8, 1)
    assert [row["id"] for row in found["open"]] == [episode.id for episode in rest]
    assert [row["id"] for row in found["failed"]] == [second.id]
    assert (found["best_paid"]["score"], found["best_paid"]["design"]) == (7, first.text)
    assert found["failed"][0]["reason"] in cli("status run").out
    assert "2 open" in cli(found["next"][0].removeprefix("gp-rl")).out

    while episodes := trainer.ask():
        for episode in episodes:
            trainer.tell(episode.id, count_of_g(episode))
    found = status(cli)
    assert (found["state"], found["next"]) == ("finished", ["gp-rl top run"])
    assert found["best_policy"]["return"] == trainer.best.estimate
    assert found["cautions"] == trainer.cautions

    trainer.tell(first.id, count_of_g(first), correct=True)
    found = status(cli)
    assert (found["best_policy"], found["next"]) == (None, ["gp-rl resume run"])
    cli("resume run")
    assert status(cli)["best_policy"]["return"] == Trainer.load("run").best.estimate


def test_it_works_beside_a_trainer(cli):
    seen = []
    trainer = slider_trainer(
        lambda episode: seen.append(status(cli)) or position(episode),
        out="run",
        planned_iterations=3,
        selector="variance",
    )
    trainer.learn(2)
    assert [(one["state"], one["answered"]) for one in seen] == [("training", n) for n in range(8)]
    found = status(cli)
    assert found["state"] == "stopped"
    assert found["next"] == ["gp_rl.Trainer.load('run', env=..., reward=...).resume()"]
    Trainer.load("run", Slider, position, moved=True).resume()
    assert status(cli)["state"] == "finished"


def test_requests_that_a_broken_solver_left_open_show_why(cli):
    solver = "--command 'sh -c \"echo no licence >&2; exit 2\" {json}' --timeout 60"
    options = "--horizon 3 --episodes 4 --selector variance --max-failures 2"
    cli(f"train toy {options} {solver} --out run", 2)
    printed = cli("status run").out
    assert "6 spent: 0 answered, 0 failed, 4 open, 2 repeated" in printed
    assert printed.count("exit code 2: no licence") == 2


@pytest.mark.parametrize("name", ["posterior", "components", "kq-reward"])
def test_it_reads_a_folder_of_an_earlier_release_and_changes_nothing(name, cli):
    run = shutil.copytree(STORED / name, Path("run"))
    before = {path: path.read_bytes() for path in run.iterdir()}
    assert "9 of 12 spent: 6 answered, 1 failed, 2 open" in cli("status run").out
    assert {path: path.read_bytes() for path in run.iterdir()} == before


def test_a_stored_command_needs_consent_in_a_folder_from_elsewhere(cli, monkeypatch):
    Path("solve.sh").write_text('echo called >> "$2"; cksum < "$1" | cut -c 1-3')
    (calls := Path("calls.txt").absolute()).touch()
    command = "sh solve.sh {json} calls.txt"
    options = "--horizon 3 --episodes 4 --paid 2 --iterations 1 --selector variance"
    monkeypatch.setattr("gp_rl.cli.commands.plot", lambda *_, **__: None)
    cli(f"train toy --command '{command}' {options} --out run")
    cli("resume run --more 1")
    shutil.copytree("run", "sent")
    assert command in cli("resume sent --more 1", 2).err
    with pytest.raises(UserError, match="trust=True"):
        Trainer.load("sent").learn(1)
    for look in "top sent", "eval sent", "status sent":
        cli(look)
    assert calls.read_text().count("called") == 4

    config = json.loads(Path("run/config.json").read_text())
    config["solver"]["command"] += " changed"
    Path("run/config.json").write_text(json.dumps(config))
    assert status(cli)["needs_trust"] and status(cli)["scorer"].endswith("changed")
    assert "--trust" in cli("resume run --more 1", 2).err

    cli("resume sent --more 1 --trust")
    cli("resume sent --more 1 --workers 2 --asynchronous")  # the consent is remembered
    assert calls.read_text().count("called") == len(list(Path("sent/calls").iterdir())) == 8
