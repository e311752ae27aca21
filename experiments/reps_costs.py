"""What one online step of REPS costs: the figures of docs/reps-results.md.

    OMP_NUM_THREADS=1 python experiments/reps_costs.py

Run it on an idle machine. The batch refit is timed in between, so that both see the same machine.
"""

import time
from collections.abc import Callable

import gymnasium as gym
import numpy as np

import gp_rl

STARTS, STEPS = (1_000, 100_000), 6_000  # each stretch holds 50 refreshes


def step_seconds(agent: gp_rl.OnlineREPS, env: gym.Env, steps: int) -> np.ndarray:
    """Of `predict` and `update` together, without the environment's own step."""
    seconds, (observation, _) = np.empty(steps), env.reset()
    for step in range(steps):
        started = time.perf_counter()
        action, _ = agent.predict(observation, deterministic=False)
        seconds[step] = time.perf_counter() - started
        following, reward, terminated, truncated, _ = env.step(action)
        started = time.perf_counter()
        agent.update(observation, action, reward, following, terminated, truncated)
        seconds[step] += time.perf_counter() - started
        observation = env.reset()[0] if terminated or truncated else following
    return seconds


def median_seconds(work: Callable[[], object], repeats: int) -> float:
    seconds = []
    for _ in range(repeats):
        started = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - started)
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
