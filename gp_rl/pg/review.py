"""A run's figures for the ledger and the goal as they are now, which may be newer than its log."""

import math
from typing import Any

import torch

from gp_rl.errors import UserError
from gp_rl.pg.cautions import cautions
from gp_rl.pg.loop import Loop
from gp_rl.pg.methods.best_policy import Best
from gp_rl.pg.methods.posterior import PosteriorReward
from gp_rl.reward_model.model import NEEDS, RewardModel
from gp_rl.rewards.combining import Combiner, weights_in
from gp_rl.rewards.inspection import check_measured, unmeasured
from gp_rl.runs.checkpoint import CHECKPOINT, damage_in, read_checkpoint
from gp_rl.runs.folder import Metrics
from gp_rl.runs.goals import present_goal_start, standing_rows
from gp_rl.runs.tree import flatten, unflatten
from gp_rl.seeds import Stream

BEST_KEYS = "best_iteration", "best_return", "best_low", "best_high"


class Review:
    """It works on a copy of the model, so that looking at a figure never changes what is learnt."""

    def __init__(self, loop: Loop) -> None:
        self._loop, self._history, self._setup = loop, loop.history, loop.setup
        self._last: tuple[Any, RewardModel, Metrics] | None = None

    def best(self) -> Best | None:
        values: list[Any] = list(map((row := self._last_row()).get, BEST_KEYS))
        if None in values:
            return None
        lacking = self._history.has_ledger and unmeasured(self._loop.payments.ledger, self._weights)
        best = Best(*values)
        best.failure_rate, best.within_limits = (
            row.get("best_failure_rate", 0.0),
            row.get("best_within_limits"),
        )
        return None if lacking else best

    def cautions(self) -> list[str]:
        if not (self._history.metrics and self._history.has_ledger):
            return []
        ledger, new_goal = (
            self._loop.payments.ledger,
            self._goal_start() == len(self._history.metrics),
        )
        return cautions(self._last_row(), self.predictions(), ledger, self._weights, new_goal)

    def predictions(self) -> list[Metrics]:
        revised = self._loop.payments.ledger.revised() if self._history.has_ledger else ()
        rows = standing_rows(self._history.metrics, self._goal_start(), revised)
        return [check for row in rows for check in row["predictions"]]

    def reward_model(self, advice: str = "") -> RewardModel:
        history, payments = self._history, self._loop.payments
        if not (history.best_iteration and history.has_ledger and payments.ledger.ranges()):
            raise UserError(f"this run has no model of its scorer: {NEEDS}{advice}")
        check_measured(payments.ledger, self._weights)
        return self._current()[0]

    def _goal_start(self) -> int:
        history = self._history
        changed = history.has_new_goal(may_import=False)
        return len(history.metrics) if changed else present_goal_start(history.config)

    @property
    def _weights(self) -> Combiner:
        """Says which components are needed, without importing a function."""
        return Combiner(
            weights_in(self._setup.code.sources["combine"]) or None, None, self._setup.plan.limits
        )

    def _last_row(self) -> Metrics:
        history = self._history
        if not history.is_stale():
            return history.metrics[-1] if history.metrics else {}
        if (verdict := self._current()[1])["best_iteration"] != history.best_iteration:
            raise UserError("another trainer has continued this run; load it again")
        return history.metrics[-1] | verdict

    @torch.no_grad()
    def _current(self) -> tuple[RewardModel, Metrics]:
        """A copy of the model that has taken all news in, and what it says of the best policy."""
        loop, setup, ledger = self._loop, self._setup, self._loop.payments.ledger
        key = loop.iteration, ledger.revisions(), ledger.outcomes()
        if not (self._last and self._last[0] == key):
            method = setup.new_method(None)
            assert isinstance(method, PosteriorReward)
            if loop.store:
                checkpoint: Any = read_checkpoint(loop.store.folder, setup.device)
                with damage_in(loop.store.folder, CHECKPOINT):
                    method.restore(checkpoint, ledger)
            else:
                method.restore(unflatten(flatten(loop.checkpoint()), setup.device), ledger)
            model, seed = (
                method.reward_model,
                setup.seed(Stream.REVIEW, method.champion.challengers),
            )
            model.outdated = self._history.has_new_goal()
            verdict = method.reconsider(ledger, seed)
            model.learn(*model.news(ledger), model.reference, seed)  # those of an open iteration
            model.failures.catch_up(ledger, math.inf, model.reference, seed)
            self._last = key, model, verdict
        return self._last[1:]
