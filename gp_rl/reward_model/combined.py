"""From forecasts of a reward's components to that of their combination."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache, cached_property
from itertools import islice, repeat
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gp_rl.gp.episode.unit import Unit
from gp_rl.reward_model.forecast import DRAWS_AT_A_TIME, INTERVAL, Forecast, SingleForecast
from gp_rl.rewards.combining import Combiner

Values = dict[str, np.ndarray]  # an episode's components


def slopes_of(
    combine: Combiner, values: Values, steps: int, shifts: dict[str, float]
) -> list[float]:
    """How the combined total moves with each component's, over ± its shift."""

    def total(name: str, shift: float) -> float:
        moved = values[name] + shift / values[name].size
        return float(combine(values | {name: np.asarray(moved)}, steps).sum())

    return [(total(name, by) - total(name, -by)) / (2 * by) for name, by in shifts.items()]


class CombinedForecast(Forecast):
    """`combine` of the predicted components, and of each of their draws.

    `chain` has each component after those that it is linked to. `by_step` says of every
    component whether it comes step by step; those that are not in `chain` count as 0.
    `step_noise` gives a component's variance on each step, in its standard unit.
    """

    def __init__(
        self,
        chain: dict[str, SingleForecast],
        by_step: dict[str, bool],
        combine: Combiner,
        unit: Unit,
        belief: Any,
        step_noise: Callable[[str], float],
    ) -> None:
        self._step_noise = cache(step_noise)
        self.chain, self.by_step, self.combine = chain, by_step, combine
        self.unit, self.belief, self._parts = unit, belief, list(chain.values())
        self.episodes, self.likelihood = self._parts[0].episodes, self._parts[0].likelihood
        self._steps = list(map(len, self.episodes))
        self.whole = not any(map(combine.needs, by_step.keys() - chain.keys()))

    def component_means(self) -> dict[str, float | None]:
        """Each one's predicted total, on average over the episodes; None if it was never seen."""
        means = {name: one.in_user_unit(one.mean.mean()[None]) for name, one in self.chain.items()}
        return {name: means[name][0] if name in means else None for name in self.by_step}

    def _as_told(self, totals: Sequence[Tensor], rewards: Any) -> Iterator[list[Values]]:
        """For each column of the chain's `totals` (N, k) and `rewards` (S, k), every episode's
        components in the form and the unit that they come in."""
        tables = {}
        for (name, one), total, steps in zip(self.chain.items(), totals, rewards, strict=False):
            in_unit = one.unit.centre + one.unit.scale * total
            table = one.adding_up(steps, total) if self.by_step[name] else in_unit
            tables[name] = table.mT.contiguous().numpy(force=True)
        ends = np.cumsum(self._steps)

        def part(name: str, column: int, index: int) -> np.ndarray:
            steps, by_step = self._steps[index], self.by_step[name]
            if name not in tables:
                return np.zeros(steps if by_step else ())
            rows = slice(ends[index] - steps, ends[index]) if by_step else index
            return tables[name][column, rows, ...]

        for column in range(totals[0].shape[1]):
            yield [{n: part(n, column, i) for n in self.by_step} for i in range(len(ends))]

    @cached_property
    def _components(self) -> list[Values]:
        rewards = [self.by_step[n] and one.step_rewards()[:, None] for n, one in self.chain.items()]
        return next(self._as_told([one.mean[:, None] for one in self._parts], rewards))

    @cached_property
    def _combined(self) -> list[np.ndarray]:
        return list(map(self.combine, self._components, self._steps))

    def _combined_draws(self, rng: np.random.Generator | None = None) -> Iterator[list[np.ndarray]]:
        """For each draw, every episode's combination. With `rng`, of components with noise."""
        drawn = (one.draws if rng is None else one.noisy_draws(rng) for one in self._parts)
        totals = zip(*(draws.split(DRAWS_AT_A_TIME, 1) for draws in drawn), strict=True)
        rewards: Any = (
            self._parts[-1].chain_draws() if any(self.by_step.values()) else repeat(repeat(None))
        )
        for total, steps in zip(totals, rewards, strict=False):
            if rng is not None and any(self.by_step.values()):
                steps = [
                    x + self._step_noise(name) ** 0.5 * x.new_tensor(rng.standard_normal(x.shape))
                    for name, x in zip(self.chain, steps, strict=True)
                ]
            for components in self._as_told(total, steps):
                yield list(map(self.combine, components, self._steps))

    def _totals_of(self, draws: Iterator[list[np.ndarray]]) -> Tensor:
        return self._standard([[result.sum() for result in results] for results in draws]).mT

    @cached_property
    def _paid_draws(self) -> Tensor:
        """(N, k): what paying may show. Each draw goes through the function, since noise shifts a
        square or a maximum, and a linear approximation would miss that."""
        return self._totals_of(self._combined_draws(np.random.default_rng(0)))

    @cached_property
    def noise_shift(self) -> float:
        if self.combine.linear:
            return 0.0
        few = islice(self._combined_draws(np.random.default_rng(0)), DRAWS_AT_A_TIME)
        return float((self._totals_of(few) - self.draws[:, :DRAWS_AT_A_TIME]).mean(0).median())

    def scores(self, rows: slice | list[int], rng: np.random.Generator) -> Tensor:
        if self.combine.linear:
            return super().scores(rows, rng)
        draws = self._paid_draws[rows]
        return draws.quantile(draws.new_tensor([0.5, *INTERVAL]), dim=1).mT

    def _standard(self, totals: Any) -> Tensor:
        return (self._parts[0].mean.new_tensor(totals) - self.unit.centre) / self.unit.scale

    @cached_property
    def slopes(self) -> Tensor:
        """(N, P), between standard units, over the range in which the episodes differ."""
        ranges = [
            one.mean.var(correction=0) + one.root.square().sum(1).mean() for one in self._parts
        ]
        units = [one.unit.scale for one in self._parts]
        shifts = np.sqrt(torch.stack(ranges).clamp(min=1e-8).tolist()) * units
        slopes = [
            slopes_of(self.combine, values, steps, dict(zip(self.chain, shifts, strict=True)))
            for values, steps in zip(self._components, self._steps, strict=True)
        ]
        return self.mean.new_tensor(np.multiply(slopes, units) / self.unit.scale)

    def _weighted(self, values: list[Tensor]) -> Tensor:
        return torch.stack(values, -1) @ self.slopes.mean(0)

    @cached_property
    def mean(self) -> Tensor:
        return self._standard([result.sum() for result in self._combined])

    @cached_property
    def draws(self) -> Tensor:
        if self.combine.linear:
            moves = [one.draws - one.mean[:, None] for one in self._parts]
            return self.mean[:, None] + self._weighted(moves)
        return self._totals_of(self._combined_draws())

    @cached_property
    def noise(self) -> Tensor:
        noises = torch.stack([one.noise for one in self._parts], -1)
        return (noises * self.slopes.square()[:, None]).sum(-1) + 1e-12

    @property
    def _has_steps(self) -> bool:
        return all(result.ndim for result in self._combined)

    def step_rewards(self) -> Tensor:
        if self._has_steps:
            return self.mean.new_tensor(np.hstack(self._combined)) / self.unit.scale
        rewards = [one.step_rewards() for one in self._parts]
        return self._share_out(self.mean, [one.mean for one in self._parts], rewards)

    def _share_out(self, combined: Tensor, totals: list[Tensor], rewards: list[Tensor]) -> Tensor:
        """What is not linear in the components has no step of its own, and is paid at the last."""
        rest = combined - self._weighted(totals)
        return self._weighted(rewards).index_add(0, self.lengths.cumsum(0) - 1, rest - rest.mean(0))

    def step_draws(self) -> Iterator[Tensor]:
        if self._has_steps and not self.combine.linear:
            for results in self._combined_draws():
                yield self.mean.new_tensor(np.hstack(results))[:, None] / self.unit.scale
            return
        parts = (x.draws.split(DRAWS_AT_A_TIME, 1) for x in (self, *self._parts))
        for rewards, combined, *totals in zip(self._parts[-1].chain_draws(), *parts, strict=True):
            yield self._share_out(combined, totals, rewards)
