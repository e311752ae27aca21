"""Two ready environments for designs. Each observes its last action and how far it has come."""

from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Discrete

from gp_rl.envs.text import numbers_as_text, numbers_in
from gp_rl.episodes import Episode
from gp_rl.errors import UserError, whole_number


class _Design(gym.Env[np.ndarray, Any]):
    def __init__(self, steps: int, width: int) -> None:
        self.steps, self.width = steps, width
        self.observation_space = Box(-1, 1, (width + 1,), np.float64)
        self.made: list[Any] = []

    def _seen(self, action: Any) -> np.ndarray:
        raise NotImplementedError

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.made = []
        return np.zeros(self.width + 1), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict]:
        self.made.append(np.asarray(action).tolist())
        time = len(self.made) / self.steps
        return np.append(self._seen(action), time), 0.0, time == 1, False, {}


class SequenceEnv(_Design):
    """A sequence over an alphabet, written one symbol a step. Its name is "sequence".

    Args:
        alphabet: its letters as one text, or a list of longer symbols.
        length: how many symbols a design has.
        forbidden: stretches that no design may contain. An action mask keeps them out.

    Example:
        >>> gp_rl.SequenceEnv("ACGU", 4, forbidden=["GGG"]).from_text("gauc").tolist()
        [2, 0, 3, 1]
    """

    def __init__(
        self, alphabet: str | Sequence[str], length: int, forbidden: Sequence[str] = ()
    ) -> None:
        self.symbols = symbols = list(alphabet) if isinstance(alphabet, Sequence) else []
        words = all(isinstance(symbol, str) and symbol.split() == [symbol] for symbol in symbols)
        if not (words and 1 < len(symbols) == len(set(symbols))):
            raise UserError(
                f"alphabet must be two or more different symbols without spaces, not {alphabet!r}"
            )
        super().__init__(whole_number("length", length), len(symbols))
        self.action_space = Discrete(len(symbols))
        self._gap = " " * (max(map(len, symbols)) > 1)
        folded = {symbol.casefold(): index for index, symbol in enumerate(symbols)}
        self._fold = str.casefold if len(folded) == len(symbols) else str
        self._index = {self._fold(symbol): index for index, symbol in enumerate(symbols)}
        texts = [forbidden] if isinstance(forbidden, str) else forbidden
        self._forbidden = {text: self._read(text) for text in texts}
        if not all(self._forbidden.values()):
            raise UserError("a forbidden stretch is empty")

    def _seen(self, action: Any) -> np.ndarray:
        return np.arange(self.width) == action

    def action_masks(self) -> np.ndarray | None:
        if not self._forbidden:
            return None
        allowed = np.ones(self.width, bool)
        for *before, last in self._forbidden.values():
            if not before or self.made[-len(before) :] == before:
                allowed[last] = False
        return allowed

    def to_text(self, episode: Episode) -> str:
        return self._gap.join(self.symbols[index] for index in episode.actions.tolist())

    def from_text(self, text: str) -> np.ndarray:
        if len(actions := self._read(text)) != self.steps:
            raise UserError(f"{text!r:.80} has {len(actions)} symbols, not {self.steps}")
        for name, stretch in self._forbidden.items():
            if any(actions[at : at + len(stretch)] == stretch for at in range(self.steps)):
                raise UserError(f"{text!r:.80} contains {name!r}, which is forbidden")
        return np.array(actions)

    def _read(self, text: str) -> list[int]:
        symbols = text.split() if self._gap else list("".join(text.split()))
        for symbol in symbols:
            if self._fold(symbol) not in self._index:
                alphabet = self._gap.join(self.symbols)
                raise UserError(f"{text!r:.80} has {symbol!r}, which is not in {alphabet!r}")
        return [self._index[self._fold(symbol)] for symbol in symbols]


class ScheduleEnv(_Design):
    """Bounded numbers, set one step at a time and in your own units. Its name is "schedule".

    Args:
        steps: how many steps a design has.
        low, high: the bounds. With lists, each step sets one number for each entry.

    Example:
        >>> gp_rl.ScheduleEnv(2, low=[20, 0], high=[90, 1]).from_text("[[25, 0], [80, 0.5]]").shape
        (2, 2)
    """

    def __init__(
        self, steps: int, low: float | Sequence[float], high: float | Sequence[float]
    ) -> None:
        try:
            bounds = np.array(np.broadcast_arrays(np.atleast_1d(low), np.atleast_1d(high)), float)
        except (TypeError, ValueError):
            bounds = np.empty(0)
        if not (bounds.ndim == 2 and np.isfinite(bounds).all() and (np.diff(bounds.T) > 0).all()):
            raise UserError(
                "low and high must be finite numbers, or lists of equal length, with low below "
                f"high; not {low!r} and {high!r}"
            )
        self.low, self.high = bounds
        super().__init__(whole_number("steps", steps), len(self.low))
        self.action_space = Box(self.low, self.high, dtype=np.float64)

    def _seen(self, action: Any) -> np.ndarray:
        return 2 * (action - self.low) / (self.high - self.low) - 1

    def to_text(self, episode: Episode) -> str:
        return numbers_as_text(episode.actions)

    def from_text(self, text: str) -> np.ndarray:
        if len(numbers := numbers_in(text)) != (wanted := self.steps * self.width):
            raise UserError(f"{text!r:.80} has {len(numbers)} numbers, not {wanted}")
        return numbers.reshape(self.steps, self.width)


DESIGNS: dict[str, type[gym.Env]] = {"sequence": SequenceEnv, "schedule": ScheduleEnv}
