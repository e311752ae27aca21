"""Runs a grid of arms and seeds on local processes or a Ray cluster, and keeps the results."""

import argparse
import json
import os
import time
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import FIRST_COMPLETED, Future, wait
from operator import itemgetter
from pathlib import Path
from typing import Any

from gp_rl.errors import require
from gp_rl.rewards.workers import EXECUTORS

HERE = Path(__file__).parent
RESULTS, DOCS = HERE / "results", HERE.parent / "docs"
ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}

Run = dict[str, Any]
Arms = Mapping[str, dict[str, Any]]
Seeds = Iterable[int] | Mapping[str, Iterable[int]]  # the same for all arms, or each one's own


def read(suite: str) -> list[Run]:
    path = RESULTS / f"{suite}.jsonl"
    lines = path.read_text().splitlines() if path.exists() else []
    return sorted(map(json.loads, lines), key=lambda run: run["seed"])


def missing(suite: str, arms: Arms, seeds: Seeds) -> list[tuple[str, int]]:
    done = {(result["arm"], result["seed"]) for result in read(suite)}
    own = seeds if isinstance(seeds, Mapping) else dict.fromkeys(arms, tuple(seeds))
    waiting = [(arm, seed) for arm in arms for seed in own[arm] if (arm, seed) not in done]
    return sorted(waiting, key=itemgetter(1))


def run_missing(
    suite: str, arms: Arms, seeds: Seeds, run: Callable[..., Run], how: argparse.Namespace
) -> None:
    """Call `run(arm, settings, seed)` for what the suite's file lacks, and add each as it ends."""
    if not (waiting := missing(suite, arms, seeds)):
        return
    os.environ.update(ONE_THREAD)  # for the workers
    RESULTS.mkdir(exist_ok=True)
    if how.ray:
        require("ray", extra="ray")
        import ray

        surroundings = {"working_dir": str(HERE), "env_vars": ONE_THREAD}
        ray.init(address="auto", runtime_env=surroundings, ignore_reinit_error=True)
    workers, running = EXECUTORS["ray" if how.ray else "local"](how.workers, None), set[Future]()
    try:
        while running or (waiting and time.monotonic() < how.deadline):
            while waiting and len(running) < how.workers and time.monotonic() < how.deadline:
                arm, seed = waiting.pop(0)
                running.add(workers.submit(run, arm, arms[arm], seed))
            ended, running = wait(running, return_when=FIRST_COMPLETED)
            for job in ended:
                with (RESULTS / f"{suite}.jsonl").open("a") as file:
                    print(json.dumps(job.result(), separators=(",", ":")), file=file)
    finally:
        workers.stop()
    if waiting:
        raise SystemExit(f"The time is up. {len(waiting)} runs are left for the same command.")


def make_parser(doc: str, suites: Iterable[str]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=doc.splitlines()[0])
    parser.add_argument("suites", nargs="+", choices=suites)
    parser.add_argument("--workers", type=int, default=os.cpu_count(), help="runs at a time")
    parser.add_argument("--ray", action="store_true", help="on the Ray cluster that is running")
    parser.add_argument(
        "--minutes",
        dest="deadline",
        type=lambda text: time.monotonic() + 60 * float(text),
        default="inf",
        help="start no run after this long",
    )
    return parser
