"""A reward of several components, learnt together by recursive co-kriging.

Components stand in a chain, the best observed first. Each is a GP of its own plus a linear
combination of the earlier ones' posteriors (Le Gratiet and Garnier 2014): a linear model of
coregionalisation whose mixing matrix is triangular, and is integrated out.
"""

import math
import warnings
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from gp_rl.episodes import Components
from gp_rl.gp.averaging import DRAWS, Belief
from gp_rl.gp.episode.design import PARTS
from gp_rl.gp.scores import Scores
from gp_rl.reward_model.combined import Combine, CombinedForecast, slopes_of
from gp_rl.reward_model.component import Recipe, RewardModel
from gp_rl.reward_model.forecast import SingleForecast


class ComponentModel:
    """It answers for the combined reward as a `RewardModel` does for a plain one."""

    informed = True

    def __init__(self, recipe: Recipe, combine: Combine) -> None:
        self.recipe, self.combine = recipe, combine
        self.episodes: list[Tensor] = []
        self.models: dict[str, RewardModel] = {}  # in the chain's order
        self.rows: dict[str, list[int]] = {}  # for every component, the episodes that have it
        self._unobserved: dict[str, tuple[object, dict[int, Tensor]]] = {}  # features, by Parts

    def snapshot(self) -> dict[str, Any]:
        return {"rows": self.rows, "models": {n: m.snapshot() for n, m in self.models.items()}}

    @classmethod
    def restored(
        cls, recipe: Recipe, combine: Combine, snapshot: dict[str, Any], episodes: list[Tensor]
    ) -> tuple[Self, bool]:
        """The model, and whether its features are the same as before."""
        self, same = cls(recipe, combine), True
        self.episodes, self.rows = episodes, snapshot["rows"]
        for name, stored in snapshot["models"].items():
            own = [episodes[row] for row in self.rows[name]]
            self.models[name], unchanged = self.recipe.with_own_kernel().restored(stored, own)
            same &= unchanged
        self._settle()
        return self, same

    def learn(
        self,
        paid: Sequence[Tensor],
        rewards: Sequence[Components],
        batch: Sequence[Tensor],
        seed: int,
        refit: bool = False,
    ) -> None:
        start, named = len(self.episodes), len(self.rows)
        self.episodes += paid
        for row, components in enumerate(rewards, start):
            for name, values in components.items():
                self.rows.setdefault(name, []).extend([] if values is None else [row])
        for name in list(self.rows)[named:]:
            if not self.rows[name] and self.combine.needs(name):
                message = f"no episode has {name!r} yet; until one does, there is no estimate"
                warnings.warn(message, stacklevel=1)

        seen = sorted(
            (n for n, rows in self.rows.items() if rows), key=lambda n: -len(self.rows[n])
        )
        self.models = {
            n: self.models.get(n) or self.recipe.with_own_kernel().fresh(batch, seed) for n in seen
        }
        fitted: list[Tensor] = []  # the earlier components' posterior means, at every episode
        for place, (name, model) in enumerate(self.models.items()):
            links = torch.stack(fitted, 1) if fitted else None
            new = [row for row in self.rows[name] if row >= start]
            model.gp.links = None if links is None else links[self.rows[name]]
            told: list[Any] = [rewards[row - start][name] for row in new]
            model.learn([self.episodes[row] for row in new], told, batch, seed + place, refit)
            if place + 1 < len(seen):
                design = self._design_of_all(name)
                design = design if links is None else torch.cat([design, links], 1)
                fitted.append(design @ model.belief.mean)
        self._settle()

    def _design_of_all(self, name: str) -> Tensor:
        gp = self.models[name].gp
        parts, others = self._unobserved.get(name, (None, {}))
        others = others if parts is gp.parts else {}
        own = dict(zip(self.rows[name], gp.design, strict=True))
        for row, episode in enumerate(self.episodes):
            if row not in own and row not in others:
                # One at a time, so that the rounding is the same in a resumed run.
                others[row] = gp.parts.design([episode])[0]
        self._unobserved[name] = gp.parts, others
        return torch.stack([features for _, features in sorted((others | own).items())])

    def _settle(self) -> None:
        """Take the combined reward's unit from a typical episode."""
        gps = {name: model.gp for name, model in self.models.items()}
        # A score of an episode with one step looks like a reward for each step.
        forms = {n: all(map(_has_each_step, gp.rewards, gp.episodes)) for n, gp in gps.items()}
        self.by_step = {name: forms.get(name, all(forms.values())) for name in self.rows}
        steps = round(self.usual_length)
        centres = {name: gps[name].scores.centre if name in gps else 0.0 for name in self.rows}
        typical = {
            name: np.full(steps, centre / steps) if self.by_step[name] else np.array(centre)
            for name, centre in centres.items()
        }
        shifts = {name: gp.scores.scale for name, gp in gps.items()}
        slopes = slopes_of(self.combine, typical, steps, shifts)
        self._sways = {
            name: abs(slope) * gp.scores.scale * gp.scores.varied
            for (name, gp), slope in zip(gps.items(), slopes, strict=True)
        }
        result, scale = self.combine(typical, steps), math.hypot(*self._sways.values())
        self.gives_scores, centre = result.ndim == 0, float(result.sum())
        # A function that is flat at the typical episode need not be so at others.
        varied = any(gp.scores.varied for gp in gps.values())
        self.scores = Scores(centre, scale or abs(centre) or 1.0, Tensor(), np.zeros(0), varied)
        # Each walk draws a little more than it is asked for, and they must match.
        self.belief = [
            Belief(m.belief.mean, m.belief.draws[:, :DRAWS], m.belief.noises[:, :DRAWS])
            for m in self.models.values()
        ]

    @property
    def usual_length(self) -> float:
        return float(np.mean([len(episode) for episode in self.episodes]))

    def forecast(self, episodes: Sequence[Tensor], earlier: Any = None) -> CombinedForecast:
        """An `earlier` forecast of the same episodes may save computing their features."""
        before = earlier.chain if isinstance(earlier, CombinedForecast) else {}
        designs = {n: m.forecast(episodes, before.get(n)).design for n, m in self.models.items()}
        return self.forecast_from(episodes, designs)

    def forecast_from(self, episodes: Sequence[Tensor], design: Any) -> CombinedForecast:
        chain: dict[str, SingleForecast] = {}
        for (name, model), belief in zip(self.models.items(), self.belief, strict=True):
            gp, linked = model.gp, list(chain.values())
            chain[name] = SingleForecast(
                episodes, gp.parts, design[name], belief, gp.scores, linked
            )
        noises = {name: float(model.gp.step_noise()) for name, model in self.models.items()}
        return CombinedForecast(chain, self.by_step, self.combine, self.scores, self.belief, noises)

    def part_shares(self) -> dict[str, float]:
        """The components' own, weighted by how much each sways the combined reward."""
        total = sum(sway**2 for sway in self._sways.values()) or 1.0
        shares = [(self._sways[n] ** 2 / total, m.part_shares()) for n, m in self.models.items()]
        return {part: sum(weight * own[part] for weight, own in shares) for part in PARTS}

    def excess(self, episodes: Sequence[Tensor]) -> Tensor:
        """(S,): the most that each step lies outside the ground of a component that counts."""
        names = [name for name, sway in self._sways.items() if sway] or list(self.models)
        return torch.stack([self.models[name].excess(episodes) for name in names]).amax(0)


def _has_each_step(rewards: np.ndarray, episode: Tensor) -> bool:
    return len(rewards) == len(episode)


Model = RewardModel | ComponentModel


def model_for(results: Sequence[Any], model: Model, recipe: Recipe, combine: Combine) -> Model:
    """`model`, unless the first results turn out to have components."""
    if not model.informed and isinstance(results[0], dict):
        return ComponentModel(recipe, combine)
    return model
