"""A policy and its critic, and one update of both."""

import math

import numpy as np

from gp_rl.gp.regressor import Regressor
from gp_rl.networks import ACTIVATIONS, Descent, minibatches
from gp_rl.pg.config import Learning
from gp_rl.pg.losses import Algorithm, Objective, policy_loss
from gp_rl.pg.policy import Policy

MINIBATCHES = 32
SMALLEST_MINIBATCH = 64


class Agent:
    def __init__(self, policy: Policy, algorithm: Algorithm, config: Learning, clocks: int) -> None:
        self.policy, self.algorithm, self.config = policy, algorithm, config
        self.critic = Regressor(
            policy.encoder.size + clocks,
            config.hidden,
            ACTIVATIONS[config.activation],
            config.scale_targets,
        ).to(policy.device)
        self.policy_descent = Descent(policy, config.policy_rate, config.max_gradient_norm)
        self.critic_descent = Descent(self.critic, config.critic_rate, config.max_gradient_norm)

    def update(
        self, objective: Objective, progress: float, rng: np.random.Generator
    ) -> dict[str, float]:
        """`progress` runs from 0 to 1 over the planned iterations, and lowers the rates."""
        config, device, steps = self.config, self.policy.device, len(objective.states)
        size = config.minibatch_size or max(math.ceil(steps / MINIBATCHES), SMALLEST_MINIBATCH)
        policy_size = size if self.algorithm.minibatches else steps
        rate_factor = 1 - progress * (1 - config.final_rate)
        return {
            "policy_loss": self.policy_descent.run(
                policy_loss(self.policy, objective, self.algorithm, config),
                minibatches(steps, policy_size, config.policy_epochs, rng, device),
                rate_factor,
            ),
            "critic_loss": self.critic_descent.run(
                self.critic.prepare_fit(
                    objective.value_inputs, objective.value_targets, objective.value_weights
                ),
                minibatches(steps, size, config.critic_epochs, rng, device),
                rate_factor,
            ),
        }
