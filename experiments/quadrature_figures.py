"""The figures and the verdicts, from the result files of quadrature_paper.py."""

from collections.abc import Callable

import numpy as np
from matplotlib.figure import Figure
from reports import compare, final, number
from runner import DOCS, Run, read
from timing import print_table

from gp_rl.runs.plots import draw_panel

TASKS = [f"{name}-v4" for name in ("InvertedDoublePendulum", "Hopper", "Walker2d", "HalfCheetah")]
ALGORITHMS = ("vpg", "ppo")
MAIN = ("small", "kq-return", "kq-reward", "large", "kq-reward, random", "posterior")
# Each says that the first run ends higher than the second.
ORDERS = [
    ("large", "kq-reward"),
    ("kq-reward", "kq-return"),
    ("kq-return", "small"),
    ("kq-reward", "small"),
    ("kq-reward", "kq-reward, random"),
    ("posterior", "kq-reward"),
]
ABLATION = [
    (method + first, method + second)
    for method in ("kq-return", "kq-reward")
    for first, second in (("", ", thinning"), ("", ", herding"), (", thinning", ", herding"))
] + [("kq-reward, herding", "small")]
BY_STEPS = [
    (first, second) for first in ("kq-reward", "kq-return") for second in ("large", "small")
]

Panel = dict[str, list[Run]]
Pair = tuple[str, str]
Measure = Callable[[Run, list[Run]], float]  # of a run, among all that are compared


def draw(name: str, rows: list[list[tuple[str, Panel, str]]]) -> None:
    figure = Figure(figsize=(3.6 * len(rows[0]), 3 * len(rows) + 0.6), layout="constrained")
    cells = [cell for row in rows for cell in row]
    for axes, (title, panel, axis) in zip(
        figure.subplots(len(rows), len(rows[0])).flat, cells, strict=True
    ):
        if panel:
            draw_panel(axes, panel, axis)
        axes.set(title=title, xscale="log" if axis == "observed_steps" else "linear")
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=4)
    figure.savefig(DOCS / f"{name}.png", dpi=80)


def at_the_end(run: Run, compared: list[Run]) -> float:
    return final(run)


def at_equal_steps(run: Run, compared: list[Run]) -> float:
    """The mean return over the last tenth of the observed steps that all the runs reach."""
    steps = min(other["observed_steps"][-1] for other in compared) * np.linspace(0.9, 1, 100)
    return float(np.interp(steps, run["observed_steps"], run["return"]).mean())


def verdicts(panels: dict[str, Panel], orders: list[Pair], measure: Measure = at_the_end) -> None:
    def cell(panel: Panel, pair: Pair) -> str:
        first, second = (panel.get(name, []) for name in pair)
        return compare(*([measure(run, first + second) for run in arm] for arm in (first, second)))

    rows = ([title, *(cell(panel, pair) for pair in orders)] for title, panel in panels.items())
    print_table(["", *(f"{first} > {second}" for first, second in orders)], rows)


def each_seed(panels: dict[str, Panel], names: tuple[str, ...]) -> None:
    def cell(runs: list[Run]) -> str:
        return "; ".join(number(final(run)) for run in runs)

    rows = (
        [title, *(cell(panel.get(name, [])) for name in names)] for title, panel in panels.items()
    )
    print_table(["", *names], rows)


def report(protocol: str) -> None:
    panels: dict[str, Panel] = {f"{task}, {algo}": {} for task in TASKS for algo in ALGORITHMS}
    for run in read(f"quadrature-{protocol}"):
        title, name = run["arm"].split(": ")
        curve = run | {"iteration": 1 + np.arange(len(run["return"]))}
        panels[title].setdefault(name, []).append(curve)

    def cell(task: str, algo: str, axis: str, names: tuple[str, ...]) -> tuple[str, Panel, str]:
        title = f"{task}, {algo}"
        return title, {name: panels[title][name] for name in names if name in panels[title]}, axis

    axes = "iteration", "observed_steps"
    for index, axis in enumerate(axes, 1):
        rows = [[cell(task, algo, axis, MAIN) for task in TASKS] for algo in ALGORITHMS]
        draw(f"quadrature-{protocol}-{index}", rows)
    names = tuple(dict.fromkeys(name for pair in ABLATION for name in pair))
    rows = [[cell("Hopper-v4", algo, axis, names) for axis in axes] for algo in ALGORITHMS]
    draw(f"quadrature-{protocol}-3", rows)
    hopper = {title: panel for title, panel in panels.items() if title.startswith("Hopper")}
    each_seed(panels, MAIN)
    verdicts(panels, ORDERS)
    verdicts(panels, BY_STEPS, at_equal_steps)
    each_seed(hopper, tuple(name for name in names if name not in MAIN))
    verdicts(hopper, ABLATION)
