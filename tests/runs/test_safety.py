"""Run folders that were sent, cut short, copied or held open."""

import os
import shutil
import sqlite3
import subprocess
import sys
from pathlib import Path

import pytest

from gp_rl import OfflineStudy, OnlineREPS, Trainer, UserError
from tests.toys import Homing, homing_reward, logged, plain_gp, position, small_trainer

pytestmark = pytest.mark.brief_fits

ROOT = Path(__file__).parents[2]
GP_RL = Path(sys.executable).with_name("gp-rl")
TRAP = "open({!r}, 'a').write(__name__ + ' ')\nfrom tests.toys import Homing, homing_reward\n"


@pytest.fixture
def sent(tmp_path):
    """A folder whose config names a module in it, beside others that libraries look for."""
    named = {"env": "tests.toys:Homing", "reward": "tests.toys:homing_reward"}
    small_trainer(out=(run := tmp_path / "sent"), **named).learn(1)
    for name in ("task", "__init__", "mujoco", "sympy", "openpyxl", "pickle"):
        (run / f"{name}.py").write_text(TRAP.format(str(tmp_path / "imported")))
    yield run
    assert not (tmp_path / "imported").exists()


def name_module(run, module):
    config = run / "config.json"
    config.write_text(config.read_text().replace("tests.toys", module))


def command(folder, *words):
    env = os.environ | {"PYTHONPATH": str(ROOT)}
    return subprocess.run(words, cwd=folder, env=env, capture_output=True, text=True)


@pytest.mark.parametrize(("module", "inside"), [("task", True), ("sent.task", False)])
def test_eval_imports_nothing_from_the_folder(sent, module, inside):
    name_module(sent, module)
    result = command(sent if inside else sent.parent, GP_RL, "eval", sent)
    assert result.returncode == 2 and "is in a run folder" in result.stderr


def test_nor_do_load_predict_and_export_which_need_no_module(sent):
    name_module(sent, "task")
    script = (
        "import os, sys; from gp_rl import Trainer; os.chdir(sys.argv[1]); run = Trainer.load('.');"
        "run.predict([0, 0]); run.export('../p.pt2'); print(run.best.iteration);"
        "run.evaluate()"
    )
    result = command(sent.parent, sys.executable, "-c", script, sent)
    assert result.stdout == "1\n" and "is in a run folder" in result.stderr


def test_nor_does_a_new_run_that_is_started_in_it(sent):
    result = command(sent, GP_RL, "train", "task:Homing", "--payments-from", ".", "--out", "../new")
    assert "is in a run folder" in result.stderr


def test_nor_do_workers(sent):
    result = command(sent, GP_RL, "resume", ".", "--more", "1", "--workers", "1")
    assert "go on from a directory outside it" in result.stderr


def test_a_reps_folder_loads_without_its_environments_module(tmp_path):
    agent = OnlineREPS("tests.toys:Homing", out=tmp_path).learn(10)
    name_module(tmp_path, "nowhere")
    assert (OnlineREPS.load(tmp_path).predict([0, 1])[0] == agent.predict([0, 1])[0]).all()


@pytest.mark.parametrize("survived", [0, 1])
@pytest.mark.parametrize("learner", [small_trainer, OnlineREPS])
def test_a_folder_that_was_cut_short_can_be_used_again(learner, survived, tmp_path, monkeypatch):
    def replace(source, target):
        if target.name == "config.json" and not survived:
            raise KeyboardInterrupt
        os.replace(source, target)  # noqa: PTH105
        if target.name == "config.json":
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "replace", replace)
        learner(Homing, out=tmp_path).learn(2)
    load = Trainer.load if learner is small_trainer else OnlineREPS.load
    if survived:
        assert len(load(tmp_path, Homing).resume().metrics) == 2
        return
    with pytest.raises(UserError, match="start it again"):
        load(tmp_path, Homing)
    learner(Homing, out=tmp_path).learn(2)
    assert len(load(tmp_path, Homing).metrics) == 2


def test_but_not_one_that_has_only_lost_its_config_or_holds_a_studys_ledger(tmp_path):
    small_trainer(reward="external", out=tmp_path / "a").ask()
    OnlineREPS("toy", out=tmp_path / "b").learn(1)
    OfflineStudy(logged(), 4, out=tmp_path / "c" / "ledger.sqlite").score(position)
    for name in "abc":
        (tmp_path / name / "config.json").unlink(missing_ok=True)
        with pytest.raises(UserError, match="already exists"):
            small_trainer(out=tmp_path / name)


def test_a_study_takes_over_the_empty_file_that_a_kill_left(tmp_path):
    (tmp_path / "a").touch()
    assert len(OfflineStudy(logged(), 4, out=tmp_path / "a").ask()) == 4


def test_the_lock_holds_after_the_trainers_own_process_copied_the_folder(tmp_path):
    def back_up(metrics):
        shutil.copytree(tmp_path / "run", tmp_path / "copy")
        second = command(tmp_path, GP_RL, "resume", "run", "--more", "1")
        assert "another trainer is running" in second.stderr

    small_trainer("tests.toys:Homing", out=tmp_path / "run").learn(1, back_up)
    assert len(Trainer.load(tmp_path / "copy").learn(1).metrics) == 2


def test_a_file_that_a_reader_holds_for_a_while_is_replaced_when_it_lets_go(tmp_path, monkeypatch):
    tries = []

    def as_on_windows(source, target):
        tries.append(target)
        if len(tries) % 3:
            raise PermissionError(13, "The process cannot access the file")
        os.replace(source, target)  # noqa: PTH105

    monkeypatch.setattr(Path, "replace", as_on_windows)
    small_trainer(out=tmp_path).learn(1)
    assert len(Trainer.load(tmp_path).metrics) == 1


def test_on_macos_every_write_is_flushed_from_the_drives_cache(tmp_path, monkeypatch):
    fcntl, flushed = pytest.importorskip("fcntl"), set()
    trainer = small_trainer(out=tmp_path).learn(1)
    assert trainer.ledger._column("PRAGMA fullfsync") == [1]
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", "darwin")
        patch.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)
        patch.setattr(fcntl, "fcntl", lambda file, what: flushed.add((os.fstat(file).st_ino, what)))
        trainer.learn(1)
    names = ".", "metrics.jsonl", "checkpoint.safetensors", "proposal.safetensors"
    assert {((tmp_path / name).stat().st_ino, 51) for name in names} <= flushed


def test_sqlite_is_called_as_python_3_15_demands(tmp_path, monkeypatch):
    connect = sqlite3.connect
    monkeypatch.setattr(sqlite3, "connect", lambda path, /, **options: connect(path, **options))
    small_trainer(out=tmp_path).learn(1)
    assert len(Trainer.load(tmp_path, Homing).learn(1).ledger) == 8


@pytest.mark.parametrize("source", ["run", "study"])
def test_payments_come_from_a_ledgers_file_too(source, tmp_path):
    earlier = small_trainer(reward=homing_reward, out=tmp_path / "run").learn(1)
    OfflineStudy(earlier.last_episodes, 4, out=tmp_path / "paid.db").score(homing_reward)
    path = tmp_path / ("run/ledger.sqlite" if source == "run" else "paid.db")
    heir = small_trainer(reward=homing_reward, payments_from=str(path)).learn(1)
    assert (len(plain_gp(heir).episodes), heir.metrics[0]["paid_episodes"]) == (8, 4)


LOOP = """
from gp_rl.compute.compiled import compiled

@compiled
def double(x):
    return 2 * x
"""
FULL_DISK = (
    "import resource, signal; signal.signal(signal.SIGXFSZ, signal.SIG_IGN);"
    "resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0));"
)


def test_compiled_loops_do_without_a_cache_that_is_empty_or_cannot_be_written(tmp_path):
    (tmp_path / "loop.py").write_text(LOOP)

    def hits(before=""):
        script = f"from loop import *; {before} print(double(4), len(double.stats.cache_hits))"
        result = command(tmp_path, sys.executable, "-c", script)
        assert result.stdout.startswith("8 "), result.stderr
        return int(result.stdout.split()[1])

    assert (hits(FULL_DISK), hits()) == (0, 0)
    for suffix in ("nbc", "nbi"):
        (file,) = tmp_path.glob(f"__pycache__/*.{suffix}")
        file.write_bytes(b"")
        assert hits() == 0
    assert hits() == 1
