"""The three methods of Hayakawa and Morimura 2024. Each uses a payment once."""

from typing import Any

import numpy as np
import torch
from torch import nn

from gp_rl.compute.moments import unit, weighted_moments
from gp_rl.nets.descent import Descent
from gp_rl.nets.layers import minibatches
from gp_rl.nets.regressor import Regressor
from gp_rl.pg.agent.advantages import (
    Critic,
    advantages_and_targets,
    discounted_sums,
    loss_weights,
    reward_weights,
)
from gp_rl.pg.agent.batch import Batch
from gp_rl.pg.agent.losses import Objective
from gp_rl.pg.methods.base import Context, Estimator, Paid, plain_objective
from gp_rl.pg.methods.chooser import Chooser
from gp_rl.pg.methods.pacing import Allowance
from gp_rl.quadrature import Rule
from gp_rl.rewards.ledger import Ledger

MEAN_HIDDEN = (200, 100)
MEAN_MINIBATCH = 256


class Full(Estimator):
    """Algorithm 1: pay for every episode."""

    pays_for_all = True
    takes_scores = True

    def __init__(self, context: Context) -> None:
        self.config = context.learning
        self.scored = False  # whether any payment was one score
        self.trained: dict[str, Descent] = {}

    def state(self) -> dict[str, Any]:
        return {"scored": self.scored, **{name: d.snapshot() for name, d in self.trained.items()}}

    def restore(self, checkpoint: dict[str, Any], ledger: Ledger) -> None:
        self.scored = checkpoint["method"]["scored"]
        for name, descent in self.trained.items():
            descent.restore(checkpoint["method"][name])

    def choose(self, batch: Batch, allowance: Allowance, seed: int) -> Rule:
        # Fewer than all only when the budget runs out. Episodes are independent, so any will do.
        indices = torch.arange(allowance.most, device=batch.lengths.device)
        return Rule(indices, torch.full_like(indices, 1 / len(indices), dtype=torch.float64), 0.0)

    def learn(
        self, batch: Batch, paid: Paid, critic: Critic, rng: np.random.Generator
    ) -> tuple[Objective, dict[str, Any]]:
        self.scored |= paid.has_scores
        return self.objective(batch, paid, critic), self.fit(paid, critic, rng)

    def objective(self, batch: Batch, paid: Paid, critic: Critic) -> Objective:
        """The update that the payments call for. Changes nothing."""
        if self.scored:
            # Nothing says which steps earned a score, so only this is unbiased for every kind.
            targets = paid.batch.per_step(paid.totals)
            estimates = targets - critic(paid.batch.states), targets
        else:
            estimates = advantages_and_targets(paid.batch, paid.rewards, critic, self.config)
        return plain_objective(paid.batch, *estimates, paid.weights, self.config)

    def fit(self, paid: Paid, critic: Critic, rng: np.random.Generator) -> dict[str, float]:
        """Learn the GP from the payments, and return its losses."""
        return {}


class ReturnQuadrature(Full):
    """Algorithm 2 (Option 1): a centred GP on the advantage chooses and weights the episodes."""

    pays_for_all = takes_scores = False

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.context, self.chooser = context, Chooser(context)
        self.trained["gp"] = self.chooser.descent

    def choose(self, batch: Batch, allowance: Allowance, seed: int) -> Rule:
        weights = self.context.advantage_weights(batch, seed)
        return self.chooser.choose(batch, weights, allowance.most, seed, per_step=weights.dim() > 1)

    def fit(self, paid: Paid, critic: Critic, rng: np.random.Generator) -> dict[str, float]:
        advantages, _ = advantages_and_targets(paid.batch, paid.rewards, critic, self.config)
        return self.chooser.fit(paid.batch.points, advantages, rng)


class RewardQuadrature(ReturnQuadrature):
    """Algorithm 3 (Option 2): a mean network rewards all episodes, and the paid ones correct it."""

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.mean_epochs = context.surrogate.mean_epochs
        self.mean = Regressor(
            len(context.columns), MEAN_HIDDEN, nn.ReLU, self.config.scale_targets
        ).to(context.device)
        self.descent = self.trained["mean"] = Descent(
            self.mean, context.surrogate.mean_rate, self.config.max_gradient_norm
        )

    def choose(self, batch: Batch, allowance: Allowance, seed: int) -> Rule:
        weights = reward_weights(batch, self.config, self.context.advantage_weights(batch, seed))
        return self.chooser.choose(batch, weights, allowance.most, seed)

    def objective(self, batch: Batch, paid: Paid, critic: Critic) -> Objective:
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
            value_inputs=batch.states,
            value_targets=targets,
            value_weights=weights[:, 0],
            masks=batch.masks,
        )

    def fit(self, paid: Paid, critic: Critic, rng: np.random.Generator) -> dict[str, float]:
        """Section 3.2.3. The kernel goes first, so that it sees residuals on unseen steps."""
        points = paid.batch.points
        losses = self.chooser.fit(points, paid.rewards - self.mean(points), rng)
        weights = paid.weights * reward_weights(paid.batch, self.config)
        mean_loss = self.descent.run(
            self.mean.prepare_fit(points, paid.rewards, weights),
            minibatches(len(points), MEAN_MINIBATCH, self.mean_epochs, rng, points.device),
        )
        return {**losses, "mean_loss": mean_loss}
