"""Every setting of a REPS run. The flags come from these fields, so no torch is imported."""

import warnings
from dataclasses import dataclass
from typing import Any

from gp_rl.settings import (
    COUNT,
    DISCOUNT,
    NAME,
    NON_NEGATIVE,
    OPTIONAL,
    OPTIONAL_SWITCH,
    POSITIVE,
    SWITCH,
    WHOLE,
    Checked,
    setting,
)

RANDOM_ROLLOUTS = 9
WINDOW_ROLLOUTS = 12
PLANNING_WINDOWS = 4  # that a plan looks back on
VALUE_RIDGE = 0.02  # the dual's ridge is this over the number of samples
MODEL_RIDGE = 1e-3  # the embedding's least λ


@dataclass(frozen=True)
class Search(Checked):
    """the learner"""

    seed: int = setting(0, WHOLE, "fixes the whole run")
    horizon: int | None = setting(None, OPTIONAL, "cut roll-outs short after this many steps")
    random_rollouts: int | None = setting(
        None,
        OPTIONAL,
        f"roll-outs before learning (default: the task's, or {RANDOM_ROLLOUTS})",
    )
    images: bool | None = setting(
        None, OPTIONAL_SWITCH, "give all columns of an observation one scale (default: the task's)"
    )
    epsilon: float = setting(1.0, POSITIVE, "the KL bound on one step of the search")
    gamma: float = setting(0.95, DISCOUNT, "discount")
    refresh: bool = setting(
        True, SWITCH, "renew the inducing points and the dual; without, it is the paper's form"
    )
    planning: bool | None = setting(
        None,
        OPTIONAL_SWITCH,
        "improve the policy on simulated steps, and correlate its noise "
        "(default: for the refreshed online learner, unless it sees images)",
    )
    min_window: int = setting(
        480, COUNT, f"a fit uses {WINDOW_ROLLOUTS} roll-outs, but at least this many steps"
    )
    max_window: int = setting(
        2400, COUNT, f"and at most this many; planning uses {PLANNING_WINDOWS} such windows"
    )
    fits_per_window: int = setting(4, COUNT, "fits in the time that renews the window")
    state_points: int = setting(
        60,
        COUNT,
        "inducing points of the value and the online policy; planning takes 4 and 2 times as many",
    )
    model_points: int = setting(120, COUNT, "inducing points of the online embedding")
    policy_noise: float = setting(0.6, POSITIVE, "the policy's λ")
    min_variance: float = setting(0.004, POSITIVE, "of an action, with its bounds at ±1")
    curiosity: float = setting(0.15, NON_NEGATIVE, "share of the GP's variance in an action's")
    fit_kernels: bool = setting(False, SWITCH, "train the kernels by marginal likelihood")
    kernel_rate: float = setting(0.01, POSITIVE, "Adam's rate for their hyper-parameters")
    network_rate: float = setting(3e-4, POSITIVE, "and for the network of a DeepKernel")
    device: str = setting("cpu", NAME, "cuda takes the exact factorisations and `fit_kernels`")
    tensorboard: bool = setting(False, SWITCH, "also log to RUN/tensorboard")


def migrated(stored: dict[str, Any]) -> dict[str, Any]:
    """Older run folders hold three settings that are now constants, and did not plan."""
    fixed = {
        "window_rollouts": WINDOW_ROLLOUTS,
        "value_ridge": VALUE_RIDGE,
        "model_ridge": MODEL_RIDGE,
    }
    for name, value in fixed.items():
        if stored.get(name, value) != value:
            warnings.warn(f"further fits take {name}={value}, not {stored[name]}", stacklevel=3)
    return {"planning": False} | {
        name: value for name, value in stored.items() if name not in fixed
    }
