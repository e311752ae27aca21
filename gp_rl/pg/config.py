"""Every setting of a training run. The flags come from them, so nothing slow is imported."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

from gp_rl.errors import UserError, look_up, whole_number
from gp_rl.rewards.config import Scoring
from gp_rl.rewards.limits import FORMS, checked_limits
from gp_rl.settings import (
    COUNT,
    FRACTION,
    NAME,
    NON_NEGATIVE,
    OPTIONAL,
    OPTIONAL_NAME,
    POSITIVE,
    REAL,
    SWITCH,
    WHOLE,
    WIDTHS,
    Checked,
    Kind,
    refuse_unknown,
    setting,
)

PAID = 8  # the paper's n
AUTO = "auto"
BATCH_STEPS = 16_000


def count_or_auto(text: str) -> int | str:
    return text if text == AUTO else int(text)


def _check_paid(name: str, value: Any) -> int | str | None:
    if isinstance(value, str) and value != AUTO:
        raise UserError(f"{name} must be a whole number or {AUTO!r}, not {value!r}")
    return value if value is None or isinstance(value, str) else whole_number(name, value)


def _check_feedback(name: str, value: Any) -> str:
    from gp_rl.episodes import VERDICTS  # here, since it loads NumPy

    return look_up(name, value, {kind: kind for kind in ("step", "episode", *VERDICTS)})


@dataclass(frozen=True)
class Plan(Checked):
    """what to run and what to pay for"""

    method: str = setting("posterior", NAME, "posterior, full, kq-return or kq-reward")
    algo: str = setting("ppo", NAME, "ppo or vpg")
    preset: str = setting("default", NAME, "default or paper; other flags go on top of it")
    episodes: int = setting(64, COUNT, "episodes rolled out per iteration")
    batch_steps: int | None = setting(
        None,
        OPTIONAL,
        "aim at this many steps per iteration, with a quarter to twice the episodes "
        f"(default: {BATCH_STEPS} for posterior, unless episodes is given)",
    )
    paid: int | str | None = setting(
        None,
        Kind(count_or_auto, _check_paid),
        f"episodes paid for per iteration (default: auto for posterior, {PAID} for kq methods)",
    )
    budget: int | None = setting(None, OPTIONAL, "the most episodes paid for in the whole run")
    rounds: int | None = setting(None, OPTIONAL, "spend the budget in this many equal rounds")
    feedback: str = setting(
        "step",
        Kind(str, _check_feedback),
        "step; episode, to show only the rewards' sum; or pass, rating or comparison",
    )
    clip_steps: int | None = setting(None, OPTIONAL, "compare clips of this many steps")
    instructions: str | None = setting(None, OPTIONAL_NAME, "what the rating page tells raters")
    limits: Mapping[str, tuple[float | None, float | None]] | None = setting(
        None,
        Kind(str, checked_limits),
        f"keep a component's total in bounds: {FORMS}; may be repeated",
    )
    planned_iterations: int | None = setting(None, OPTIONAL, "iterations to run")
    horizon: int | None = setting(None, OPTIONAL, "cut episodes short after this many steps")
    env_processes: int = setting(1, COUNT, "processes that share a slow environment's episodes")
    seed: int = setting(0, WHOLE, "fixes the whole run on a CPU")
    device: str = setting("auto", NAME, "cpu, cuda, cuda:N, or auto: CUDA for a large policy")
    tensorboard: bool = setting(False, SWITCH, "also log to RUN/tensorboard")

    @property
    def asks_for(self) -> str:
        from gp_rl.episodes import SCORE, VERDICTS

        return self.feedback if self.feedback in VERDICTS else SCORE


@dataclass(frozen=True)
class Learning(Checked):
    """the policy and the critic (defaults shown are PPO's)"""

    gamma: float = setting(0.995, FRACTION, "discount")
    gae_lambda: float = setting(0.95, FRACTION, "λ of the advantage; 1 uses whole returns")
    discount_loss: bool = setting(False, SWITCH, "weight step t's loss by gamma^t")
    hidden: tuple[int, ...] = setting((64, 64), WIDTHS, "layer widths, with commas")
    activation: str = setting("tanh", NAME, "tanh or relu")
    convolutions: bool = setting(True, SWITCH, "treat large Boxes of 2 or 3 axes as images")
    tanh_mean: bool = setting(False, SWITCH, "squash the policy's mean into the action bounds")
    log_std: float = setting(-0.5, REAL, "log of the first action noise, with bounds at ±1")
    scale_observations: bool = setting(True, SWITCH, "standardise observations")
    scale_targets: bool = setting(True, SWITCH, "standardise what the critic and the GP fit")
    policy_rate: float = setting(1e-3, POSITIVE, "Adam's rate for the policy")
    critic_rate: float = setting(1e-3, POSITIVE, "Adam's rate for the critic")
    final_rate: float = setting(0.2, FRACTION, "share of both rates left after the planned run")
    policy_epochs: int = setting(8, COUNT, "passes over the batch for the policy")
    critic_epochs: int = setting(8, COUNT, "passes over the batch for the critic")
    minibatch_size: int | None = setting(None, OPTIONAL, "steps (default: 1/32 of the batch)")
    clip: float = setting(0.2, POSITIVE, "PPO's clip range")
    entropy: float = setting(0.0, NON_NEGATIVE, "weight of the entropy bonus")
    max_gradient_norm: float = setting(1.0, POSITIVE, "clip gradients to this norm")


@dataclass(frozen=True)
class Surrogate(Checked):
    """the GP and the quadrature"""

    selector: str | None = setting(
        None,
        OPTIONAL_NAME,
        "search (posterior's), variance, recombination (kq's), greedy, herding, thinning or random",
    )
    gradient_aware: bool = setting(
        False, SWITCH, "choose episodes for the gradient's error, not the return's"
    )
    sketch: int = setting(64, COUNT, "random directions that stand for the policy's parameters")
    rank: int = setting(128, WHOLE, "inducing points; 0 is exact for kq, and 1024 for posterior")
    kernel_rate: float = setting(3e-3, POSITIVE, "Adam's rate for the kernel and the noise")
    kernel_minibatch_size: int = setting(128, COUNT, "steps in one marginal likelihood")
    kernel_steps: int | None = setting(16, OPTIONAL, "most kernel updates per iteration")
    mean_rate: float = setting(1e-3, POSITIVE, "Adam's rate for the mean network")
    mean_epochs: int = setting(8, COUNT, "passes over the paid steps for the mean network")


GROUPS = (Plan, Scoring, Learning, Surrogate)

_PAPER = {
    "gamma": 0.995,
    "gae_lambda": 1.0,
    "discount_loss": True,
    "hidden": (200, 100),
    "activation": "relu",
    "tanh_mean": True,
    "log_std": -1.0,
    "scale_observations": False,
    "scale_targets": False,
    "policy_rate": 3e-4,
    "critic_rate": 3e-4,
    "final_rate": 1.0,
    "policy_epochs": 10,
    "critic_epochs": 10,
    "minibatch_size": 256,
    "entropy": 1e-3,
    "max_gradient_norm": 10.0,
    "kernel_rate": 3e-4,
    "kernel_minibatch_size": 256,
    "kernel_steps": None,
    "mean_rate": 3e-4,
    "mean_epochs": 10,
}
# For each preset and algorithm, what differs from the fields' defaults.
PRESETS: dict[str, dict[str, dict[str, Any]]] = {
    # At PPO's λ, VPG drifts away from a solved task; at λ = 1 it is too noisy on long episodes.
    "default": {"ppo": {}, "vpg": {"policy_epochs": 1, "policy_rate": 1e-2, "gae_lambda": 0.98}},
    "paper": {"ppo": _PAPER, "vpg": {**_PAPER, "policy_epochs": 1}},
}


def configure(settings: dict[str, Any]) -> tuple[Plan, Scoring, Learning, Surrogate]:
    """The given settings on top of their preset."""
    refuse_unknown(settings, GROUPS, "train")
    preset = look_up("preset", settings.get("preset", Plan.preset), PRESETS)
    values = {**look_up("algo", settings.get("algo", Plan.algo), preset), **settings}

    def build(group: Any) -> Any:
        return group(**{f.name: values[f.name] for f in fields(group) if f.name in values})

    return build(Plan), build(Scoring), build(Learning), build(Surrogate)
