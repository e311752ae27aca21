"""A run's payments: asking within the budget, getting the scores, and reading them back."""

import math
import warnings
from concurrent.futures import Executor
from contextlib import closing
from pathlib import Path
from typing import Any

import torch

from gp_rl.episodes import Pair
from gp_rl.errors import UserError
from gp_rl.pg.agent.batch import Batch
from gp_rl.pg.agent.policy import Policy
from gp_rl.pg.checkpoint import Proposal, Store
from gp_rl.pg.config import AUTO
from gp_rl.pg.methods.base import Paid
from gp_rl.pg.methods.pacing import Allowance
from gp_rl.pg.setup import Setup
from gp_rl.quadrature import Rule
from gp_rl.reward_model.capacity import check_count
from gp_rl.rewards.database import DONE, OPEN
from gp_rl.rewards.inspection import unmeasured
from gp_rl.rewards.labels import has_label, label
from gp_rl.rewards.ledger import INHERITED, Ledger
from gp_rl.rewards.reading import read_results
from gp_rl.rewards.subjects import renamed
from gp_rl.runs.folder import CONFIG, LEDGER, PathLike, RunFolder
from gp_rl.runs.paying import Payer, is_spent, stop_for_want_of_scores

EARLIER = "earlier-"  # before an inherited id


class Payments(Payer):
    def __init__(self, setup: Setup, store: Store | None, executor: Executor | None) -> None:
        super().__init__(setup.scoring, executor, store.folder.path if store else None)
        self._setup, self._store = setup, store
        self._first_ledger = Ledger.in_memory(setup.refusal_of_scores)

    @property
    def ledger(self) -> Ledger:
        """In memory until the run folder is made, with the first requests."""
        return self._store.ledger if self._store and self._store.exists else self._first_ledger

    def make_scorer(self) -> None:
        setup = self._setup
        self.hire(setup.code["reward"], setup.method.remembers, setup.plan.budget, setup.combiner())

    @property
    def budget_is_spent(self) -> bool:
        return is_spent(self.ledger, self._setup.plan.budget)

    def allowance(self, iteration: int) -> Allowance:
        plan = self._setup.plan
        spent = self.ledger.spent(before=iteration)
        budget_left = max((plan.budget or math.inf) - spent, 0)
        most = plan.paid if isinstance(plan.paid, int) else plan.episodes
        iterations_left = max((plan.planned_iterations or 0) - iteration + 1, 0) or math.inf
        used = (spent, plan.budget), (iteration - 1, plan.planned_iterations)
        progress = min((min(part / whole, 1.0) for part, whole in used if whole), default=0.0)
        due = self._setup.stage.due(plan, iteration) if self._setup.method.paces_itself else None
        most = int(min(most, budget_left, math.inf if due is None else max(due - spent, 0)))
        return Allowance(
            most,
            plan.paid == AUTO,
            budget_left,
            iterations_left,
            progress,
            in_rounds=due is not None,
            elapsed=iteration / (iteration + iterations_left),
        )

    def pay(self, proposal: Proposal, may_overtake: bool) -> None:
        """With `may_overtake` it returns as soon as a worker is free."""
        if self.scorer:
            self.scorer.pay(self.ledger, self._setup.scoring.workers - 1 if may_overtake else 0)
        elif proposal.own_rewards:
            own = dict(zip(proposal.episodes.ids, proposal.own_rewards, strict=True))
            own |= zip(
                (one.episode.id for one in proposal.found), proposal.found_rewards, strict=True
            )
            with self.ledger.together():
                for name in self.ledger.ids(OPEN):
                    self.ledger.tell(name, own[name])

    def paid(self, batch: Batch, proposal: Proposal) -> Paid:
        """The proposal's requests that are of use. They share the weight of the others."""
        ledger, setup, rule = self.ledger, self._setup, proposal.rule
        with ledger.unchanging():
            standing = ledger.revisions() if proposal.ids else {}
            done = {name: standing[name] for name in proposal.ids if name in standing}
            scored = read_results(ledger, done, setup.combiner(), setup.plan.feedback)
        if not setup.method.remembers:
            scored = [one for one in scored if self._is_complete(one)]
        if proposal.found:
            return Paid(batch, rule, scored, [ledger.subject(one.id) for one in scored])
        if len(ids := {one.id for one in scored}) < len(proposal.ids):
            kept = torch.tensor([name in ids for name in proposal.ids], device=rule.indices.device)
            weights = rule.weights[kept]
            rule = Rule(rule.indices[kept], weights / weights.sum(), rule.worst_case_error)
        return Paid(batch, rule, scored)

    def _is_complete(self, one: Any) -> bool:
        if one.combined is not None:
            return True
        combiner = self._setup.combiner()
        lacking = (never := unmeasured(self.ledger, combiner)) or combiner.missing(one.told)
        message = f"episode {one.id} lacks {lacking[0]!r}, and only 'posterior' can do without"
        if never:
            raise UserError(f"{message}; no episode of this run is complete")
        warnings.warn(f"passed over: {message}", stacklevel=1)
        return False

    def stop_for_want_of_scores(self, proposal: Proposal) -> None:
        when = f"iteration {proposal.iteration}"
        stop_for_want_of_scores(self.ledger, proposal.ids, self._setup.plan.budget, when)

    def finish(self, proposal: Proposal) -> None:
        """After its iteration: free what is not needed again, and look for faults in the scores."""
        ledger, setup, combiner = self.ledger, self._setup, self._setup.combiner()
        # The paper's methods never read an episode again. A folder keeps those that cost something.
        if not (setup.method.remembers or (setup.has_scorer and self._store)):
            ledger.drop_episodes(proposal.ids)
        self.look_for_faults(ledger, combiner, proposal.ids)


def inherit(ledger: Ledger, run: PathLike, env: str | None, reward: Any, policy: Policy) -> None:
    """Copy the scores of an earlier run's folder or ledger into `ledger`, outside its budget."""
    path = Path(run).absolute()
    path = path if path.is_file() else path / LEDGER
    if path.name == LEDGER and (folder := RunFolder(path.parent)).stamp(CONFIG):
        config = folder.config_of("train")
        if env and (other := config.get("env_id")) not in (None, env):
            raise UserError(f"{folder.path} paid for episodes of {other}, not of {env}")
        if not has_label(reward, config.get("reward")):
            own = "the environment's own reward"
            origins = f"{config.get('reward') or own}, and this run's from {label(reward) or own}"
            warnings.warn(f"the scores of {folder.path} come from {origins}", stacklevel=3)
    with closing(Ledger.open(path)) as earlier:
        if not (names := earlier.ids(DONE)):
            raise UserError(f"{path} has no scores to start from")
        check_count(len(names), plain_scores=not earlier.kinds())
        for name in names:
            subject = renamed(earlier.subject(name), EARLIER)
            for episode in subject.wholes if isinstance(subject, Pair) else [subject]:
                policy.encoder(episode.observations)
                if not policy.actions.could_give(episode.actions):
                    raise UserError(f"the actions in {path} do not fit {policy.actions.space}")
                if (start := earlier.start(episode.id.removeprefix(EARLIER))) is not None:
                    ledger.note_start(episode.id, start)
            ledger.request([subject], INHERITED, earlier.kind(name))
            ledger.tell(subject.id, earlier.rewards(name), rater=earlier.rater(name))
