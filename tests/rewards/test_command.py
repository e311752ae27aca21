"""A program as the scorer."""

import json
import shlex
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from gp_rl import Command, Episode, Pair, UserError
from gp_rl.rewards.command import KEPT
from gp_rl.rewards.config import Scoring
from gp_rl.rewards.scoring import Scorer
from tests.rewards.rewards import survivors
from tests.rewards.test_scoring import ledger_of, outcomes

PYTHON = shlex.quote(sys.executable)
EPISODE = Episode("a", np.arange(3.0)[:, None], np.array([[1.5], [2.0]]), True, "$(touch x); y")


@pytest.fixture(autouse=True)
def in_an_awkward_folder(tmp_path, monkeypatch):
    (tmp_path / "my work; $HOME").mkdir()
    monkeypatch.chdir(tmp_path / "my work; $HOME")


def script(text, arguments="{json}"):
    Path("solve.sh").write_text(text)
    return Command(f"sh solve.sh {arguments}", calls=Path("calls").absolute())


def test_the_episode_comes_in_either_file_and_the_last_line_is_the_result():
    command = script(
        'echo 1; test -s "$1" -a -s "${2#*=}" && printf "2.5\\r\\n\\n"', "{file} -j={json}"
    )
    assert command(EPISODE) == 2.5
    with np.load("calls/a/episode.npz") as archive:
        assert archive["actions"].tolist() == [[1.5], [2.0]] and archive["text"] == EPISODE.text
    assert json.loads(Path("calls/a/episode.json").read_text()) == {
        "id": "a",
        "observations": [[0], [1], [2]],
        "actions": [[1.5], [2.0]],
        "terminated": True,
        "text": EPISODE.text,
    }
    assert script("""echo '{"lift": 1, "drag": null}'""")(EPISODE) == {"lift": 1, "drag": None}
    assert Path("calls/a/stdout.txt").read_bytes() == b"1\n2.5\r\n\n"  # a second call has its own
    assert script('cat "$1"')(Pair("p", (EPISODE, EPISODE))).keys() == {"id", "first", "second"}


def test_relative_paths_mean_what_they_did_and_output_stays_in_the_calls_folder():
    Path("mesh").mkdir()
    for name, number in ("mesh/wing", 1), ("case.txt", 2), ("deck", 4):
        Path(name).write_text(str(number))
    text = 'echo $(($(cat "$1") + $(cat "${2#*=}") + $(cat "$3") + $(cat "$4/wing"))) | tee "$5"'
    assert script(text, "mesh/wing --case=case.txt deck mesh out.txt {json}")(EPISODE) == 8
    assert Path("calls/a/out.txt").exists() and not Path("out.txt").exists()
    Path("solver").write_text("#!/bin/sh\necho 3")
    Path("solver").chmod(0o755)
    assert Command("./solver {file}")(EPISODE) == 3
    Path("mine.py").write_text("print(5)")
    assert Command(f"{PYTHON} -m mine {{file}}")(EPISODE) == 5


def test_no_shell_reads_the_arguments():
    assert script('echo "$1"', "'$(touch x); *' {json}")(EPISODE) == "$(touch x); *"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("echo 1; seq 9999 >&2; echo diverged >&2; exit 3", "exit code 3: .* 9999 diverged$"),
        ("echo 1; kill -9 $$", "signal 9"),
        ("true", "no output"),
    ],
)
def test_a_failure_quotes_the_end_of_stderr(text, message):
    with pytest.raises(UserError, match=message) as caught:
        script(text)(EPISODE)
    assert len(str(caught.value)) < 600


def test_of_long_output_both_ends_are_kept():
    assert script("seq 400000")(EPISODE) == 400000
    kept, whole = (
        Path("calls/a/stdout.txt").read_text(),
        sum(len(f"{n}\n") for n in range(1, 400001)),
    )
    assert kept.startswith("1\n2\n") and kept.endswith("\n400000\n") and len(kept) < 2 * KEPT + 50
    assert f"[{whole - 2 * KEPT:,} bytes left out]" in kept


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("sh solve.sh", "needs {file} or {json}"),
        ("cat {json} | tail", "without a shell"),
        ("cat {json} >out", "without a shell"),
        ("cat '{json}", "cannot read the command"),
        ("no-such-solver {file}", "was not found"),
        ("./solve.sh {file}", "is not executable"),
    ],
)
def test_a_command_that_cannot_work_is_refused_before_it_is_paid(text, message):
    script("")
    with pytest.raises(UserError, match=message):
        Command(text).check()


@pytest.mark.filterwarnings("ignore:recorded as failed")
def test_workers_end_an_overdue_call_with_its_children():
    command = script('grep -q hang "$1" || exec echo 4; sleep 60 & echo $$ $! >pids; echo on; wait')
    with closing(Scorer(command, Scoring(2, timeout=1.5), None)) as scorer:
        scorer.pay(ledger := ledger_of(["a", "hang", "b"]))
    a, hung, b = outcomes(ledger)
    assert (a, b) == (4, 4) and "no result after 1.5 seconds" in hung
    assert not survivors(Path("calls/hang/pids"))
    assert Path("calls/hang/stdout.txt").read_text() == "on\n"


def test_a_last_line_that_is_no_score_stops_the_run_and_is_kept():
    with pytest.raises(UserError, match=r"last line of output was 'Done\.'"):
        Scorer(script("echo 0.7; echo Done."), Scoring(), None).pay(ledger := ledger_of("ab"))
    assert (ledger.returned("a"), ledger.ids("open")) == ("'Done.'", ["b"])
