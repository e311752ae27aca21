"""What importing does and does not do. Each case needs a fresh process."""

import subprocess
import sys
from pathlib import Path

from tests.toys import position, small_trainer


def python(script):
    return subprocess.check_output(
        [sys.executable, "-c", script], text=True, cwd=Path(__file__).parents[1]
    )


def test_help_loads_nothing_slow():
    script = """
import contextlib, sys
from gp_rl.cli.main import main
with contextlib.suppress(SystemExit):
    main(["train", "--help"])
print(sorted({"torch", "numpy", "gymnasium"} & set(sys.modules)))
"""
    assert python(script).endswith("\n[]\n")


def test_ask_tell_and_status_load_nothing_slow(tmp_path):
    small_trainer(reward=position, out=tmp_path / "done").learn(2).close()
    small_trainer(reward="external", out=tmp_path / "run").learn(1).close()
    script = f"""
import os, pathlib, sys
from gp_rl.cli.main import main
os.chdir({str(tmp_path)!r})
assert not main("ask run --out sheet.csv".split())
sheet = pathlib.Path("sheet.csv")
sheet.write_text(sheet.read_text().replace(",\\n", ",1.5\\n"))
for command in "tell run sheet.csv", "status run", "status done":
    assert not main(command.split())
print(sorted({{"torch", "gymnasium", "scipy", "matplotlib", "numba"}} & set(sys.modules)))
"""
    printed = python(script)
    assert "4 recorded" in printed and "Best policy" in printed
    assert printed.endswith("\n[]\n")


def test_plot_loads_no_torch(tmp_path):
    small_trainer(reward=position, out=tmp_path).learn(2).close()
    script = f"""
import sys
from gp_rl.cli.main import main
print(main(["plot", {str(tmp_path)!r}]), "torch" in sys.modules)
"""
    assert python(script).endswith("plot-scores.png\n0 False\n")


def test_imports_have_no_side_effects_and_the_gp_layer_needs_no_simulator():
    script = """
import sys, numpy, torch, gpytorch

def state():
    settings = gpytorch.settings
    return (
        torch.get_num_threads(), torch.get_default_dtype(), torch.get_rng_state().tolist(),
        numpy.random.get_state()[1].tolist(), settings.max_cholesky_size.value(),
        settings.fast_computations.solves.on(),
    )

before = state()
import gp_rl
from gp_rl import DeepKernel, EpisodeGP, episode_covariance, select
from gp_rl import RewardGP, assess, check_kernel, fit, image_kernel
from gp_rl import ConditionalEmbedding, GPPolicy, solve_dual
print(sorted({"gymnasium", "mujoco"} & set(sys.modules)))
from gp_rl import *
print("botorch" in sys.modules, state() == before)
"""
    assert python(script) == "[]\nFalse True\n"


def test_importing_botorch_does_not_change_a_run():
    script = """
from tests.toys import parameters, small_trainer

def run():
    large = {"episodes": 100, "paid": 95, "kernel_minibatch_size": 1000}
    trainer = small_trainer(method="kq-reward", **large).learn(2)
    default = parameters(small_trainer().learn(2)).tolist()
    return [*parameters(trainer).tolist(), trainer.metrics[-1]["kernel_loss"], *default]

before = run()
import botorch
print(run() == before)
"""
    assert python(script) == "True\n"


def test_what_needs_botorch():
    """In a process of its own, since importing BoTorch changes GPyTorch's settings."""
    command = [sys.executable, "-m", "pytest", "-q", "tests/gp/with_botorch.py"]
    result = subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parents[1])
    assert result.returncode == 0, result.stdout
