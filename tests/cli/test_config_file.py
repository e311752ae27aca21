"""--config"""

import json
from dataclasses import fields
from pathlib import Path

import pytest

from gp_rl.cli.arguments import CONFIGURED, make_parser
from gp_rl.cli.config_file import with_file

STRANDS = """
env = "sequence"
reward = "external"
out = "run"
budget = 12
rounds = 2
iterations = 6
selector = "variance"
hidden = [8, 8]
scale-observations = false
combine = { yield = 1, cost = -0.5 }
limits = { cost = [-inf, 3] }

[env_options]
alphabet = "ACGU"
length = 5
"""


def read(content, *flags):
    Path("run.toml").write_bytes(content if isinstance(content, bytes) else content.encode())
    arguments = vars(make_parser().parse_args(["train", "--config", "run.toml", *flags]))
    return with_file(arguments, CONFIGURED[arguments.pop("name")])


def test_a_run_has_the_files_settings_with_the_flags_on_top(cli):
    Path("run.toml").write_text(STRANDS)
    cli("train --config run.toml --budget 8 --env-option length=3 --limit 'yield>=1'")
    settings = json.loads(Path("run/config.json").read_text())["settings"]
    expected = {"budget": 8, "rounds": 2, "planned_iterations": 6, "hidden": [8, 8]}
    expected |= {"scale_observations": False, "limits": {"cost": [None, 3], "yield": [1, None]}}
    assert {name: settings[name] for name in expected} == expected
    header, *rows = (line.split(",") for line in cli("ask run").out.splitlines())
    assert header == ["id", "file", "design", "score:yield", "score:cost"]
    assert [len(row[2]) for row in rows] == [3] * 4


def test_it_takes_every_setting(cli):
    entries = [entry for group in CONFIGURED["train"] for entry in fields(group)]
    values = {e.name: e.default for e in entries if e.default is not None}
    values |= {e.name: 2 for e in entries if e.default is None}
    values |= {"selector": "random", "executor": "ray", "instructions": "Look."}
    found = read(
        "".join(f"{n} = {json.dumps(v)}\n" for n, v in (values | {"limits": "a<1"}).items())
    )
    assert found == values | {"limits": {"a": (None, 1)}}


def test_a_scorer_among_the_flags_replaces_the_files(cli):
    assert read('command = "a {file}"', "--reward", "external") == {"reward": "external"}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_file_from_windows_reads_the_same(encoding, cli):
    text = STRANDS.replace('"run"', '"größe"')
    assert read(text.replace("\n", "\r\n").encode(encoding)) == read(text)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("budgte = 3", "unknown key 'budgte' (the nearest is 'budget')"),
        ("[train]\nbudget = 3", "settings stand at the top"),
        ("[combine]\nlift = 1\nbudget = 3", "budget stands below [combine]"),
        ("iterations = 3\nplanned_iterations = 4", "given twice"),
        ('budget = "many"', "budget must be a whole number"),
        ("out = 3", "out must be text"),
        ("budget: 3", "line 1"),
    ],
)
def test_a_mistake_is_named_and_nothing_is_made(content, message, cli):
    Path("run.toml").write_text(content)
    error = cli("train toy --config run.toml", 2).err
    assert "run.toml: " in error and message in error
    assert not Path("runs").exists()


def test_reps_takes_one_too(cli):
    Path("run.toml").write_text('task = "toy"\nrollouts = 2\nepsilon = 0.5\nout = "run"')
    cli("reps --config run.toml")
    assert json.loads(Path("run/config.json").read_text())["settings"]["epsilon"] == 0.5
    assert "finished, after 2 of 2" in cli("status run").out
