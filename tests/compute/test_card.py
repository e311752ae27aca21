"""Every learner on a pretend accelerator, which refuses to mix with the CPU and counts waits."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

LEARNERS = "full kq-return kq-reward steps limits function failures pass rating comparison"
LEARNERS += " likelihood search resumed many reps"


@pytest.fixture(scope="module")
def results():
    command = [sys.executable, "-m", "tests.compute.learners"]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return dict(map(json.loads, done.stdout.splitlines()))


def test_the_card_runs_every_learner_unmixed_with_few_waits_and_despite_tf32(results):
    """One test, so that parallel test runners do not each start the process."""
    for name in LEARNERS.split():
        assert results[name] is None, results[name]
    assert "mixes the CPU and the card" in results["planted"]

    *ours, plain_product = results["tf32"]
    assert max(ours) < 2e-5 < 1e-4 < plain_product, results["tf32"]

    first, *later = (waits for waits, _ in results["counted"])
    assert first < 120 and max(later) < 100, results["counted"]
