"""Steer a heat source over a plate. Moving it costs nothing; the score is a finite-element solve.

    cd experiments && gp-rl train heating:Heating-v0 --reward heating:score --budget 200

It needs scikit-fem.
"""

from functools import cache
from typing import Any

import gymnasium as gym
import numpy as np
import skfem
from scipy.sparse.linalg import splu
from skfem.models import laplace, mass

import gp_rl

STEPS, STRIDE, START = 25, 0.1, (0.2, 0.2)
SPOT, DIFFUSION, COOLING = 0.07, 0.004, 0.3  # the plate is the unit square, the episode one second


class Heating(gym.Env):
    """Observes (x, y, time). An action is the velocity and the power, each in [−1, 1]."""

    observation_space = gym.spaces.Box(0, 1, (3,), np.float64)
    action_space = gym.spaces.Box(-1, 1, (3,), np.float64)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.state = np.array([*START, 0.0])
        return self.state, {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict]:
        self.state = (self.state + np.array([*STRIDE * action[:2], 1 / STEPS])).clip(0, 1)
        return self.state, 0.0, False, False, {}


gym.register("Heating-v0", Heating, max_episode_steps=STEPS)


@cache
def plate() -> tuple[np.ndarray, Any, Any]:
    """The nodes (2, n) of quadratic triangles, the mass matrix, and an implicit Euler step."""
    basis = skfem.Basis(skfem.MeshTri().refined(4), skfem.ElementTriP2())
    capacity, stiffness = mass.assemble(basis), laplace.assemble(basis)
    step = capacity + (DIFFUSION * stiffness + COOLING * capacity) / STEPS
    return basis.doflocs, capacity, splu(step.tocsc())


def temperature(positions: np.ndarray, powers: np.ndarray) -> np.ndarray:
    """At the end, of ∂u/∂t = DIFFUSION Δu − COOLING u + source, with insulated edges."""
    nodes, capacity, step = plate()
    field = np.zeros(nodes.shape[1])
    for position, power in zip(positions, powers, strict=True):
        source = power * np.exp(-np.square(nodes.T - position).sum(1) / (2 * SPOT**2))
        field = step.solve(capacity @ (field + source / STEPS))
    return field


@cache
def target() -> np.ndarray:
    """A warm arch over the plate's middle. One steady pass gives it, so a score of 1 exists."""
    angles = np.linspace(np.pi, 0, STEPS - 4)
    arch = np.c_[0.5 + 0.3 * np.cos(angles), 0.45 + 0.35 * np.sin(angles)]
    return temperature(np.r_[arch[:4], arch], np.r_[np.zeros(4), np.full(len(arch), 0.7)])


def score(episode: gp_rl.Episode) -> float:
    """1 less the relative squared error of the final temperature. A cold plate scores 0."""
    error = temperature(episode.observations[1:, :2], (episode.actions[:, 2] + 1) / 2) - target()
    capacity = plate()[1]
    return 1 - float(error @ capacity @ error / (target() @ capacity @ target()))
