"""The features of all terms side by side, and each step's share in a score."""

from collections.abc import Sequence
from copy import copy
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gp_rl.compute.moments import unit
from gp_rl.compute.waiting import first_not_finite
from gp_rl.errors import UserError, blame
from gp_rl.gp.episode.steps import Steps, in_groups
from gp_rl.gp.episode.terms.base import Online, Reference, Term
from gp_rl.gp.episode.terms.sums import StepTerm

LEVEL = 10.0  # prior deviation of the level, in units of the scores' spread
ROUNDING = 1e-4  # of features that are computed in float32
# Shares of the variance between the episodes' scores:
FULL_SHARE = 0.5  # from here on, a damped term is paid wholly along the way
MINOR_SHARE = 0.002  # below this, sharing a term out would cost more than it tells
MINOR_ONLINE_SHARE = 0.05


class Design:
    """score = φ(e)·w, where φ has the features of `terms`, and last a constant for the level.

    Within a term, features keep their natural size. Each term as a whole has unit variance
    over the reference, so that priors on the terms speak of shares of the scores' variance.
    """

    def __init__(self, terms: Sequence[Term], reference: Reference) -> None:
        self.terms: list[Any] = list(map(copy, terms))  # forecasts may still use the last design
        self.columns, self.origin = reference.columns, reference.origin
        for term in self.terms:
            with blame(f"the term {term.name!r} failed"):
                term.prepare(reference)
        self.sizes: list[int] = []
        with torch.no_grad():
            rows = self._unscaled(reference.episodes)
        spreads = [part.var(0, correction=0).sum().sqrt() for part in rows.split(self.sizes, 1)]
        sizes = [part.square().mean(0).sum().sqrt() for part in rows.split(self.sizes, 1)]
        spread, level = torch.stack(spreads), torch.stack(sizes)
        # A term that is the same for all episodes must not have its rounding blown up.
        units = unit(spread.where(spread > ROUNDING * level, level), level)
        self.centre = rows.mean(0)
        self.centre[-1], units[-1] = 0, 1 / LEVEL
        self.scales = (1 / units).repeat_interleave(
            torch.tensor(self.sizes, device=units.device), output_size=rows.shape[1]
        )
        self.of_reference = rows.sub_(self.centre).mul_(self.scales)

        # `groups` has each feature's group, and `owners` (G, 2) each group's term and variable.
        elements = range(len(self.columns.state) + len(self.columns.action))
        numbers = {name: i for i, name in enumerate([*elements, "effort", "length", "joint"])}
        groups, owners = [], list[tuple[int, int]]()
        for index, (term, size) in enumerate(zip(self.terms, self.sizes, strict=False)):
            own, variables = term.groups(size)
            groups.append(len(owners) + own.to(rows.device))
            owners += [(index, numbers.setdefault(name, len(numbers))) for name in variables]
        self.groups = torch.cat(groups)
        self.owners = self.groups.new_tensor(owners)

    def packed(self, episodes: Sequence[Tensor]) -> Steps:
        return Steps(episodes, self.columns, self.origin)

    def _unscaled(self, episodes: Sequence[Tensor]) -> Tensor:
        rows, done = None, 0  # filled in place, since with many episodes it is most of the memory
        for group in in_groups(episodes):
            steps, blocks = self.packed(group), []
            for index, term in enumerate(self.terms):
                with blame(f"the term {term.name!r} failed"):
                    block, size = term.features(steps), self.sizes[index] if self.sizes else None
                    blocks.append(_checked(term, "features", block, len(group), size))
            _check_finite(self.terms, "features", blocks)
            blocks.append(blocks[0].new_ones(len(group), 1))
            self.sizes = [block.shape[1] for block in blocks]
            rows = blocks[0].new_empty(len(episodes), sum(self.sizes)) if rows is None else rows
            rows[done : (done := done + len(group))] = torch.cat(blocks, 1)
        assert rows is not None
        return rows

    def __call__(self, episodes: Sequence[Tensor]) -> Tensor:
        """φ, (N, m)."""
        return self._unscaled(episodes).sub_(self.centre).mul_(self.scales)

    def of_steps(self, points: Tensor) -> Tensor:
        """(S, k): a step's reward under `Sum` is this times the first k weights."""
        return self.terms[0].of_steps(points) * self.scales[: self.sizes[0]]

    def credit(self, episodes: Sequence[Tensor], weights: Tensor, features: Tensor) -> Tensor:
        """A reward for every step (S, k), from `weights` (m, k) and the episodes' `features`.

        Over an episode they add up to its score, but for a constant and what its first state
        alone decides. A term that hardly tells the episodes apart is paid at their last step.
        """
        steps = self.packed(episodes)
        scaled = (self.scales[:, None] * weights).split(self.sizes)
        blocks = zip(features.split(self.sizes, 1), weights.split(self.sizes), strict=True)
        values = torch.stack([block @ own for block, own in blocks][:-1])
        values = values - values.mean(1, keepdim=True)
        variances = values.square().mean(1)
        matters = [True, *(variances >= MINOR_SHARE * variances.sum(0)).any(1).tolist()[1:]]
        credits = self._credits(steps, {i: scaled[i] for i, does in enumerate(matters) if does})

        rewards, ends = credits[0], steps.firsts + steps.lengths - 1
        for index, term in sorted(enumerate(self.terms), key=lambda pair: pair[1].damped)[1:]:
            if index not in credits:
                rewards[ends] += values[index]
            elif not term.damped:
                rewards += credits[index]
            else:
                own, others = variances[index], steps.add_up(rewards).var(0, correction=0)
                early = (own / (own + others) / FULL_SHARE).nan_to_num().clamp(max=1)
                rewards += early * credits[index]
                rewards[ends] += (1 - early) * values[index]
        return rewards

    def sum_credit(self, episodes: Sequence[Tensor], weights: Tensor) -> Tensor:
        """(S, k): the rewards of `Sum` alone, which are what a reward for each step shows."""
        own = (self.scales[:, None] * weights)[: self.sizes[0]]
        return self._credits(self.packed(episodes), {0: own})[0]

    def _credits(self, steps: Steps, weights: dict[int, Tensor]) -> dict[int, Tensor]:
        """Of those terms among `weights` that share their value out."""
        basis, count = self.terms[0].basis, weights[0].shape[1]
        together = [index for index in weights if isinstance(self.terms[index], StepTerm)]
        joined = torch.cat([weights[index][: len(basis.centre)] for index in together], 1)
        functions = basis.dot(basis.inputs(steps.points), joined).split(count, 1)
        credits = {}
        for index, own in weights.items():
            term = self.terms[index]
            with blame(f"the term {term.name!r} failed"):
                if index in together:
                    credits[index] = term.share_out(steps, functions[together.index(index)], own)
                elif (credit := term.credit(steps, own)) is not None:
                    credits[index] = _checked(term, "credit", credit, len(steps.points), count)
        _check_finite([self.terms[index] for index in credits], "credit", [*credits.values()])
        return credits

    def shares(self, features: Tensor, weights: Tensor) -> dict[str, float]:
        """Each term's share in the variance of `features @ weights`; all 0 if that is flat."""
        own = weights[: features.shape[1]].split(self.sizes)
        blocks = zip(features.split(self.sizes, 1)[:-1], own, strict=False)
        variances = torch.stack([(block @ w).var(correction=0) for block, w in blocks])
        shares = (variances / variances.sum()).nan_to_num().tolist()
        return {term.name: share for term, share in zip(self.terms, shares, strict=True)}

    def online(self, features: Tensor, weights: Tensor, usual_length: float) -> Online:
        """What of a score can be paid as the steps come. `features` are the paid episodes'."""
        scaled = (self.scales * weights[: len(self.scales)]).split(self.sizes)
        basis, shares = self.terms[0].basis, self.shares(features, weights)
        per_step, others = [], []
        for term, own in zip(self.terms, scaled, strict=False):
            if isinstance(term, StepTerm):
                per_step.append(term.per_step(own, usual_length))
            elif shares[term.name] >= MINOR_ONLINE_SHARE and (online := term.online(own)):
                others.append(online)
        total = torch.stack(per_step).sum(0)
        function, constant = basis.frozen(total[:-1]), float(total[-1])

        def rewards(steps: np.ndarray, times: np.ndarray) -> np.ndarray:
            own = function(basis.inputs(steps)) + constant
            return sum((online(steps, times) for online in others), own)

        return rewards


def _checked(term: Term, what: str, values: Any, rows: int, columns: int | None) -> Tensor:
    values = (values if isinstance(values, Tensor) else torch.as_tensor(values)).double()
    if values.shape != (rows, columns or max(values.shape[-1:], default=0) or 1):
        wanted = f"({rows}, {columns or 'm'})"
        raise UserError(f"the term {term.name!r} gives {what} {tuple(values.shape)}, not {wanted}")
    return values


def _check_finite(terms: Sequence[Term], what: str, values: Sequence[Tensor]) -> None:
    if (place := first_not_finite(values)) is not None:
        raise UserError(f"the term {terms[place].name!r} gives {what} with NaN or infinity")
