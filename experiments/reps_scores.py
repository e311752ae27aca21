"""REPS from 35 scores, beside `Trainer` and SAC: a table of docs/reps-results.md.

    python experiments/reps_scores.py reps trainer sac

SAC needs the `bench` extra. Runs that are in experiments/results/ already are skipped.
"""

import time
from typing import Any

import numpy as np
from reps import LAST, ROLLOUTS, scores
from reps_bounds import BOUNDS
from runner import Run, make_parser, read, run_missing

import gp_rl

RESULTS, STEPS = "reps-scores", 40
# The task's own reward plays the scorer: a learner sees only its sum, and only where it pays.
PAYING: dict[str, Any] = {"budget": 35, "feedback": "episode"}
BATCH = 5  # `Trainer`'s episodes an iteration
TARGETS = {"toy": 0.92, "mountain-car": 0.75, "swing-up": 0.96, "pixel-swing-up": 0.90}


def reps(task: str, seed: int) -> tuple[list[float], int]:
    learner = gp_rl.OnlineREPS(task, seed, **PAYING).learn(ROLLOUTS)
    return [row["mean_reward"] for row in learner.metrics], learner.ledger.spent()


def trainer(task: str, seed: int) -> tuple[list[float], int]:
    """Without its search, which would learn from steps beyond the hundred roll-outs."""
    learner = gp_rl.Trainer(task, episodes=BATCH, selector="variance", seed=seed, **PAYING)
    returns = [row["true_return"] for row in learner.learn(ROLLOUTS // BATCH).metrics]
    return (np.repeat(returns, BATCH) / STEPS).tolist(), learner.ledger.spent()


def sac(task: str, seed: int) -> tuple[list[float], int]:
    """From its first step, it has the reward that REPS had learnt by its last."""
    from reps_sac import sac_rewards

    learner = gp_rl.OnlineREPS(task, seed, **PAYING).learn(ROLLOUTS)
    return sac_rewards(task, seed, ROLLOUTS, wrap=learner.reward_model.wrap), learner.ledger.spent()


SUITES = {"reps": (reps, range(10)), "trainer": (trainer, range(3)), "sac": (sac, range(3))}


def run(arm: str, settings: dict[str, Any], seed: int) -> Run:
    started = time.process_time()
    rewards, paid = SUITES[settings["suite"]][0](settings["task"], seed)
    seconds, curve = round(time.process_time() - started, 2), [float(f"{r:.4g}") for r in rewards]
    return {"arm": arm, "seed": seed, "paid": paid, "seconds": seconds, "curve": curve}


def report() -> None:
    print(
        "| task | target | run | final | deviation | each seed | scores | seconds |\n"
        + "|---" * 8
        + "|"
    )
    for task, target in TARGETS.items():
        for suite in SUITES:
            if not (runs := [run for run in read(RESULTS) if run["arm"] == f"{task}: {suite}"]):
                continue
            finals = scores(task, np.array([run["curve"] for run in runs]))[:, -LAST:].mean(1)
            each, seconds = (
                " ".join(f"{x:.2f}" for x in finals),
                np.mean([r["seconds"] for r in runs]),
            )
            figures = f"{finals.mean():.3f} | {finals.std(ddof=1):.2f} | {each}".replace("-", "−")
            paid = max(run["paid"] for run in runs)
            print(f"| {task} | {target:.2f} | {suite} | {figures} | {paid} | {seconds:.0f} |")


if __name__ == "__main__":
    how = make_parser(__doc__, SUITES).parse_args()
    for name in how.suites:
        arms = {f"{task}: {name}": {"task": task, "suite": name} for task in BOUNDS}
        arms.pop("pixel-swing-up: sac", None)  # it takes as long as SAC on the other three
        run_missing(RESULTS, arms, SUITES[name][1], run, how)
    report()
