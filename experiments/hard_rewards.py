"""Rewards that are far from linear in the state, for the `hard` suite of learning.py."""

from collections.abc import Callable
from dataclasses import dataclass
from zlib import crc32

import numpy as np

from gp_rl import Episode

HOPPER_STEP_SECONDS = 0.008


def _forward_speed(episode: Episode, column: int) -> np.ndarray:
    speeds = episode.observations[:, column]
    return (speeds[:-1] + speeds[1:]) / 2


def _effort(episode: Episode) -> np.ndarray:
    return 0.1 * np.square(episode.actions).sum(1)


def level_run(episode: Episode) -> np.ndarray:
    """Speed counts only with a level back, with a bonus past 1 m/s and ripples in two joints."""
    speed, after = _forward_speed(episode, 8), episode.observations[1:]
    ripples = 0.5 * np.sin(6 * after[:, 2]) * np.cos(4 * after[:, 3])
    return speed * np.exp(-np.square(after[:, 1] / 0.3)) + (speed > 1) + ripples - _effort(episode)


def target_speed(episode: Episode) -> np.ndarray:
    """1.5 m/s and no faster, with a level back."""
    speed, pitch = _forward_speed(episode, 8), episode.observations[1:, 1]
    near = 3 * np.exp(-np.square(speed - 1.5))
    return near - 2 * np.abs(pitch) + 0.2 * np.minimum(speed, 0) - _effort(episode)


def final_distance(episode: Episode) -> float:
    """Centimetres from the fingertip to the target when the episode ends, negated."""
    return -100 * float(np.linalg.norm(episode.observations[-1, 8:10]))


def high_and_far(episode: Episode) -> float:
    """The root of the distance times the greatest height, less the worst lean."""
    distance = HOPPER_STEP_SECONDS * _forward_speed(episode, 5).sum()
    height, lean = episode.observations[:, 0].max(), np.abs(episode.observations[:, 1]).max()
    return float(100 * (np.sqrt(max(distance, 0)) * height - 2 * lean))


@dataclass(frozen=True)
class HardReward:
    env: str
    horizon: int
    kind: str  # sum, last or whole
    truth: Callable[[Episode], np.ndarray | float]
    step_noise: float = 0.0

    def by_step(self, episode: Episode) -> np.ndarray:
        """What a payment buys, step by step. A whole-episode score is spread evenly."""
        rewards = self.truth(episode)
        if np.ndim(rewards) == 0:
            rewards = np.full(len(episode), rewards / len(episode))
        rng = np.random.default_rng(crc32(episode.id.encode()))
        return rewards + self.step_noise * rng.standard_normal(len(episode))

    def score(self, episode: Episode) -> float:
        return float(self.by_step(episode).sum())


HARD_REWARDS = {
    "level run": HardReward("HalfCheetah-v4", 250, "sum", level_run, step_noise=1.0),
    "target speed": HardReward("HalfCheetah-v4", 250, "sum", target_speed, step_noise=1.0),
    "final distance": HardReward("Reacher-v4", 50, "last", final_distance),
    "high and far": HardReward("Hopper-v4", 250, "whole", high_and_far),
}
