"""What a method is given, and what it must do: choose whom to pay, and learn from the payments."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gp_rl.compute.moments import unit, weighted_moments
from gp_rl.envs.stored_spaces import Spaces
from gp_rl.envs.transitions import columns_for
from gp_rl.episodes import COMPARISON, Subject
from gp_rl.kernels import Columns
from gp_rl.pg.agent.advantages import Critic, loss_weights
from gp_rl.pg.agent.batch import Batch
from gp_rl.pg.agent.gradients import sketched_scores
from gp_rl.pg.agent.losses import Objective
from gp_rl.pg.agent.policy import Policy
from gp_rl.pg.agent.update import Agent
from gp_rl.pg.config import Learning, Plan, Surrogate
from gp_rl.pg.methods.matches import Match
from gp_rl.pg.methods.pacing import Allowance
from gp_rl.pg.methods.sandbox import Sandbox
from gp_rl.pg.methods.search import Found
from gp_rl.quadrature import Rule
from gp_rl.reward_model.model import RewardModel
from gp_rl.rewards.ledger import Ledger
from gp_rl.rewards.reading import Scored
from gp_rl.runs.user_code import UserCode

RESTARTED = "restarted"  # in the log, where a method has asked for a new policy


@dataclass(frozen=True)
class Context:
    """What a method is built from."""

    code: UserCode
    spaces: Spaces
    plan: Plan
    learning: Learning
    surrogate: Surrogate
    device: torch.device
    sandbox: Sandbox
    policy: Policy  # None for a copy that is only looked at

    def advantage_weights(self, batch: Batch, seed: int) -> Tensor:
        """The weight of each step's advantage: d_t (S,), or d_t ∇ log π sketched (S, J)."""
        weights = loss_weights(batch, self.learning)
        if not self.surrogate.gradient_aware:
            return weights
        return weights[:, None] * sketched_scores(self.policy, batch, self.surrogate.sketch, seed)

    @property
    def columns(self) -> Columns:
        """Those of z = (s, a)."""
        return columns_for(self.policy.encoder, self.policy.actions)


class Paid:
    """The paid part of a batch, or else the episodes that were `found` outside it. A result is a
    score of shape (), a reward for each step, or None if a component is missing."""

    def __init__(
        self, whole: Batch, rule: Rule, scored: list[Scored], found: Sequence[Subject] = ()
    ) -> None:
        self.indices, self.scored, self.found = rule.indices.tolist(), scored, found
        self.results: list[Any] = [one.combined for one in scored]
        self.has_scores = any(result is not None and result.ndim == 0 for result in self.results)
        self.totals = rule.weights.new_tensor(np.array([one.total for one in scored], float))
        self.mean_total = (
            float(self.totals.mean() if found else rule.weights @ self.totals)
            if scored and scored[0].kind != COMPARISON
            else None
        )
        self.batch, self.rows = whole.subset(rule.indices)
        self.weights = self.batch.per_step(rule.weights)  # w_i, on each step of episode i

    @cached_property
    def rewards(self) -> Tensor:
        """(S,), if there are no scores."""
        return torch.from_numpy(np.hstack(self.results)).to(self.weights.device)


class Estimator(ABC):
    pays_for_all = False
    paces_itself = False  # it takes `paid="auto"`, and trains on when it pays for nothing
    takes_scores = False
    remembers = False  # it keeps every payment, and so takes late, inherited and changed ones
    default_selector = "recombination"
    critic_clocks = 0  # inputs of the critic beside the state
    reward_model: RewardModel | None = None
    found: Sequence[Found] = ()  # episodes from outside the batch, which `choose` asks for instead
    matches: Sequence[Match] = ()  # if there are any, it asks only for these pairs of the `found`

    @abstractmethod
    def __init__(self, context: Context) -> None: ...

    @property
    def informed(self) -> bool:
        """Whether it can learn in an iteration that brings no score."""
        return bool(self.reward_model and self.reward_model.taken)

    def catch_up(self, batch: Batch, ledger: Ledger, iteration: int, seed: int) -> None:  # noqa: B027
        """Before `choose`: take in what has become of the requests before `iteration`."""

    def note_failures(self, ledger: Ledger) -> None:  # noqa: B027
        """Before `learn`, which gets only the requests that were answered."""

    def after_update(self, agent: Agent, ledger: Ledger) -> None:  # noqa: B027
        """A last chance to change the policy before it acts again."""

    def pass_over(self) -> dict[str, Any]:
        """In place of `learn`, if there is no score to learn from. Returns what to log."""
        return {}

    def state(self) -> dict[str, Any]:
        """The checkpoint's field `method`. A change to it needs a new version of the checkpoint."""
        raise NotImplementedError

    def restore(self, checkpoint: dict[str, Any], ledger: Ledger) -> None:
        raise NotImplementedError

    @abstractmethod
    def choose(self, batch: Batch, allowance: Allowance, seed: int) -> Rule:
        """The episodes to pay for, in ascending order, and their weights."""

    @abstractmethod
    def learn(
        self, batch: Batch, paid: Paid, critic: Critic, rng: np.random.Generator
    ) -> tuple[Objective | None, dict[str, Any]]:
        """Take the payments in. Returns the update that they call for, if any, and what to log."""


def plain_objective(
    batch: Batch,
    advantages: Tensor,
    targets: Tensor,
    weights: Tensor,
    config: Learning,
    value_inputs: Tensor | None = None,
) -> Objective:
    """Σ w_i L[Â](e_i), standardised: (v1) and (p1) of Hayakawa and Morimura 2024, B.1."""
    mean, spread = weighted_moments(advantages, weights)
    return Objective(
        states=batch.states,
        samples=batch.samples,
        advantages=((advantages - mean) / unit(spread, mean))[:, None],
        weights=(weights * loss_weights(batch, config))[:, None],
        value_inputs=batch.states if value_inputs is None else value_inputs,
        value_targets=targets,
        value_weights=weights,
        masks=batch.masks,
    )
