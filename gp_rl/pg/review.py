"""A run's figures for the ledger and the goal as they are now, which may be newer than its log."""

import warnings
from typing import Any

import numpy as np
import torch

from gp_rl.episodes import Episodes
from gp_rl.errors import UserError
from gp_rl.pg.cautions import cautions, no_estimate
from gp_rl.pg.checkpoint import CHECKPOINT
from gp_rl.pg.methods.best_policy import Best
from gp_rl.pg.methods.posterior import NEW_SHARE, PosteriorReward
from gp_rl.pg.payments import Basis, Intake
from gp_rl.pg.run import Run
from gp_rl.rewards.combining import Combiner, weights_in
from gp_rl.rewards.inspection import unmeasured
from gp_rl.runs.folder import LEDGER, Metrics
from gp_rl.runs.goals import present_goal_start, standing_rows
from gp_rl.runs.tree import flatten, unflatten
from gp_rl.seeds import Stream

BEST_KEYS = "best_iteration", "best_return", "best_low", "best_high"


class Caution(UserWarning):
    """A reason not to rely on the figure that was just asked for."""


class Reviewed(Run):
    """Looking at a figure works on a copy of the model, and so never changes what is learnt."""

    _last_review: tuple[Any, PosteriorReward, Metrics] | None = None

    @property
    def best(self) -> Best | None:
        """What is known of the policy that `best=True` selects. Only `posterior` keeps one.

        It is judged anew if a score or `combine` has changed, and None if there is no estimate.
        Any `cautions` come with it as warnings.
        """
        values: list[Any] = list(map(self._last_row().get, BEST_KEYS))
        if None in values or (self._has_ledger and unmeasured(self.ledger, self._weights)):
            return None
        for caution in self.cautions:
            warnings.warn(caution, Caution, stacklevel=2)
        return Best(*values)

    @property
    def cautions(self) -> list[str]:
        """Reasons not to rely on the run's figures, each with what to do."""
        if not (self.metrics and self._has_ledger):
            return []
        new_goal = self._goal_start() == len(self.metrics)
        return cautions(self._last_row(), self.predictions, self.ledger, self._weights, new_goal)

    @property
    def predictions(self) -> list[Metrics]:
        """Those of the log that are for the present `combine`, and whose scores still stand."""
        revised = self.ledger.revised() if self._has_ledger else ()
        rows = standing_rows(self.metrics, self._goal_start(), revised)
        return [check for row in rows for check in row["predictions"]]

    def _goal_start(self) -> int:
        changed = self._has_new_goal(self._basis, may_import=False)
        return len(self.metrics) if changed else present_goal_start(self._config)

    @property
    def _weights(self) -> Combiner:
        """Says which components are needed, without importing a function."""
        return Combiner(weights_in(self._given["combine"]) or None)

    @property
    def _has_ledger(self) -> bool:
        return not (self.store and self.store.exists) or bool(self.store.folder.stamp(LEDGER))

    def _log_is_stale(self) -> bool:
        if not (self._best_iteration and self._has_ledger):
            return False
        standing = self.ledger.revisions(before=len(self.metrics) + 1)
        return standing != self._basis.taken or self._has_new_goal(self._basis, may_import=False)

    def _last_row(self) -> Metrics:
        if not self._log_is_stale():
            return self.metrics[-1] if self.metrics else {}
        if (verdict := self._review()[1])["best_iteration"] != self._best_iteration:
            raise UserError("another trainer has continued this run; load it again")
        return self.metrics[-1] | verdict

    def _predicted_returns(self, episodes: Episodes) -> np.ndarray:
        if not (self._best_iteration and self._has_ledger and self.ledger.ranges()):
            raise UserError(
                "this run has no model of its scorer: that takes `posterior`, and an iteration "
                "that finished with scores. Pass the scorer as reward or --reward, at one call an "
                "episode; or 'environment' for the environment's own reward"
            )
        if lacking := unmeasured(self.ledger, self._weights):
            raise UserError(no_estimate(lacking))
        model = self._review()[0] if self._torn or self._log_is_stale() else self.estimator
        assert isinstance(model, PosteriorReward)
        with torch.no_grad():
            returns, new_share = model.predicted(episodes)
        beyond = (
            f"the prediction is an extrapolation: {new_share:.0%} of these episodes' steps lie "
            "outside all that were scored. Pay for a few, by passing the scorer as reward"
        )
        for caution in (*self.cautions, *[beyond] * (new_share > NEW_SHARE)):
            warnings.warn(caution, Caution, stacklevel=3)
        return returns

    @torch.no_grad()
    def _review(self) -> tuple[PosteriorReward, Metrics]:
        """A copy of the model that has taken all news in, and what it says of the best policy."""
        key = len(self.metrics), self.ledger.revisions(before=len(self.metrics) + 1)
        if not (self._last_review and self._last_review[0] == key):
            model, intake = self._new_estimator(), self._new_intake()
            assert isinstance(model, PosteriorReward)
            if self.store:
                with self.store.damage_in(CHECKPOINT):
                    iterations = self._copy(self.store.checkpoint(), model, intake)
            else:
                iterations = self._copy(
                    unflatten(flatten(self._snapshot()), self.device), model, intake
                )
            self._last_review = key, model, self._reconsider(model, intake, iterations)
        return self._last_review[1:]

    def _copy(self, state: Any, model: PosteriorReward, intake: Intake) -> int:
        """Returns the iterations of `state`: a trainer beside this one may have added some."""
        basis = Basis.of(state)
        model.restore(state["method"], list(map(self.ledger.episode, basis.taken)))
        intake.restore(basis, self._has_new_goal(basis))
        return model.champion.challengers

    def _reconsider(self, model: PosteriorReward, intake: Intake, iterations: int) -> Metrics:
        backlog = intake.backlog(self.ledger, iterations + 1)
        return model.reconsider(backlog, self._seed(Stream.REVIEW, iterations))

    @torch.no_grad()
    def _bring_log_up_to_date(self) -> None:
        """When training pauses between iterations, so that the folder has current figures too."""
        if self._proposal or self._stored or not self._log_is_stale():
            return
        assert isinstance(self.estimator, PosteriorReward)
        self._torn = True
        verdict = self._reconsider(self.estimator, self.intake, len(self.metrics))
        self.metrics[-1] = self.metrics[-1] | verdict
        self._save_revision()
        self._torn = False
