"""The time that online REPS and SAC take to the same return: a table of docs/reps-results.md.

    python experiments/reps_race.py race

It needs the `bench` extra. Runs that are in experiments/results/ already are skipped.
"""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import gymnasium as gym
import numpy as np
from reps import grid
from reps_sac import make_sac
from runner import Run, make_parser, read, run_missing
from timing import print_table

import gp_rl

CAR = "MountainCarContinuous-v0"
TARGETS = {"Pendulum-v1": -200, "InvertedPendulum-v5": 1000, "Reacher-v5": -6, CAR: 90}
TASKS = {
    "Pendulum-v1": {"episodes": 20},
    # A random roll-out lasts five steps, so SAC keeps its own default of random steps.
    "InvertedPendulum-v5": {"episodes": 2, "learning_starts": 100},
    "Reacher-v5": {"episodes": 20},
    CAR: {"episodes": 5},
}
SEEDS = {"REPS": range(5), "SAC": range(2)}
CHECK_EVERY, LIMIT_SECONDS = 5, 45


@dataclass
class Referee:
    """Tries the noiseless policy every few roll-outs, with the clock stopped."""

    task: str
    episodes: int
    act: Callable[[np.ndarray], np.ndarray]
    rollouts: int = 0
    seconds: float = 0.0
    reached: bool = False
    started: float = field(default_factory=time.process_time)

    def goes_on(self) -> bool:
        self.rollouts += 1
        if self.rollouts % CHECK_EVERY:
            return True
        self.seconds += time.process_time() - self.started
        self.reached = self.mean_return() >= TARGETS[self.task]
        self.started = time.process_time()
        return not self.reached and self.seconds < LIMIT_SECONDS

    def mean_return(self) -> float:
        envs = gym.make_vec(self.task, self.episodes, "sync")
        observations, going, total = envs.reset(seed=1000)[0], np.ones(self.episodes, bool), 0.0
        while going.any():
            observations, rewards, terminated, truncated, _ = envs.step(self.act(observations))
            total, going = total + rewards[going].sum(), going & ~terminated & ~truncated
        envs.close()
        return float(total / self.episodes)


def run(arm: str, settings: dict[str, Any], seed: int) -> Run:
    changes = dict(settings)
    task, episodes = changes.pop("task"), changes.pop("episodes")
    if arm.endswith("SAC"):
        sac = make_sac(task, seed, **changes)

        def act(observations: np.ndarray) -> np.ndarray:
            return sac.predict(sac.env.normalize_obs(observations), deterministic=True)[0]

        referee = Referee(task, episodes, act)
        sac.learn(10**9, lambda step, _: not step["dones"][0] or referee.goes_on())
    else:
        agent = gp_rl.OnlineREPS(task, seed)
        referee = Referee(task, episodes, lambda observations: agent.predict(observations)[0])
        agent.learn(10**6, lambda _: referee.goes_on())
    found = {"seconds": round(referee.seconds, 2), "rollouts": referee.rollouts}
    return {"arm": arm, "seed": seed, **found, "reached": referee.reached}


def report() -> None:
    rows = []
    for arm in grid(TASKS, {learner: {} for learner in SEEDS}):
        runs = [result for result in read("reps-race") if result["arm"] == arm]
        seconds = [f"{'' if r['reached'] else '>'}{r['seconds']:.1f}" for r in runs]
        rollouts = [str(result["rollouts"]) for result in runs]
        mean = np.mean([result["seconds"] for result in runs])
        rows.append([*arm.split(": "), f"{mean:.1f}", " ".join(seconds), " ".join(rollouts)])
    print_table(["task", "run", "seconds", "each seed", "roll-outs"], rows)


if __name__ == "__main__":
    arguments = make_parser(__doc__, ["race"]).parse_args()
    for name, seeds in SEEDS.items():
        run_missing("reps-race", grid(TASKS, {name: {}}), seeds, run, arguments)
    report()
