"""The files in models/ and the Python samples in the docs run as they stand."""

import doctest
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import gp_rl

ROOT = Path(__file__).parents[1]


def run_as_script(source):
    if "botorch" in source:  # it would change the other tests' settings
        subprocess.run([sys.executable, "-c", source], check=True)
    else:
        exec(source, {"__name__": "__main__"})


# For each file, the range of the last number that it prints.
MODELS = {
    "botorch_acquisition": (100, 500),
    "custom_kernel": (0.7, 1),
    "custom_likelihood": (0.9, 1),
    "custom_term": (0.8, 1),
    "episode_kernel": (0.9, 1),
    "gradient_aware": (0, 0.2),
    "marginal_likelihood": (0.82, 0.96),
    "multi_output": (0.4, 0.65),
    "sparse_variational": (0.95, 1),
}


@pytest.mark.brief_fits
@pytest.mark.parametrize("path", sorted((ROOT / "models").glob("*.py")), ids=lambda path: path.stem)
def test_a_model_runs_from_any_folder_on_the_public_api(path, tmp_path, monkeypatch, capfd):
    source = path.read_text("utf-8")
    assert not re.search(r"(from|import) gp_rl\.|gp_rl\.[a-z_]+\.", source)
    monkeypatch.chdir(tmp_path)
    run_as_script(source)
    printed = capfd.readouterr().out
    low, high = MODELS[path.stem]
    assert low <= float(printed.split()[-1]) <= high


def samples_of(page):
    return "\n".join(re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL))


PAGES = list(filter(samples_of, [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]))


@pytest.mark.brief_fits
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_samples_of_a_page_run_in_order(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_as_script(samples_of(page))


def test_the_api_reference_has_every_public_name():
    listed = re.findall(r"::: gp_rl\.(\w+)", (ROOT / "docs" / "api.md").read_text("utf-8"))
    assert sorted(listed) == sorted(gp_rl._HOMES)


@pytest.mark.brief_fits
@pytest.mark.parametrize("name", gp_rl.__all__)
def test_a_public_class_has_an_example_and_every_example_runs(name):
    public, runner = getattr(gp_rl, name), doctest.DocTestRunner()
    names = {"gp_rl": gp_rl, "np": np, "torch": torch}
    runner.run(doctest.DocTestParser().get_doctest(public.__doc__, names, name, None, None))
    assert not runner.failures
    assert runner.tries or not isinstance(public, type)
