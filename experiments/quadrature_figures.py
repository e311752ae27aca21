"""The figures and the verdicts, from the result files of quadrature_paper.py."""

from collections.abc import Callable, Sequence

import numpy as np
from matplotlib.colors import to_hex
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
Cell = tuple[str, str]  # a panel's title, and what runs across it
Measure = Callable[[Run, list[Run]], float]  # of a run, among all that are compared


def draw(name: str, panels: dict[str, Panel], rows: list[list[Cell]], arms: Sequence[str]) -> None:
    """Cells that have no runs yet are left out."""
    rows = [kept for row in rows if (kept := [cell for cell in row if cell[0] in panels])]
    if not rows:
        return
    width, lines = max(map(len, rows)), {}
    figure = Figure(figsize=(max(3.6 * width, 6), 3 * len(rows) + 0.6), layout="constrained")
    for row, places in zip(rows, figure.subplots(len(rows), width, squeeze=False), strict=True):
        for (title, axis), axes in zip(row, places, strict=False):
            shown = {arm: panels[title][arm] for arm in arms if arm in panels[title]}
            axes.set_prop_cycle(color=[to_hex(f"C{arms.index(arm)}") for arm in shown or arms])
            draw_panel(axes, shown, axis)
            scale = "log" if axis == "observed_steps" else "linear"
            axes.set(title=title, xscale=scale, xlabel=axis.replace("_", " "))
            lines |= dict(zip(shown, axes.lines, strict=True))
        places[0].set_ylabel("return")
    figure.legend(lines.values(), lines, loc="outside lower center", ncols=4)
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

    orders = [pair for pair in orders if any(panel.keys() >= {*pair} for panel in panels.values())]
    rows = ([title, *(cell(panel, pair) for pair in orders)] for title, panel in panels.items())
    if orders:
        print_table(["", *(f"{first} > {second}" for first, second in orders)], rows)


def each_seed(panels: dict[str, Panel], arms: Sequence[str]) -> None:
    def cell(runs: list[Run]) -> str:
        return "; ".join(number(final(run)) for run in runs)

    arms = [arm for arm in arms if any(arm in panel for panel in panels.values())]
    rows = ([title, *(cell(panel.get(arm, [])) for arm in arms)] for title, panel in panels.items())
    print_table(["", *arms], rows)


def read_panels(protocol: str) -> dict[str, Panel]:
    panels: dict[str, Panel] = {f"{task}, {algo}": {} for task in TASKS for algo in ALGORITHMS}
    for run in read(f"quadrature-{protocol}"):
        title, arm = run["arm"].split(": ")
        curve = run | {"iteration": 1 + np.arange(len(run["return"]))}
        panels[title].setdefault(arm, []).append(curve)
    return {title: panel for title, panel in panels.items() if panel}


def report(protocol: str) -> None:
    panels, axes = read_panels(protocol), ("iteration", "observed_steps")
    for index, axis in enumerate(axes, 1):
        rows = [[(f"{task}, {algo}", axis) for task in TASKS] for algo in ALGORITHMS]
        draw(f"quadrature-{protocol}-{index}", panels, rows, MAIN)
    each_seed(panels, MAIN)
    verdicts(panels, ORDERS)
    verdicts(panels, BY_STEPS, at_equal_steps)

    hopper = {title: panel for title, panel in panels.items() if title.startswith("Hopper")}
    arms = list(dict.fromkeys(arm for pair in ABLATION for arm in pair))
    if hopper:
        draw(f"quadrature-{protocol}-3", hopper, [[(t, a) for a in axes] for t in hopper], arms)
        each_seed(hopper, [arm for arm in arms if arm not in MAIN])
        verdicts(hopper, ABLATION)
