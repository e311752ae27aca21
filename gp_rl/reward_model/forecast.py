"""What a reward model says of some episodes: their scores, and each step's share in them."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gp_rl.compute.products import rough_product
from gp_rl.gp.averaging import Belief
from gp_rl.gp.episode.design import Design
from gp_rl.gp.episode.likelihoods.base import SAMPLES, ScoreLikelihood
from gp_rl.gp.episode.likelihoods.student import FREEDOM
from gp_rl.gp.episode.unit import Unit

INTERVAL = (0.05, 0.95)
DRAWS_AT_A_TIME = 64


class Forecast(ABC):
    """A belief about N episodes' latent scores, in the standard unit unless a method says not."""

    episodes: Sequence[Tensor]
    belief: Any  # the model's, until that changes
    likelihood: ScoreLikelihood
    unit: Unit
    whole = True  # false if it omits a component that counts, for want of any value

    @property
    @abstractmethod
    def mean(self) -> Tensor:
        """(N,)."""

    @property
    @abstractmethod
    def draws(self) -> Tensor:
        """(N, k)."""

    @property
    @abstractmethod
    def noise(self) -> Tensor:
        """(N, k): the squared scale of the noise, for each draw."""

    @abstractmethod
    def step_rewards(self) -> Tensor:
        """(S,): the posterior mean, shared out among the steps, up to a constant an episode."""

    @abstractmethod
    def step_draws(self) -> Iterator[Tensor]:
        """The same for the draws, a few columns (S, j) at a time."""

    @cached_property
    def noise_shift(self) -> float:
        """What noise adds to the mean score, if that is not linear in it."""
        return 0.0

    @cached_property
    def root(self) -> Tensor:
        """(N, k), of the covariance."""
        return (self.draws - self.mean[:, None]) / self.draws.shape[1] ** 0.5

    @cached_property
    def lengths(self) -> Tensor:
        return torch.tensor(list(map(len, self.episodes)), device=self.episodes[0].device)

    def per_step(self, values: Tensor) -> Tensor:
        return values.repeat_interleave(self.lengths, 0, output_size=sum(map(len, self.episodes)))

    def totals(self, rewards: Tensor) -> Tensor:
        return torch.segment_reduce(rewards, "sum", lengths=self.lengths)

    def adding_up(self, rewards: Tensor, scores: Tensor) -> Tensor:
        """`rewards` (S, k) in the user's unit, shifted evenly to add up to `scores` (N, k)."""
        centre, scale = self.unit.centre, self.unit.scale
        missing = centre + scale * (scores - self.totals(rewards))
        return scale * rewards + self.per_step(missing / self.lengths[:, None])

    def in_user_unit(self, values: Tensor) -> list[float]:
        return (self.unit.centre + self.unit.scale * values).tolist()

    @property
    def levels(self) -> Any:
        """The likelihood's `noise_levels` at each draw."""
        return None

    def expect(self, draws: Tensor) -> Tensor:
        """The results that latent `draws` (n, k) lead to on average."""
        return self.likelihood.expected(self.levels, draws)

    @cached_property
    def expected(self) -> Tensor:
        """(N,): the scores to expect."""
        return self.mean if self.likelihood.additive else self.expect(self.draws).mean(1)

    def scores(self, rows: slice | list[int], rng: np.random.Generator) -> Tensor:
        """(n, 3): the prediction of what paying will show, and the ends of its 90% interval."""
        draws = self.likelihood.simulate(self.levels, self.draws[rows], self.noise[rows], rng)
        how = "linear" if self.likelihood.additive else "nearest"  # so an end is a possible score
        ends = draws.quantile(draws.new_tensor(INTERVAL), dim=1, interpolation=how).mT
        return torch.cat([self.expected[rows, None], ends], 1)

    def mean_score(
        self, rng: np.random.Generator, widening: float = 1.0, latent: bool = False
    ) -> Tensor:
        """(3,): the same for the mean score of the policy that made the episodes.

        `widening` multiplies what the model is unsure of, but not the luck of these episodes.
        """
        draws = self.draws.mean(1, keepdim=True).lerp(self.draws, widening)
        draws, mean = (draws, self.mean) if latent else (self.expect(draws), self.expected)
        variance = draws.var(0, correction=0) / max(len(draws) - 1, 1)
        if self.likelihood.additive:
            # What the model takes for noise may be a bias of this policy. Half of it is kept, or
            # all if the episodes are alike.
            distinct = 1 + self.mean.round(decimals=3).sort().values.diff().sign().sum()
            kept = (1 + 3 / distinct) / 4
            variance = variance + widening**2 * kept * self.noise.mean(0)
        errors = draws.new_tensor(rng.standard_normal((SAMPLES, len(variance))))
        ends = (draws.mean(0) + variance.sqrt() * errors).quantile(draws.new_tensor(INTERVAL))
        if not self.likelihood.additive:  # a chance or a rating has bounds
            ends = ends.clamp(draws.min(), draws.max())
        return torch.cat([mean.mean()[None], ends]) + self.noise_shift


@dataclass(frozen=True, eq=False)
class SingleForecast(Forecast):
    """Of one reward. It may also depend linearly on the rewards that `linked` forecast."""

    episodes: Sequence[Tensor]
    design: Design
    features: Tensor
    belief: Belief
    likelihood: ScoreLikelihood
    unit: Unit
    linked: Sequence["SingleForecast"] = ()
    sum_only: bool = False  # its steps' own rewards are asked for, not credit for the total

    def _split(self, weights: Tensor) -> list[Tensor]:
        """The weights of the features, and then those of each link."""
        return list(weights.split([self.features.shape[1], *[1] * len(self.linked)]))

    @cached_property
    def mean(self) -> Tensor:
        own, *links = self._split(self.belief.mean)
        return sum(
            (w * f.mean for w, f in zip(links, self.linked, strict=True)), self.features @ own
        )

    @cached_property
    def draws(self) -> Tensor:
        own, *links = self._split(self.belief.draws)
        pairs = zip(links, self.linked, strict=True)
        draws = rough_product(self.features, own)
        return sum((weight * other.draws for weight, other in pairs), draws)

    @property
    def levels(self) -> Tensor:
        return self.belief.noises

    @cached_property
    def noise(self) -> Tensor:
        return self.likelihood.noise(self.levels, self.draws, self.lengths.double())

    def noisy_draws(self, rng: np.random.Generator) -> Tensor:
        """(N, k): `draws`, each with a draw of the noise."""
        errors = self.noise.new_tensor(rng.standard_t(FREEDOM, self.noise.shape))
        return self.draws + self.noise.sqrt() * errors

    def _credit(self, weights: Tensor, of_linked: list[Tensor]) -> Tensor:
        own, *links = self._split(weights)
        pairs = zip(links, of_linked, strict=True)
        if self.sum_only:
            credit = self.design.sum_credit(self.episodes, own)
        else:
            credit = self.design.credit(self.episodes, own, self.features)
        return sum((weight * x for weight, x in pairs), credit)

    @cached_property
    def _mean_rewards(self) -> Tensor:
        return self._credit(self.belief.mean[:, None], [f._mean_rewards for f in self.linked])

    def step_rewards(self) -> Tensor:
        return self._mean_rewards[:, 0]

    def step_draws(self) -> Iterator[Tensor]:
        return (drawn[-1] for drawn in self.chain_draws())

    def chain_draws(self) -> Iterator[list[Tensor]]:
        """`step_draws` of all the linked forecasts, each linked to those before, and this one's."""
        for start in range(0, self.belief.draws.shape[1], DRAWS_AT_A_TIME):
            drawn: list[Tensor] = []
            for one in (*self.linked, self):
                drawn.append(
                    one._credit(one.belief.draws[:, start : start + DRAWS_AT_A_TIME], drawn)
                )
            yield drawn
