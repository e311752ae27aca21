"""The files in models/ and the Python samples in the docs run as they stand."""

import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


def test_the_episode_score_gp_predicts_unpaid_scores(capsys):
    runpy.run_path(str(ROOT / "models" / "episode_score_gp.py"), run_name="__main__")
    assert float(capsys.readouterr().out.split()[-1]) > 0.95


@pytest.mark.parametrize(
    "page",
    [
        "README.md",
        "docs/training.md",
        "docs/posterior.md",
        "docs/covariance.md",
        "docs/reps.md",
        "docs/scoring.md",
    ],
)
def test_the_samples_of_a_page_run_in_order(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    samples = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)
    assert samples
    exec("\n".join(samples), {"__name__": "samples"})
