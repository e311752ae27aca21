"""The parts of a score, as features of an episode, and each step's share in them.

    score = level + Σ_t r(x_t) + (1/T) Σ_t m(x_t) + g(s_T) + h(summary of the episode)

An episode is a tensor (T, D) of the steps x = (s, a, s′).
"""

import math
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from gpytorch.kernels import Kernel, RBFKernel
from torch import Tensor

from gp_rl.compute.moments import unit
from gp_rl.gp.episode.features import MAX_INPUTS, Features
from gp_rl.kernels import Columns

PARTS = ("sum", "mean", "last", "whole")
LEVEL = 10.0  # prior deviation of the level, in units of the scores' spread
PER_STEP = 3.0  # that of a constant reward for each step, against 1 for any one input's line
LAST_SHARE = 0.5  # of the batch's variance, from which on g is paid wholly by increments
MINOR_SHARE = 0.002  # likewise; sharing out such a part would cost more than all the rest
REFERENCE_STEPS = 4096
GROUP_VALUES = 2**22  # episodes are worked on in groups of about this many numbers
SUMMARY_HARMONICS, SUMMARY_RANK = 5, 48


def smooth_kernel(inputs: int) -> Kernel:
    """An RBF kernel whose lengthscale is about half the distance between standardised points."""
    kernel = RBFKernel()
    kernel.lengthscale = math.sqrt(inputs / 2)
    return kernel


def in_groups(episodes: Sequence[Tensor], values: int = GROUP_VALUES) -> Iterator[Sequence[Tensor]]:
    """Runs of episodes that are small enough to be packed together."""
    start = size = 0
    for index, episode in enumerate(episodes, 1):
        size += episode.numel()
        if size >= values or index == len(episodes):
            yield episodes[start:index]
            start, size = index, 0


def sample_steps(episodes: Sequence[Tensor], count: int, rng: np.random.Generator) -> Tensor:
    """About `count` steps, with every step as likely as any other."""
    share = min(count / sum(map(len, episodes)), 1.0)
    rows = (rng.permutation(len(e))[: math.ceil(share * len(e))] for e in episodes)
    return torch.cat([episode[chosen] for episode, chosen in zip(episodes, rows, strict=True)])


def columns_of(steps: Tensor, columns: list[int]) -> Tensor:
    """`steps[:, columns]`, and only a view if they lie side by side."""
    if columns and columns == list(range(columns[0], columns[-1] + 1)):
        return steps[:, columns[0] : columns[-1] + 1]
    return steps[:, columns]


def _increments(values: Tensor, starts: Tensor, firsts: Tensor) -> Tensor:
    """Each step's change in `values` (S, k), which are `starts` before the steps `firsts`."""
    before = values.roll(1, 0)
    before[firsts] = starts
    return values - before


class Parts:
    """Features that suit the `reference` episodes. The first `step_size` are those of r.

    Within a part, features keep their natural size. Each part as a whole has unit variance
    over the reference, so that priors on the parts speak of shares of the scores' variance.
    """

    def __init__(
        self, reference: Sequence[Tensor], columns: Columns, kernel: Kernel, rank: int, seed: int
    ) -> None:
        self.state, self.action, self.next_state = (
            list(part) for part in (columns.state, columns.action, columns.next_state)
        )
        # Images are summarised by the actions and the length alone.
        self.summarised = self.action + (self.next_state if len(columns) <= MAX_INPUTS else [])
        steps = sample_steps(reference, REFERENCE_STEPS, np.random.default_rng(seed))
        ends = torch.stack([episode[-1] for episode in reference])
        summaries = torch.stack([self._summary(episode) for episode in reference])

        inputs = self._step_inputs(steps)
        extra = inputs.shape[1] - len(columns)
        self.steps = Features(inputs, kernel, rank, seed, lines_only=extra)
        # g is learnt from last states, but asked about every state on the way.
        states = torch.cat([ends, steps[:: max(len(steps) // len(ends), 1)]])[:, self.next_state]
        self.last = Features(states, kernel, rank, seed, to_kernel=self._at_rest)
        with steps.device:
            joint = smooth_kernel(summaries.shape[1]).requires_grad_(False)
        self.whole = Features(summaries, joint, SUMMARY_RANK, seed, SUMMARY_HARMONICS)

        self.step_size = len(self.steps) + 1
        self.sizes = [self.step_size, len(self.steps), len(self.last), len(self.whole), 1]
        self._lay_out_groups()
        self.centre, self.scales = steps.new_zeros(()).double(), steps.new_ones(()).double()
        with torch.no_grad():
            rows = self.design(reference)
        spreads = [part.var(0, correction=0).sum().sqrt() for part in rows.split(self.sizes, 1)]
        sizes = [part.square().mean(0).sum().sqrt() for part in rows.split(self.sizes, 1)]
        units = unit(torch.stack(spreads), torch.stack(sizes))
        self.centre = rows.mean(0)
        self.centre[-1], units[-1] = 0, 1 / LEVEL
        self.scales = (1 / units).repeat_interleave(torch.tensor(self.sizes, device=units.device))
        self.reference_design = (rows - self.centre) * self.scales

    def _lay_out_groups(self) -> None:
        """`groups` has each feature's group, the level apart, and `owners` (G, 2) each group's
        part and variable. A variable is an element of the state or of the action, in any role.
        """
        states, actions = len(self.state), len(self.action)
        effort, length, joint = range(states + actions, states + actions + 3)
        variable = np.empty(2 * states + actions, dtype=int)
        variable[self.state] = variable[self.next_state] = range(states)
        variable[self.action] = range(states, states + actions)
        step_variables = [*variable, *range(states), effort]
        layout = [
            (self.steps, step_variables),
            (self.steps, step_variables),
            (self.last, list(range(states))),
            (self.whole, [*np.tile(variable[self.summarised], 4), length]),
        ]
        groups, owners = [], []  # type: ignore[var-annotated]
        for part, (features, variables) in enumerate(layout):
            groups.append(len(owners) + features.groups)
            owners += [(part, variables[index]) for index in features.own.input_of_group]
            owners.append((part, joint))
            if PARTS[part] == "sum":
                groups.append(features.groups.new_tensor([len(owners)]))
                owners.append((part, length))
        self.groups = torch.cat(groups)
        self.owners = self.groups.new_tensor(owners)

    def _step_inputs(self, steps: Tensor) -> Tensor:
        """x, then two kinds of input that get only a line: s′ − s and ‖a‖²."""
        if steps.shape[1] > MAX_INPUTS:
            return steps
        change = columns_of(steps, self.next_state) - columns_of(steps, self.state)
        effort = columns_of(steps, self.action).square().sum(1, keepdim=True)
        return torch.cat([steps, change, effort], 1)

    def _at_rest(self, states: Tensor) -> Tensor:
        """The step (s, mean action, s), so that the one kernel serves for states too."""
        steps = states.new_zeros(len(states), 2 * len(self.state) + len(self.action))
        steps[:, self.state], steps[:, self.next_state] = states, states
        return steps

    def _summary(self, episode: Tensor) -> Tensor:
        """Each input's mean, deviation, highest and lowest value, and the length."""
        values = columns_of(episode, self.summarised)
        # Several times faster than std_mean. From the first step, so that a constant has no spread.
        offsets = values - values[0]
        shift = offsets.mean(0)
        mean, spread = values[0] + shift, offsets.sub_(shift).square_().mean(0).sqrt()
        length = values.new_tensor([len(values)])
        return torch.cat([mean, spread, values.amax(0), values.amin(0), length])

    def design(self, episodes: Sequence[Tensor]) -> Tensor:
        """(N, m): a score is this times the weights."""
        blocks = []
        for group in in_groups(episodes):
            lengths = [len(episode) for episode in group]
            sums = self.steps.sums(self._step_inputs(torch.cat(list(group))), lengths)
            counts = sums.new_tensor(lengths)[:, None]
            ends = torch.stack([episode[-1, self.next_state] for episode in group])
            last = self.last.at(ends)
            whole = self.whole.at(torch.stack([self._summary(episode) for episode in group]))
            level = torch.ones_like(counts)
            blocks.append(
                torch.cat([sums, PER_STEP * counts, sums / counts, last, whole, level], 1)
            )
        return (torch.cat(blocks) - self.centre) * self.scales

    def step_design(self, steps: Tensor) -> Tensor:
        """(S, step_size): r(x) is this times its weights."""
        features = self.steps.at(self._step_inputs(steps))
        constant = features.new_full((len(steps), 1), PER_STEP)
        return torch.cat([features, constant], 1) * self.scales[: self.step_size]

    def credit(self, episodes: Sequence[Tensor], weights: Tensor, design: Tensor) -> Tensor:
        """A reward for every step (S, k), from `weights` (m, k) and the episodes' `design`.

        Over an episode they add up to its score, but for a constant and g(s₀), which no action
        can change. A part that hardly tells the episodes apart is paid at their last step.
        """
        steps, scaled = (
            torch.cat(list(episodes)),
            (self.scales[:, None] * weights).split(self.sizes),
        )
        counts = torch.tensor([len(episode) for episode in episodes], device=steps.device)
        ends, firsts = counts.cumsum(0) - 1, counts.cumsum(0) - counts
        blocks = zip(design.split(self.sizes, 1), weights.split(self.sizes), strict=True)
        values = torch.stack([block @ own for block, own in blocks][: len(PARTS)])
        values = values - values.mean(1, keepdim=True)
        variances = values.square().mean(1)
        _, has_mean, has_last, has_whole = (variances >= MINOR_SHARE * variances.sum(0)).any(1)

        summed, mean, last, whole, _ = scaled
        chosen = torch.cat([summed[:-1], mean], 1) if has_mean else summed[:-1]
        rewards, levels = self.steps.dot(self._step_inputs(steps), chosen).tensor_split(
            [len(weights.mT)], 1
        )
        rewards = rewards + PER_STEP * summed[-1]
        if has_mean:
            # Against the usual mean, a step counts by whether it raises this episode's.
            share = 1 / counts.double().repeat_interleave(counts)[:, None]
            rewards += share * (levels - (share * levels).sum(0) / len(episodes))
        else:
            rewards[ends] += values[1]
        if has_whole:
            so_far = self.whole.dot(self._prefix_summaries(episodes), whole)
            rewards += _increments(so_far[1:], so_far[0], firsts)
        else:
            rewards[ends] += values[3]
        early = variances.new_zeros(())
        if has_last:
            # g's increments are as large as g, at every step. A g that matters little would
            # drown the other rewards in them, so it is paid partly at the last step.
            others = torch.segment_reduce(rewards, "sum", lengths=counts).var(0, correction=0)
            early = (variances[2] / (variances[2] + others) / LAST_SHARE).nan_to_num().clamp(max=1)
            states = torch.cat([steps[:, self.next_state], steps[firsts][:, self.state]])
            reached, started = self.last.dot(states, last).split([len(steps), len(counts)])
            rewards += early * _increments(reached, started, firsts)
        rewards[ends] += (1 - early) * values[2]
        return rewards

    def _prefix_summaries(self, episodes: Sequence[Tensor]) -> Tensor:
        """(1 + S, Q): the summary to expect before any step, and then after each.

        Steps still to come count as average ones, and an extreme counts only once it passes
        the mildest of the batch. So h is never asked about an episode unlike any whole one.
        """
        summaries = torch.stack([self._summary(episode) for episode in episodes])
        means, spreads, highs, lows, lengths = summaries.split(len(self.summarised), 1)
        mean, high, low, shortest = means.mean(0), highs.amin(0), lows.amax(0), lengths.amin(0)
        variance = (spreads.square() + (means - mean).square()).mean(0)
        rows = [torch.cat([mean, variance.sqrt(), high, low, shortest])[None]]
        for episode in episodes:
            values, length = columns_of(episode, self.summarised), len(episode)
            shift = (values - mean).cumsum(0) / length
            second = variance + ((values - mean).square() - variance).cumsum(0) / length
            times = torch.ones_like(values[:, :1]).cumsum(0)
            columns = (
                mean + shift,
                (second - shift.square()).clamp(min=0).sqrt(),
                values.cummax(0).values.maximum(high),
                values.cummin(0).values.minimum(low),
                times.maximum(shortest),
            )
            rows.append(torch.cat(columns, 1))
        return torch.cat(rows)
