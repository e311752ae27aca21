"""Averaging the episode GP over its variances, which a few scores cannot pin down."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np
import torch
from torch import Tensor

from gp_rl.gp.episode.model import EpisodeGP
from gp_rl.gp.episode.priors import FREEDOM, NOISE_FLOOR
from gp_rl.gp.episode.solver import Posterior, Slopes

STEP_SIZE = 1.0
PERSISTENCE = 0.85  # of the velocity, from one step to the next
LONGEST_MOVE, TOP_SPEED = 4.0, 3.5  # in a log variance, and in deviations of the velocity
STRAIN = 15.0  # a gradient this many times its usual size shows a walk far from home
CALM_STEPS, LONGEST_WARM_UP = 8, 80
LOG_LIMIT = 25.0
DRAWS = 256


@dataclass(frozen=True, eq=False)
class Belief:
    """The averaged posterior, in the scores' standard unit. It holds until the model changes."""

    mean: Tensor  # (m,), of the weights
    draws: Tensor  # (m, k)
    noises: Tensor  # (2, k): the fixed noise variance and that for each step, for each draw

    def noise(self, lengths: Tensor) -> Tensor:
        """(N, k): the squared scale of the noise on scores of episodes with these lengths."""
        return self.noises[0] + lengths[:, None] * self.noises[1] + NOISE_FLOOR


def coordinates(model: EpisodeGP) -> list[Tensor]:
    variances, likelihood = model.variances, model.likelihood
    return [
        variances.log_parts,
        variances.log_variables,
        variances.log_groups,
        likelihood.log_noises,
        likelihood.log_step_noise,
        likelihood.log_factors,
    ]


def slopes(model: EpisodeGP, posterior: Posterior) -> Slopes:
    """The log posterior density's gradient in `coordinates`, and the evidence's curvature."""
    variances, likelihood = model.variances, model.likelihood
    features, totals, steps = (torch.stack(both) for both in posterior.slopes())

    def add_up(values: Tensor, owners: Tensor, count: int) -> Tensor:
        return values.new_zeros(2, count).index_add_(1, owners, values)

    owners = model.parts.groups  # the level and any links come after these, with fixed variances
    groups = add_up(features[:, : len(owners)], owners, len(variances.log_groups))
    parts = add_up(groups, variances.owners[:, 0], len(variances.log_parts))
    variables = add_up(groups, variances.owners[:, 1], len(variances.log_variables))
    # Each noise's share of its score's whole noise variance.
    shares = likelihood.shares(likelihood.lengths) * likelihood.log_factors.exp()[:, None]
    shares = shares * (~likelihood.wild / posterior.noise)[:, None]
    step = steps[:, None] * (1 - NOISE_FLOOR / likelihood.step_noise())
    gradient, curvature = torch.cat(
        [parts, variables, groups, totals @ shares, step, totals * shares.sum(1)], 1
    )
    prior = [
        variances.log_parts_prior.slope(variances.log_parts),
        variances.log_variables_prior.slope(variances.log_variables),
        variances.log_groups_prior.slope(variances.log_groups),
        likelihood.log_noises_prior.slope(likelihood.log_noises),
        likelihood.log_step_noise_prior.slope(likelihood.log_step_noise),
        FREEDOM / 2 * ((-likelihood.log_factors).exp() - 1),  # an inverse gamma's
    ]
    return Slopes(gradient + torch.cat(prior), curvature)


def _walk(model: EpisodeGP, rng: np.random.Generator) -> Iterator[tuple[Posterior, bool]]:
    """Langevin dynamics on `coordinates`: BAOAB (Leimkuhler and Matthews 2013), unadjusted.

    Yields the posterior at each position, and whether the position is plausible at all.
    """
    parts = coordinates(model)
    position, sizes = torch.cat(parts), [len(part) for part in parts]

    def normal() -> Tensor:
        return position.new_tensor(rng.standard_normal(len(position)))

    velocity, memory = normal(), None
    while True:
        posterior = model.weights()
        gradient, curvature = slopes(model, posterior)
        curvature[sum(sizes[:-1]) :] += FREEDOM / 2 * (-parts[-1]).exp().clamp(min=1)
        # A mass that followed the position at once would tilt the distribution.
        memory = curvature if memory is None else memory.lerp(curvature, 0.1)
        yield posterior, bool((gradient.square() < STRAIN**2 * memory.clamp(min=1)).all())

        stiffness = curvature + gradient.clamp(min=0)  # far below its mode, a variance is stiffer
        stride = STEP_SIZE / torch.maximum(memory, stiffness / 2).clamp(min=1).sqrt()
        pushed = velocity + stride * gradient
        move = (stride * pushed).clamp(-LONGEST_MOVE, LONGEST_MOVE)
        # Speed gained in a long fall would carry the walk far past the mode.
        kept = PERSISTENCE * pushed.clamp(-TOP_SPEED, TOP_SPEED)
        velocity = kept + math.sqrt(1 - PERSISTENCE**2) * normal()
        position = (position + (move + stride * velocity) / 2).clamp(-LOG_LIMIT, LOG_LIMIT)
        for part, values in zip(parts, position.split(sizes), strict=True):
            part.copy_(values)


@torch.no_grad()
def average(model: EpisodeGP, steps: int = 400, seed: int = 0) -> Belief:
    """Walk the model's log variances at random, and pool the posteriors on the way.

    The weights are integrated out, so the walk follows the marginal likelihood times the
    priors. The first quarter is left out, and more after a surprise. The model keeps the last
    values, and the next call goes on from them.
    """
    rng, likelihood = np.random.default_rng(seed), model.likelihood
    walk, warm_up, calm = _walk(model, rng), steps // 4, 0
    for step, (_, plausible) in enumerate(islice(walk, max(LONGEST_WARM_UP, warm_up)), 1):
        calm = calm + 1 if plausible else 0
        if calm >= min(warm_up, CALM_STEPS) and step >= warm_up:
            break

    count = max(steps - warm_up, 1)
    drawn_at = set(np.linspace(0, count - 1, 16).astype(int))
    each = math.ceil(DRAWS / len(drawn_at))
    usual_length = likelihood.lengths.mean().nan_to_num(1.0)
    means, draws, noises = [], [], []
    for step, (posterior, _) in enumerate(islice(walk, count)):
        means.append(posterior.mean)
        if step in drawn_at:
            draws.append(posterior.draw(each, rng))
            fixed, growing = likelihood.log_noises.exp()
            noises.append(torch.stack([fixed, growing / usual_length])[:, None].expand(2, each))
    return Belief(torch.stack(means).mean(0), torch.cat(draws, 1), torch.cat(noises, 1))
