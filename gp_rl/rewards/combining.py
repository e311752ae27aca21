"""From a reward's named components to the one reward that is maximised."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from gp_rl.episodes import Result
from gp_rl.errors import UserError, blame
from gp_rl.rewards.limits import Limits
from gp_rl.rewards.results import checked_name, checked_values
from gp_rl.settings import REAL, function_of

Combination = Mapping[str, float] | Callable[[dict[str, Any]], Any] | str


def weights_in(combination: Combination | None) -> dict[str, float]:
    """Those of a mapping or of text like "speed=1,energy=-0.1". Empty for anything else."""
    if isinstance(combination, str) and "=" in combination:
        pairs = [part.rpartition("=")[::2] for part in combination.split(",")]
        with blame(f"cannot read the weights {combination!r} as NAME=NUMBER,NAME=NUMBER"):
            combination = {name.strip(): float(number) for name, number in pairs}
        if len(combination) < len(pairs):
            raise UserError("combine gives a component two weights")
    if not isinstance(combination, Mapping):
        return {}
    weights = {
        checked_name(n): REAL.check(f"the weight of {n!r}", w) for n, w in combination.items()
    }
    if not any(weights.values()):
        raise UserError("combine needs at least one weight that is not 0")
    return weights


class Combiner:
    """By weights or by a function; without either, components are added up.

    `refusal` says why a whole-episode score cannot be used, if it cannot. A component with
    `limits` has the weight 0 unless it is given another.
    """

    def __init__(
        self,
        combination: Combination | None = None,
        refusal: str | None = None,
        limits: Limits | None = None,
    ) -> None:
        self.weights, self.limits = weights_in(combination), limits or {}
        self.linear, self._refusal = bool(self.weights) or combination is None, refusal
        self.given = combination is not None or bool(limits)
        self._function = None if self.linear else function_of("combine function", combination)
        if self.weights:
            self.weights |= {name: 0.0 for name in self.limits if name not in self.weights}

    def weight(self, name: str) -> float:
        """1 for a function."""
        return self.weights.get(name, float(not (self.linear and name in self.limits)))

    def needs(self, name: str) -> bool:
        return bool(self.weight(name)) or name in self.limits

    def check(self, episode_id: str, result: Result) -> None:
        if not isinstance(result, dict):
            if self.given:
                raise UserError(f"the run combines components, but episode {episode_id} has none")
        elif unknown := [name for name in result if self.weights and name not in self.weights]:
            raise UserError(
                f"episode {episode_id} has the component {unknown[0]!r}, but combine has weights "
                f"only for {list(self.weights)}; give it one, which may be 0"
            )

    def rehearse(self, episode_id: str, result: Result, steps: int) -> None:
        """`check`, and try a function on it, so that a misspelt name costs one score only."""
        self.check(episode_id, result)
        if self.linear or not isinstance(result, dict):
            return
        filled: Result = {name: np.ones(()) if v is None else v for name, v in result.items()}
        try:
            self.of_result(episode_id, filled, steps)
        except UserError as error:
            # With a component made up, only a name can be known to be wrong.
            if not self.missing(result) or isinstance(error.__cause__, KeyError):
                raise

    def of_result(self, episode_id: str, result: Result, steps: int) -> np.ndarray | None:
        """The combination, or None if a component is missing."""
        try:
            combined = None if self.missing(result) else self(result, steps)
        except UserError as error:
            raise UserError(f"{error}, on episode {episode_id}") from error.__cause__
        if self._refusal and combined is not None and combined.ndim == 0:
            raise UserError(f"the components combine to a single number, but {self._refusal}")
        return combined

    def in_full(self, episode_id: str, result: Result, names: Iterable[str] = ()) -> Result:
        """`result`, with None for each of `names` and of the weighted components that it lacks."""
        self.check(episode_id, result)
        if not isinstance(result, dict):
            return result
        return {
            name: result.get(name)
            for name in sorted({*(self.weights or names), *self.limits, *result})
        }

    def missing(self, result: Result) -> list[str]:
        """The components that the combination needs, and that are None."""
        parts = result if isinstance(result, dict) else {}
        return [name for name, part in parts.items() if part is None and self.weight(name)]

    def __call__(self, result: Any, steps: int) -> np.ndarray:
        """A score of shape () or a reward for each step, from a result with nothing missing."""
        if not isinstance(result, dict):
            return result
        if self._function:
            # Copies, since the function may work in place.
            parts = {
                name: part.copy() if part.ndim else float(part) for name, part in result.items()
            }
            with blame("the combine function failed"):
                combined = self._function(parts)
            try:
                return checked_values("its result", steps, combined)
            except UserError as error:
                raise UserError(f"the combine function failed: {error}") from error
        weights = {name: self.weight(name) for name in result}
        terms = [weight * result[name] for name, weight in weights.items() if weight]
        by_step = all(term.ndim for term in terms)
        return np.asarray(sum(term if by_step else term.sum() for term in terms))
