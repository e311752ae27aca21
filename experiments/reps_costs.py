"""What one online step of REPS costs: the figures of docs/reps-results.md.

    OMP_NUM_THREADS=1 python experiments/reps_costs.py

Times are the process's. The batch refit is timed in between, so that both see the same machine.
"""

import time
from collections.abc import Callable

import gymnasium as gym
import numpy as np

import gp_rl

STARTS, STEPS = (3_000, 50_000), 6_000  # by the first, the window is full


def step_seconds(agent: gp_rl.OnlineREPS, env: gym.Env, steps: int) -> np.ndarray:
    """Of `predict` and `update` together, without the environment's own step."""
    seconds, (observation, _) = np.empty(steps), env.reset()
    for step in range(steps):
        started = time.process_time()
        action, _ = agent.predict(observation, deterministic=False)
        seconds[step] = time.process_time() - started
        following, reward, terminated, truncated, _ = env.step(action)
        started = time.process_time()
        agent.update(observation, action, reward, following, terminated, truncated)
        seconds[step] += time.process_time() - started
        observation = env.reset()[0] if terminated or truncated else following
    return seconds


def median_seconds(work: Callable[[], object], repeats: int) -> float:
    seconds = []
    for _ in range(repeats):
        started = time.process_time()
        work()
        seconds.append(time.process_time() - started)
    return float(np.median(seconds))


def measure(task: str) -> None:
    agent, batch = gp_rl.OnlineREPS(task), gp_rl.BatchREPS(task).learn(40)
    agent.env.reset(seed=0)
    for start in STARTS:
        step_seconds(agent, agent.env, start - agent.clock.steps)
        seconds = step_seconds(agent, agent.env, STEPS)
        refit, (median, tail) = median_seconds(batch.refit, 20), np.percentile(seconds, [50, 99])
        costs = median, tail, seconds.mean(), seconds.max(), refit
        cells = [f"{1e6 * cost:,.0f}" for cost in costs]
        print(f"| {task} | {start:,} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    print("| task | from step | median, µs | 99th percentile | mean | longest | batch refit |")
    print("|---" * 7 + "|")
    for name in ("swing-up", "pixel-swing-up"):
        measure(name)
