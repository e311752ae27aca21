"""The paid scores of one run: the best so far, each component, and the trade-off between two."""

from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from gp_rl.errors import UserError
from gp_rl.rewards.combining import Combiner
from gp_rl.rewards.database import FAILED
from gp_rl.rewards.ledger import Ledger
from gp_rl.runs.checkpoint import read_checkpoint
from gp_rl.runs.folder import LEDGER, Metrics, RunFolder
from gp_rl.runs.goals import present_goal_start
from gp_rl.runs.plots import save
from gp_rl.runs.standings import Standing, standings, weights_of
from gp_rl.settings import nearest

MOST_COMPONENTS = 12  # that get a panel
PAYMENTS = "paid episodes"


def scores_figure(folder: RunFolder, pair: Sequence[str] | None = None) -> Figure | None:
    """None if there is nothing to draw. `pair` names the components of the trade-off."""
    rows, config = list[Standing](), folder.config()
    if config.get("command") == "train" and folder.stamp(LEDGER):
        with closing(Ledger.open(folder.path / LEDGER)) as ledger:
            rows = standings(config, ledger, read_checkpoint(folder, device=None))
    names = sorted({n for row in rows for n, v in row.entry.components.items() if v is not None})
    _check_pair(pair, names)
    log = folder.metrics()[present_goal_start(config) :]
    log = [row for row in log if row.get("best_return") is not None]
    if not (rows and (names or log or any(row.total is not None for row in rows))):
        return None
    combiner = weights_of(config)
    names.sort(key=lambda name: not combiner.needs(name))
    shown, pair = names[:MOST_COMPONENTS], pair or names[:2]
    count = 1 + len(shown) + (len(pair) == 2)
    figure = Figure(figsize=(5.5 * min(count, 2), 4.2 * -(-count // 2)), layout="constrained")
    panels = (figure.add_subplot(-(-count // 2), min(count, 2), k + 1) for k in range(count))
    _draw_best(next(panels), rows, log)
    if len(pair) == 2:
        _draw_trade_off(next(panels), rows, pair, combiner)
    for name, axes in zip(shown, panels, strict=True):
        _scatter(axes, rows, _payments(rows), _values(rows, name))
        for end in _ends(combiner, name):
            axes.axhline(end, color="C3", linestyle="--", linewidth=1)
        axes.set(xlabel=PAYMENTS, ylabel=name)
    return figure


def draw_scores(folder: RunFolder, path: Path, pair: Sequence[str] | None = None) -> bool:
    with rc_context({"text.parse_math": False}):  # a $ in a user's name stays a $
        if figure := scores_figure(folder, pair):
            save(figure, path)
    return bool(figure)


def _check_pair(pair: Sequence[str] | None, names: list[str]) -> None:
    if pair is not None and len(set(pair)) != 2:
        raise UserError(f"a trade-off is between two components, as A,B; the run has {names}")
    for name in pair or ():
        if name not in names:
            raise UserError(f"the run has no component {name!r}{nearest(name, names)}")


def _payments(rows: list[Standing]) -> np.ndarray:
    return np.array([row.payments for row in rows])


def _values(rows: list[Standing], name: str | None = None) -> np.ndarray:
    """A component's, or else the totals, with NaN where there is none."""
    return np.array([r.entry.components.get(name) if name else r.total for r in rows], float)


def _ends(combiner: Combiner, name: str) -> list[float]:
    return [end for end in combiner.limits.get(name, ()) if end is not None]


def _scatter(axes: Axes, rows: list[Standing], x: np.ndarray, y: np.ndarray) -> None:
    within, known = np.array([row.within_limits for row in rows]), np.isfinite(x + y)
    for part, colour, label in ((within, "C0", "paid"), (~within, "0.7", "not within the limits")):
        if (part := part & known).any():
            axes.scatter(x[part], y[part], 12, colour, alpha=0.6, linewidths=0, label=label)
    axes.grid(alpha=0.3)


def _draw_best(axes: Axes, rows: list[Standing], log: list[Metrics]) -> None:
    payments, totals = _payments(rows), _values(rows)
    _scatter(axes, rows, payments, totals)
    best = np.fmax.accumulate(np.where([row.within_limits for row in rows], totals, np.nan))
    if np.isfinite(best).any():
        axes.step(payments, best, "C0", where="post", label="best paid score")
    if log:
        keys = "paid_episodes", "best_return", "best_low", "best_high"
        # The last estimate at each number of payments, since rounds have many iterations between.
        latest = {row[keys[0]]: [row[key] for key in keys] for row in log}
        paid, estimate, *interval = np.array(list(latest.values()), float).T
        axes.plot(paid, estimate, "C1.-", label="best policy's estimate, with its 90% interval")
        axes.fill_between(paid, *interval, color="C1", alpha=0.2, linewidth=0)
    if failed := [row.payments for row in rows if row.entry.state == FAILED]:
        place = axes.get_xaxis_transform()
        axes.plot(failed, [0.02] * len(failed), "C3|", transform=place, label="no score")
    axes.set(xlabel=PAYMENTS, ylabel="score")
    if axes.get_legend_handles_labels()[0]:
        axes.legend(fontsize="small")


def non_dominated(points: np.ndarray) -> np.ndarray:
    """The rows of `points` (n, 2) that no other beats in one column and matches in the other."""
    order = np.lexsort(-points.T[::-1])
    second = points[order, 1]
    return order[second > np.maximum.accumulate(np.append(-np.inf, second))[:-1]]


def _direction(name: str, rows: list[Standing], combiner: Combiner) -> float:
    """1 if more is better: by its weight, else by its limit, else by its effect on the total."""
    low, high = combiner.limits.get(name, (None, None))
    if weight := combiner.weights.get(name):
        return np.sign(weight)
    if (low is None) != (high is None):
        return 1 if high is None else -1
    names = sorted({n for row in rows for n in row.entry.components} - {name})
    table = np.array([np.ones(len(rows)), *(_values(rows, n) for n in [name, *names, None])]).T
    table = table[np.isfinite(table).all(1)]
    return -1 if len(table) and np.linalg.lstsq(table[:, :-1], table[:, -1])[0][1] < 0 else 1


def _draw_trade_off(
    axes: Axes, rows: list[Standing], pair: Sequence[str], combiner: Combiner
) -> None:
    points = np.array([_values(rows, name) for name in pair]).T
    _scatter(axes, rows, *points.T)
    signs, points = (
        [_direction(n, rows, combiner) for n in pair],
        points[np.isfinite(points).all(1)],
    )
    axes.plot(*points[non_dominated(points * signs)].T, "C1o-", markersize=4, label="non-dominated")
    for name, line in zip(pair, (axes.axvline, axes.axhline), strict=True):
        for end in _ends(combiner, name):
            line(end, color="C3", linestyle="--", linewidth=1)
    x, y = (
        f"{n} ({'more' if s > 0 else 'less'} is better)" for n, s in zip(pair, signs, strict=True)
    )
    axes.set(xlabel=x, ylabel=y)
    axes.legend(fontsize="small")
