"""What counts as the result of scoring an episode."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import torch

from gp_rl.errors import UserError
from gp_rl.gp.scores import Components, Result


class NoScoreError(UserError):
    """None, NaN or infinity: the usual ways for a scorer to say that it failed."""


def checked_result(episode_id: str, steps: int, result: Any) -> Result:
    """`checked_values`, or a dict of those. A component that is None or NaN is missing."""
    if not isinstance(result, Mapping):
        return checked_values(f"episode {episode_id}", steps, result)
    components = checked_components(episode_id, steps, result)
    if all(values is None for values in components.values()):
        raise NoScoreError(f"episode {episode_id} has no component with a value")
    return components


def checked_components(episode_id: str, steps: int, result: Mapping[str, Any]) -> Components:
    components: Components = dict.fromkeys(map(checked_name, result))
    for name, values in result.items():
        with suppress(NoScoreError):
            components[name] = checked_values(f"{name!r} of episode {episode_id}", steps, values)
    return components


def checked_name(name: Any) -> str:
    if not (isinstance(name, str) and name and name == name.strip() and name.isprintable()):
        raise UserError(f"a component's name must be text with no space at its ends, not {name!r}")
    return name


def totals(result: Result) -> Result:
    """With a score in the place of every reward for each step."""
    if isinstance(result, dict):
        return {name: v if v is None else np.asarray(v.sum()) for name, v in result.items()}
    return np.asarray(result.sum())


def described(result: Result) -> str:
    if isinstance(result, dict):
        return repr({name: v if v is None else float(v.sum()) for name, v in result.items()})
    return repr(float(result.sum()))


def checked_values(owner: str, steps: int, result: Any) -> np.ndarray:
    """`result` in float64, as a score of shape () or as rewards (steps,). One step has rewards."""
    if result is None:
        raise NoScoreError(f"{owner} has the score None")
    if isinstance(result, torch.Tensor):
        result = result.detach().double().cpu().numpy()
    wanted = f"{owner} needs one score, or one reward for each of its {steps} steps"
    if np.ma.is_masked(result):
        raise UserError(f"{wanted}, but some are masked")
    try:
        rewards = np.array(result)
    except (TypeError, ValueError, RuntimeError) as error:
        raise UserError(f"{wanted}: {error}") from error
    if rewards.dtype.kind not in "biuf":
        raise UserError(f"{wanted}, but got a {type(result).__name__} that is not all numbers")
    if rewards.size not in (1, steps) or max(rewards.shape, default=1) != rewards.size:
        got = len(rewards) if rewards.ndim == 1 else f"an array of shape {rewards.shape}"
        raise UserError(f"{wanted}, but got {got}")
    rewards = rewards.astype(np.float64).ravel()
    if len(bad := np.flatnonzero(~np.isfinite(rewards))):
        what = f"reward {rewards[bad[0]]} at step {bad[0]}" if len(rewards) == steps else None
        raise NoScoreError(f"{owner} has the {what or f'score {rewards[0]}'}")
    return rewards if len(rewards) == steps else rewards.reshape(())
