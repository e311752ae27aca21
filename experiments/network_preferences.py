"""The usual learner from comparisons (Christiano et al. 2017), on the same PPO: an ensemble of
small networks, each fitted to its own resample by a Bradley-Terry loss that allows for slips.

Importing it adds the method `ensemble`. It gets random pairs of the same varied episodes as
`posterior`, at an even pace, and is told that a score is a sum.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from gp_rl.envs.transitions import transitions
from gp_rl.episodes import Episode
from gp_rl.gp.episode.features import Standardiser
from gp_rl.nets.layers import mlp
from gp_rl.pg.agent.advantages import Critic
from gp_rl.pg.agent.batch import Batch
from gp_rl.pg.agent.losses import Objective
from gp_rl.pg.methods import METHODS
from gp_rl.pg.methods.base import Context, Estimator, Paid
from gp_rl.pg.methods.explorer import Explorer
from gp_rl.pg.methods.matches import matches_among
from gp_rl.pg.methods.pacing import ORDINARY_DOUBT, Allowance, Pacer
from gp_rl.pg.methods.valuing import Valuer
from gp_rl.quadrature import Rule

# The best of the settings in docs/verdict-results.md, on tuning seeds.
MEMBERS, HIDDEN, RATE, SPARSITY, UPDATES, MINIBATCH = 3, (32, 32), 1e-2, 1e-2, 20, 16
SLIP = 0.1  # Christiano's chance of an answer at random


class Ensemble(Estimator):
    paces_itself = takes_scores = remembers = True
    critic_clocks = 1

    def __init__(self, context: Context) -> None:
        self.context, self.pacer, self.valuer = context, Pacer(), Valuer(context.learning)
        self.valuer.scored = True
        inputs = context.policy.encoder.size + len(context.columns)
        self.members = [mlp([inputs, *HIDDEN, 1], nn.SiLU) for _ in range(MEMBERS)]
        self.optimizers = [torch.optim.Adam(member.parameters(), RATE) for member in self.members]
        self.pairs: list[list[Tensor]] = []
        self.outcomes: list[float] = []
        self.counts = np.zeros((0, MEMBERS))  # of each pair in each member's resample

    @property
    def informed(self) -> bool:
        return bool(self.pairs)

    def steps(self, episode: Episode) -> Tensor:
        policy = self.context.policy
        return transitions(episode, policy.encoder, policy.actions, torch.zeros(()))

    def choose(self, batch: Batch, allowance: Allowance, seed: int) -> Rule:
        pacer, context = self.pacer, self.context
        self.episodes, self.found, self.matches = list(map(self.steps, batch.source)), [], []
        if not self.pairs:
            count = pacer.first(allowance, True)
        else:
            count = pacer.next(allowance, ORDINARY_DOUBT, False)
        if count:
            found = Explorer(context, None).varied(2 * count, seed)
            where = context.plan, context.sandbox.iteration, seed
            steps = [self.steps(one.episode) for one in found]
            used, self.matches = matches_among(steps, count, None, *where)
            self.found = [found[row] for row in used]
        return Rule(torch.arange(0), torch.ones(0).double(), 0.0)

    @torch.enable_grad()
    def fit(self, rng: np.random.Generator) -> None:
        self.standardise = Standardiser(torch.cat([e for pair in self.pairs for e in pair]))
        for member, optimizer, counts in zip(
            self.members, self.optimizers, self.counts.T, strict=True
        ):
            for _ in range(UPDATES):
                rows = rng.choice(len(counts), MINIBATCH, p=counts / counts.sum())
                chosen = [episode for row in rows for episode in self.pairs[row]]
                lengths = torch.tensor(list(map(len, chosen)))
                rewards = member(self.standardise(torch.cat(chosen)))[:, 0]
                totals = torch.segment_reduce(rewards, "sum", lengths=lengths)
                leads = (totals[::2] - totals[1::2]) / lengths.float().mean().sqrt()
                chances = SLIP / 2 + (1 - SLIP) * leads.sigmoid()
                loss = nn.functional.binary_cross_entropy(
                    chances, torch.tensor(self.outcomes)[rows]
                )
                optimizer.zero_grad()
                (loss + SPARSITY * member[0].weight.norm(dim=0).sum()).backward()
                optimizer.step()

    def learn(
        self, batch: Batch, paid: Paid, critic: Critic, rng: np.random.Generator
    ) -> tuple[Objective, dict[str, Any]]:
        if paid.scored:
            self.pairs += [list(map(self.steps, pair)) for pair in paid.found]
            self.outcomes += paid.totals.tolist()
            self.counts = np.vstack([self.counts, rng.exponential(size=(len(paid.found), MEMBERS))])
            self.fit(rng)
        points = self.standardise(torch.cat(self.episodes))
        each = torch.cat([member(points) for member in self.members], 1).double()
        rewards = ((each - each.mean(0)) / each.std(0).clamp(min=1e-9)).mean(1)
        return self.valuer.objective(batch, rewards, critic), {}


METHODS["ensemble"] = Ensemble
