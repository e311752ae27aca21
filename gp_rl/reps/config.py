"""Every setting of a REPS run. The flags come from these fields, so no torch is imported."""

import warnings
from dataclasses import dataclass, field, fields, replace
from typing import Any

from gp_rl.pg.config import Plan
from gp_rl.rewards.config import Scoring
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
    refuse_unknown,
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
        "(default: for the refreshed online learner; on images, only from scores)",
    )
    skip_jumps: bool | None = setting(
        None,
        OPTIONAL_SWITCH,
        "keep jumps of the state out of the planner's model (default: when learning from scores)",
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


def _as_in_plan(name: str) -> Any:
    (entry,) = (entry for entry in fields(Plan) if entry.name == name)
    return field(default=entry.default, metadata=entry.metadata)


@dataclass(frozen=True)
class Paying(Checked):
    """learning from scores"""

    budget: int | None = _as_in_plan("budget")
    feedback: str = _as_in_plan("feedback")
    clip_steps: int | None = _as_in_plan("clip_steps")
    instructions: str | None = _as_in_plan("instructions")
    rank: int = setting(128, COUNT, "inducing points of the reward model")


GROUPS = (Search, Paying, Scoring)


def configure(settings: dict[str, Any]) -> tuple[Search, Paying, Scoring]:
    refuse_unknown(settings, GROUPS, "reps")
    return tuple(
        group(**{f.name: settings[f.name] for f in fields(group) if f.name in settings})
        for group in GROUPS
    )  # type: ignore[return-value]


def from_scores(search: Search, exact: bool) -> Search:
    """With the defaults of a run from scores.

    Its first reward is rough. A plan's long memory lets later ones mend the policy, which is worth
    the time on images too. A rough reward also leads to edges that the true one keeps away from.
    """
    defaults = {"planning": search.refresh and not exact, "skip_jumps": True}
    return with_defaults(search, defaults)


def with_defaults(search: Search, defaults: dict[str, Any]) -> Search:
    return replace(
        search, **{n: value for n, value in defaults.items() if getattr(search, n) is None}
    )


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
