"""Random changes to sequences of actions: plans (T, A), in the units of the policy's draws."""

from functools import cache

import numpy as np

from gp_rl.envs.spaces import Actions, ContinuousActions


@cache
def _cosines(steps: int) -> np.ndarray:
    """(T, T), orthonormal, with the slowest first."""
    waves = np.cos(np.pi * np.outer(np.arange(steps) + 0.5, np.arange(steps)) / steps)
    return waves / np.linalg.norm(waves, axis=0)


def smooth_noise(steps: int, width: int, rng: np.random.Generator) -> np.ndarray:
    """(T, A), of size 1 on average: anything from white noise to a slow drift."""
    amplitudes = (1.0 + np.arange(steps)) ** -rng.uniform(0, 2)
    amplitudes *= np.sqrt(steps / (amplitudes @ amplitudes))
    return _cosines(steps) @ (amplitudes[:, None] * rng.standard_normal((steps, width)))


def plan_of(actions: np.ndarray, kind: Actions) -> np.ndarray:
    if isinstance(kind, ContinuousActions):
        return kind.features(actions)
    return actions.reshape(len(actions), -1).astype(np.int64) - kind.start


def edited(plan: np.ndarray, kind: Actions, size: float, rng: np.random.Generator) -> np.ndarray:
    """With a few symbols changed, or with smooth noise of at most about the policy's `size`."""
    if isinstance(kind, ContinuousActions):
        noise = size * np.exp(rng.uniform(-2, 0.3)) * smooth_noise(*plan.shape, rng)
        return plan + noise.astype(plan.dtype)
    changed = rng.random(plan.shape) < rng.uniform(0, 2) / plan.size
    changed.flat[rng.integers(plan.size)] = True
    return np.where(changed, rng.integers(kind.counts, size=plan.shape), plan)
