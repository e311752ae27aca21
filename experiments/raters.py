"""Simulated raters, who judge by a task's true reward. The kinds follow B-Pref (Lee et al. 2021).

B-Pref sets its thresholds from the returns. Here they are shares of the spread of the differences
that the rater has seen lately, so that they mean the same throughout a run.
"""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from gp_rl import Episode

LATELY = 20  # episodes or pairs
Rewards = Callable[[Episode], np.ndarray | float]


def locomotion(column: int, alive: float, effort: float) -> Rewards:
    """Gymnasium's reward, with the speed taken from the observations."""

    def rewards(episode: Episode) -> np.ndarray:
        speeds = episode.observations[:, column]
        return alive + (speeds[:-1] + speeds[1:]) / 2 - effort * np.square(episode.actions).sum(1)

    return rewards


ROBOTS = {
    "HalfCheetah-v4": locomotion(8, 0.0, 0.1),
    "Hopper-v4": locomotion(5, 1.0, 1e-3),
    "Walker2d-v4": locomotion(8, 1.0, 1e-3),
}


@dataclass
class Judge:
    truth: Rewards
    rng: np.random.Generator
    wrong: float = 0.0  # the share of answers that are turned round
    noise: float = 0.0  # the scale of logistic noise on the difference
    tie: float = 0.0  # smaller differences are level
    skip: float = 0.0  # it cannot tell if the better episode is below this quantile of those seen
    memory: float = 1.0  # a step counts this much less than the next
    seen: deque = field(default_factory=lambda: deque(maxlen=LATELY))

    def value(self, episode: Episode) -> float:
        rewards = np.ravel(self.truth(episode))
        return float(rewards[::-1] @ self.memory ** np.arange(len(rewards)))

    def __call__(self, first: Episode, second: Episode) -> float | None:
        self.seen.append(values := (self.value(first), self.value(second)))
        if max(values) < np.quantile(self.seen, self.skip):
            return None
        usual = np.sqrt(np.square(np.diff(self.seen)).mean())
        lead = values[0] - values[1] + usual * self.noise * self.rng.logistic()
        if abs(lead) <= usual * self.tie:
            return 0.5
        return float((lead > 0) != (self.rng.random() < self.wrong))


@dataclass
class Stars:
    """One to five, by the fifth of the episodes seen lately in which this one falls."""

    truth: Rewards
    seen: deque = field(default_factory=lambda: deque(maxlen=LATELY))

    def __call__(self, episode: Episode) -> int:
        self.seen.append(value := np.sum(self.truth(episode)))
        return 1 + int(5 * (np.sum(np.array(self.seen) < value) + 0.5) / len(self.seen))
