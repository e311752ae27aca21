"""Every random stream of a run, derived from its one seed."""

from enum import IntEnum

import numpy as np


class Stream(IntEnum):
    """Separate random streams, so that methods with one seed share their first policy."""

    AGENT = 0
    ESTIMATOR = 1
    RESETS = 2
    ACTIONS = 3
    CHOICE = 4
    FIT = 5
    UPDATE = 6
    PREDICT = 7
    EVALUATE = 8
    REVIEW = 9
    JUDGE = 10


def derive_seeds(seed: int, stream: Stream, iteration: int = 0, count: int = 1) -> list[int]:
    """Seeds that depend on (seed, stream, iteration, index) alone, not on what ran before."""
    sequence = np.random.SeedSequence(seed, spawn_key=(stream, iteration))
    # 31 bits, since some simulators keep their seed in a signed 32-bit integer.
    return (sequence.generate_state(count) >> 1).tolist()
