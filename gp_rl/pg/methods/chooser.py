"""The GP's part in an iteration: choose whom to pay, then learn the kernel from the result."""

import math
from dataclasses import replace
from itertools import islice

import numpy as np
import torch
from torch import Tensor

from gp_rl.compute.moments import unit
from gp_rl.errors import look_up
from gp_rl.gp.noisy_kernel import PROBE_POINTS, checked_kernel
from gp_rl.gp.safeguards import hold_in_supports, optional_fit
from gp_rl.kernels import DeepKernel
from gp_rl.nets.descent import Descent
from gp_rl.nets.layers import minibatches
from gp_rl.pg.agent.batch import Batch
from gp_rl.pg.methods.base import Context
from gp_rl.quadrature import SELECTORS, Rule, select

EXACT_STEPS = 4096  # above this, the exact covariance is a visible part of the iteration


class Chooser:
    def __init__(self, context: Context) -> None:
        config, learning = context.surrogate, context.learning
        self.selector = str(config.selector)
        look_up("selector", self.selector, SELECTORS)
        given = context.code["kernel"]
        kernel = (lambda c: DeepKernel(len(c))) if given is None else given
        self.gp = checked_kernel(kernel, context.columns, context.device)
        self.config, self.scale_targets = config, learning.scale_targets
        self.descent = Descent(self.gp, config.kernel_rate, learning.max_gradient_norm)
        hold_in_supports(self.descent.optimizer, self.gp)

    @torch.no_grad()
    def choose(
        self, batch: Batch, step_weights: Tensor, count: int, seed: int, per_step: bool = False
    ) -> Rule:
        """KQuad in Algorithms 2 and 3 of Hayakawa and Morimura 2024.

        `per_step` is for an update that divides by the paid episodes' weighted length. It compares
        episodes by their means, since a short one has a small sum but may weigh as much.
        """
        rank = self.config.rank if self.config.rank and len(batch.states) > EXACT_STEPS else None
        covariance = self.gp.episode_covariance(
            batch.points, batch.lengths, step_weights, rank, seed
        )
        if not per_step or self.selector == "random":
            return select(covariance, count, self.selector, seed)
        lengths = batch.lengths.double()
        of_means = covariance.to_dense() / lengths.outer(lengths)
        rule = select(of_means, count, self.selector, seed, masses=lengths)
        weights = rule.weights / lengths[rule.indices]
        return replace(rule, weights=weights / weights.sum())

    def fit(self, points: Tensor, targets: Tensor, rng: np.random.Generator) -> dict[str, float]:
        """Descend Eq. 12 on minibatches of the paid steps (n, D) and their `targets` (n,)."""
        if self.scale_targets:
            size = targets.square().mean().sqrt()
            targets = targets / unit(size, size)
        parts = minibatches(len(points), self.config.kernel_minibatch_size, 1, rng, points.device)
        loss = math.nan
        few = slice(PROBE_POINTS)
        with optional_fit(
            lambda: self.gp.loss(points[few], targets[few]), self.gp, self.descent.optimizer
        ):
            loss = self.descent.run(
                lambda rows: self.gp.loss(points[rows], targets[rows]),
                islice(parts, self.config.kernel_steps),
            )
        return {"kernel_loss": loss}
