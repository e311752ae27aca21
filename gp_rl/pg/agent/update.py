"""A policy and its critic, and one update of both."""

import math
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from gp_rl.compute.threads import in_parallel, one_blas_thread
from gp_rl.nets.descent import Descent
from gp_rl.nets.layers import minibatches
from gp_rl.pg.agent.critic import critic_for
from gp_rl.pg.agent.losses import ALGORITHMS, Algorithm, Objective, policy_loss
from gp_rl.pg.agent.policy import Policy
from gp_rl.pg.config import Learning

IMITATION_STEPS = 100
MINIBATCHES = 32
SMALLEST_MINIBATCH = 64


class Agent:
    def __init__(self, policy: Policy, algorithm: Algorithm, config: Learning, clocks: int) -> None:
        self.policy, self.algorithm, self.config = policy, algorithm, config
        self.critic = critic_for(policy, config, clocks).to(policy.device)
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
        parts = (
            list(minibatches(steps, policy_size, config.policy_epochs, rng, device)),
            list(minibatches(steps, size, config.critic_epochs, rng, device)),
        )
        values = objective.value_inputs, objective.value_targets, objective.value_weights
        losses = (
            policy_loss(
                self.policy,
                objective,
                self.algorithm,
                replace(config, entropy=config.entropy + objective.entropy),
            ),
            self.critic.prepare_fit(*values),
        )
        descents = self.policy_descent, self.critic_descent
        jobs = [partial(descents[i].run, losses[i], parts[i], rate_factor) for i in (0, 1)]
        if all(map(Descent.works_by_hand, descents, losses, parts)):
            with one_blas_thread():  # here too, or the first to end would lift the other's limit
                results = in_parallel(jobs)
        else:
            results = [job() for job in jobs]
        return dict(zip(("policy_loss", "critic_loss"), results, strict=True))

    def become(self, other: "Agent") -> None:
        """In place, since others hold the policy."""
        self.policy_descent.restore(other.policy_descent.snapshot())
        self.critic_descent.restore(other.critic_descent.snapshot())

    def imitate(self, states: Tensor, samples: Tensor) -> None:
        """Make these draws (S, ...) likelier in these `states` (S, F)."""
        ones = states.new_ones(len(states), 1)
        objective = Objective(states, samples, ones, ones, states, ones, ones)
        loss = policy_loss(
            self.policy, objective, ALGORITHMS["vpg"], replace(self.config, entropy=0)
        )
        rows = torch.arange(len(states), device=states.device)
        self.policy_descent.run(loss, [rows] * IMITATION_STEPS)
