"""A progress bar on a terminal, and one plain line an iteration anywhere else."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn

from gp_rl.runs.folder import Metrics
from gp_rl.runs.plots import RETURNS


def describe_iteration(metrics: Metrics) -> str:
    if not (key := next((key for key in RETURNS if metrics.get(key) is not None), None)):
        return f"no estimate  paid {metrics['paid_episodes']}"
    name = key.removeprefix("true_").replace("_", " ")
    note = "  stuck, so a new policy begins" * bool(metrics.get("restarted"))
    return f"{name} {metrics[key]:.5g}  paid {metrics['paid_episodes']}{note}"


def describe_rollout(metrics: Metrics) -> str:
    paid = f"  paid {metrics['paid_episodes']}" if "paid_episodes" in metrics else ""
    if metrics["return"] is None:
        return f"no estimate{paid}"
    return f"return {metrics['return']:.5g}  reward per step {metrics['mean_reward']:.4g}{paid}"


@contextmanager
def show_progress(
    total: int, counter: str, describe: Callable[[Metrics], str]
) -> Iterator[Callable[[Metrics], None]]:
    """Yields the function that reports metrics, whose key `counter` runs up to `total`."""
    last = time.monotonic()
    pace: float | None = None

    def line(metrics: Metrics) -> str:
        nonlocal last, pace
        # Episodes grow as the policy learns, so recent iterations count most.
        seconds, last = time.monotonic() - last, time.monotonic()
        pace = seconds if pace is None else 0.7 * pace + 0.3 * seconds
        left = timedelta(seconds=round(pace * max(total - metrics[counter], 0)))
        return f"{describe(metrics)}  left {left}"

    if not sys.stdout.isatty():
        yield lambda m: print(f"{counter} {m[counter]}/{total}  {line(m)}", flush=True)
        return
    with Progress(BarColumn(), MofNCompleteColumn(), TextColumn("{task.description}")) as bar:
        task = bar.add_task("starting", total=total)
        yield lambda m: bar.update(task, completed=m[counter], description=line(m))
