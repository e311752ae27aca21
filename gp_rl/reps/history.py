"""Which of the kept transitions a plan is made from."""

import numpy as np

from gp_rl.kernels.inducing import Basis
from gp_rl.reps.dynamics import END, MOVE, REWARD, effects_of, going_on, likeliest_fit
from gp_rl.reps.memory import Samples
from gp_rl.reps.plan import Plan
from gp_rl.reps.units import model_inputs

GLITCH = 1e6  # times the distance from the median within which 99% of the observations lie
LEVERAGE_RIDGE = 0.1
TRIAL_STEPS, LESSON_STEPS = 80, 160
RECENT_STEPS = TRIAL_STEPS + LESSON_STEPS
NOTABLE_ERROR = 0.1  # as a share of the moves' mean square
CLEAR_GAIN = 5.0


def without_glitches(samples: Samples) -> Samples:
    """Less the transitions with an absurd observation, which would set the units of all."""
    pairs = np.stack([samples.observations, samples.next_observations])
    sizes = np.abs(pairs - np.median(samples.observations, 0)).max((0, 2))
    usual = np.quantile(sizes, 0.99, method="lower")
    return Samples(*(array[sizes <= (GLITCH * usual or np.inf)] for array in samples))


def rare_rows(
    basis: Basis, states: np.ndarray, effects: np.ndarray, count: int, rng: np.random.Generator
) -> np.ndarray:
    """Up to `count` rows, drawn by their leverage, so that the rare ones are among them.

    A good policy spends most steps at its goal, and would forget the way there. A rare reward
    or termination counts as a rare state does.
    """
    features = basis(states)
    unspanned = np.maximum(basis.kernel.diagonal(states) - np.vecdot(features, features), 0)
    outcomes = np.column_stack([effects[REWARD], effects[END]])
    design = np.hstack([features, outcomes / np.maximum(np.abs(outcomes).max(0), 1e-300)])
    inverse = np.linalg.inv(design.T @ design + LEVERAGE_RIDGE * np.eye(design.shape[1]))
    leverage = np.vecdot(design @ inverse, design) + LEVERAGE_RIDGE * unspanned
    # The top values of weight / Exp(1) are a weighted sample without replacement.
    return np.argsort(-leverage / rng.exponential(size=len(states)))[:count]


def is_unbeaten(samples: Samples) -> bool:
    """Whether the newest fifth of the steps all earned the best reward, and none ended.

    A new plan could then only follow the errors of its value. Where steps earn nothing or cost,
    an earlier ending may have been better, so there must be none at all.
    """
    newest = slice(-len(samples.rewards) // 5, None)
    best = samples.rewards.max()
    ends = samples.terminated[newest] if best > 0 else samples.terminated
    return samples.rewards[newest].min() == best and not ends.any()


def has_changed(samples: Samples, plan: Plan, rng: np.random.Generator) -> bool:
    """Whether the newest moves contradict the old ones.

    A model of the last few steps alone must predict them far better than the plan's did. States
    that are only new cause that too, so adding the most similar old steps must also spoil it.
    """
    units, kernel = plan.units, plan.kernels.model
    effects = effects_of(samples, units, 0.0)
    going = going_on(effects)
    if going.sum() < 2 * RECENT_STEPS:
        return False
    inputs = model_inputs(units.states(samples.observations), samples.actions)[going]
    moves, rows = effects[going][MOVE], np.arange(len(inputs))
    lesson, trial = np.split(rows[-RECENT_STEPS:], [LESSON_STEPS])
    basis = kernel.basis(inputs[-RECENT_STEPS:], len(plan.dynamics.points), rng)

    def error(predicted: np.ndarray) -> float:
        return np.mean((predicted - moves[trial]) ** 2)

    def learnt_from(known: np.ndarray) -> np.ndarray:
        return basis(inputs[trial]) @ likeliest_fit(basis, basis(inputs[known]), moves[known])

    limit = CLEAR_GAIN * error(learnt_from(lesson))
    if error(plan.dynamics(inputs[trial])[MOVE]) <= max(limit, NOTABLE_ERROR * np.mean(moves**2)):
        return False
    likeness = kernel.frozen.against(inputs[-RECENT_STEPS:])(inputs[: len(inputs) // 2])
    return error(learnt_from(np.append(lesson, likeness.argmax(0)))) > limit
