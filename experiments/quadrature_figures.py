"""The figures and the verdicts, from the result files of quadrature_paper.py."""

from collections import defaultdict

import numpy as np
from matplotlib.figure import Figure
from reports import compare, final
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

Panel = dict[str, list[Run]]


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


def verdicts(panels: dict[str, Panel], titles: list[str], orders: list[tuple[str, str]]) -> None:
    def cell(panel: Panel, pair: tuple[str, str]) -> str:
        return compare(*([final(run) for run in panel.get(name, [])] for name in pair))

    rows = ([title, *(cell(panels[title], pair) for pair in orders)] for title in titles)
    print_table(["", *(f"{first} > {second}" for first, second in orders)], rows)


def report(protocol: str) -> None:
    panels: dict[str, Panel] = defaultdict(dict)
    for run in read(f"quadrature-{protocol}"):
        title, name = run["arm"].split(": ")
        curve = run | {"iteration": 1 + np.arange(len(run["return"]))}
        panels[title].setdefault(name, []).append(curve)

    def cell(task: str, algo: str, axis: str, names: tuple[str, ...]) -> tuple[str, Panel, str]:
        title = f"{task}, {algo}"
        return title, {name: panels[title][name] for name in names if name in panels[title]}, axis

    axes = "iteration", "observed_steps"
    for number, axis in enumerate(axes, 1):
        rows = [[cell(task, algo, axis, MAIN) for task in TASKS] for algo in ALGORITHMS]
        draw(f"quadrature-{protocol}-{number}", rows)
    names = tuple(dict.fromkeys(name for pair in ABLATION for name in pair))
    rows = [[cell("Hopper-v4", algo, axis, names) for axis in axes] for algo in ALGORITHMS]
    draw(f"quadrature-{protocol}-3", rows)
    verdicts(panels, [f"{task}, {algo}" for task in TASKS for algo in ALGORITHMS], ORDERS)
    verdicts(panels, [f"Hopper-v4, {algo}" for algo in ALGORITHMS], ABLATION)
