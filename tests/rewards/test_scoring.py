import json
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
import warnings
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import closing
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from gp_rl import Episode, UserError
from gp_rl.rewards.config import Scoring
from gp_rl.rewards.ledger import Ledger
from gp_rl.rewards.scoring import Scorer
from tests.rewards.rewards import scripted, survivors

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
    assert "KeyError: 'mesh' (rewards.py:" in raised
    assert len(set((tmp_path / "calls").read_text().split())) == 2


def test_what_cannot_be_pickled_comes_back_from_a_worker_all_the_same():
    ledger = ledger_of(["grad", "odd", "lock", "never"])
    with closing(Scorer(scripted, Scoring(1), None)) as scorer, pytest.raises(UserError):
        scorer.pay(ledger)
    number, raised, wrong, never = outcomes(ledger)
    assert (number, never) == (0.75, None)
    assert "SolverError: the mesh has hole 7" in raised
    assert "(0.73, <unlocked _thread.lock" in wrong


def test_a_time_out_ends_every_program_of_the_call_before_its_retry(tmp_path):
    note = tmp_path / "pids"
    (reason,) = outcomes(pay([f"solver {note}"], Scoring(1, timeout=2, retries=1)))
    assert reason.endswith("no result after 2 seconds")
    assert (len(note.read_text().split()), survivors(note)) == (8, [])
    assert not note.with_suffix(".finished").exists()  # they were ended, not waited for


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_workers_and_their_programs_do_not_outlive_a_trainer(stop, tmp_path):
    (note := tmp_path / "pids").touch()
    script = f"""
from tests.rewards.test_scoring import *
signal.signal(signal.SIGINT, signal.default_int_handler)
pay(['solver {note}'], Scoring(1))
"""
    with subprocess.Popen([sys.executable, "-c", script], cwd=ROOT, stdout=subprocess.PIPE) as run:
        while len(note.read_text().split()) < 4:
            assert run.poll() is None
            time.sleep(0.05)
        run.send_signal(stop)
        assert run.communicate(timeout=30)[0] == b""  # the pipe closes once all have gone
    assert survivors(note) in ([], [int(note.read_text().split()[0])])  # the worker may be exiting


def test_a_worker_that_cannot_start_costs_nothing(monkeypatch):
    def reward(episode):
        return 1

    reward.__module__, reward.__qualname__ = "only_here", "reward"
    monkeypatch.setitem(sys.modules, "only_here", SimpleNamespace(reward=reward))
    ledger = ledger_of("ab")
    with (
        closing(Scorer(reward, Scoring(1), None)) as scorer,
        pytest.raises(UserError, match="start"),
    ):
        scorer.pay(ledger)
    assert (ledger.ids("open"), ledger.spent()) == (["a", "b"], 2)


@pytest.mark.parametrize("workers", [0, 4])
def test_time_in_the_queue_of_a_users_process_pool_does_not_count(workers, tmp_path):
    ledger = ledger_of([f"nap {tmp_path / name}" for name in "abcd"])
    with (
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool,
        warnings.catch_warnings(action="error"),
    ):
        Scorer(scripted, Scoring(workers, timeout=1.8), pool).pay(ledger)
    assert outcomes(ledger) == [0, 4, 8, 12]


def test_on_a_users_executor_an_overdue_call_fails_and_its_late_score_is_kept():
    release, ledger = threading.Event(), ledger_of(["slow", "queued"])

    def reward(episode):
        assert episode.id != "slow" or release.wait(60)
        return 7

    with ThreadPoolExecutor(2) as pool:
        Scorer(reward, Scoring(timeout=0.5, retries=1), pool).pay(ledger)
        assert "no result after 0.5 seconds" in ledger.reason("slow")
        release.set()
    assert (outcomes(ledger), ledger.spent()) == ([7, 7], 2)  # a retry would have bought it twice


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


@pytest.mark.skipif(not find_spec("ray"), reason="needs Ray")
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
    a, died, raised, b, hung, *queued = json.loads(found.read_text())
    assert (a, b) == (0, 12)
    assert "WorkerCrashedError" in died
    assert len(calls.read_text().split()) == 1
    assert "KeyError: 'mesh' (rewards.py:" in raised
    assert hung.endswith("no result after 1 seconds")
    assert (len((pids := tmp_path / "calls-pids").read_text().split()), survivors(pids)) == (8, [])
    assert queued == [0, 4, 8, 12]
    assert len(Ledger.open(tmp_path / "run" / "ledger.sqlite").ids("done")) == 4
