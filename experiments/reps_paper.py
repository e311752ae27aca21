"""Figures 1 to 5 of Chen, Poupart and Geng 2016, and the verdicts of docs/claims.md.

    python experiments/reps_paper.py curves times

`curves` shares its runs with `reps.py tasks`. Run `times` on an idle machine.
"""

import time
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from reports import compare, interval
from reps import FORMS, FOUR, LAST, SEEDS, grid, run, scores
from runner import DOCS, Run, make_parser, read, run_missing
from timing import print_table

from gp_rl.reps.learners import LEARNERS
from gp_rl.runs.plots import draw_panel

FIGURES = {1: "toy", 3: "mountain-car", 4: "swing-up", 5: "pixel-swing-up"}
# Section 4.1: roll-outs of 20 steps, n = 180 first samples, and a batch fit every 10 roll-outs.
# The paper fits hyper-parameters at every fit, and puts the batch learner's time down to that.
TIMED = {"horizon": 20, "min_window": 200, "max_window": 200, "fits_per_window": 1}
TIMED_ARMS = {
    f"{name}{', kernels fitted' * fitted}": TIMED | given | {"fit_kernels": fitted}
    for fitted in (True, False)
    for name, given in {
        "batch": {"mode": "batch"},
        "frozen, m = n": {"refresh": False, "state_points": 180, "model_points": 180},
        "frozen, m = n/2": {"refresh": False, "state_points": 90, "model_points": 90},
    }.items()
}


def timed(arm: str, settings: dict[str, Any], seed: int) -> Run:
    settings = dict(settings)
    make = LEARNERS[settings.pop("mode", "online")]
    make("toy", seed, **settings).learn(10)  # the first fit in a process also loads code
    learner, started, seconds = make("toy", seed, **settings), time.perf_counter(), []
    learner.learn(100, lambda _: seconds.append(round(time.perf_counter() - started, 3)))
    return {"arm": arm, "seed": seed, "seconds": seconds}


def curves_of(suite: str, arm: str, key: str) -> np.ndarray:
    return np.array([result[key] for result in read(suite) if result["arm"] == arm])


def draw() -> None:
    figure = Figure(figsize=(13, 6.5), layout="constrained")
    for number, axes in enumerate(figure.subplots(2, 3).flat, 1):
        if task := FIGURES.get(number):
            value, arms = (
                "mean_reward",
                {f: curves_of("reps-tasks", f"{task}: {f}", "curve") for f in FORMS},
            )
        elif number == 2:
            value, arms = (
                "seconds",
                {arm: curves_of("reps-times", arm, "seconds") for arm in TIMED_ARMS},
            )
        else:
            axes.remove()
            continue
        panel = {
            n: [{"rollout": 1 + np.arange(len(c)), value: c} for c in v]
            for n, v in arms.items()
            if len(v)
        }
        if panel:
            draw_panel(axes, panel, "rollout", value)
            axes.legend(fontsize=8)
        axes.set(
            title=f"Figure {number}: {task or 'running time on toy'}",
            ylabel=value.replace("_", " "),
        )
    figure.savefig(DOCS / "reps-paper.png", dpi=80)


def print_verdicts() -> None:
    rows = []
    for task in FIGURES.values():
        found = {f: scores(task, curves_of("reps-tasks", f"{task}: {f}", "curve")) for f in FORMS}
        finals = {form: curves[:, -LAST:].mean(1) for form, curves in found.items()}
        cells = [compare(finals[form], finals["batch"]) for form in ("frozen", "online")]
        rows.append([task, *map(interval, finals.values()), *cells])
    print_table(["task", *FORMS, "frozen > batch", "online > batch"], rows)
    times = {arm: curves_of("reps-times", arm, "seconds") for arm in TIMED_ARMS}
    print_table(
        ["run", "seconds"], ([arm, interval(t[:, -1])] for arm, t in times.items() if len(t))
    )


if __name__ == "__main__":
    arguments = make_parser(__doc__, ["curves", "times"]).parse_args()
    if "curves" in arguments.suites:
        run_missing("reps-tasks", grid(FOUR, FORMS), SEEDS, run, arguments)
    if "times" in arguments.suites:
        run_missing("reps-times", TIMED_ARMS, SEEDS, timed, arguments)
    draw()
    print_verdicts()
