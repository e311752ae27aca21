"""The methods: whom each pays, and what it makes of the payments."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch
from torch import Tensor, nn

from gp_rl.gp.regressor import Regressor, unit, weighted_moments
from gp_rl.kernels import Columns, KernelFactory
from gp_rl.networks import Descent, minibatches
from gp_rl.pg.advantages import (
    Critic,
    advantages_and_targets,
    discounted_sums,
    loss_weights,
    reward_weights,
)
from gp_rl.pg.batch import Batch
from gp_rl.pg.chooser import Chooser
from gp_rl.pg.config import Learning, Surrogate
from gp_rl.pg.losses import Objective
from gp_rl.quadrature import Rule

MEAN_HIDDEN = (200, 100)
MEAN_MINIBATCH = 256


@dataclass(frozen=True)
class Context:
    """What a method is built from."""

    kernel: KernelFactory | None
    columns: Columns
    learning: Learning
    surrogate: Surrogate
    device: torch.device

    def chooser(self) -> Chooser:
        return Chooser(self.kernel, self.columns, self.learning, self.surrogate, self.device)


class Payments:
    """The paid part of a batch."""

    def __init__(self, whole: Batch, rule: Rule, rewards: Tensor) -> None:
        self.batch, self.rows = whole.subset(rule.indices)
        self.weights = self.batch.per_step(rule.weights)  # w_i, on each step of episode i
        self.rewards = rewards


class Estimator(Protocol):
    pays_for_all: bool

    def choose(self, batch: Batch, count: int, seed: int) -> Rule:
        """At most `count` episodes to pay for, and their weights."""

    def objective(self, batch: Batch, paid: Payments, critic: Critic) -> Objective:
        """The update that the payments call for. Changes nothing."""

    def fit(self, paid: Payments, critic: Critic, rng: np.random.Generator) -> dict[str, float]:
        """Learn the GP from the payments, and return its losses."""


class Full:
    """Algorithm 1 of Hayakawa and Morimura 2024: pay for every episode."""

    pays_for_all = True

    def __init__(self, context: Context) -> None:
        self.config = context.learning

    def choose(self, batch: Batch, count: int, seed: int) -> Rule:
        # Fewer than all only when the budget runs out. Episodes are independent, so any will do.
        indices = torch.arange(count, device=batch.lengths.device)
        return Rule(indices, torch.full_like(indices, 1 / count, dtype=torch.float64), 0.0)

    def objective(self, batch: Batch, paid: Payments, critic: Critic) -> Objective:
        """Σ_paid w_i L[Â](e_i): (v1) and (p1) of appendix B.1."""
        advantages, targets = advantages_and_targets(paid.batch, paid.rewards, critic, self.config)
        mean, spread = weighted_moments(advantages, paid.weights)
        return Objective(
            states=paid.batch.states,
            samples=paid.batch.samples,
            advantages=((advantages - mean) / unit(spread, mean))[:, None],
            weights=(paid.weights * loss_weights(paid.batch, self.config))[:, None],
            value_targets=targets,
            value_weights=paid.weights,
        )

    def fit(self, paid: Payments, critic: Critic, rng: np.random.Generator) -> dict[str, float]:
        return {}


class ReturnQuadrature(Full):
    """Algorithm 2 (Option 1): a centred GP on the advantage chooses and weights the episodes."""

    pays_for_all = False

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.chooser = context.chooser()

    def choose(self, batch: Batch, count: int, seed: int) -> Rule:
        return self.chooser.choose(batch, loss_weights(batch, self.config), count, seed)

    def fit(self, paid: Payments, critic: Critic, rng: np.random.Generator) -> dict[str, float]:
        advantages, _ = advantages_and_targets(paid.batch, paid.rewards, critic, self.config)
        return self.chooser.fit(paid.batch.points, advantages, rng)


class RewardQuadrature:
    """Algorithm 3 (Option 2): a mean network rewards all episodes, and the paid ones correct it."""

    pays_for_all = False

    def __init__(self, context: Context) -> None:
        self.config, self.mean_epochs = context.learning, context.surrogate.mean_epochs
        self.chooser = context.chooser()
        self.mean = Regressor(
            len(context.columns), MEAN_HIDDEN, nn.ReLU, self.config.scale_targets
        ).to(context.device)
        self.descent = Descent(
            self.mean, context.surrogate.mean_rate, self.config.max_gradient_norm
        )

    def choose(self, batch: Batch, count: int, seed: int) -> Rule:
        return self.chooser.choose(batch, reward_weights(batch, self.config), count, seed)

    def objective(self, batch: Batch, paid: Payments, critic: Critic) -> Objective:
        """(1/N) Σ_all L[Âᵐ](e_i) + Σ_paid w_i L[R − Rᵐ](e_i): (v2) and (p2) of appendix B.1."""
        config = self.config
        predicted = self.mean(batch.points)
        modelled, targets = advantages_and_targets(batch, predicted, critic, config)
        correction = discounted_sums(
            paid.rewards - predicted[paid.rows],
            paid.batch.lengths,
            config.gamma * config.gae_lambda,
        )
        advantages = torch.stack([modelled, torch.zeros_like(modelled)], 1)
        weights = torch.zeros_like(advantages)
        weights[:, 0] = 1 / len(batch)
        advantages[paid.rows, 1], weights[paid.rows, 1] = correction, paid.weights

        # Standardise the sum of the terms: scaling them apart would bias the gradient.
        mean = (weights * advantages).sum() / weights[:, 0].sum()
        paid_mean, paid_spread = weighted_moments(advantages[paid.rows].sum(1), paid.weights)
        advantages[:, 0] -= mean
        return Objective(
            states=batch.states,
            samples=batch.samples,
            advantages=advantages / unit(paid_spread.hypot(paid_mean - mean), mean),
            weights=weights * loss_weights(batch, config)[:, None],
            value_targets=targets,
            value_weights=weights[:, 0],
        )

    def fit(self, paid: Payments, critic: Critic, rng: np.random.Generator) -> dict[str, float]:
        """Section 3.2.3. The kernel goes first, so that it sees residuals on unseen steps."""
        points = paid.batch.points
        losses = self.chooser.fit(points, paid.rewards - self.mean(points), rng)
        weights = paid.weights * reward_weights(paid.batch, self.config)
        mean_loss = self.descent.run(
            self.mean.prepare_fit(points, paid.rewards, weights),
            minibatches(len(points), MEAN_MINIBATCH, self.mean_epochs, rng, points.device),
        )
        return {**losses, "mean_loss": mean_loss}


METHODS: dict[str, Callable[[Context], Estimator]] = {
    "full": Full,
    "kq-return": ReturnQuadrature,
    "kq-reward": RewardQuadrature,
}
