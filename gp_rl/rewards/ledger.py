"""The ledger: the only way by which a reward reaches the learner. It lives in memory."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import torch

from gp_rl.episodes import Episode
from gp_rl.errors import UserError


def checked_result(episode_id: str, steps: int, result: Any) -> np.ndarray:
    """`result` in float64, as a score of shape () or as rewards (steps,). One step has rewards."""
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
        raise UserError(f"episode {episode_id} has the {what or f'score {rewards[0]}'}")
    return rewards if len(rewards) == steps else rewards.reshape(())


class Ledger:
    """Every episode that was sent for scoring, open or done.

    `refusal` says why a whole-episode score cannot be used, if it cannot.
    """

    def __init__(self, refusal: str | None = None) -> None:
        self._refusal = refusal
        self._open: dict[str, Episode] = {}
        self._steps: dict[str, int] = {}
        self._done: dict[str, np.ndarray] = {}

    def __len__(self) -> int:
        return len(self._steps)

    def request(self, episodes: Iterable[Episode]) -> None:
        for episode in episodes:
            self._open[episode.id], self._steps[episode.id] = episode, len(episode)

    def open_requests(self) -> list[Episode]:
        return list(self._open.values())

    def tell(self, episode_id: str, result: Any) -> None:
        """Record a result. Telling the same twice changes nothing; bad input leaves it open."""
        if episode_id not in self._steps:
            raise UserError(f"episode {episode_id!r} was not asked for")
        result = checked_result(episode_id, self._steps[episode_id], result)
        if self._refusal and result.ndim == 0:
            raise UserError(f"episode {episode_id} got a single number, but {self._refusal}")
        if not np.array_equal(self._done.setdefault(episode_id, result), result):
            raise UserError(f"episode {episode_id} already has other rewards")
        self._open.pop(episode_id, None)

    def rewards(self, episode_id: str) -> np.ndarray:
        return self._done[episode_id].copy()
