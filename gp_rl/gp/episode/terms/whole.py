"""h(summary), for anything else: a peak, a worst case, a product."""

from collections.abc import Hashable, Iterator, Sequence
from itertools import groupby

import torch
from torch import Tensor

from gp_rl.gp.episode.features import MAX_INPUTS, Features, smooth_kernel
from gp_rl.gp.episode.steps import Steps, in_groups, selector
from gp_rl.gp.episode.terms.base import Reference, Term

HARMONICS, RANK = 5, 48
GROUP_VALUES = 2**17  # so that they stay in the cache


class Whole(Term):
    prior = -10.0

    def prepare(self, reference: Reference) -> None:
        columns = reference.columns
        # Images are summarised by the actions and the length alone.
        summarised = [*columns.action, *(columns.next_state if len(columns) <= MAX_INPUTS else [])]
        self.summarised, self.width = selector(summarised), len(summarised)
        self.variables = [reference.variables[column] for column in summarised] * 4
        summaries = self._summaries(reference.episodes)
        with summaries.device:
            kernel = smooth_kernel(summaries.shape[1]).requires_grad_(False)
        self.basis = Features(summaries, kernel, RANK, reference.seed, HARMONICS)

    def features(self, steps: Steps) -> Tensor:
        return self.basis.at(self._summaries(steps.episodes))

    def groups(self, count: int) -> tuple[Tensor, list[Hashable]]:
        return self.basis.layout([*self.variables, "length"])

    def credit(self, steps: Steps, weights: Tensor) -> Tensor:
        """A step earns the change that it makes to the expected h."""
        so_far = self.basis.dot(self._prefix_summaries(steps.episodes), weights)
        return steps.increments(so_far[1:], so_far[0])

    def _alike(self, episodes: Sequence[Tensor]) -> Iterator[Tensor]:
        """The summarised values (n, T, Q) of each run of episodes of one length."""
        for _, run in groupby(episodes, len):
            for group in in_groups(list(run), GROUP_VALUES):
                yield torch.stack([episode[:, self.summarised] for episode in group])

    def _summaries(self, episodes: Sequence[Tensor]) -> Tensor:
        """Each input's mean, deviation, highest and lowest value, and the length."""
        rows = []
        for values in self._alike(episodes):
            # Far faster than std_mean. From the first step, so that a constant has no spread.
            offsets = values - values[:, :1]
            shift = offsets.mean(1)
            spread = offsets.sub_(shift[:, None]).square_().mean(1).sqrt()
            length = torch.full_like(shift[:, :1], values.shape[1])
            columns = values[:, 0] + shift, spread, values.amax(1), values.amin(1), length
            rows.append(torch.cat(columns, 1))
        return torch.cat(rows)

    def _prefix_summaries(self, episodes: Sequence[Tensor]) -> Tensor:
        """(1 + S, Q): the summary to expect before any step, and then after each.

        Steps still to come count as average ones, and an extreme counts only once it passes
        the mildest of the batch. So h is never asked about an episode unlike any whole one.
        """
        means, spreads, highs, lows, lengths = self._summaries(episodes).split(self.width, 1)
        mean, high, low, shortest = means.mean(0), highs.amin(0), lows.amax(0), lengths.amin(0)
        variance = (spreads.square() + (means - mean).square()).mean(0)
        rows = [torch.cat([mean, variance.sqrt(), high, low, shortest])[None]]
        for values in self._alike(episodes):
            length = values.shape[1]
            shift = (values - mean).cumsum(1) / length
            second = variance + ((values - mean).square() - variance).cumsum(1) / length
            times = torch.ones_like(values[..., :1]).cumsum(1)
            columns = (
                mean + shift,
                (second - shift.square()).clamp(min=0).sqrt(),
                values.cummax(1).values.maximum(high),
                values.cummin(1).values.minimum(low),
                times.maximum(shortest),
            )
            rows.append(torch.cat(columns, 2).flatten(0, 1))
        return torch.cat(rows)
