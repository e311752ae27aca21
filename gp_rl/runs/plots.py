"""Learning curves, and predicted against paid scores."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from gp_rl.errors import UserError
from gp_rl.rewards.config import Scoring
from gp_rl.rewards.ledger import Ledger
from gp_rl.runs.folder import LEDGER, Metrics, RunFolder
from gp_rl.runs.goals import goal_of_rows, present_goal_start, standing_rows
from gp_rl.runs.user_code import NAMES

Curve = dict[str, Any]  # a list for each name in its layout
Layout = tuple[tuple[str, str], ...]  # the x and the y of each panel in a row
Panels = Mapping[str, Mapping[str, Sequence[Curve]]]  # by title, then by label: one curve a seed
TRAIN: Layout = (("paid_episodes", "return"), ("iteration", "return"))
REPS: Layout = (("rollout", "mean_reward"), ("env_steps", "return"))
WORDS = {
    "paid_episodes": "paid episodes",
    "rollout": "roll-out",
    "mean_reward": "reward per step",
    "env_steps": "steps",
}
SCORING = {field.name for field in fields(Scoring)} - {"asynchronous"}  # that one changes the run
NOT_A_DIFFERENCE = {"seed", "device", "tensorboard", *SCORING}
RETURNS = ("true_return", "estimated_return", "paid_return")  # the first that a run has is drawn
HEADLINE = ("method", "algo", "mode")


def curve(metrics: Sequence[dict[str, Any]]) -> Curve:
    """The true return where the run knows it, else the GP's estimate or the paid ones'."""
    if "rollout" in metrics[0]:
        return {name: [row[name] for row in metrics] for panel in REPS for name in panel}
    returns = [row[next((name for name in RETURNS if name in row), RETURNS[-1])] for row in metrics]
    return {"return": returns, **{axis: [row[axis] for row in metrics] for axis, _ in TRAIN}}


def group_runs(paths: Sequence[Path]) -> Panels:
    """One row of panels for each task. Runs that differ only in their seed share a band."""
    tasks: dict[str, list[tuple[dict[str, Any], Curve]]] = defaultdict(list)
    for folder in map(RunFolder, dict.fromkeys(path.resolve() for path in paths)):
        config, metrics = folder.config(), folder.metrics()
        if not metrics:
            raise UserError(f"{folder.path} has no finished iteration to plot")
        try:
            title, settings = config["env"], dict(config["settings"])
            settings |= {name: config.get(name) for name in NAMES if name != "reward"}
            if config["command"] == "reps":
                title, settings["mode"] = f"{title}, REPS", config["mode"]
            elif config["reward"]:
                title += f", {config['reward']} (estimated from the payments)"
                title += "\nas estimated at the time; scores have changed since" * bool(
                    _revised(folder)
                )
            run = {name: np.array(values, float) for name, values in curve(metrics).items()}
            # A run whose `combine` changed has a line for each goal.
            goals = goal_of_rows(config, len(metrics))
            for goal in dict.fromkeys(goals):
                own = np.where([other == goal for other in goals], run["return"], np.nan)
                tasks[title].append((settings | {"combine": goal}, run | {"return": own}))
            if settings["combine"] not in goals:  # an empty line, so that the legend shows the goal
                tasks[title].append((settings, run | {"return": np.full(len(goals), np.nan)}))
        except (KeyError, TypeError, ValueError) as error:
            raise UserError(f"{folder.path} is damaged: {error!r}") from error

    panels: dict[str, dict[str, list[Curve]]] = defaultdict(lambda: defaultdict(list))
    for title, runs in tasks.items():
        for settings, run in runs:
            panels[title][_label(settings, [other for other, _ in runs])].append(run)
    return panels


def _label(run: dict[str, Any], runs: list[dict[str, Any]]) -> str:
    """The method and the algorithm, and enough settings to tell the runs that share them apart."""
    peers = [other for other in runs if all(other.get(n) == run.get(n) for n in HEADLINE)]
    parts = [str(run[name]) for name in HEADLINE if name in run]
    for name, value in run.items():
        alike = [other for other in peers if other.get(name) == value]
        if name not in NOT_A_DIFFERENCE and len(alike) < len(peers):
            parts.append(f"{name}={value}")
            peers = alike
    return ", ".join(parts)


def band(
    curves: Sequence[Curve], axis: str, value: str = "return"
) -> tuple[np.ndarray, np.ndarray]:
    """A grid (G,) over the range that all seeds cover, and each seed's value on it (seeds, G)."""
    grid = np.unique(np.concatenate([seed[axis] for seed in curves]))
    grid = grid[grid <= min(seed[axis][-1] for seed in curves)]
    returns = [np.interp(grid, seed[axis], np.array(seed[value], float)) for seed in curves]
    return grid, np.array(returns)


def draw_panel(
    axes: Axes, groups: Mapping[str, Sequence[Curve]], axis: str, value: str = "return"
) -> None:
    ends = []
    for label, curves in groups.items():
        grid, returns = band(curves, axis, value)
        ends.append(grid[-1])
        name = f"{label} ({len(curves)} seeds)" if len(curves) > 1 else label
        lone = np.isfinite(returns.mean(0)).sum() == 1
        (line,) = axes.plot(grid, returns.mean(0), label=name, marker="o" if lone else "")
        axes.fill_between(
            grid, returns.min(0), returns.max(0), color=line.get_color(), alpha=0.15, linewidth=0
        )
    if axis == "paid_episodes" and max(ends) > 4 * min(ends):
        axes.set_xscale("log")
        axes.xaxis.set_major_formatter("{x:,.0f}")
    axes.set_xlabel(WORDS.get(axis, axis))
    axes.grid(alpha=0.3)


def draw(panels: Panels, path: Path) -> None:
    """Lines are means over seeds, and bands run from the lowest seed to the highest."""
    with rc_context({"text.parse_math": False}):  # a $ in a user's name stays a $
        figure = Figure(figsize=(11, 4.2 * len(panels)), layout="constrained")
        rows = figure.subplots(len(panels), 2, squeeze=False)
        for row, (title, groups) in zip(rows, panels.items(), strict=True):
            layout = REPS if "rollout" in next(iter(groups.values()))[0] else TRAIN
            for axes, (axis, value) in zip(row, layout, strict=True):
                draw_panel(axes, groups, axis, value)
                axes.set_ylabel(WORDS.get(value, value))
            row[0].set_title(title, loc="left")
            row[1].legend(fontsize="small")
        save(figure, path)


def save(figure: Figure, path: Path) -> None:
    try:
        figure.savefig(path, dpi=110)
    except (OSError, ValueError) as error:
        raise UserError(f"cannot write the plot to {path}: {error}") from error


def _revised(folder: RunFolder) -> set[str]:
    if not folder.stamp(LEDGER):
        return set()
    with closing(Ledger.open(folder.path / LEDGER)) as ledger:
        return ledger.revised()


def standing_log(folder: RunFolder) -> list[Metrics]:
    """The rows for `draw_trust`: those since `combine` last changed that have an estimate."""
    rows = standing_rows(folder.metrics(), present_goal_start(folder.config()), _revised(folder))
    return [row for row in rows if row.get("estimated_return") is not None]


def draw_trust(metrics: Sequence[dict[str, Any]], path: Path) -> None:
    """Each paid score against what was predicted before paying, and the estimated return."""
    try:
        checks = [
            [row["iteration"], *(check[name] for name in ("predicted", "low", "high", "paid"))]
            for row in metrics
            for check in row["predictions"]
        ]
        when, predicted, low, high, paid = np.array(checks, float).reshape(-1, 5).T
        names = "iteration", "estimated_return", "estimated_low", "estimated_high"
        iterations, estimate, *interval = np.array([[r[n] for r in metrics] for n in names], float)
    except (KeyError, TypeError, ValueError) as error:
        raise UserError(f"the log's predictions are damaged: {error!r}") from error
    inside = (low <= paid) & (paid <= high)

    figure = Figure(figsize=(11, 4.2), layout="constrained")
    against, over_time = figure.subplots(1, 2, sharey=True)
    against.axline((estimate[0], estimate[0]), slope=1, color="grey", linewidth=0.8)
    against.vlines(predicted, low, high, alpha=0.3)
    over_time.plot(iterations, estimate, label="estimated return, with its 90% interval")
    over_time.fill_between(iterations, *interval, alpha=0.2, linewidth=0)
    for rows, colour, word in ((inside, "C0", "inside"), (~inside, "C3", "outside")):
        against.scatter(predicted[rows], paid[rows], 12, colour)
        over_time.scatter(when[rows], paid[rows], 12, colour, label=f"paid, {word} its interval")
    against.set_title(f"{inside.sum()} of {len(inside)} inside their 90% interval", loc="left")
    against.set(xlabel="predicted before paying", ylabel="paid score")
    over_time.set_xlabel("iteration")
    over_time.legend(fontsize="small")
    save(figure, path)
