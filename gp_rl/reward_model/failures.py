"""Where the scorer fails: a second latent function, which counts only if it beats plain chance."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from gp_rl.episodes import PASS, Verdict
from gp_rl.gp.episode.inducing import MANY
from gp_rl.gp.episode.likelihoods.verdicts import HELD_OUT
from gp_rl.reward_model.chain import PLAIN, Chain
from gp_rl.reward_model.component import Component
from gp_rl.reward_model.forecast import Forecast
from gp_rl.reward_model.recipe import Recipe
from gp_rl.rewards.combining import Combiner
from gp_rl.rewards.ledger import Ledger

# Nats by which it must predict left-out episodes better than one rate does: to count at all, and
# to count fully. Less would do to be likely, but a slight false slope spoils the end of a search.
EVIDENCE = 2.0, 4.0
FORGOTTEN = 350  # outcomes at a time


class Failures:
    """It has no model until an episode has failed."""

    def __init__(self, recipe: Recipe) -> None:
        self._recipe, self.worked = recipe, dict[str, bool]()
        self._chain: Chain | None = None

    def _new_chain(self) -> Chain:
        def make(_: str, *rest: Any) -> Component:
            return self._recipe.component("failures", *rest)  # which has a kernel of its own

        return Chain(make, Combiner(), [], 0, self._recipe.short)

    def _read(self, ledger: Ledger, worked: dict[str, bool]) -> tuple[list[Tensor], list[Verdict]]:
        episodes = self._recipe.steps_in(map(ledger.episode, worked))
        return episodes, [Verdict(PASS, float(value)) for value in worked.values()]

    def catch_up(self, ledger: Ledger, before: float, batch: Sequence[Tensor], seed: int) -> None:
        outcomes = list(ledger.outcomes(before).items())
        # Verdicts cost the cube of their number, so it begins anew from the latest now and then.
        worked = dict(outcomes[max(len(outcomes) - MANY, 0) // FORGOTTEN * FORGOTTEN :])
        if not self.worked.items() <= worked.items():
            self.worked, self._chain = {}, None
        new = {name: value for name, value in worked.items() if name not in self.worked}
        if new and not all(worked.values()):
            self._chain = self._chain or self._new_chain()
            self._chain.learn(*self._read(ledger, new), batch, seed)
            self.worked |= new

    @property
    def rate(self) -> float:
        return 1 - sum(self.worked.values()) / len(self.worked) if self.worked else 0.0

    @property
    def weight(self) -> float:
        """From 0, if failures look like chance, to 1."""
        if not self._chain:
            return 0.0
        count, passed = len(self.worked), sum(self.worked.values())
        by_rate = sum(n * math.log((n - 0.5) / count) for n in (passed, count - passed) if n)
        gain = float(self._chain.components[PLAIN].belief.noises[HELD_OUT].mean()) - by_rate
        return min(max((gain - EVIDENCE[0]) / (EVIDENCE[1] - EVIDENCE[0]), 0.0), 1.0)

    def forecast(self, episodes: Sequence[Tensor]) -> Forecast:
        """Of a latent value that is above 0 where the scorer works."""
        assert self._chain
        return self._chain.forecast(episodes)

    def chances(self, episodes: Sequence[Tensor]) -> Tensor:
        """(N,): that each would fail."""
        usual = episodes[0].new_full((len(episodes),), self.rate, dtype=torch.float64)
        return (
            usual.lerp(1 - self.forecast(episodes).expected, self.weight) if self.weight else usual
        )

    def state(self) -> dict[str, Any] | None:
        return {"worked": self.worked, **self._chain.state()} if self._chain else None

    def restore(self, state: dict[str, Any] | None, ledger: Ledger) -> None:
        """If the state is of no use, the next `catch_up` learns anew."""
        if state and (chain := self._new_chain()).restore(
            state, *self._read(ledger, state["worked"])
        ):
            self.worked, self._chain = dict(state["worked"]), chain
