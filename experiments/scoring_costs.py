"""Scores a minute from a scorer of uneven delay: the figures of docs/performance.md.

python experiments/scoring_costs.py
"""

import time
import zlib
from contextlib import closing

import numpy as np

import gp_rl

MEDIAN_SECONDS, SPREAD = 2.0, 0.8  # log-normal: the slowest tenth takes over 5.5 seconds
WARM_UP, SECONDS = 12, 60


def slow_score(episode: "gp_rl.Episode") -> float:
    rng = np.random.default_rng(zlib.crc32(episode.id.encode()))
    time.sleep(MEDIAN_SECONDS * rng.lognormal(0, SPREAD))
    return float(episode.observations[:, 0].mean())


def scores_a_minute(workers: int, asynchronous: bool) -> float:
    """Between the first report after the warm-up and the first one SECONDS later."""
    settings = {"workers": workers, "asynchronous": asynchronous, "paid": workers, "horizon": 50}
    marks, started = [], time.monotonic()

    def watch(metrics: dict) -> bool:
        if (now := time.monotonic()) > started + WARM_UP:
            marks.append((now, len(trainer.ledger.ids("done"))))
        return not marks or now < marks[0][0] + SECONDS

    with closing(gp_rl.Trainer("Pendulum-v1", slow_score, device="cpu", **settings)) as trainer:
        trainer.learn(10_000, watch)
    seconds, scores = np.subtract(marks[-1], marks[0])
    return 60 * scores / seconds


if __name__ == "__main__":
    print("| workers | asynchronous | scores a minute | ratio |\n|---|---|---|---|")
    first = None
    for workers, asynchronous in ((1, True), (8, False), (8, True)):
        rate = scores_a_minute(workers, asynchronous)
        first = first or rate
        print(f"| {workers} | {asynchronous} | {rate:.0f} | {rate / first:.1f} |", flush=True)
