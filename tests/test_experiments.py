"""The runner goes on where it stopped, and the manual's tables are those of the stored runs."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


@pytest.fixture
def results(tmp_path):
    shutil.copytree(
        ROOT / "experiments", tmp_path / "experiments", ignore=shutil.ignore_patterns("runs")
    )
    (tmp_path / "docs").mkdir()
    return tmp_path / "experiments" / "results" / "quadrature-reduced.jsonl"


def run(results, *arguments):
    command = [sys.executable, results.parents[1] / "quadrature_paper.py", *arguments]
    return subprocess.run(command, cwd=results.parents[2], capture_output=True, text=True)


def test_the_manual_has_the_tables_that_the_stored_runs_give(results):
    printed = run(results, "reduced", "--minutes", "0").stdout.splitlines()
    assert printed[0].startswith("0 of 168 runs are left")
    panel = "--tasks InvertedDoublePendulum-v4 --algos vpg --methods small --minutes 0"
    printed += run(results, "full", *panel.split()).stdout.splitlines()
    rows = [line for line in printed if line.startswith("| ")]
    pages = (ROOT / "docs" / name for name in ("quadrature-results.md", "claims.md"))
    manual = {line for page in pages for line in page.read_text("utf-8").splitlines()}
    assert rows and set(rows) - manual == set()
    assert len(list(results.parents[2].glob("docs/quadrature-*.png"))) == 3 + 2


def test_only_a_missing_run_is_made_and_none_once_the_time_is_up(results):
    lines = results.read_text().splitlines()
    arm = "InvertedDoublePendulum-v4, vpg: small"
    gone = next(line for line in lines if json.loads(line)["arm"] == arm)
    lines.remove(gone)
    results.write_text("\n".join(lines) + "\n")
    assert (
        "1 runs are left for the same command" in run(results, "reduced", "--minutes", "0").stderr
    )
    assert results.read_text().splitlines() == lines

    assert run(results, "reduced").returncode == 0
    *kept, new = results.read_text().splitlines()
    new, gone = json.loads(new), json.loads(gone)
    assert kept == lines and (new["arm"], new["seed"]) == (arm, gone["seed"])
    assert new["return"][0] == pytest.approx(gone["return"][0], abs=0.2)  # later, rounding tells
