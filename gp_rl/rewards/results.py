"""What counts as the result of scoring an episode."""

from typing import Any

import numpy as np
import torch

from gp_rl.errors import UserError


class NoScoreError(UserError):
    """None, NaN or infinity: the usual ways for a scorer to say that it failed."""


def checked_result(episode_id: str, steps: int, result: Any) -> np.ndarray:
    """`result` in float64, as a score of shape () or as rewards (steps,). One step has rewards."""
    if result is None:
        raise NoScoreError(f"episode {episode_id} has the score None")
    if isinstance(result, torch.Tensor):
        result = result.detach().double().cpu().numpy()
    wanted = f"episode {episode_id} needs one score, or one reward for each of its {steps} steps"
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
        raise NoScoreError(f"episode {episode_id} has the {what or f'score {rewards[0]}'}")
    return rewards if len(rewards) == steps else rewards.reshape(())
