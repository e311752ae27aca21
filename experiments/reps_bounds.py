"""The two ends of a task's scale: a uniformly random policy's reward per step, and the best."""

from itertools import product

import numpy as np
from scipy.ndimage import map_coordinates

from gp_rl.envs.control import ControlTask, MountainCar, SwingUp, Toy

STEPS, ACTIONS = 40, np.linspace(-1, 1, 9)
GRIDS = {  # from, to and points, for each part of the state
    Toy: [(-4, 4, 801)],
    MountainCar: [(-1.2, 0.7, 191), (-0.07, 0.07, 141)],
    SwingUp: [(-np.pi / 2, 1.5 * np.pi, 241), (-16, 16, 161)],
}
BOUNDS = {
    "toy": (0.135, 0.936),
    "swing-up": (-99.6, -17.7),
    "mountain-car": (0.004, 0.523),
    "pixel-swing-up": (-99.6, -17.7),
}


def random_reward(task: ControlTask, rollouts: int = 20_000) -> float:
    rng, total = np.random.default_rng(0), 0.0
    state = [np.full(rollouts, value) for value in task.start]
    for actions in rng.uniform(-1, 1, (STEPS, rollouts)):
        total += task.reward(state, actions).mean()
        state = task.move(state, actions, [rng.normal(0, size, rollouts) for size in task.noise])
    return total / STEPS


def best_reward(task: ControlTask) -> float:
    """Dynamic programming on a grid, with each noise at plus and minus its deviation."""
    grid = GRIDS[type(task)]
    states = np.meshgrid(*(np.linspace(*axis) for axis in grid), indexing="ij")

    def value_at(values: np.ndarray, state: tuple[np.ndarray, ...]) -> np.ndarray:
        cells = [(x - a) / (b - a) * (n - 1) for x, (a, b, n) in zip(state, grid, strict=True)]
        return map_coordinates(values, cells, order=1, mode="nearest")

    noises = list(product(*((-size, size) for size in task.noise)))
    options = [(task.reward(states, a), [task.move(states, a, n) for n in noises]) for a in ACTIONS]
    values = np.zeros_like(states[0])
    for _ in range(STEPS):
        values = np.max([r + np.mean([value_at(values, s) for s in to], 0) for r, to in options], 0)
    return value_at(values, np.array(task.start)[:, None]).item() / STEPS
