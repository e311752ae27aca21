"""From the ledger to a method: this batch's payments, and what has changed about earlier ones."""

from collections.abc import Iterable
from contextlib import closing
from dataclasses import replace

import numpy as np
import torch

from gp_rl.errors import UserError
from gp_rl.pg.batch import Batch
from gp_rl.pg.estimators import Backlog, Payments
from gp_rl.pg.policy import Policy
from gp_rl.pg.storage import Proposal
from gp_rl.quadrature import Rule
from gp_rl.rewards.ledger import DONE, INHERITED, OPEN, Ledger
from gp_rl.runs.folder import LEDGER, PathLike, RunFolder


class Intake:
    """`taken` has the revision of each result that the method holds, in the order it got them."""

    def __init__(self, feedback: str, remembers: bool) -> None:
        self.feedback, self.remembers = feedback, remembers
        self.taken: dict[str, int] = {}

    def payments(self, ledger: Ledger, batch: Batch, proposal: Proposal) -> Payments:
        """The proposal's requests that are done. They share the weight of the others."""
        with ledger.together():
            done = set(ledger.ids(DONE, proposal.iteration))
            ids = [name for name in proposal.ids if name in done]
            results = self._take(ledger, ids)
        rule = proposal.rule
        if len(ids) < len(proposal.ids):
            kept = torch.tensor([name in done for name in proposal.ids], device=rule.indices.device)
            weights = rule.weights[kept]
            rule = Rule(rule.indices[kept], weights / weights.sum(), rule.worst_case_error)
        return Payments(batch, rule, ids, results)

    def backlog(self, ledger: Ledger, iteration: int) -> Backlog:
        """Of the requests before `iteration`."""
        with ledger.together():
            present = {*ledger.ids(DONE, iteration), *ledger.ids(OPEN, iteration)}
            revisions = ledger.revisions()
            if anew := any(revisions.get(name) != known for name, known in self.taken.items()):
                self.taken = {}
            ids = [name for name in revisions if name not in self.taken and name not in present]
            pending = [ledger.episode(name) for name in ledger.ids(OPEN) if name not in present]
            return Backlog(list(map(ledger.episode, ids)), self._take(ledger, ids), anew, pending)

    def _take(self, ledger: Ledger, ids: list[str]) -> list[np.ndarray]:
        if self.remembers and ids:
            revisions = ledger.revisions()
            self.taken |= {name: revisions[name] for name in ids}
        results: Iterable[np.ndarray] = map(ledger.rewards, ids)
        return [np.asarray(r.sum()) if self.feedback == "episode" else r for r in results]


def inherit(ledger: Ledger, run: PathLike, env: str | None, policy: Policy) -> None:
    """Copy an earlier run's scores into `ledger`, outside its budget."""
    folder = RunFolder(run)
    if env and (other := folder.config_of("train").get("env_id")) not in (None, env):
        raise UserError(f"{folder.path} paid for episodes of {other}, not of {env}")
    with closing(Ledger.open(folder.path / LEDGER)) as earlier:
        if not (names := earlier.ids(DONE)):
            raise UserError(f"{folder.path} has no scores to start from")
        for name in names:
            episode = replace(earlier.episode(name), id=f"earlier-{name}")
            policy.encoder(episode.observations)
            if episode.actions.shape[1:] != policy.actions.space.shape:
                raise UserError(f"the actions in {folder.path} do not fit {policy.actions.space}")
            ledger.request([episode], INHERITED)
            ledger.tell(episode.id, earlier.rewards(name))
