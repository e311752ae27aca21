"""Each design task against a closed form, a conservation law or a known design."""

from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from scipy.linalg import expm

NAMES = ["heating", "heating-scattered", "coating", "pulse", "rna", "airfoil", "reactor"]


@pytest.fixture
def tasks(monkeypatch):
    pytest.importorskip("skfem")
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "experiments")
    return import_module("design_tasks")


def score(tasks, name, actions):
    task = tasks.TASKS[name]
    return task.score(task.play(np.asarray(actions)))


@pytest.mark.parametrize("name", NAMES)
def test_an_environment_is_sound_and_has_a_fixed_length(tasks, name):
    task = tasks.TASKS[name]
    check_env(task.env().unwrapped, skip_render_check=True)
    env = task.env()
    env.reset(seed=0)
    ends = [env.step(env.action_space.sample())[2:4] for _ in range(task.steps)]
    assert ends == [(False, False)] * (task.steps - 1) + [(False, True)]


def test_only_the_scattered_start_varies(tasks):
    for name, count in ("heating", 1), ("heating-scattered", 5):
        starts = {tuple(tasks.TASKS[name].env().reset(seed=seed)[0]) for seed in range(5)}
        assert len(starts) == count


@pytest.mark.parametrize("name", NAMES[:2])
def test_a_cold_plate_scores_zero_and_tracing_the_arch_one(tasks, name):
    assert score(tasks, name, [[0.0, 0.0, -1.0]] * 25) == pytest.approx(0)
    start = tasks.TASKS[name].env().reset(seed=0)[0][:2]
    angles = np.linspace(np.pi, 0, 21)
    arch = np.c_[0.5 + 0.3 * np.cos(angles), 0.45 + 0.35 * np.sin(angles)]
    moves = np.diff(np.r_[np.linspace(start, arch[0], 5), arch], axis=0) / 0.1
    assert np.abs(moves).max() <= 1
    assert score(tasks, name, np.c_[moves, [-1] * 4 + [0.4] * 21]) == pytest.approx(1)


def test_a_quarter_wave_stack_reflects_as_the_closed_form_says(tasks):
    pytest.importorskip("tmm")
    thicknesses = 640 / 4 / np.array([2.35, 1.46] * 6)
    admittance = 1.52 * (2.35 / 1.46) ** 12
    expected = ((1 - admittance) / (1 + admittance)) ** 2
    assert tasks.reflectance(thicknesses, 640) == pytest.approx(expected)
    assert score(tasks, "coating", (thicknesses[:, None] - 105) / 95) > 0.8


def test_a_pulse_matches_matrix_exponentials(tasks):
    assert score(tasks, "pulse", np.zeros((20, 2))) == pytest.approx(0)
    actions = np.random.default_rng(0).normal([0.3, 0], 0.2, (20, 2))
    lowering, fidelities = np.diag([1, 2**0.5], 1), []
    for detuning in -0.06, 0, 0.06:
        gate = np.eye(3)
        for i, q in 0.25 * actions:
            drive = (i - 1j * q) * lowering + (i + 1j * q) * lowering.T
            gate = expm(-1j * (np.diag([0, detuning, 2 * detuning - 1.2]) + drive)) @ gate
        fidelities.append(abs(np.trace(np.array([[0, 1], [1, 0]]) @ gate[:2, :2])) ** 2 / 4)
    assert score(tasks, "pulse", actions) == pytest.approx(np.mean(fidelities))


def test_the_best_perfect_complement_scores_one(tasks):
    pytest.importorskip("RNA")
    mate = [{"A": 3, "C": 2, "G": 1, "U": 0}[base] for base in tasks.TARGET[::-1]]
    scores = [score(tasks, "rna", mate[i : i + 20]) for i in range(41)]
    assert max(scores) == pytest.approx(1) and min(scores) > 0.5
    assert score(tasks, "rna", [0] * 20) < 0.3


def test_a_symmetric_airfoil_follows_thin_airfoil_theory(tasks):
    pytest.importorskip("neuralfoil")
    actions = np.tile([-0.4, 0.0], (8, 1))
    found = tasks.polar(actions)
    assert found["CL"] == pytest.approx(2 * np.pi * np.radians(tasks.ANGLES), rel=0.15)
    assert found["CM"] == pytest.approx(0, abs=0.02)
    assert found["thickness"] == pytest.approx(2 * 0.16 * 2 / 27**0.5, rel=1e-3)
    assert 0.3 < score(tasks, "airfoil", actions) < score(tasks, "airfoil", np.zeros((8, 2)))


def test_the_reactor_conserves_atoms_and_needs_oxygen(tasks):
    pytest.importorskip("cantera")
    actions = np.random.default_rng(0).uniform(-1, 1, (16, 2))
    moles, gas = tasks.outflow(actions), tasks.mixture()
    for element, fed in ("H", 2), ("N", 8), ("O", (actions[:, 1] + 1).sum() / 8):
        atoms = sum(amount * gas.n_atoms(name, element) for name, amount in moles.items())
        assert atoms == pytest.approx(fed, rel=1e-5)
    assert score(tasks, "reactor", actions) > 0.01
    assert score(tasks, "reactor", [[0.0, -1.0]] * 16) == pytest.approx(0, abs=1e-9)
