"""From the ledger to a method: this batch's payments, and what has changed about earlier ones."""

import warnings
from contextlib import closing
from dataclasses import replace

import numpy as np
import torch

from gp_rl.errors import UserError
from gp_rl.gp.scores import Result
from gp_rl.pg.batch import Batch
from gp_rl.pg.estimators import Backlog, Payments
from gp_rl.pg.policy import Policy
from gp_rl.pg.storage import Proposal
from gp_rl.quadrature import Rule
from gp_rl.rewards.combining import Combiner
from gp_rl.rewards.ledger import DONE, INHERITED, OPEN, Ledger
from gp_rl.rewards.results import totals
from gp_rl.runs.folder import LEDGER, PathLike, RunFolder


class Intake:
    """`taken` has the revision of each result that the method holds, in the order it got them."""

    def __init__(
        self, feedback: str, remembers: bool, combiner: Combiner, refusal: str | None
    ) -> None:
        """`refusal` says why a whole-episode score cannot be used, if it cannot."""
        self.feedback, self.remembers = feedback, remembers
        self.combiner, self.refusal = combiner, refusal
        self.taken: dict[str, int] = {}

    def payments(self, ledger: Ledger, batch: Batch, proposal: Proposal) -> Payments:
        """The proposal's requests that are of use. They share the weight of the others."""
        with ledger.together():
            done = set(ledger.ids(DONE, proposal.iteration))
            told = self._take(ledger, [name for name in proposal.ids if name in done])
        lengths = dict(zip(proposal.episodes.ids, proposal.episodes.lengths.tolist(), strict=True))
        results = {name: self._combined(result, lengths[name]) for name, result in told.items()}
        ids = list(told) if self.remembers else self._complete(told)
        rule = proposal.rule
        if len(ids) < len(proposal.ids):
            kept = torch.tensor([name in ids for name in proposal.ids], device=rule.indices.device)
            weights = rule.weights[kept]
            rule = Rule(rule.indices[kept], weights / weights.sum(), rule.worst_case_error)
        return Payments(batch, rule, ids, [results[i] for i in ids], [told[i] for i in ids])

    def _complete(self, told: dict[str, Result]) -> list[str]:
        lacking = {name: found for name, r in told.items() if (found := self.combiner.missing(r))}
        for name, found in lacking.items():
            message = f"episode {name} lacks {found[0]!r}, and only 'posterior' can do without"
            if len(lacking) == len(told):
                raise UserError(f"{message}; no episode of this iteration is complete")
            warnings.warn(f"passed over: {message}", stacklevel=1)
        return [name for name in told if name not in lacking]

    def _combined(self, result: Result, steps: int) -> np.ndarray | None:
        combined = None if self.combiner.missing(result) else self.combiner(result, steps)
        if self.refusal and combined is not None and combined.ndim == 0:
            raise UserError(f"the components combine to a single number, but {self.refusal}")
        return combined

    def backlog(self, ledger: Ledger, iteration: int) -> Backlog:
        """Of the requests before `iteration`."""
        with ledger.together():
            present = {*ledger.ids(DONE, iteration), *ledger.ids(OPEN, iteration)}
            revisions = ledger.revisions()
            if anew := any(revisions.get(name) != known for name, known in self.taken.items()):
                self.taken = {}
            ids = [name for name in revisions if name not in self.taken and name not in present]
            pending = [ledger.episode(name) for name in ledger.ids(OPEN) if name not in present]
            episodes, told = list(map(ledger.episode, ids)), list(self._take(ledger, ids).values())
        results = list(map(self._combined, told, map(len, episodes)))
        return Backlog(episodes, results, told, anew, pending)

    def _take(self, ledger: Ledger, ids: list[str]) -> dict[str, Result]:
        if self.remembers and ids:
            revisions = ledger.revisions()
            self.taken |= {name: revisions[name] for name in ids}
        names = ledger.component_names()
        results = {i: self.combiner.in_full(i, ledger.rewards(i), names) for i in ids}
        return {i: totals(r) if self.feedback == "episode" else r for i, r in results.items()}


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
