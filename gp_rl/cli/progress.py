"""A progress bar on a terminal, and one plain line an iteration anywhere else."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn

from gp_rl.runs.plots import RETURNS


@contextmanager
def show_progress(total: int) -> Iterator[Callable[[dict[str, Any]], None]]:
    """Yields the function that reports an iteration's metrics."""
    last = time.monotonic()
    pace: float | None = None

    def describe(metrics: dict[str, Any]) -> str:
        nonlocal last, pace
        # Episodes grow as the policy learns, so recent iterations count most.
        seconds, last = time.monotonic() - last, time.monotonic()
        pace = seconds if pace is None else 0.7 * pace + 0.3 * seconds
        left = timedelta(seconds=round(pace * max(total - metrics["iteration"], 0)))
        key = next(key for key in RETURNS if metrics.get(key) is not None)
        name = key.removeprefix("true_").replace("_", " ")
        return f"{name} {metrics[key]:.5g}  paid {metrics['paid_episodes']}  left {left}"

    if not sys.stdout.isatty():
        yield lambda m: print(f"iteration {m['iteration']}/{total}  {describe(m)}", flush=True)
        return
    with Progress(BarColumn(), MofNCompleteColumn(), TextColumn("{task.description}")) as bar:
        task = bar.add_task("starting", total=total)
        yield lambda m: bar.update(task, completed=m["iteration"], description=describe(m))
