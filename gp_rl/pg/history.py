"""What a run has to show: its log, its policies, and which scores and goal the log rests on."""

import sys
from copy import deepcopy
from functools import cached_property
from typing import Any

import numpy as np

from gp_rl.errors import UserError
from gp_rl.pg.agent.policy import Policy
from gp_rl.pg.checkpoint import Store
from gp_rl.pg.payments import Payments
from gp_rl.pg.setup import Setup
from gp_rl.rewards.combining import weights_in
from gp_rl.rewards.reading import read_results
from gp_rl.runs.folder import BEST_POLICY, LEDGER, POLICY, Metrics
from gp_rl.runs.goals import EARLIER, logged_with_other_weights


class History:
    def __init__(self, setup: Setup, store: Store | None, payments: Payments) -> None:
        self._setup, self._store, self._payments = setup, store, payments
        self._stored_policies: dict[str, Any] = {}
        self.metrics: list[Metrics] = []
        self.rest_on(None)

    def rest_on(self, checkpoint: dict[str, Any] | None, loaded: bool = False) -> None:
        """Note the results, their totals, the errors and the count of goals behind the last row."""
        model = (checkpoint or {}).get("reward_model") or {"taken": {}, "totals": {}}
        self.taken, self._totals = dict(model["taken"]), dict(model["totals"])
        self.errors = (
            (checkpoint["method"].get("record") or {}).get("errors", []) if checkpoint else []
        )
        self.goals, self._loaded = checkpoint["goals"] if checkpoint else 0, loaded

    def open(self, store: Store, checkpoint: dict[str, Any] | None) -> None:
        self.metrics = store.finished_metrics(checkpoint)
        self.rest_on(checkpoint, loaded=True)
        begun = self.metrics or store.folder.stamp(POLICY)
        for name in [POLICY] * bool(begun) + [BEST_POLICY] * bool(self.best_iteration):
            self._stored_policies[name] = store.folder.policy(name)

    @cached_property
    def policy(self) -> Policy:
        """Made when it is first needed, since that may import the user's module."""
        return self._from_file(self._setup.new_agent().policy, POLICY)

    @cached_property
    def best_policy(self) -> Policy:
        return self._from_file(deepcopy(self.policy), BEST_POLICY)

    def _from_file(self, policy: Policy, name: str) -> Policy:
        if self._store and name in self._stored_policies:
            try:
                policy.load_state_dict(self._stored_policies[name])
            except RuntimeError as error:
                raise UserError(
                    f"the policy in {self._store.folder.path} does not fit: {error}"
                ) from error
        return policy

    @property
    def best_iteration(self) -> int | None:
        return self.metrics[-1].get("best_iteration") if self.metrics else None

    @property
    def config(self) -> dict[str, Any]:
        return self._store.config if self._store else {}

    @property
    def has_ledger(self) -> bool:
        return not (self._store and self._store.exists) or bool(self._store.folder.stamp(LEDGER))

    def is_stale(self) -> bool:
        """Whether a score or `combine` has changed since the last row's estimates were made."""
        if not (self.best_iteration and self.has_ledger):
            return False
        standing = self._payments.ledger.revisions(before=len(self.metrics) + 1)
        return standing != self.taken or self.has_new_goal(may_import=False)

    def has_new_goal(self, may_import: bool = True) -> bool:
        code, config = self._setup.code, self.config
        if not config or (combine := code.sources["combine"]) is None:
            return False
        if self.goals != len(config.get(EARLIER, [])) or "combine" in code.changes(
            {"combine": None} | config
        ):
            return True
        if weights := weights_in(combine):
            return not self._totals and logged_with_other_weights(self.metrics, weights)
        at_hand = may_import or callable(combine) or combine.partition(":")[0] in sys.modules
        return self._loaded and at_hand and self._combines_otherwise()

    def _combines_otherwise(self) -> bool:
        """A function can be edited and keep its name, so try it on the same results."""
        setup, ledger = self._setup, self._payments.ledger
        known = {name: self.taken[name] for name in self._totals}
        now = read_results(ledger, known, setup.combiner(), setup.plan.feedback)
        # A missing component makes a total NaN, which differs from nothing.
        old, new = np.array([list(self._totals.values()), [one.total for one in now]], float)
        return bool((np.abs(new - old) > 1e-9 * np.abs(old)).any())
