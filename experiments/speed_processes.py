"""Roll-outs of a slow Python environment on several processes.

    python experiments/speed_processes.py

Each step sleeps, so the result does not depend on how many cores are idle.
"""

import time
from contextlib import closing
from typing import Any

import gymnasium as gym
import numpy as np

from gp_rl.envs.making import make_simulator
from gp_rl.envs.rollout import roll_out

EPISODES, STEPS, PAUSE = 64, 25, 0.002


class Slow(gym.Wrapper):
    def __init__(self) -> None:
        super().__init__(gym.make("Pendulum-v1"))

    def step(self, action: Any) -> Any:
        time.sleep(PAUSE)
        return super().step(action)


def seconds(processes: int) -> tuple[float, float]:
    """On the clock, and of the trainer's own process."""

    def act(observations: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return observations[:, :1], observations[:, :1]

    ids = list(map(str, range(EPISODES)))
    with closing(make_simulator(Slow, EPISODES, processes)) as simulator:
        roll_out(simulator, act, ids, range(EPISODES), 1)  # starts the processes
        clock, own = time.perf_counter(), time.process_time()
        roll_out(simulator, act, ids, range(EPISODES), STEPS)
        return time.perf_counter() - clock, time.process_time() - own


if __name__ == "__main__":
    found = {count: seconds(count) for count in (1, 2, 4, 8)}
    for count, (clock, own) in found.items():
        print(f"{count}: {found[1][0] / clock:.1f} times as fast; the trainer works {own:.3f} s")
