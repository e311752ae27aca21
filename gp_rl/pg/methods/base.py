"""What a method is given, and what it must do: choose whom to pay, and learn from the payments."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from gp_rl.compute.moments import unit, weighted_moments
from gp_rl.envs.transitions import columns_for, transitions
from gp_rl.episodes import Episode, Result
from gp_rl.kernels import Columns, KernelFactory
from gp_rl.pg.agent.advantages import Critic, loss_weights
from gp_rl.pg.agent.batch import Batch
from gp_rl.pg.agent.gradients import sketched_scores
from gp_rl.pg.agent.losses import Objective
from gp_rl.pg.agent.policy import Policy
from gp_rl.pg.config import Learning, Surrogate
from gp_rl.pg.methods.pacing import Allowance
from gp_rl.quadrature import Rule
from gp_rl.rewards.combining import Combiner


@dataclass(frozen=True)
class Context:
    """What a method is built from."""

    kernel: KernelFactory | str | None
    policy: Policy
    learning: Learning
    surrogate: Surrogate
    combiner: Combiner
    acquisition: Callable[..., Any] | None

    @property
    def device(self) -> torch.device:
        return self.policy.device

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

    def transitions(self, episodes: Iterable[Episode], origin: Tensor) -> list[Tensor]:
        return [transitions(e, self.policy.encoder, self.policy.actions, origin) for e in episodes]


class Payments:
    """The paid part of a batch.

    Each of `results` is a score of shape (), a reward for each step, or None if a component is
    missing. `told` has them as they came, where that differs.
    """

    def __init__(
        self,
        whole: Batch,
        rule: Rule,
        ids: list[str],
        results: list[Any],
        told: list[Result] | None = None,
    ) -> None:
        self.indices, self.ids, self.results = rule.indices.tolist(), ids, results
        self.told = told or results
        self.has_scores = any(result is not None and result.ndim == 0 for result in results)
        totals = [np.nan if result is None else result.sum() for result in results]
        self.totals = rule.weights.new_tensor(totals)
        self.mean_total = float(rule.weights @ self.totals) if ids else None
        self.batch, self.rows = whole.subset(rule.indices)
        self.weights = self.batch.per_step(rule.weights)  # w_i, on each step of episode i

    @cached_property
    def rewards(self) -> Tensor:
        """(S,), if there are no scores."""
        return torch.from_numpy(np.hstack(self.results)).to(self.weights.device)


class Backlog(NamedTuple):
    """News of requests from before this batch: late, inherited, corrected or withdrawn."""

    episodes: list[Episode]
    results: list[np.ndarray | None]  # as in `Payments`
    told: list[Result]
    anew: bool  # a result has changed, so these replace all that was learnt
    pending: list[Episode]  # still being scored


class Estimator(ABC):
    pays_for_all = False
    paces_itself = False  # it takes `paid="auto"`, and trains on when it pays for nothing
    takes_scores = False
    remembers = False  # it keeps every payment, and so takes a backlog
    takes_acquisition = False
    default_selector = "recombination"
    critic_clocks = 0  # inputs of the critic beside the state

    @abstractmethod
    def __init__(self, context: Context) -> None: ...

    def revise(self, batch: Batch, backlog: Backlog, seed: int) -> None:
        """Called before `choose` if the method remembers."""
        raise NotImplementedError

    def pass_over(self) -> dict[str, Any]:
        """In place of `learn`, if there is no score to learn from. Returns what to log."""
        return {}

    def snapshot(self) -> dict[str, Any]:
        """All that lasts between iterations and is not in the ledger."""
        raise NotImplementedError

    def restore(self, snapshot: dict[str, Any], paid: list[Episode]) -> None:
        """`paid` are the episodes that it had taken in, in that order, if it remembers."""
        raise NotImplementedError

    @abstractmethod
    def choose(self, batch: Batch, allowance: Allowance, seed: int) -> Rule:
        """The episodes to pay for, in ascending order, and their weights."""

    @abstractmethod
    def learn(
        self, batch: Batch, paid: Payments, critic: Critic, rng: np.random.Generator
    ) -> tuple[Objective, dict[str, Any]]:
        """Take the payments in. Returns the update that they call for, and what to log."""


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
    )
