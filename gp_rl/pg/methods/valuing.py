"""From a reward model's step rewards to an update: their unit, their discount, and time limits."""

from dataclasses import replace

import torch
from torch import Tensor

from gp_rl.gp.episode.unit import Unit, rounded
from gp_rl.pg.agent.advantages import Critic, advantages_and_targets, clock, estimate_advantages
from gp_rl.pg.agent.batch import Batch
from gp_rl.pg.agent.losses import Objective
from gp_rl.pg.config import Learning
from gp_rl.pg.methods.base import plain_objective

WHOLE_TERMS = ("whole", "occupancy", "trace")
WHOLE_SHARE = 0.3  # of the scores' variance; once those terms have this much, γ is 1
WHOLE_LAMBDA = 0.6  # how far λ then moves towards 1: the critic cannot see an episode's past
WHOLE_SMOOTHING = 0.15  # the share moves by this much an iteration, so that the critic can follow
STEADY_UNIT = 1e-2, 1e6  # the critic's unit is renewed if the scores' changes by more than this


class Valuer:
    STORED = ("horizon", "whole_share", "scored", "unit")

    def __init__(self, config: Learning) -> None:
        self._config = config
        self.horizon = 0  # the longest episode that was cut short
        self.whole_share = 0.0
        self.scored = False  # whether any payment was one score
        self.unit: float | None = None  # of the rewards that the agent gets

    def follow(self, shares: dict[str, float], rate: float = WHOLE_SMOOTHING) -> None:
        """`shares` are the terms' in the model's fit."""
        share = sum(shares.get(name, 0) for name in WHOLE_TERMS)
        self.whole_share += rate * (share - self.whole_share)

    @property
    def config(self) -> Learning:
        """Discounting the increments of a whole-episode term would change which episode is best.

        For the other terms it only prefers sooner to later, and makes learning much faster.
        """
        config, degree = self._config, min(self.whole_share / WHOLE_SHARE, 1.0)
        gamma = 1 - (1 - config.gamma) * (1 - degree)
        weight = 1 - (1 - config.gae_lambda) * (1 - WHOLE_LAMBDA * degree)
        return replace(config, gamma=gamma, gae_lambda=weight) if self.scored else config

    def unit_factor(self, unit: Unit) -> float:
        """From the GP's unit, which follows the scores, to a steady one for the critic."""
        if not unit.varied:
            return 1.0
        if self.unit is None or not STEADY_UNIT[0] < unit.scale / self.unit < STEADY_UNIT[1]:
            self.unit = unit.scale
        return float(rounded(unit.scale / self.unit))

    def objective(self, batch: Batch, rewards: Tensor, critic: Critic) -> Objective:
        """A score ends with its episode. Per-step rewards go on past a time limit."""
        config, everyone = self.config, torch.full_like(rewards, 1 / len(batch))
        if self.scored:
            self.horizon = max(self.horizon, int((batch.lengths * ~batch.terminated).max()))
        inputs = torch.cat([batch.states, clock(batch, self.horizon, config.gamma)], 1)
        if self.scored:
            values = estimate_advantages(batch, rewards, critic(inputs), 0.0, config)
        else:
            values = advantages_and_targets(
                batch, rewards, lambda s: critic(torch.nn.functional.pad(s, (0, 1))), config
            )
        return plain_objective(batch, *values, everyone, config, inputs)
