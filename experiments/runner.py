"""Runs a suite's arms and seeds on local processes, one thread each, and keeps the results."""

import argparse
import json
import os
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ProcessPoolExecutor, as_completed
from multiprocessing import get_context
from pathlib import Path
from typing import Any

RESULTS = Path(__file__).parent / "results"
DOCS = Path(__file__).parents[1] / "docs"

Run = dict[str, Any]
Arms = Mapping[str, dict[str, Any]]


def read(suite: str) -> list[Run]:
    path = RESULTS / f"{suite}.jsonl"
    lines = path.read_text().splitlines() if path.exists() else []
    return sorted(map(json.loads, lines), key=lambda run: run["seed"])


def run_missing(
    suite: str, arms: Arms, seeds: Iterable[int], run: Callable[..., Run], workers: int
) -> None:
    """Call `run(arm, settings, seed)` for what the suite's file lacks, and add each as it ends."""
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")  # for the workers
    RESULTS.mkdir(exist_ok=True)
    done = {(result["arm"], result["seed"]) for result in read(suite)}
    with ProcessPoolExecutor(workers, mp_context=get_context("spawn")) as pool:
        jobs = [
            pool.submit(run, arm, settings, seed)
            for seed in seeds
            for arm, settings in arms.items()
            if (arm, seed) not in done
        ]
        for job in as_completed(jobs):
            with (RESULTS / f"{suite}.jsonl").open("a") as file:
                print(json.dumps(job.result(), separators=(",", ":")), file=file)


def parse_arguments(doc: str, suites: Iterable[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=doc.splitlines()[0])
    parser.add_argument("suites", nargs="+", choices=suites)
    parser.add_argument("--workers", type=int, default=os.cpu_count())
    return parser.parse_args()
