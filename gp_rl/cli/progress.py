"""A progress bar on a terminal, and one plain line an iteration anywhere else."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn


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
        name = "return" if metrics.get("true_return") is not None else "paid return"
        value = metrics["true_return" if name == "return" else "paid_return"]
        return f"{name} {value:.5g}  paid {metrics['paid_episodes']}  left {left}"

    if not sys.stdout.isatty():
        yield lambda m: print(f"iteration {m['iteration']}/{total}  {describe(m)}", flush=True)
        return
    with Progress(BarColumn(), MofNCompleteColumn(), TextColumn("{task.description}")) as bar:
        task = bar.add_task("starting", total=total)
        yield lambda m: bar.update(task, completed=m["iteration"], description=describe(m))
