"""The ledger: the only way by which a reward reaches the learner. It lives in memory."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import torch

from gp_rl.episodes import Episode
from gp_rl.errors import UserError


def step_rewards(episode_id: str, steps: int, result: Any) -> np.ndarray:
    """`result` as one finite float64 for each step, or an error that names the episode."""
    if isinstance(result, torch.Tensor):
        result = result.detach().double().cpu().numpy()
    wanted = f"episode {episode_id} needs one reward for each of its {steps} steps"
    if np.ma.is_masked(result):
        raise UserError(f"{wanted}, but some are masked")
    try:
        rewards = np.array(result)
    except (TypeError, ValueError, RuntimeError) as error:
        raise UserError(f"{wanted}: {error}") from error
    if rewards.dtype.kind not in "biuf":
        raise UserError(f"{wanted}, but got a {type(result).__name__} that is not all numbers")
    if rewards.ndim == 0 and steps > 1:
        raise UserError(f"{wanted}, but got a single number")
    if rewards.size != steps or max(rewards.shape, default=1) != steps:
        got = len(rewards) if rewards.ndim == 1 else f"an array of shape {rewards.shape}"
        raise UserError(f"{wanted}, but got {got}")
    rewards = rewards.astype(np.float64).ravel()
    if len(bad := np.flatnonzero(~np.isfinite(rewards))):
        raise UserError(f"episode {episode_id} has the reward {rewards[bad[0]]} at step {bad[0]}")
    return rewards


class Ledger:
    """Every episode that was sent for scoring, open or done."""

    def __init__(self) -> None:
        self._open: dict[str, Episode] = {}
        self._done: dict[str, np.ndarray] = {}

    def __len__(self) -> int:
        return len(self._open) + len(self._done)

    def request(self, episodes: Iterable[Episode]) -> None:
        self._open.update({episode.id: episode for episode in episodes})

    def open_requests(self) -> list[Episode]:
        return list(self._open.values())

    def tell(self, episode_id: str, result: Any) -> None:
        """Record a result. Telling the same twice changes nothing; bad input leaves it open."""
        if episode_id in self._open:
            self._done[episode_id] = step_rewards(episode_id, len(self._open[episode_id]), result)
            del self._open[episode_id]
        elif episode_id in self._done:
            known = self._done[episode_id]
            if not np.array_equal(known, step_rewards(episode_id, len(known), result)):
                raise UserError(f"episode {episode_id} already has other rewards")
        else:
            raise UserError(f"episode {episode_id!r} was not asked for")

    def rewards(self, episode_id: str) -> np.ndarray:
        return self._done[episode_id].copy()
