import json
import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from gp_rl import Episode, UserError
from gp_rl.rewards.config import Scoring
from gp_rl.rewards.ledger import Ledger
from gp_rl.rewards.scoring import Scorer
from tests.rewards.rewards import scripted

ROOT = Path(__file__).parents[2]
pytestmark = pytest.mark.filterwarnings("ignore:recorded as failed")


def ledger_of(names):
    ledger = Ledger.in_memory()
    ledger.request([Episode(n, np.zeros(3), np.full(2, i), False) for i, n in enumerate(names)], 1)
    return ledger


def pay(names, config):
    with closing(Scorer(scripted, config, None)) as scorer:
        scorer.pay(ledger := ledger_of(names))
    return ledger


def outcomes(ledger):
    return [
        score if reason is None else reason
        for score, reason in ledger._rows("SELECT score, reason FROM ledger ORDER BY position")
    ]


def test_a_worker_that_exits_hangs_or_raises_fails_its_own_request_alone(tmp_path):
    names = ["a", f"exit {tmp_path / 'calls'}", "hang", "b", "raise", "c"]
    a, died, hung, b, raised, c = outcomes(pay(names, Scoring(2, timeout=2, retries=1)))
    assert (a, b, c) == (0, 12, 20)
    assert died.endswith("its worker process died")
    assert hung.endswith("no result after 2 seconds")
    assert raised.endswith("KeyError: 'mesh'")
    assert len(set((tmp_path / "calls").read_text().split())) == 2


def test_workers_do_not_outlive_a_trainer_that_is_killed(tmp_path):
    note = tmp_path / "pid"
    script = f"from tests.rewards.test_scoring import *; pay([{f'hang {note}'!r}], Scoring(1))"
    with subprocess.Popen([sys.executable, "-c", script], cwd=ROOT, stdout=subprocess.PIPE) as run:
        while not note.exists():
            assert run.poll() is None
            time.sleep(0.05)
        run.kill()
        assert run.communicate(timeout=30)[0] == b""  # the pipe closes once the worker has gone


def test_on_a_users_executor_an_overdue_call_fails_and_its_late_score_is_kept():
    release, ledger = threading.Event(), ledger_of(["slow", "queued"])

    def reward(episode):
        assert episode.id != "slow" or release.wait(60)
        return 7

    with ThreadPoolExecutor(2) as pool:
        Scorer(reward, Scoring(timeout=0.5), pool).pay(ledger)
        assert "no result after 0.5 seconds" in ledger.reason("slow")
        release.set()
    assert outcomes(ledger) == [7, 7]


def test_a_result_is_stored_while_the_trainer_is_busy_and_does_not_undo_a_later_correction():
    release, ledger = threading.Event(), ledger_of(["slow"])
    with ThreadPoolExecutor(1) as pool:
        scorer = Scorer(lambda episode: 7 * release.wait(60), Scoring(), pool)
        scorer.pay(ledger, left_open=1)
        assert ledger.state("slow") == "open"
        release.set()
    assert outcomes(ledger) == [7]
    ledger.tell("slow", 8, correct=True)
    scorer.pay(ledger)
    assert outcomes(ledger) == [8]


def test_a_run_of_failures_stops_the_calls_but_keeps_those_under_way():
    ledger, stopped = ledger_of(["slow", "x", "y", "z", *"abcdefgh"]), threading.Event()

    def reward(episode):
        if episode.id in "xy":
            return None
        stopped.wait(1)
        return 7

    with ThreadPoolExecutor(2) as pool, pytest.raises(UserError, match="2 episodes in a row"):
        Scorer(reward, Scoring(max_failures=2), pool).pay(ledger)
    assert "slow" in ledger.ids("done")
    assert {"x", "y", "h"} <= set(ledger.ids("open"))


def test_a_score_that_cannot_be_stored_is_in_the_error():
    ledger = ledger_of(["a"])
    ledger._rows("PRAGMA query_only = ON")
    with pytest.raises(OSError, match=r"a scored 2\.5, not yet recorded"):
        Scorer(lambda episode: 2.5, Scoring(), None).pay(ledger)


def test_on_a_real_ray_instance(tmp_path):
    # Without this file, Ray asks cloud metadata services who it runs on, statistics off or not.
    (tmp_path / "ray_bootstrap_config.yaml").write_text("{}")
    quiet = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}  # loopback
    calls, found = tmp_path / "calls", tmp_path / "found"
    subprocess.run(
        [sys.executable, "-m", "tests.rewards.on_ray", calls, found, tmp_path / "run"],
        cwd=ROOT,
        env={**os.environ, **quiet, "HOME": str(tmp_path)},
        check=True,
        timeout=180,
    )
    a, died, raised, b, hung = json.loads(found.read_text())
    assert (a, b) == (0, 12)
    assert "WorkerCrashedError" in died
    assert len(calls.read_text().split()) == 1
    assert raised.endswith("KeyError: 'mesh'")
    assert hung.endswith("no result after 1 seconds")
    assert len(Ledger.open(tmp_path / "run" / "ledger.sqlite").ids("done")) == 4
