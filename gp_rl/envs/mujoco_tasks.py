"""Observations, rewards and ends of six of Gymnasium's tasks, for many simulations at once.

The constants are Gymnasium's defaults. The tests hold each task to Gymnasium step for step.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np


class Physics(NamedTuple):
    """n simulations after a step."""

    positions: np.ndarray
    velocities: np.ndarray
    forward_speed: np.ndarray  # over the step
    constraint_forces: np.ndarray
    sites: np.ndarray
    actions: np.ndarray
    contact_forces: Callable[[], np.ndarray]  # on each body but the world; they cost extra


Outcome = tuple[np.ndarray, np.ndarray, np.ndarray]  # observations, rewards, terminated
Task = Callable[[Physics], Outcome]


def _inside(values: np.ndarray, low: float, high: float) -> np.ndarray:
    return (low < values) & (values < high)


def _half_cheetah(physics: Physics) -> Outcome:
    observations = np.hstack([physics.positions[:, 1:], physics.velocities])
    rewards = physics.forward_speed - 0.1 * np.square(physics.actions).sum(1)
    return observations, rewards, np.zeros(len(rewards), dtype=bool)


def _upright(physics: Physics, healthy: np.ndarray, version: int) -> Outcome:
    observations = np.hstack([physics.positions[:, 1:], physics.velocities.clip(-10, 10)])
    bonus = 1.0 if version == 4 else healthy  # -v4 pays it on the falling step too
    rewards = physics.forward_speed + bonus - 1e-3 * np.square(physics.actions).sum(1)
    return observations, rewards, ~healthy


def _hopper(physics: Physics, version: int) -> Outcome:
    height, angle = physics.positions[:, 1:3].T
    sane = _inside(np.hstack([physics.positions[:, 2:], physics.velocities]), -100, 100).all(1)
    healthy = sane & _inside(height, 0.7, np.inf) & _inside(angle, -0.2, 0.2)
    return _upright(physics, healthy, version)


def _walker(physics: Physics, version: int) -> Outcome:
    height, angle = physics.positions[:, 1:3].T
    return _upright(physics, _inside(height, 0.8, 2.0) & _inside(angle, -1.0, 1.0), version)


def _double_pendulum(physics: Physics, version: int) -> Outcome:
    cart, angles = physics.positions[:, :1], physics.positions[:, 1:]
    forces = physics.constraint_forces[:, : 3 if version == 4 else 1].clip(-10, 10)
    observations = np.hstack(
        [cart, np.sin(angles), np.cos(angles), physics.velocities.clip(-10, 10), forces]
    )
    tip_x, _, tip_height = physics.sites[:, 0].T
    fallen = tip_height <= 1
    bonus = 10.0 if version == 4 else 10.0 * ~fallen
    distance = 0.01 * tip_x**2 + (tip_height - 2) ** 2
    spin = 1e-3 * physics.velocities[:, 1] ** 2 + 5e-3 * physics.velocities[:, 2] ** 2
    return observations, bonus - distance - spin, fallen


def _swimmer(physics: Physics) -> Outcome:
    observations = np.hstack([physics.positions[:, 2:], physics.velocities])
    rewards = physics.forward_speed - 1e-4 * np.square(physics.actions).sum(1)
    return observations, rewards, np.zeros(len(rewards), dtype=bool)


def _ant(physics: Physics, version: int) -> Outcome:
    state, height = np.hstack([physics.positions, physics.velocities]), physics.positions[:, 2]
    healthy = np.isfinite(state).all(1) & (height >= 0.2) & (height <= 1.0)
    rewards = physics.forward_speed - 0.5 * np.square(physics.actions).sum(1)
    if version == 4:
        return state[:, 2:], rewards + 1, ~healthy
    forces = physics.contact_forces().clip(-1, 1)
    rewards = rewards + healthy - 5e-4 * np.square(forces).sum(1)
    return np.hstack([state[:, 2:], forces]), rewards, ~healthy


# By entry point, so that an id registered anew with another class is not taken for these.
TASKS: dict[str, Task] = {
    f"gymnasium.envs.mujoco.{module}_v{version}:{name}Env": task
    for version in (4, 5)
    for module, name, task in (
        ("half_cheetah", "HalfCheetah", _half_cheetah),
        ("ant", "Ant", partial(_ant, version=version)),
        ("swimmer", "Swimmer", _swimmer),
        ("hopper", "Hopper", partial(_hopper, version=version)),
        ("walker2d", "Walker2d", partial(_walker, version=version)),
        (
            "inverted_double_pendulum",
            "InvertedDoublePendulum",
            partial(_double_pendulum, version=version),
        ),
    )
}
# Ant's speed is that of its torso as the integrator last placed it, and its contact forces need all
# of a simulation's data.
BY_TORSO = {entry_point for entry_point in TASKS if entry_point.endswith(":AntEnv")}
