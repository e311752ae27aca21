"""Why one dual a fit does not solve Pendulum-v1: the figures of docs/reps-results.md.

OMP_NUM_THREADS=1 python experiments/reps_pendulum.py
"""

from typing import Any

import gymnasium as gym
import numpy as np
from scipy.special import xlogy

import gp_rl
from gp_rl.reps.config import WINDOW_ROLLOUTS
from gp_rl.reps.units import model_inputs

SEEDS, ROLLOUTS, ACTIONS = range(100, 103), 24, 16


class Hanging(gym.Wrapper):
    """Pendulum-v1, always from the bottom."""

    def __init__(self) -> None:
        super().__init__(gym.make("Pendulum-v1"))

    def reset(self, **arguments: Any) -> tuple[np.ndarray, dict[str, Any]]:
        info = super().reset(**arguments)[1]
        self.unwrapped.state = np.array([np.pi, 0.0])
        return np.array([-1, 0, 0], np.float32), info


ARMS = {
    "planning": ("Pendulum-v1", {}),
    "planning, 12 roll-outs": ("Pendulum-v1", {"max_window": 600}),
    "no planning": ("Pendulum-v1", {"planning": False}),
    "no planning, 48 roll-outs": (
        "Pendulum-v1",
        {"planning": False, "min_window": 9600, "max_window": 9600, "fits_per_window": 16},
    ),
    "planning, hanging": (Hanging, {}),
    "no planning, hanging": (Hanging, {"planning": False}),
}


def share_of_states(task: str, seed: int) -> float:
    """The weights' KL is that of the states' mean weights, plus that within the states.

    The reward hardly depends on the action, so other actions keep the real one's.
    """
    agent = gp_rl.OnlineREPS(task, seed, planning=False).learn(ROLLOUTS)
    samples = agent.memory.latest(agent.memory.steps_in(WINDOW_ROLLOUTS))
    actions = [agent.predict(samples.observations, deterministic=False)[0] for _ in range(ACTIONS)]
    agent.refit()
    solution, weights = agent.solution, []
    states = solution.units.states(samples.observations)
    for each in actions:
        moves = solution.embedding.expect(model_inputs(states, agent.actions.features(each)))
        terms = solution.bellman.terms(samples.rewards, solution.basis(states), moves, None)
        weights.append(list(map(solution.weighting.weight, *terms)))
    weights = np.array(weights) / np.mean(weights)
    return xlogy(weights.mean(0), weights.mean(0)).mean() / xlogy(weights, weights).mean()


if __name__ == "__main__":
    for name in ("Pendulum-v1", "swing-up"):
        print(name, *(f"{share_of_states(name, seed):.0%}" for seed in SEEDS), flush=True)
    for name, (env, settings) in ARMS.items():
        agents = (gp_rl.OnlineREPS(env, seed, **settings).learn(100) for seed in SEEDS)
        print(name, *(f"{agent.evaluate(20).mean():.0f}" for agent in agents), flush=True)
