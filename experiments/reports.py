"""Tables and figures from the runs of a suite."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from runner import Run
from scipy import stats

from gp_rl.runs.plots import TRAIN, draw_panel

Tasks = dict[str, dict[str, list[Run]]]  # by task, then by arm: one run a seed
LAST = 10  # iterations in a run's final return
REFERENCE = "full, 64 episodes"


def final(run: Run) -> float:
    return float(np.mean(run["return"][-LAST:]))


def number(value: float) -> str:
    return f"{value:,.{0 if abs(value) >= 20 else 1}f}"


def interval(values: Sequence[float] | np.ndarray) -> str:
    """The mean over seeds, with its 95% interval by Student's t."""
    low, high = stats.ttest_1samp(values, 0).confidence_interval()
    return f"{digits(float(np.mean(values)))} ± {digits((high - low) / 2)}"


def digits(value: float) -> str:
    places = 0 if abs(value) >= 20 else 1 if abs(value) >= 2 else 2 if abs(value) >= 0.02 else 3
    return f"{value:,.{places}f}".replace("-", "−")


def compare(first: Sequence[float] | np.ndarray, second: Sequence[float] | np.ndarray) -> str:
    """Whether `first` is higher, by Welch's 95% interval on the difference of the means."""
    if min(len(first), len(second)) < 3:
        return "too few seeds"
    low, high = stats.ttest_ind(first, second, equal_var=False).confidence_interval()
    verdict = "**holds**" if low > 0 else "**does not hold**" if high < 0 else "cannot tell"
    return f"{digits((low + high) / 2)} ± {digits((high - low) / 2)}: {verdict}"


def print_table(tasks: Tasks) -> None:
    """Gain is the final return less that of the reference's first iteration."""
    print("| task | run | paid | steps | mean | deviation | each seed | share of `full`'s gain |")
    print("|---" * 8 + "|")
    for task, arms in tasks.items():
        for arm, runs in arms.items():
            finals, share = [final(run) for run in runs], ""
            if reference := arms.get(REFERENCE):
                start = np.mean([run["return"][0] for run in reference])
                gain = np.mean([final(run) for run in reference]) - start
                share = f"{(np.mean(finals) - start) / gain:.0%}"
            spread = number(np.std(finals, ddof=1)) if len(finals) > 1 else ""
            paid = np.mean([run["paid_episodes"][-1] for run in runs])
            steps = np.mean([run["env_steps"] + run.get("extra_steps", 0) for run in runs])
            print(
                f"| {task} | {arm} | {paid:,.0f} | {steps / 1e6:.2f}M | {number(np.mean(finals))} "
                f"| {spread} | {'; '.join(map(number, finals))} | {share} |"
            )
    checked = [run for arms in tasks.values() for run in arms.get("posterior", [])]
    if checked:
        coverages = [run["coverage"] for run in checked]
        print(
            f"\nposterior's coverage: mean {np.mean(coverages):.0%}, {min(coverages):.0%} to "
            f"{max(coverages):.0%}."
        )


def draw_side_by_side(tasks: Tasks, path: Path) -> None:
    """A column for each task: above against paid episodes, below against iterations."""
    figure = Figure(figsize=(max(13, 2.6 * len(tasks)), 6), layout="constrained")
    grid = figure.subplots(len(TRAIN), len(tasks), sharey="col")
    for column, (task, arms) in zip(grid.T, tasks.items(), strict=True):
        for axes, (axis, _) in zip(column, TRAIN, strict=True):
            draw_panel(axes, arms, axis)
        column[0].set_title(task)
    for axes in grid[:, 0]:
        axes.set_ylabel("return")
    lines, labels = grid[0, 0].get_legend_handles_labels()
    names = [label.rpartition(" (")[0] for label in labels]  # the tasks differ in their seeds
    figure.legend(lines, names, loc="outside lower center", ncols=3)
    figure.savefig(path, dpi=90)
