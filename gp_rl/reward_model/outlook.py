"""What episodes are worth, given that the scorer may fail on them and that limits must hold."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gp_rl.gp.averaging import DRAWS
from gp_rl.reward_model.combined import CombinedForecast
from gp_rl.reward_model.failures import Failures
from gp_rl.reward_model.forecast import Forecast
from gp_rl.rewards.limits import Limits

BELOW_WORST = 1.0  # deviations of the scores, by which a broken condition is worse than any score


class Condition(NamedTuple):
    """For each draw (N, k), the chance that it holds and by how many deviations it is broken."""

    chance: Tensor
    excess: Tensor
    source: Forecast  # of the value that decides it


def limit_conditions(forecast: Forecast, limits: Limits) -> list[Condition]:
    """Of those components that have been measured."""
    parts = forecast.chain if isinstance(forecast, CombinedForecast) else {}
    conditions = []
    for name in sorted(limits.keys() & parts.keys()):
        part, (low, high) = parts[name], limits[name]
        ends = part.draws.new_tensor(
            [-torch.inf if low is None else low, torch.inf if high is None else high]
        )
        gaps = ((ends - part.unit.centre) / part.unit.scale)[:, None, None] - part.draws
        chance = torch.special.ndtr(gaps / part.noise.sqrt()).diff(dim=0)[0]
        conditions.append(Condition(chance, gaps[0].maximum(-gaps[1]).clamp(min=0), part))
    return conditions


def failure_conditions(forecast: Forecast, failures: Failures) -> list[Condition]:
    """Failures by chance are left out, since no choice avoids them."""
    if not (weight := failures.weight):
        return []
    part = failures.forecast(forecast.episodes)
    highest = part.expect(part.draws[:1] + torch.inf)
    chance = 1 - weight * (1 - part.expect(part.draws) / highest)
    return [Condition(chance[:, :DRAWS], weight * (-part.draws[:, :DRAWS]).clamp(min=0), part)]


def chance_of_all(conditions: list[Condition], like: Forecast) -> Tensor:
    """(N, k)."""
    chances = [condition.chance[:, :DRAWS] for condition in conditions]
    return torch.stack([torch.ones_like(like.draws[:, :DRAWS]), *chances]).prod(0)


class Outlook(Forecast):
    """The `score` where the `conditions` hold. Elsewhere it is less than the `worst` paid one, and
    falls with the excess, so that a batch that keeps none is still shown the way back."""

    def __init__(self, score: Forecast, conditions: list[Condition], worst: Tensor) -> None:
        self.score, self.conditions, self._floor = score, conditions, worst - BELOW_WORST
        self.episodes, self.belief, self.whole = score.episodes, score.belief, score.whole
        self.likelihood, self.unit = score.likelihood, score.unit
        self._chance = chance_of_all(conditions, score)
        self._excess = torch.stack([condition.excess for condition in conditions]).sum(0)

    def _worth(self, scores: Tensor) -> Tensor:
        return scores.minimum(self._floor).lerp(scores, self._chance) - self._excess

    @cached_property
    def mean(self) -> Tensor:
        return self._worth(self.score.mean[:, None].expand_as(self._chance)).mean(1)

    @cached_property
    def draws(self) -> Tensor:
        return self._worth(self.score.draws[:, :DRAWS])

    @property
    def noise(self) -> Tensor:
        return self.score.noise[:, :DRAWS]

    @property
    def levels(self) -> Any:
        return None if self.score.levels is None else self.score.levels[:, :DRAWS]

    def step_rewards(self) -> Tensor:
        """The part of the loss that is linear in a condition's value goes to the steps that made
        that value, and the rest to the last step."""
        rewards, rest = self.score.step_rewards(), self.mean - self.score.mean
        for _, _, source in self.conditions:
            values = source.mean - source.mean.mean()
            slope = (values @ rest / (values @ values)).nan_to_num(0.0, 0.0, 0.0)
            rewards, rest = rewards + slope * source.step_rewards(), rest - slope * values
        return rewards.index_add(0, self.lengths.cumsum(0) - 1, rest - rest.mean())

    def step_draws(self) -> Iterator[Tensor]:
        return self.score.step_draws()
