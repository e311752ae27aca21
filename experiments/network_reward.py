"""The control for `posterior`'s GP: a small network fitted to as many scores, picked at random.

Importing it adds the methods `network` and `network-last`. Unlike the GP, it is told whether
the score is a sum or depends on the last state.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from gp_rl.envs.transitions import transitions
from gp_rl.gp.episode.features import Standardiser
from gp_rl.nets.descent import Descent
from gp_rl.nets.layers import mlp
from gp_rl.pg.agent.advantages import Critic
from gp_rl.pg.agent.batch import Batch
from gp_rl.pg.agent.losses import Objective
from gp_rl.pg.agent.update import Agent
from gp_rl.pg.methods import METHODS
from gp_rl.pg.methods.base import Context, Estimator, Paid
from gp_rl.pg.methods.noise import quieten, restlessness
from gp_rl.pg.methods.pacing import Allowance, Pacer
from gp_rl.pg.methods.valuing import Valuer
from gp_rl.quadrature import Rule
from gp_rl.reward_model.recipe import SHORT

# The best of a search on episodes recorded with a tuning seed; see docs/results.md.
HIDDEN, RATE, SPARSITY, UPDATES, MINIBATCH = (32, 32), 3e-2, 1e-2, 100, 16
DOUBT = 0.05  # spends the budget about as early as `posterior` does


class ScoreNetwork(nn.Module):
    """Scores as a level plus a sum over steps, with a group lasso on the inputs."""

    def __init__(self, inputs: int) -> None:
        super().__init__()
        self.network = mlp([inputs, *HIDDEN, 1], nn.SiLU)
        self.level = nn.Parameter(torch.zeros(()))
        self.descent = Descent(self, RATE, 1.0)

    def forward(self, steps: Tensor) -> Tensor:
        return self.spread / self.length * self.network(self.standardise(steps))[:, 0]

    def fit(self, episodes: list[Tensor], scores: Tensor, rng: np.random.Generator) -> None:
        self.standardise = Standardiser(torch.cat(episodes))
        self.spread, centre = torch.std_mean(scores)
        self.length = float(np.mean([len(episode) for episode in episodes]))

        def loss(rows: np.ndarray) -> Tensor:
            chosen = [episodes[row] for row in rows]
            lengths = torch.tensor([len(episode) for episode in chosen])
            totals = torch.segment_reduce(self(torch.cat(chosen)), "sum", lengths=lengths)
            errors = (totals + centre - scores[rows]) / self.spread + self.level
            return errors.square().mean() + SPARSITY * self.network[0].weight.norm(dim=0).sum()

        for rate_factor in (1.0, 0.1):
            parts = (rng.permutation(len(episodes))[:MINIBATCH] for _ in range(UPDATES // 2))
            self.descent.run(loss, parts, rate_factor)


class NetworkReward(Estimator):
    paces_itself = takes_scores = remembers = True
    critic_clocks = 1

    def __init__(self, context: Context) -> None:
        self.context, self.pacer, self.valuer = context, Pacer(), Valuer(context.learning)
        self.states = context.policy.encoder.size
        self.model = ScoreNetwork(
            self.seen(torch.zeros(1, self.states + len(context.columns))).shape[1]
        )
        self.episodes: list[Tensor] = []
        self.scores: list[float] = []

    @property
    def informed(self) -> bool:
        return bool(self.scores)

    def seen(self, episode: Tensor) -> Tensor:
        return episode

    def rewards(self, episodes: list[Tensor]) -> Tensor:
        return self.model(torch.cat(episodes))

    def choose(self, batch: Batch, allowance: Allowance, seed: int) -> Rule:
        pacer, self.elapsed = self.pacer, allowance.elapsed
        count = pacer.next(allowance, DOUBT, False) if self.scores else pacer.first(allowance)
        return Rule(torch.arange(count), torch.ones(count).double() / max(count, 1), 0.0)

    def learn(
        self, batch: Batch, paid: Paid, critic: Critic, rng: np.random.Generator
    ) -> tuple[Objective, dict[str, Any]]:
        policy, origin = self.context.policy, torch.zeros(())
        episodes = [transitions(e, policy.encoder, policy.actions, origin) for e in batch.source]
        self.episodes += [self.seen(episodes[index]) for index in paid.indices]
        self.scores += paid.totals.tolist()
        self.model.fit(self.episodes, torch.tensor(self.scores), rng)
        return self.objective(batch, self.rewards(episodes).double(), critic), {}

    def objective(self, batch: Batch, rewards: Tensor, critic: Critic) -> Objective:
        """With the critic and the exploration that `posterior` has for a plain sum."""
        self.valuer.scored, long = True, (self.context.sandbox.time_limit or 0) > SHORT
        self.ended = long * float(batch.terminated.float().mean())
        entropy = restlessness(self.context.policy, self.ended, self.elapsed)
        return replace(self.valuer.objective(batch, rewards, critic), entropy=entropy)

    def after_update(self, agent: Agent, ledger: Any) -> None:
        quieten(self.context, self.ended, self.elapsed)


class LastStateNetwork(NetworkReward):
    """A step earns the change in the predicted score, as in `posterior`."""

    def seen(self, episode: Tensor) -> Tensor:
        return episode[-1:, -self.states :]

    def rewards(self, episodes: list[Tensor]) -> Tensor:
        steps = torch.cat(episodes)
        return self.model(steps[:, -self.states :]) - self.model(steps[:, : self.states])


METHODS.update({"network": NetworkReward, "network-last": LastStateNetwork})
