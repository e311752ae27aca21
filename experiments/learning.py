"""Learning curves on the default settings: the figures of docs/results.md.

    python experiments/learning.py baselines comparison

Each run takes one thread. Its curve goes into experiments/results/ as soon as it ends, and
runs that are there already are skipped: delete a file to measure it again.
"""

import argparse
import json
import os
import time
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor, as_completed
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np

import gp_rl
from gp_rl.runs.plots import Curve, curve, draw

HERE = Path(__file__).parent
LAST = 10  # iterations in a run's final return

CHEETAH = {"env": "HalfCheetah-v4", "horizon": 250, "planned_iterations": 80}
# The defaults were tuned on seeds from 100 up.
SEEDS = {"baselines": range(3), "comparison": range(5)}
SUITES: dict[str, dict[str, dict[str, Any]]] = {
    "baselines": {
        f"full {algo} on {env}": {
            "env": env,
            "method": "full",
            "algo": algo,
            "planned_iterations": iterations,
        }
        for env, algo, iterations in [
            ("InvertedDoublePendulum-v4", "ppo", 100),
            ("Hopper-v4", "ppo", 120),
            ("CartPole-v1", "vpg", 60),
            ("InvertedPendulum-v5", "vpg", 60),
        ]
    },
    "comparison": {
        "full, 64 episodes": {**CHEETAH, "method": "full"},
        "full, 8 episodes": {**CHEETAH, "method": "full", "episodes": 8},
        "kq-reward": {**CHEETAH, "method": "kq-reward"},
        "kq-reward, random": {**CHEETAH, "method": "kq-reward", "selector": "random"},
        "kq-return": {**CHEETAH, "method": "kq-return"},
        "kq-return, random": {**CHEETAH, "method": "kq-return", "selector": "random"},
    },
}


def train(arm: str, settings: dict[str, Any], seed: int) -> dict[str, Any]:
    started = time.perf_counter()
    trainer = gp_rl.Trainer(**settings, seed=seed, device="cpu")
    result = curve(trainer.learn(settings["planned_iterations"]).metrics)
    return {
        "arm": arm,
        "seed": seed,
        "seconds": round(time.perf_counter() - started),
        "env_steps": trainer.metrics[-1]["env_steps"],
        **result,
        "return": np.round(result["return"], 1).tolist(),
    }


def read(path: Path) -> list[dict[str, Any]]:
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def run_missing(suite: str, path: Path, workers: int) -> None:
    done = {(run["arm"], run["seed"]) for run in read(path)}
    with ProcessPoolExecutor(workers, mp_context=get_context("spawn")) as pool:
        jobs = [
            pool.submit(train, arm, settings, seed)
            for seed in SEEDS[suite]
            for arm, settings in SUITES[suite].items()
            if (arm, seed) not in done
        ]
        for job in as_completed(jobs):
            with path.open("a") as file:
                print(json.dumps(job.result(), separators=(",", ":")), file=file)


def report(suite: str, path: Path) -> None:
    runs = sorted(read(path), key=lambda run: run["seed"])
    panels: dict[str, dict[str, list[Curve]]] = defaultdict(dict)
    print("| run | paid episodes | steps | mean | deviation | each seed |\n" + "|---" * 6 + "|")
    for arm, settings in SUITES[suite].items():
        seeds = [run for run in runs if run["arm"] == arm]
        cut = f", cut to {settings['horizon']} steps" if "horizon" in settings else ""
        panels[settings["env"] + cut][arm] = seeds
        finals = [np.mean(run["return"][-LAST:]) for run in seeds]
        paid = np.mean([run["paid_episodes"][-1] for run in seeds])
        steps = np.mean([run["env_steps"] for run in seeds])
        print(
            f"| {arm} | {paid:,.0f} | {steps / 1e6:.2f}M | {np.mean(finals):,.0f} "
            f"| {np.std(finals, ddof=1):,.0f} | {'; '.join(f'{x:,.0f}' for x in finals)} |"
        )
    draw(panels, HERE.parent / "docs" / f"{suite}.png")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("suites", nargs="+", choices=SUITES)
    parser.add_argument("--workers", type=int, default=os.cpu_count())
    arguments = parser.parse_args()
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")  # for the workers
    (HERE / "results").mkdir(exist_ok=True)
    for name in arguments.suites:
        results = HERE / "results" / f"{name}.jsonl"
        run_missing(name, results, arguments.workers)
        report(name, results)
