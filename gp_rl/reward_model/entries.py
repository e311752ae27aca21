"""From results to a model's entries, each of which is one episode and what was said of it."""

from collections.abc import Sequence
from hashlib import blake2b
from typing import Any

import numpy as np
from torch import Tensor

from gp_rl.episodes import COMPARISON, PASS, SCORE, Verdict
from gp_rl.reward_model.capacity import MOST_VERDICTS


def identity(steps: Tensor) -> bytes:
    return blake2b(steps.numpy(force=True).tobytes(), digest_size=16).digest()


class Entries:
    """A comparison has one entry, and refers to another for its second episode."""

    def __init__(self, detect_passes: bool) -> None:
        self.episodes: list[Tensor] = []
        self.told: list[Any] = []
        self.sources: list[tuple[int, int]] = []  # for each, a result's number and a side of it
        self.binary = detect_passes  # while every plain score has been 0 or 1, and they are few
        self._has_verdicts, self._results = False, 0
        self._compared: dict[bytes, int] = {}

    def add(self, paid: Sequence[Tensor], results: Sequence[Any]) -> None:
        """`paid` has two episodes for each comparison, and one for any other result."""
        episodes = iter(paid)
        for result in results:
            if isinstance(result, Verdict):
                self._has_verdicts = True
            else:
                self.binary &= not isinstance(result, dict) and np.ravel(result).tolist() in (
                    [0],
                    [1],
                )
            if isinstance(result, Verdict) and result.kind == COMPARISON:
                self._compare([next(episodes), next(episodes)], result)
            else:
                self._append(next(episodes), result, 0)
            self._results += 1
        self.binary &= self._results <= MOST_VERDICTS

    def _append(self, episode: Tensor, told: Any, side: int) -> None:
        self.episodes.append(episode)
        self.told.append(told)
        self.sources.append((self._results, side))

    def _compare(self, pair: list[Tensor], verdict: Verdict) -> None:
        keys = list(map(identity, pair))
        side = int(keys[0] in self._compared)  # a new episode carries the verdict, if one is new
        if keys[1 - side] not in self._compared:
            self._compared[keys[1 - side]] = len(self.episodes)
            self._append(pair[1 - side], Verdict(None), 1 - side)
        other = self._compared[keys[1 - side]]
        self._compared.setdefault(keys[side], len(self.episodes))
        self._append(
            pair[side], verdict._replace(value=abs(side - verdict.value), other=other), side
        )

    @property
    def form(self) -> str | None:
        """The kind that plain scores have among verdicts. None if the model needs no verdicts."""
        if self.binary and self.told:
            return PASS
        return SCORE if self._has_verdicts else None

    def for_model(self, start: int = 0) -> list[Any]:
        form, told = self.form, self.told[start:]
        if form is None:
            return told
        return [x if isinstance(x, Verdict) else Verdict(form, float(np.sum(x))) for x in told]
