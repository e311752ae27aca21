"""The GP's part in an iteration: choose whom to pay, then learn the kernel from the result."""

from itertools import islice

import numpy as np
import torch
from torch import Tensor

from gp_rl.errors import UserError, blame, look_up
from gp_rl.gp.regressor import unit
from gp_rl.gp.step_gp import StepGP
from gp_rl.kernels import Columns, DeepKernel, KernelFactory
from gp_rl.networks import Descent, minibatches
from gp_rl.pg.batch import Batch
from gp_rl.pg.config import Learning, Surrogate
from gp_rl.quadrature import SELECTORS, Rule, select

EXACT_STEPS = 4096  # above this, the exact covariance is a visible part of the iteration
PROBE_POINTS = 16


class Chooser:
    def __init__(
        self,
        kernel: KernelFactory | None,
        columns: Columns,
        learning: Learning,
        config: Surrogate,
        device: torch.device,
    ) -> None:
        look_up("selector", config.selector, SELECTORS)
        if isinstance(kernel, torch.nn.Module) or not (kernel is None or callable(kernel)):
            raise UserError("kernel must be a function that makes one: kernel=lambda columns: ...")
        with blame("the kernel function failed"):
            made = DeepKernel(len(columns)) if kernel is None else kernel(columns)
        self.gp = StepGP(made).to(device)
        self.gp.check(torch.randn(PROBE_POINTS, len(columns)).to(device))
        self.config, self.scale_targets = config, learning.scale_targets
        self.descent = Descent(self.gp, config.kernel_rate, learning.max_gradient_norm)

    @torch.no_grad()
    def choose(self, batch: Batch, step_weights: Tensor, count: int, seed: int) -> Rule:
        """KQuad in Algorithms 2 and 3 of Hayakawa and Morimura 2024."""
        rank = self.config.rank if self.config.rank and len(batch.states) > EXACT_STEPS else None
        covariance = self.gp.episode_covariance(
            batch.points, batch.lengths, step_weights, rank, seed
        )
        return select(covariance, count, self.config.selector, seed)

    def fit(self, points: Tensor, targets: Tensor, rng: np.random.Generator) -> dict[str, float]:
        """Descend Eq. 12 on minibatches of the paid steps (n, D) and their `targets` (n,)."""
        if self.scale_targets:
            size = targets.square().mean().sqrt()
            targets = targets / unit(size, size)
        parts = minibatches(len(points), self.config.kernel_minibatch_size, 1, rng, points.device)
        loss = self.descent.run(
            lambda rows: self.gp.loss(points[rows], targets[rows]),
            islice(parts, self.config.kernel_steps),
        )
        return {"kernel_loss": loss}
