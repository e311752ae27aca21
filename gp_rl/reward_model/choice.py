"""Whom to pay: what is unknown of a batch, and which scores would remove most of that."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gp_rl.quadrature import select
from gp_rl.quadrature.variance import reduce_variance
from gp_rl.reward_model.forecast import Forecast

NEGLIGIBLE = 0.02  # differences between episodes, in units of all scores' spread
EXTRA_RISK = 0.25  # of failing
PAIRS = 512  # that are drawn from


def uncertainty(forecast: Forecast) -> tuple[Tensor, Tensor, float]:
    """Of the differences between episodes: their covariance's root, variance and unknown share.

    The update depends on how episodes differ, not on the level that they share.
    """
    differences = forecast.root - forecast.root.mean(0)
    unknown = differences.square().sum(1).mean()
    doubt = unknown / (unknown + forecast.mean.var(correction=0) + NEGLIGIBLE**2)
    return differences, unknown, float(doubt)


def once_scored(coming: Forecast, *roots: Tensor) -> list[Tensor]:
    """Roots of covariances as they will be once `coming` is scored, whatever its scores are."""
    scaled = coming.root / coming.noise.quantile(0.5, dim=1).sqrt()[:, None]
    _, strengths, directions = torch.linalg.svd(scaled, full_matrices=False)
    removed = 1 - (1 + strengths.square()).rsqrt()
    return [root - (root @ directions.mT * removed) @ directions for root in roots]


def pick(
    forecast: Forecast,
    targets: Tensor,
    count: int,
    rule: str | Callable[..., Any],
    seed: int,
    first: int | None = None,
    coming: Forecast | None = None,
    among: list[int] | None = None,
) -> list[int]:
    """`count` episodes, by a selector's name or an acquisition function.

    "variance" lowers that of `targets` (J, k), which has a column for each of the forecast's draws.
    """
    root, noise = forecast.root, forecast.noise.quantile(0.5, dim=1)
    if coming:
        root, targets = once_scored(coming, root, targets)
    rows = list(range(len(root))) if among is None else among
    root, noise, first = root[rows], noise[rows], None if first is None else rows.index(first)
    if rule == "variance":
        picks = reduce_variance(targets, root, noise, count, first)
    elif isinstance(rule, str):
        picks = select(root @ root.mT + noise.diag(), count, rule, seed).indices.tolist()
    else:
        from gp_rl.gp.botorch_model import EpisodeModel, acquire  # loads BoTorch

        centre, scale, _ = forecast.unit
        mean, root = centre + scale * forecast.mean[rows], scale * root
        picks = acquire(
            rule, EpisodeModel(mean, root @ root.mT, scale**2 * noise), count, seed, first
        )
    return [rows[place] for place in picks]


def safe_enough(risks: Tensor, count: int) -> list[int]:
    """Those that are not much likelier to fail than the safest, or else the `count` safest."""
    most = max(float(risks.min()) + EXTRA_RISK, float(risks.kthvalue(max(count, 1)).values))
    return (risks <= most).nonzero()[:, 0].tolist()


def pick_pairs(
    forecast: Forecast | None, size: int, count: int, rng: np.random.Generator
) -> list[list[int]]:
    """`count` random pairs among `size` episodes. With a `forecast` of them, each is drawn in
    proportion to the chance that the model has it the wrong way round."""
    wanted = count if forecast is None else max(PAIRS, count)
    orders = [rng.permutation(size)[: size - size % 2] for _ in range(-(-wanted // (size // 2)))]
    pairs = np.reshape(orders, (-1, 2))[:wanted]
    if forecast is None:
        return pairs.tolist()
    first, second = pairs.T.tolist()
    unknown = (forecast.root[first] - forecast.root[second]).norm(dim=1)
    wrong = _chance_of_swap(forecast.mean[first] - forecast.mean[second], unknown)
    return pairs[rng.choice(len(pairs), count, False, wrong / wrong.sum())].tolist()


def pick_rivals(forecast: Forecast, count: int, rng: np.random.Generator) -> list[int]:
    """`count` episodes to rate, whose order is open and whose marks are too. Among episodes that
    plainly differ, a rater's few marks would go on what is known already."""
    marks = forecast.likelihood.simulate(forecast.levels, forecast.draws, forecast.noise, rng)
    doubts = marks.std(1).numpy(force=True) + 1e-9
    mean, root = forecast.mean, forecast.root
    merits = _chance_of_swap(mean[:, None] - mean, torch.cdist(root, root)) * np.outer(
        doubts, doubts
    )
    picks = [int(np.sort(merits, 1)[:, -count:].sum(1).argmax())]
    while len(picks) < min(count, len(merits)):
        totals = merits[picks].sum(0)
        totals[picks] = -1
        picks.append(int(totals.argmax()))
    return sorted(picks)


def _chance_of_swap(gaps: Tensor, unknown: Tensor) -> np.ndarray:
    """That the model has two episodes the wrong way round, by their gap and its deviation."""
    # Two episodes that are the same have nothing to tell.
    chances = torch.special.ndtr(-gaps.abs() / unknown).where(unknown > 1e-6, 0)
    return chances.numpy(force=True) + 1e-9
