"""Expectation propagation for observations that say in which interval a noisy value lies.

Each becomes a Gaussian site (Rasmussen and Williams 2006, section 3.6). Laplace's approximation
would not do: a careful rater's likelihood is nearly a step, which has no useful mode.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from gp_rl.compute.waiting import cholesky

FAR = 30.0  # deviations
LEAST_PRECISION = 1e-3  # of the cavity's
LEAST_SHARE = 0.4


class Intervals(NamedTuple):
    """p(outcome | u) = (1 − slip) P(low < u + N(0, blur) < high) + slip × guess. Each is (n,)."""

    low: Tensor
    high: Tensor
    blur: Tensor
    slip: Tensor
    guess: Tensor


class Tilted(NamedTuple):
    """The log chance of each outcome for a normal u, and its derivatives."""

    log_chance: Tensor
    by_mean: Tensor
    by_mean_twice: Tensor
    by_low: Tensor
    by_high: Tensor
    by_log_blur: Tensor
    by_logit_slip: Tensor


def tilted(outcomes: Intervals, mean: Tensor, variance: Tensor) -> Tilted:
    low, high, blur, slip, guess = outcomes
    spread = (variance + blur).sqrt()
    ends = ((torch.stack([low, high]) - mean) / spread).clamp(-FAR, FAR)
    inside = torch.special.ndtr(ends).diff(dim=0)[0]
    chance = inside.lerp(guess, slip)
    heights = (-ends.square() / 2).exp() * ((1 - slip) / (math.sqrt(2 * math.pi) * chance * spread))
    by_mean, bend = -heights.diff(dim=0)[0], -(ends * heights).diff(dim=0)[0] / spread
    return Tilted(
        chance.log(),
        by_mean,
        bend - by_mean.square(),
        -heights[0],
        heights[1],
        blur * bend / 2,
        slip * (1 - slip) * (guess - inside) / chance,
    )


def cavities(gram: Tensor, precisions: Tensor, pulls: Tensor, rows: slice) -> tuple[Tensor, Tensor]:
    """The mean and variance of some `rows` of u ~ N(0, `gram`), each given all sites but its own.

    A site is exp(pull × u − precision × u² / 2).
    """
    roots = precisions.sqrt()
    scaled = roots[:, None] * gram
    factor = cholesky(scaled * roots + torch.ones_like(roots).diag())
    explained = torch.linalg.solve_triangular(factor, scaled, upper=False)
    own, prior = explained[:, rows], gram.diagonal()[rows]
    variance = (prior - own.square().sum(0)).maximum(1e-12 * prior + 1e-30)
    mean = gram[rows] @ pulls - (explained @ pulls) @ own
    left = (1 - precisions[rows] * variance).clamp(min=1e-6)
    return (mean - variance * pulls[rows]) / left, variance / left


def sites(found: Tilted, mean: Tensor, variance: Tensor) -> Tensor:
    """(2, n): the precisions and pulls that give each cavity its tilted mean and variance.

    A likely slip adds variance, which no Gaussian site can. The other sites remove that much less.
    """
    removed = -variance * found.by_mean_twice
    share = (removed.sum() / removed.clamp(min=1e-12).sum()).clamp(min=LEAST_SHARE)
    kept = (1 - share * removed).clamp(1e-4, 1 - LEAST_PRECISION)
    precisions = (1 / kept - 1) / variance
    return torch.stack([precisions, precisions * mean + found.by_mean / kept])
