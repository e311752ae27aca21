"""The reward's components, learnt together by recursive co-kriging. A plain reward has one.

Components stand in a chain, the best observed first. Each is a GP of its own plus a linear
combination of the earlier ones' posteriors (Le Gratiet and Garnier 2014): a linear model of
coregionalisation whose mixing matrix is triangular, and is integrated out.
"""

import math
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gp_rl.episodes import Result, Verdict
from gp_rl.gp.averaging import DRAWS, Belief
from gp_rl.gp.episode.unit import Unit
from gp_rl.reward_model.combined import CombinedForecast, slopes_of
from gp_rl.reward_model.component import Component
from gp_rl.reward_model.entries import Entries
from gp_rl.reward_model.forecast import Forecast, SingleForecast
from gp_rl.rewards.combining import Combiner

PLAIN = ""  # stands for the name of a reward without components

# A fresh component, from a name, reference episodes, a seed, a kernel's state, `level_two`, and
# whether it takes verdicts.
Maker = Callable[..., Component]


class Chain:
    """Until the first results show whether there are components, it holds the plain prior.

    Level two is for scores of episodes that are `short`. With `detect_passes`, plain scores that
    are all 0 or 1 are taken as pass or fail.
    """

    def __init__(
        self,
        make: Maker,
        combiner: Combiner,
        batch: Sequence[Tensor],
        seed: int,
        short: bool = False,
        detect_passes: bool = False,
    ) -> None:
        self._make, self.combiner, self.short = make, combiner, short
        self.entries = Entries(detect_passes)
        self.episodes = self.entries.episodes
        self.rows: dict[str, list[int]] = {}  # for every component, the episodes that have it
        self.components = {PLAIN: make(PLAIN, batch, seed)} if batch else {}  # in the chain's order

    def _record(self, start: int) -> dict[str, list[Any]]:
        """Returns each component's values, for the entries from `start` on."""
        values: dict[str, list[Any]] = {}
        for row, result in enumerate(self.entries.for_model(start), start):
            for name, part in (result if isinstance(result, dict) else {PLAIN: result}).items():
                self.rows.setdefault(name, [])
                if part is not None:
                    self.rows[name].append(row)
                    values.setdefault(name, []).append(part)
        return values

    def learn(
        self,
        paid: Sequence[Tensor],
        results: Sequence[Result | Verdict],
        batch: Sequence[Tensor],
        seed: int,
        refit: bool = False,
    ) -> None:
        start, form = len(self.episodes), self.entries.form
        self.entries.add(paid, results)
        if start and self.entries.form != form:  # the results need another likelihood
            start, self.rows, self.components = 0, {}, {}
        named, values, judged = len(self.rows), self._record(start), bool(self.entries.form)
        for name in list(self.rows)[named:]:
            if not self.rows[name] and self.combiner.needs(name):
                message = f"no episode has {name!r} yet; until one does, there is no estimate"
                warnings.warn(message, stacklevel=1)

        seen = sorted(filter(self.rows.get, self.rows), key=lambda name: -len(self.rows[name]))
        for name in seen:
            if not (name in self.components and self.components[name].gp.episodes):
                new = [self.episodes[row] for row in self.rows[name]]
                level_two = self.short if judged else self._takes_level_two(new, values[name])
                if level_two or judged:
                    self.components[name] = self._make(name, batch, seed, None, level_two, judged)
        self.components = {n: self.components.get(n) or self._make(n, batch, seed) for n in seen}
        fitted: list[Tensor] = []  # the earlier components' posterior means, at every episode
        for place, (name, component) in enumerate(self.components.items()):
            links, rows = torch.stack(fitted, 1) if fitted else None, self.rows[name]
            component.gp.links = None if links is None else links[rows]
            new = [self.episodes[row] for row in rows if row >= start]
            component.learn(new, values.get(name, []), batch, seed + place, refit)
            if place + 1 < len(seen):
                features = component.features_of_all(self.episodes, rows)
                features = features if links is None else torch.cat([features, links], 1)
                fitted.append(features @ component.belief.mean)
        self._settle()

    def _takes_level_two(self, episodes: list[Tensor], values: list[Any]) -> bool:
        """A reward for each step shows that the total is a sum."""
        return self.short and not all(map(_has_each_step, map(np.ravel, values), episodes))

    def state(self) -> dict[str, Any]:
        components = {name: component.state() for name, component in self.components.items()}
        return {"names": list(self.rows), "components": components}

    def restore(self, state: dict[str, Any], paid: list[Tensor], results: list[Any]) -> bool:
        """On a chain that was made without a batch. False if the state is of no use."""
        self.rows = {name: [] for name in state["names"]}
        self.entries.add(paid, results)
        values = self._record(0)
        for name, own in state["components"].items():
            component = self._make(
                name,
                own["reference"],
                own["reference_seed"],
                own["kernel"],
                "trace" in own["terms"],
                bool(self.entries.form),
            )
            self.components[name] = component
            episodes = [self.episodes[row] for row in self.rows.get(name, [])]
            if not component.restore(own, episodes, values.get(name, [])):
                return False
        if paid:
            self._settle()
        return True

    def _settle(self) -> None:
        """Take the combined reward's unit from a typical episode."""
        gps = {name: component.gp for name, component in self.components.items()}
        # A score of an episode with one step looks like a reward for each step.
        forms = {n: all(map(_has_each_step, gp.rewards, gp.episodes)) for n, gp in gps.items()}
        self.by_step = {name: forms.get(name, all(forms.values())) for name in self.rows}
        units = {name: gp.likelihood.unit for name, gp in gps.items()}
        if PLAIN in gps:
            self.unit, self.gives_scores, self._sways = units[PLAIN], not forms[PLAIN], {PLAIN: 1.0}
            return
        steps, centres = (
            round(self.usual_length),
            {n: units.get(n, Unit()).centre for n in self.rows},
        )
        typical = {
            name: np.full(steps, centre / steps) if self.by_step[name] else np.array(centre)
            for name, centre in centres.items()
        }
        slopes = slopes_of(self.combiner, typical, steps, {n: u.scale for n, u in units.items()})
        self._sways = {
            name: abs(slope) * unit.scale * unit.varied
            for (name, unit), slope in zip(units.items(), slopes, strict=True)
        }
        result, scale = self.combiner(typical, steps), math.hypot(*self._sways.values())
        self.gives_scores, centre = result.ndim == 0, float(result.sum())
        # A function that is flat at the typical episode need not be so at others.
        varied = any(unit.varied for unit in units.values())
        self.unit = Unit(centre, scale or abs(centre) or 1.0, varied)
        # Each walk draws a little more than it is asked for, and the counts must match.
        beliefs = (component.belief for component in self.components.values())
        self._beliefs = [Belief(b.mean, b.draws[:, :DRAWS], b.noises[:, :DRAWS]) for b in beliefs]

    @property
    def belief(self) -> object:
        """The same object until the chain learns."""
        return self.components[PLAIN].belief if PLAIN in self.components else self._beliefs

    @property
    def usual_length(self) -> float:
        return float(np.mean([len(episode) for episode in self.episodes]))

    def forecast(self, episodes: Sequence[Tensor], earlier: Any = None) -> Forecast:
        """An `earlier` forecast of the same episodes may save computing their features."""
        before = earlier.chain if isinstance(earlier, CombinedForecast) else {PLAIN: earlier}
        beliefs: Any = [self.belief] if PLAIN in self.components else self.belief
        chain: dict[str, SingleForecast] = {}
        for (name, component), belief in zip(self.components.items(), beliefs, strict=True):
            design, likelihood, known = (
                component.gp.design,
                component.gp.likelihood,
                before.get(name),
            )
            features = known.features if known and known.design is design else design(episodes)
            own = episodes, design, features, belief, likelihood, likelihood.unit
            sum_only = name != PLAIN and self.by_step[name] and not self.combiner.linear
            chain[name] = SingleForecast(*own, [*chain.values()], sum_only)
        if PLAIN in chain:
            return chain[PLAIN]
        return CombinedForecast(
            chain, self.by_step, self.combiner, self.unit, beliefs, self._step_noise
        )

    def _step_noise(self, name: str) -> float:
        gp = self.components[name].gp
        return float(gp.prior(gp.contrasts).step_noise)

    def fitted(self) -> Tensor:
        """(n,): the posterior mean of each paid episode."""
        if PLAIN in self.components:
            return self.components[PLAIN].gp.features @ self.components[PLAIN].belief.mean
        return self.forecast(self.episodes).mean

    def term_shares(self) -> dict[str, float]:
        """Each term's share in the fit to the paid scores, with a component weighted by how much
        it sways the combined reward."""
        total, shares = sum(sway**2 for sway in self._sways.values()) or 1.0, dict[str, float]()
        for name, component in self.components.items():
            gp, weight = component.gp, self._sways[name] ** 2 / total
            for term, share in gp.design.shares(gp.features, component.belief.mean).items():
                shares[term] = shares.get(term, 0) + weight * share
        return shares

    def distance(self, episodes: Sequence[Tensor]) -> Tensor:
        """(S,): how far each step lies outside the scored region of any component that counts."""
        names = [name for name, sway in self._sways.items() if sway] or list(self.components)
        return torch.stack([self.components[name].distance(episodes) for name in names]).amax(0)


def _has_each_step(rewards: np.ndarray, episode: Tensor) -> bool:
    return len(rewards) == len(episode)
