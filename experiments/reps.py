"""Kernel REPS on its default settings: the figures of docs/reps-results.md.

    python experiments/reps.py tasks kernels gymnasium adaptation

`tasks` needs the `bench` extra. Runs that are in experiments/results/ already are skipped.
"""

import time
from collections import defaultdict
from collections.abc import Callable
from functools import cache
from typing import Any

import gymnasium as gym
import numpy as np
from gpytorch.kernels import Kernel, MaternKernel
from matplotlib.figure import Figure
from numpy.lib.stride_tricks import sliding_window_view
from reps_bounds import BOUNDS, best_reward, random_reward
from runner import DOCS, Run, make_parser, read, run_missing

import gp_rl
from gp_rl.envs.control import SwingUp
from gp_rl.reps.learners import LEARNERS
from gp_rl.runs.plots import draw_panel

SEEDS = range(10)  # the defaults, SAC's too, were tuned on seeds from 100 up
ROLLOUTS, LAST = 100, 20
BEFORE_CHANGE, SETTLED = 70, 5
CHANGES = {
    "mass × 2": {"mass": 2.0},
    "mass × 3": {"mass": 3.0},
    "torque flipped": {"torque": -20.0},
}
EVALUATIONS = {"Pendulum-v1": 100, "Reacher-v5": 100}  # episodes; 10 where starts hardly differ
UNPLANNED = {"no planning": {"planning": False}}
FORMS = {"online": {}, "batch": {"mode": "batch"}, "frozen": {"refresh": False}}


def deep_state(columns: gp_rl.Columns) -> Kernel:
    state = gp_rl.DeepKernel(len(columns.state), None, MaternKernel(1.5), active_dims=columns.state)
    return state * MaternKernel(1.5, active_dims=columns.action) if columns.action else state


def deep_joint(columns: gp_rl.Columns) -> Kernel:
    return gp_rl.DeepKernel(len(columns))


def grid(tasks: dict[str, dict[str, Any]], arms: dict[str, dict[str, Any]]) -> dict[str, Any]:
    return {f"{t}: {a}": {"task": t, **tasks[t], **arms[a]} for t in tasks for a in arms}


FOUR, FITTED = {name: {} for name in BOUNDS}, {"fit_kernels": True, "planning": False}
GYMNASIUM = {
    "Pendulum-v1": {},
    "InvertedPendulum-v5": {"rollouts": 150},
    "Reacher-v5": {"rollouts": 200},
    "Hopper-v5": {"rollouts": 200},
    "MountainCarContinuous-v0": {"rollouts": 40},
}
SUITES = {
    "tasks": grid(FOUR, {**FORMS, "SAC": {"mode": "sac"}})
    | grid({name: {} for name in FOUR if "pixel" not in name}, UNPLANNED),
    "kernels": grid(FOUR, {"Matérn, fitted": FITTED})
    | grid(
        {"pixel-swing-up": FITTED},
        {"deep on the state": {"kernel": deep_state}, "deep on both": {"kernel": deep_joint}}
        | {"convolutional": {"kernel": gp_rl.image_kernel}},
    ),
    "gymnasium": grid(GYMNASIUM, {"random": {"mode": "random"}, "online": {}, **UNPLANNED})
    | grid(
        {"MountainCarContinuous-v0": {"rollouts": 30}}, {"random": {"mode": "random"}, **UNPLANNED}
    )
    | grid(
        {name: GYMNASIUM[name] for name in ("Pendulum-v1", "Reacher-v5")}, {"batch": FORMS["batch"]}
    ),
    "adaptation": grid(
        {name: {"change": change} for name, change in CHANGES.items()}, FORMS | UNPLANNED
    ),
}


def random_returns(task: str, seed: int, rollouts: int) -> list[float]:
    env = gym.wrappers.RecordEpisodeStatistics(gym.make(task), buffer_length=rollouts)
    env.action_space.seed(seed)
    env.reset(seed=seed)
    while env.episode_count < rollouts:
        if any(env.step(env.action_space.sample())[2:4]):
            env.reset()
    return list(env.return_queue)


def adapt(make: Callable[..., Any], change: dict[str, float]) -> Any:
    learner = make("swing-up").learn(BEFORE_CHANGE)
    for name, value in change.items():
        setattr(learner.env.unwrapped, name, value)
    return learner.learn(ROLLOUTS)


def run(arm: str, settings: dict[str, Any], seed: int) -> Run:
    """The curve has the reward per step on the four tasks, and the return on Gymnasium's."""
    settings = dict(settings)
    task, mode = settings.pop("task"), settings.pop("mode", "online")
    rollouts, change = settings.pop("rollouts", ROLLOUTS), settings.pop("change", None)
    if mode == "sac":
        from reps_sac import sac_rewards

    def make(env: str) -> Any:
        return LEARNERS[mode](env, seed, **settings)

    started = time.process_time()
    if mode in LEARNERS:
        learner = adapt(make, change) if change else make(task).learn(rollouts)
        values = [row["return" if task in GYMNASIUM else "mean_reward"] for row in learner.metrics]
    else:
        values = (sac_rewards if mode == "sac" else random_returns)(task, seed, rollouts)
    seconds = round(time.process_time() - started, 2)
    result = {
        "arm": arm,
        "seed": seed,
        "seconds": seconds,
        "curve": [float(f"{v:.4g}") for v in values],
    }
    if task in GYMNASIUM and arm.endswith("online"):
        result["noiseless"] = round(learner.evaluate(EVALUATIONS.get(task, 10)).mean(), 2)
    return result


@cache
def changed_bounds(name: str) -> tuple[float, float]:
    task = SwingUp(**CHANGES[name])
    return random_reward(task), best_reward(task)


def scores(task: str, curves: np.ndarray) -> np.ndarray:
    """After a change, the changed pendulum's bounds apply."""
    if task in GYMNASIUM:
        return curves
    bounds = np.tile(BOUNDS.get(task, BOUNDS["swing-up"]), (curves.shape[1], 1))
    if task in CHANGES:
        bounds[BEFORE_CHANGE:] = changed_bounds(task)
    return (curves - bounds[:, 0]) / (bounds[:, 1] - bounds[:, 0])


def number(value: float) -> str:
    return f"{value:,.{0 if abs(value) >= 100 else 1 if abs(value) >= 2 else 2}f}".replace("-", "−")


def recovery(curves: np.ndarray, level: float) -> str:
    """For each seed, the roll-outs from the change until the next few average `level`."""
    reached = sliding_window_view(curves[:, BEFORE_CHANGE:], SETTLED, axis=1).mean(2) >= level
    return " ".join(str(row.argmax()) if row.any() else "–" for row in reached)


def row_of(task: str, curves: np.ndarray, seconds: float) -> dict[str, str]:
    finals = curves[:, -LAST:].mean(1)
    row = {"final": number(finals.mean()), "deviation": number(finals.std(ddof=1))}
    if task in CHANGES:
        before, after = (
            curves[:, s : s + SETTLED] for s in (BEFORE_CHANGE - SETTLED, BEFORE_CHANGE)
        )
        row = {"before": number(before.mean()), "just after": number(after.mean()), **row}
        return row | {f"roll-outs to {level}": recovery(curves, level) for level in (0.7, 0.9)}
    row |= {"each seed": " ".join(map(number, finals)), "whole run": number(curves.mean())}
    return row | {"seconds": f"{seconds:.1f}"}


def report(suite: str) -> None:
    """Print the suite's table and draw its figure in docs/."""
    results, rows, panels = read(f"reps-{suite}"), [], defaultdict(dict)
    noiseless = []
    for name in sorted(
        SUITES[suite], key=lambda name: [*BOUNDS, *GYMNASIUM, *CHANGES].index(name.split(": ")[0])
    ):
        task, arm = name.split(": ")
        runs = [result for result in results if result["arm"] == name]
        curves = scores(task, np.array([result["curve"] for result in runs]))
        seconds = np.mean([result["seconds"] for result in runs])
        rows.append({"task": task, "run": arm, **row_of(task, curves, seconds)})
        panels[task][arm] = [{"rollout": 1 + np.arange(len(c)), "score": c} for c in curves]
        if "noiseless" in runs[0]:
            returns = [result["noiseless"] for result in runs]
            each = {"mean": number(np.mean(returns)), "each seed": " ".join(map(number, returns))}
            noiseless.append({"task": task, **each, "seconds": f"{seconds:.1f}"})
    for table in filter(None, (rows, noiseless)):
        for cells in (table[0], ["---"] * len(table[0]), *(row.values() for row in table)):
            print(f"| {' | '.join(cells)} |")
    if suite not in ("tasks", "adaptation"):
        return
    figure = Figure(figsize=(13, 3.4), layout="constrained")
    row = figure.subplots(1, len(panels), sharey=True)
    for axes, (task, arms) in zip(row, panels.items(), strict=True):
        draw_panel(axes, arms, "rollout", "score")
        axes.set(title=task, ylim=(-0.3, 1.1))
    row[0].set_ylabel("normalised reward")
    figure.legend(*row[0].get_legend_handles_labels(), loc="outside lower center", ncols=5)
    figure.savefig(DOCS / f"reps-{suite}.png", dpi=90)


if __name__ == "__main__":
    arguments = make_parser(__doc__, SUITES).parse_args()
    for name in arguments.suites:
        run_missing(f"reps-{name}", SUITES[name], SEEDS, run, arguments)
        report(name)
