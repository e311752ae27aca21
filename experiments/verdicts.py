"""Learning from simulated raters' verdicts: the figures of docs/verdict-results.md.

    python experiments/verdicts.py robots short raters tables

Heating needs scikit-fem. Runs that are in experiments/results/ already are skipped.
"""

import time
import warnings
from typing import Any

import network_preferences  # noqa: F401 (adds its method)
import numpy as np
from raters import ROBOTS, Judge, Stars
from runner import Run, make_parser, read, run_missing

import gp_rl

TASKS: dict[str, dict[str, Any]] = {
    "HalfCheetah": {"env": "HalfCheetah-v4", "horizon": 250, "planned_iterations": 80},
    "Hopper": {"env": "Hopper-v4", "planned_iterations": 165},
    "Walker2d": {"env": "Walker2d-v4", "planned_iterations": 165},
    "heating": {"env": "heating:Heating-v0", "planned_iterations": 100},
}
RATERS: dict[str, dict[str, float]] = {
    "a tenth wrong": {"wrong": 0.1},
    "noisy": {"noise": 0.3},
    "tying": {"tie": 0.3},
    "skipping": {"skip": 0.3},
    "short-sighted": {"memory": 0.99},
}


def arm(task: str, budget: int, rater: str = "a tenth wrong", **settings: Any) -> dict[str, Any]:
    """A name, and what it stands for."""
    name = ", ".join([task, str(budget), rater, *(f"{k}={v}" for k, v in settings.items())])
    return {name: {"task": task, "rater": rater, "budget": budget, **settings}}


SHORT = {"HalfCheetah": 100, "heating": 300}
SUITES = {
    "robots": arm("Hopper", 200) | arm("Walker2d", 200) | arm("Hopper", 100, "stars"),
    "short": {},
    "raters": {},
}
for task, budget in SHORT.items():
    SUITES["short"] |= arm(task, budget) | arm(task, budget, selector="random")
    for times in (1, 2):
        SUITES["short"] |= arm(task, times * budget, method="ensemble")
    for kind in list(RATERS)[1:]:
        SUITES["raters"] |= arm(task, budget, kind)
SEEDS = {"robots": 5, "short": 5, "raters": 2}


def run(name: str, what: dict[str, Any], seed: int) -> Run:
    started, settings = time.process_time(), TASKS[what["task"]] | what
    task, rater = settings.pop("task"), settings.pop("rater")
    if task == "heating":
        from heating import score as truth
    else:
        truth = ROBOTS[settings["env"]]
    judge = (
        Stars(truth)
        if rater == "stars"
        else Judge(truth, np.random.default_rng(seed), **RATERS[rater])
    )
    feedback, curve = "rating" if rater == "stars" else "comparison", []
    trainer = gp_rl.Trainer(reward=judge, feedback=feedback, seed=seed, device="cpu", **settings)

    def note(metrics: dict[str, Any]) -> None:
        if metrics["iteration"] % 10 == 0:
            curve.append(round(np.mean([np.sum(truth(e)) for e in trainer.last_episodes]), 3))

    with warnings.catch_warnings(action="ignore"):
        last = trainer.resume(note).metrics[-1]
    if task == "heating":
        final = trainer.evaluate(1, truth, best="method" not in what)
    else:
        final = trainer.evaluate(64, "environment", deterministic=False)
    figures = {"return": round(final.mean(), 3), "paid": last["paid_episodes"], "curve": curve}
    figures |= {"foreseen": round(last.get("foreseen", 0), 3)}
    return {"arm": name, "seed": seed, **figures, "seconds": round(time.process_time() - started)}


def print_tables() -> None:
    for suite, arms in SUITES.items():
        for name in arms:
            runs = [one for one in read(f"verdicts-{suite}") if one["arm"] == name]
            returns, digits = [one["return"] for one in runs], 2 * name.startswith("heating")
            each = "; ".join(f"{value:,.{digits}f}" for value in returns)
            foreseen = np.mean([one["foreseen"] for one in runs])
            print(f"| {name} | {np.median(returns):,.{digits}f} | {each} | {foreseen:.0%} |")


if __name__ == "__main__":
    arguments = make_parser(__doc__, [*SUITES, "tables"]).parse_args()
    for suite in arguments.suites:
        if suite == "tables":
            print_tables()
        else:
            run_missing(f"verdicts-{suite}", SUITES[suite], range(SEEDS[suite]), run, arguments)
