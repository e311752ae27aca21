"""What many scores cost in process time and memory, and what inducing episodes cost in accuracy.

    python experiments/speed_scores.py [growth] [accuracy]

It needs Linux. The episodes are HalfCheetah's, cut at 50 steps, with random actions.
"""

import resource
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from itertools import starmap
from multiprocessing import get_context
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from timing import duration, print_table

import gp_rl
from gp_rl.envs.making import make_simulator
from gp_rl.envs.rollout import roll_out
from gp_rl.gp.averaging import average
from gp_rl.gp.episode.inducing import MANY
from gp_rl.rewards.ledger import Ledger

ENV, STEPS, HELD_OUT = "HalfCheetah-v4", 50, 500
NOISE = 0.02  # of the scores' deviation
SIZES = 100, 300, 1000, 3000, 10_000


def scored(count: int, seed: int = 0) -> tuple[list[Any], np.ndarray]:
    rng, ids = np.random.default_rng(seed), list(map(str, range(count)))

    def act(observations: Any) -> tuple[np.ndarray, np.ndarray]:
        return (rng.uniform(-1, 1, (len(observations), 6)).astype(np.float32),) * 2

    episodes, rewards = roll_out(make_simulator(ENV, 50), act, ids, range(count), STEPS)
    return list(episodes), np.array([steps.sum() for steps in rewards])


def write_ledger(path: Path, episodes: list[Any], scores: np.ndarray) -> Path:
    ledger = Ledger.in_memory()
    ledger.request(episodes, 1)
    for episode, score in zip(episodes, scores, strict=True):
        ledger.tell(episode.id, score)
    ledger.copy_to(path)
    return path


def cpu_seconds(work: Callable[[], Any]) -> float:
    started = time.process_time()
    work()
    return time.process_time() - started


def inheriting(count: int) -> list[float]:
    """The first iteration's seconds, a later one's, and the process's peak megabytes."""
    settings = {"horizon": STEPS, "feedback": "episode", "paid": 2, "device": "cpu"}
    gp_rl.Trainer(ENV, **settings).learn(1)  # loads the compiled code
    with tempfile.TemporaryDirectory() as folder:
        ledger = write_ledger(Path(folder, "earlier.sqlite"), *scored(count))
        trainer = gp_rl.Trainer(ENV, payments_from=ledger, out=Path(folder, "run"), **settings)
        seconds = [cpu_seconds(lambda: trainer.learn(1)) for _ in range(2)]
    return [*seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6]


def growth() -> None:
    def rows() -> Iterator[list[str]]:
        found = {}
        for count in SIZES:
            with ProcessPoolExecutor(1, mp_context=get_context("spawn")) as pool:
                first, later, peak = found[count] = pool.submit(inheriting, count).result()
            tenth = found.get(count // 10)
            ratios = f"{first / tenth[0]:.1f}; {later / tenth[1]:.1f}" if tenth else ""
            yield [f"{count:,}", duration(first), duration(later), ratios, f"{peak:,.0f} MB"]

    header = "first iteration", "a later one", "times those of a tenth", "peak memory"
    print_table(["inherited scores", *header], rows())


@torch.no_grad()
def accuracy(count: int = 2000) -> None:
    """Of a score that the features do not fit exactly, with noise that has heavy tails."""
    episodes, truth = scored(count + HELD_OUT)
    truth += [10 * np.abs(e.observations[:, 1] * e.observations[:, 9]).mean() for e in episodes]
    scores = truth[:count] + NOISE * truth.std() * np.random.default_rng(1).standard_t(2, count)
    rows = (np.hstack([e.observations[:-1], e.actions, e.observations[1:]]) for e in episodes)
    steps = [torch.tensor(own, dtype=torch.float32) for own in rows]

    def row(name: str, many: float) -> list[str]:
        gp = gp_rl.EpisodeGP(steps[:64], gp_rl.Columns(range(17), range(17, 23), range(23, 40)))
        gp.observe(steps[:count], scores)
        started, (centre, scale, _) = time.process_time(), gp.likelihood.unit
        with patch("gp_rl.gp.episode.model.MANY", many):
            weights = average(gp, 32).mean
        seconds = time.process_time() - started
        errors = centre + scale * (gp.design(steps[count:]) @ weights).numpy() - truth[count:]
        return [name, f"{np.sqrt(np.mean(errors**2)) / truth.std():.4f}", duration(seconds)]

    cases = {"inducing episodes": MANY, "exact": np.inf}
    print_table([f"{count:,} scores", "held-out error", "time"], starmap(row, cases.items()))


if __name__ == "__main__":
    for name in sys.argv[1:] or ("growth", "accuracy"):
        {"growth": growth, "accuracy": accuracy}[name]()
