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


def edited(
    plan: np.ndarray,
    better: np.ndarray,
    worse: np.ndarray,
    kind: Actions,
    size: float,
    rng: np.random.Generator,
) -> np.ndarray:
    """`better` and `worse` are two other plans. `size` is that of the policy's noise."""
    plan, steps, way = plan.copy(), len(plan), rng.random()
    shared = min(steps, len(better), len(worse))
    start = rng.integers(shared)
    stretch = slice(start, rng.integers(start, shared) + 1)
    if not isinstance(kind, ContinuousActions):
        if way < 0.25:
            plan[stretch] = better[stretch]
        elif way < 0.35:
            plan = np.roll(plan, rng.choice([-1, 1]), 0)
        else:
            changed = rng.random(plan.shape) < rng.uniform(0, 2) / plan.size
            changed.flat[rng.integers(plan.size)] = True
            plan[changed] = rng.integers(kind.counts, size=plan.shape)[changed]
    elif way < 0.35:  # differential evolution, which follows the model's slope
        plan[:shared] += rng.uniform(0.2, 1) * (better[:shared] - worse[:shared])
    elif way < 0.5:
        kept = 1 / (1 + (np.arange(steps) / rng.uniform(1, steps)) ** 4)
        plan += rng.uniform(0.3, 1) * (_cosines(steps) * kept @ _cosines(steps).T @ plan - plan)
    else:
        noise = size * np.exp(rng.uniform(-2, 0.3)) * smooth_noise(steps, plan.shape[1], rng)
        rows = stretch if way < 0.65 else slice(None)
        plan[rows] += noise[rows] * (2 if way < 0.65 else 1)
    return plan
