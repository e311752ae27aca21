"""Averaging the episode GP over its variances, which a few scores cannot pin down."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from gp_rl.compute.moments import unit
from gp_rl.episodes import PASS
from gp_rl.gp.episode.likelihoods.verdicts import Verdicts

if TYPE_CHECKING:
    from gp_rl.gp.episode.model import EpisodeGP
    from gp_rl.gp.episode.solver import Posterior

STEP_SIZE = 1.0
PERSISTENCE = 0.85  # of the velocity, from one step to the next
LONGEST_MOVE, TOP_SPEED = 4.0, 3.5  # in a log variance, and in deviations of the velocity
STRAIN = 15.0  # a gradient this many times its usual size shows that the walk is far from the mode
CALM_STEPS, LONGEST_WARM_UP = 8, 80
LOG_LIMIT = 25.0
DRAWS = 256


@dataclass(frozen=True, eq=False)
class Belief:
    """The averaged posterior, in the scores' standard unit. It holds until the model changes."""

    mean: Tensor  # (m,), of the weights
    draws: Tensor  # (m, k)
    noises: Tensor  # (..., k): the likelihood's `noise_levels` at each draw


def coordinates(model: EpisodeGP) -> list[Tensor]:
    return [*model.variances.parameters(), *model.likelihood.coordinates()]


def slopes(model: EpisodeGP, posterior: Posterior) -> Tensor:
    """(2, c): the log posterior density's gradient in `coordinates`, and its curvature."""
    features, totals, steps = posterior.slopes()
    own = model.variances.slopes(features, model.design.groups)
    return torch.cat([own, model.likelihood.slopes(posterior, features, totals, steps)], 1)


def _walk(model: EpisodeGP, rng: np.random.Generator) -> Iterator[tuple[Posterior, Tensor]]:
    """Langevin dynamics on `coordinates`: BAOAB (Leimkuhler and Matthews 2013), unadjusted.

    Yields the posterior at each position, and whether the position is plausible at all.
    """
    parts = coordinates(model)
    position, sizes = (
        torch.cat([part.flatten() for part in parts]),
        [part.numel() for part in parts],
    )

    def normal() -> Tensor:
        return position.new_tensor(rng.standard_normal(len(position)))

    velocity, memory, posterior = normal(), None, None
    while True:
        posterior = model.walked_weights(posterior)
        gradient, curvature = slopes(model, posterior)
        # Step sizes follow the curvature slowly: following it at once would bias the walk.
        memory = curvature if memory is None else memory.lerp(curvature, 0.1)
        yield posterior, (gradient.square() < STRAIN**2 * memory.clamp(min=1)).all()

        stiffness = curvature + gradient.clamp(min=0)  # far below its mode, a variance is stiffer
        stride = STEP_SIZE / torch.maximum(memory, stiffness / 2).clamp(min=1).sqrt()
        pushed = velocity + stride * gradient
        move = (stride * pushed).clamp(-LONGEST_MOVE, LONGEST_MOVE)
        # Speed gained in a long fall would carry the walk far past the mode.
        kept = PERSISTENCE * pushed.clamp(-TOP_SPEED, TOP_SPEED)
        velocity = kept + math.sqrt(1 - PERSISTENCE**2) * normal()
        position = (position + (move + stride * velocity) / 2).clamp(-LOG_LIMIT, LOG_LIMIT)
        for part, values in zip(parts, position.split(sizes), strict=True):
            part.copy_(values.view_as(part))


@torch.no_grad()
def average(model: EpisodeGP, steps: int = 400, seed: int = 0) -> Belief:
    """Walk the model's log variances at random, and pool the posteriors on the way.

    The weights are integrated out, so the walk follows the marginal likelihood times the
    priors. The first quarter is left out, and more if new scores have moved the mode far. The
    model keeps the last values, and the next call goes on from them.
    """
    rng, likelihood = np.random.default_rng(seed), model.likelihood
    walk, warm_up, calm = _walk(model, rng), steps // 4, model.features.new_zeros(())
    for step, (_, plausible) in enumerate(islice(walk, max(LONGEST_WARM_UP, warm_up)), 1):
        calm = (calm + 1) * plausible
        if step >= warm_up and calm >= min(warm_up, CALM_STEPS):
            break

    count = max(steps - warm_up, 1)
    drawn_at = set(np.linspace(0, count - 1, 16).astype(int))
    each = math.ceil(DRAWS / len(drawn_at))
    means, draws, noises = [], [], []
    for step, (posterior, _) in enumerate(islice(walk, count)):
        means.append(posterior.mean)
        if step in drawn_at:
            draws.append(posterior.draw(each, rng))
            noises.append(likelihood.noise_levels()[:, None].expand(-1, each))
    if not (means[-1].is_cpu or torch.stack(means).isfinite().all()):
        raise torch.linalg.LinAlgError("the scores' covariance could not be factorised")
    if likelihood.free_scale:
        return _in_one_scale(
            model, torch.stack(means, 1), torch.cat(draws, 1), torch.cat(noises, 1)
        )
    size = len(model.design.centre) + (0 if model.links is None else model.links.shape[1])
    return Belief(
        torch.stack(means).mean(0)[:size], torch.cat(draws, 1)[:size], torch.cat(noises, 1)
    )


def _in_one_scale(model: EpisodeGP, means: Tensor, draws: Tensor, levels: Tensor) -> Belief:
    """Verdicts hold just as well if all latent values, bounds and noises are doubled, so the walk
    drifts in scale. Each draw is divided by its spread over the design's reference episodes."""
    reference, likelihood = model.design.of_reference, model.likelihood
    assert isinstance(likelihood, Verdicts)
    means, draws = means[: reference.shape[1]], draws[: reference.shape[1]]

    def spreads(weights: Tensor) -> Tensor:
        values = reference[:, :-1] @ weights[:-1]
        return unit(values.std(0, correction=0), weights.norm(dim=0))

    divisors = spreads(draws)
    draws = draws / divisors
    if likelihood.reports != PASS:  # nor do comparisons and ratings tell a level
        draws[-1] = 0
    # The posterior means give the direction with less noise than the draws' own mean would.
    direction, rough = (means / spreads(means)).mean(1), draws.mean(1)
    mean = direction * (spreads(rough) / spreads(direction)) * likelihood.unit.varied
    mean[-1] = rough[-1]
    return Belief(mean, draws, likelihood.scaled_levels(levels, divisors, model.features @ draws))
