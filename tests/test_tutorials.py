"""The laboratory's and the solver's tutorials, from an empty folder and as they are printed."""

import csv
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import openpyxl
import pytest

from gp_rl.cli.main import main

DOCS = Path(__file__).parents[1] / "docs"
# The shell reads the page's commands. It hands those of gp-rl to this process, which has torch.
RELAY = """set -e
gp-rl() { printf '%q ' "$@" >&$CALLS; echo >&$CALLS; read -r code; return $code; }
"""


@pytest.fixture
def follow(tmp_path, monkeypatch):
    (folder := tmp_path / "empty").mkdir()
    monkeypatch.chdir(folder)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)

    def run(page):
        text = (DOCS / page).read_text("utf-8")
        for name, content in re.findall(r'```\w+ title="(.+?)"\n(.*?)```', text, re.DOTALL):
            Path(name).write_text(content, "utf-8")
        script = "".join(re.findall(r"```sh\n(.*?)```", text, re.DOTALL))
        reader, writer = os.pipe()
        options = {"stdin": subprocess.PIPE, "text": True, "pass_fds": [writer]}
        with subprocess.Popen(
            ["bash", "-c", f"CALLS={writer}; {RELAY}{script}"], **options
        ) as shell:
            os.close(writer)
            with os.fdopen(reader) as calls:
                for call in calls:
                    print(main(shlex.split(call)), file=shell.stdin, flush=True)
        assert shell.returncode == 0

    return run


def rows_of(name):
    return list(csv.DictReader(Path(name).read_text("utf-8-sig").splitlines()))


def test_the_laboratory_ends_with_strands_that_bind_far_better_than_its_first_plate(follow):
    rna = pytest.importorskip("RNA", reason="needs ViennaRNA: pip install viennarna")
    follow("laboratory.md")
    target = re.search(r'TARGET = "(\w+)"', Path("assay.py").read_text())[1]

    def bindings(strands):
        return np.array([-rna.duplexfold(target, strand).energy for strand in strands])

    plates = [[row["design"] for row in rows_of(f"plate{k}.csv")] for k in (1, 2, 3, 4)]
    assert list(map(len, plates)) == [32] * 4
    header, *rows = openpyxl.load_workbook("best.xlsx").active.values
    best = [row[header.index("design")] for row in rows]
    new = [row["design"] for row in rows_of("new.csv")]
    measured = {strand for plate in plates for strand in plate}
    assert (len(set(best)), len(set(new) - measured)) == (10, 5)
    assert not re.search(r"(\w)\1\1\1", " ".join([*measured, *best, *new]))
    first = bindings(plates[0])
    assert bindings(best).mean() > first.max()
    assert bindings(new).mean() > first.mean() + 2 * first.std()


def filter_by_hand(sections):
    """The loss and the rejection, from the product of the sections' transfer matrices."""
    gains = {}
    for hertz in np.linspace(20e3, 4e6, 200):
        chain, s = np.eye(2), 2j * np.pi * hertz
        for coil, capacitor in sections:
            chain = chain @ [[1, s * coil * 1e-6], [0, 1]] @ [[1, 0], [s * capacitor * 1e-9, 1]]
        gains[round(hertz)] = 20 * np.log10(abs((chain * [[1, 1 / 50], [50, 1]]).sum()) / 2)
    return max(g for f, g in gains.items() if f <= 1e6), min(
        g for f, g in gains.items() if f >= 2e6
    )


@pytest.mark.skipif(not shutil.which("ngspice"), reason="needs ngspice: apt-get install ngspice")
def test_the_solver_ends_with_a_filter_that_keeps_its_limit(follow):
    follow("solver.md")
    best = rows_of("best.csv")[0]
    loss, rejection = filter_by_hand(json.loads(best["design"]))
    told = float(best["score:loss"]), float(best["score:rejection"])
    assert told == pytest.approx((loss, rejection), abs=1e-2)
    assert loss <= 1 and rejection > 30  # a Butterworth filter of this order reaches 30.3 dB
    calls = list(Path("filter/calls").glob("*/filter.cir"))
    assert 48 < len(calls) <= 60
    assert Path("filter/plot-scores.png").read_bytes().startswith(b"\x89PNG")
