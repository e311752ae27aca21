import shlex
import sys
from pathlib import Path

import pytest

from gp_rl.cli.main import main

REWARDS = """
calls = []

def calm(episode):
    calls.append(episode.id)
    return -episode.observations[1:, 2] ** 2

def short(episode):
    return [0.0, 0.0]

def broken(episode):
    raise RuntimeError("two\\nlines")
"""


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("my_rewards.py").write_text(REWARDS)

    def run(command, code=0):
        assert main(shlex.split(command)) == code
        return capsys.readouterr()

    yield run
    sys.modules.pop("my_rewards", None)
