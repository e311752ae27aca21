"""Figures 1 to 3 of Hayakawa and Morimura 2024, with `posterior` and the random control added.

    python experiments/quadrature_paper.py reduced --minutes 60
    python experiments/quadrature_paper.py full --ray --workers 200

Each states its cost first. Stop it at any time: the same command goes on, and skips what is done.
"""

import shutil
import time
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from quadrature_figures import ALGORITHMS, TASKS, report
from runner import Arms, Run, make_parser, missing, read, run_missing

import gp_rl

METHODS: dict[str, dict[str, Any]] = {
    "small": {"method": "full", "episodes": 8},
    "kq-return": {"method": "kq-return"},
    "kq-reward": {"method": "kq-reward"},
    "large": {"method": "full"},
    "kq-reward, random": {"method": "kq-reward", "selector": "random"},
    "posterior": {"method": "posterior", "paid": 8, "feedback": "episode"},
}
ON_HOPPER = {
    f"{method}, {selector}": {"method": method, "selector": selector}
    for method, selector in product(("kq-return", "kq-reward"), ("thinning", "herding"))
}
PROTOCOLS = {
    "reduced": ({"planned_iterations": 100, "horizon": 250}, range(3)),
    "full": ({"planned_iterations": 500, "horizon": 1000, "rank": 0}, range(10)),
}
# Of one core, as measured. Episodes that end early cost less.
STEP_SECONDS = {"vpg": 6e-5, "ppo": 1e-4}
CUBED_SCORE_SECONDS = 2e-7  # `posterior`'s model, over a whole run
FOLDERS = Path("runs", "quadrature-paper")


def grid(protocol: str, tasks: list[str], algos: list[str], methods: list[str]) -> Arms:
    return {
        f"{task}, {algo}: {name}": {"env": task, "algo": algo, **PROTOCOLS[protocol][0], **given}
        for task, algo in product(tasks, algos)
        for name, given in (METHODS | (ON_HOPPER if task == "Hopper-v4" else {})).items()
        if name in methods
    }


def train(arm: str, settings: dict[str, Any], seed: int) -> Run:
    """A long run has a folder, from which it goes on after a stop."""
    started, iterations = time.perf_counter(), settings["planned_iterations"]
    folder = FOLDERS / f"{arm} {seed}".replace(":", "") if iterations > 200 else None
    if folder and (folder / "config.json").exists():
        trainer = gp_rl.Trainer.load(folder, device="cpu")
    else:
        trainer = gp_rl.Trainer(**settings, preset="paper", seed=seed, device="cpu", out=folder)
    metrics = trainer.resume().metrics
    seen = np.cumsum([trainer.ledger.steps_of(row["iteration"]) for row in metrics])
    trainer.close()
    if folder:
        shutil.rmtree(folder)
    return {
        "arm": arm,
        "seed": seed,
        "seconds": round(time.perf_counter() - started),
        "return": [round(row["true_return"], 1) for row in metrics],
        "observed_steps": seen.tolist(),
    }


def most_seconds(given: dict[str, Any]) -> float:
    iterations = given["planned_iterations"]
    steps = iterations * given.get("episodes", 64) * given["horizon"]
    scores = iterations * given["paid"] if given["method"] == "posterior" else 0
    return steps * STEP_SECONDS[given["algo"]] + scores**3 * CUBED_SCORE_SECONDS


def state_cost(suite: str, arms: Arms, seeds: range, workers: int) -> None:
    """From the arm's finished runs where there are some, and else from its size."""
    took, left = {run["arm"]: run["seconds"] for run in read(suite)}, missing(suite, arms, seeds)
    hours = sum(took.get(arm) or most_seconds(arms[arm]) for arm, _ in left) / 3600
    print(
        f"{len(left)} of {len(arms) * len(seeds)} runs are left: up to about {hours:,.1f} "
        f"core-hours, or {hours / workers:,.1f} hours with {workers} at a time.",
        flush=True,
    )


if __name__ == "__main__":
    parser, names = make_parser(__doc__, PROTOCOLS), [*METHODS, *ON_HOPPER]
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=TASKS)
    parser.add_argument("--algos", nargs="+", choices=ALGORITHMS, default=ALGORITHMS)
    parser.add_argument("--methods", nargs="+", choices=names, default=names)
    parser.add_argument("--seeds", type=int, help="how many (default: the protocol's)")
    arguments = parser.parse_args()
    for name in arguments.suites:
        chosen = grid(name, arguments.tasks, arguments.algos, arguments.methods)
        seeds = range(arguments.seeds) if arguments.seeds else PROTOCOLS[name][1]
        state_cost(f"quadrature-{name}", chosen, seeds, arguments.workers)
        run_missing(f"quadrature-{name}", chosen, seeds, train, arguments)
        report(name)
