"""The megabytes that an iteration writes to its run folder, the ledger included. Needs Linux.

python experiments/speed_writes.py [ITERATIONS]
"""

import re
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from timing import print_table

import gp_rl

CASES: dict[str, dict[str, Any]] = {
    "`posterior`, 100 scores for 120 iterations": {"feedback": "episode", "budget": 100},
    "`kq-reward`": {"method": "kq-reward"},
}


def written() -> float:
    return int(re.findall(r"wchar: (\d+)", Path("/proc/self/io").read_text())[0]) / 1e6


def writes(iterations: int, settings: dict[str, Any]) -> np.ndarray:
    with tempfile.TemporaryDirectory() as run:
        trainer = gp_rl.Trainer(
            "HalfCheetah-v4", episodes=64, planned_iterations=120, out=run, **settings
        )
        marks = [written()]
        trainer.learn(iterations, lambda _: marks.append(written()))
    return np.diff(marks)


def rows(iterations: int) -> Iterator[list[str]]:
    for name, settings in CASES.items():
        sizes = writes(2 if "method" in settings else iterations, settings)
        yield [name, *(f"{f(sizes):.1f} MB" for f in (np.mean, np.median, np.max))]


if __name__ == "__main__":
    print_table(["method", "mean", "median", "most"], rows(int([*sys.argv, 120][1])))
