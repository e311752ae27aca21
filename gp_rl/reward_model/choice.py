"""Whom to pay: what is unknown of a batch, and which scores would remove most of that."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from gp_rl.quadrature import select
from gp_rl.quadrature.variance import reduce_variance
from gp_rl.reward_model.forecast import Forecast

NEGLIGIBLE = 0.02  # differences between episodes, in units of all scores' spread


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
) -> list[int]:
    """`count` episodes, by a selector's name or an acquisition function.

    "variance" lowers that of `targets` (J, k), which has a column for each of the forecast's draws.
    """
    root, noise = forecast.root, forecast.noise.quantile(0.5, dim=1)
    if coming:
        root, targets = once_scored(coming, root, targets)
    if rule == "variance":
        return reduce_variance(targets, root, noise, count, first)
    if isinstance(rule, str):
        return select(root @ root.mT + noise.diag(), count, rule, seed).indices.tolist()
    from gp_rl.gp.botorch_model import EpisodeModel, acquire  # loads BoTorch

    centre, scale, _ = forecast.unit
    mean, root = centre + scale * forecast.mean, scale * root
    return acquire(rule, EpisodeModel(mean, root @ root.mT, scale**2 * noise), count, seed, first)
