"""From the ledger to a method: this batch's payments, and what has changed about earlier ones."""

import warnings
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import torch

from gp_rl.episodes import Result
from gp_rl.errors import UserError
from gp_rl.pg.agent.batch import Batch
from gp_rl.pg.agent.policy import Policy
from gp_rl.pg.checkpoint import Proposal
from gp_rl.pg.methods.base import Backlog, Payments
from gp_rl.quadrature import Rule
from gp_rl.rewards.combining import Combiner
from gp_rl.rewards.database import DONE, OPEN
from gp_rl.rewards.inspection import unmeasured
from gp_rl.rewards.labels import has_label, label
from gp_rl.rewards.ledger import INHERITED, Ledger
from gp_rl.rewards.results import totals
from gp_rl.runs.folder import CONFIG, LEDGER, PathLike, RunFolder


class Basis(NamedTuple):
    """What a run's estimates rest on."""

    taken: dict[str, int]  # the revision of each result, in the order that the method got them
    totals: dict[str, float | None]  # what each came to when its components were combined
    goals: int  # how often `combine` had changed

    @classmethod
    def of(cls, checkpoint: dict[str, Any]) -> Self:
        return cls(checkpoint["taken"], checkpoint.get("totals", {}), checkpoint.get("goals", 0))


class Intake:
    """`taken` and `totals` are those of the results that the method holds, as in a `Basis`."""

    def __init__(self, feedback: str, remembers: bool, combiner: Combiner) -> None:
        self.feedback, self.remembers, self.combiner = feedback, remembers, combiner
        self.taken: dict[str, int] = {}
        self.totals: dict[str, float | None] = {}

    def restore(self, basis: Basis, new_goal: bool) -> None:
        """For a `new_goal` no revision is left as it was, so that all is taken anew."""
        self.taken = dict.fromkeys(basis.taken, -1) if new_goal else dict(basis.taken)
        self.totals = dict(basis.totals)

    def combines_otherwise(self, ledger: Ledger, basis: Basis) -> bool:
        """Whether results come to other totals now. A function can change and keep its name."""
        revisions = ledger.revisions()
        known = {i: t for i, t in basis.totals.items() if revisions.get(i) == basis.taken[i]}
        now = map(_total, self._read(ledger, list(known))[1].values())
        old, new = np.array([list(known.values()), list(now)], float)  # NaN if a part is missing
        return bool((np.abs(new - old) > 1e-9 * np.abs(old)).any())

    def rehearse(self, ledger: Ledger) -> None:
        """Raise if the results that stand cannot be combined."""
        for name, result in self._in_full(ledger, ledger.ids(DONE)).items():
            self.combiner.rehearse(name, result, ledger.steps(name))

    def usable(self, ledger: Ledger, proposal: Proposal) -> bool:
        """Whether the method has anything to learn from."""
        done = ledger.ids(DONE, proposal.iteration)
        if self.remembers or not (done and ledger.component_names()):
            return bool(self.taken or done)
        told = self._in_full(ledger, done)
        lacking = {i: found for i, r in told.items() if (found := self.combiner.missing(r))}
        never = unmeasured(ledger, self.combiner) if lacking else []
        for name, found in lacking.items():
            message = f"episode {name} lacks {(never or found)[0]!r}, and only 'posterior' can do"
            if never:
                raise UserError(f"{message} without; no episode of this run is complete")
            warnings.warn(f"passed over: {message} without", stacklevel=1)
        return len(lacking) < len(done)

    def payments(self, ledger: Ledger, batch: Batch, proposal: Proposal) -> Payments:
        """The proposal's requests that are of use. They share the weight of the others."""
        with ledger.unchanging():
            done = set(ledger.ids(DONE, proposal.iteration))
            told, results = self._take(ledger, [name for name in proposal.ids if name in done])
        ids = [name for name in told if self.remembers or results[name] is not None]
        rule = proposal.rule
        if len(ids) < len(proposal.ids):
            kept = torch.tensor([name in ids for name in proposal.ids], device=rule.indices.device)
            weights = rule.weights[kept]
            rule = Rule(rule.indices[kept], weights / weights.sum(), rule.worst_case_error)
        return Payments(batch, rule, ids, [results[i] for i in ids], [told[i] for i in ids])

    def backlog(self, ledger: Ledger, iteration: int) -> Backlog:
        """Of the requests before `iteration`."""
        with ledger.unchanging():
            revisions = ledger.revisions(before=iteration)
            if anew := any(revisions.get(name) != known for name, known in self.taken.items()):
                self.taken, self.totals = {}, {}
            ids = [name for name in revisions if name not in self.taken]
            present = set(ledger.ids(OPEN, iteration))
            pending = [ledger.episode(name) for name in ledger.ids(OPEN) if name not in present]
            episodes, (told, results) = list(map(ledger.episode, ids)), self._take(ledger, ids)
        return Backlog(episodes, list(results.values()), list(told.values()), anew, pending)

    def _take(self, ledger: Ledger, ids: list[str]) -> tuple[dict[str, Result], dict[str, Any]]:
        told, results = self._read(ledger, ids)
        if self.remembers and ids:
            revisions = ledger.revisions()
            self.taken |= {name: revisions[name] for name in ids}
            self.totals |= {name: _total(result) for name, result in results.items()}
        return told, results

    def _read(self, ledger: Ledger, ids: list[str]) -> tuple[dict[str, Result], dict[str, Any]]:
        """Each result as it was told, and combined."""
        told = self._in_full(ledger, ids)
        told = {i: totals(r) if self.feedback == "episode" else r for i, r in told.items()}
        return told, {i: self.combiner.of_result(i, r, ledger.steps(i)) for i, r in told.items()}

    def _in_full(self, ledger: Ledger, ids: list[str]) -> dict[str, Result]:
        names = ledger.component_names()
        return {i: self.combiner.in_full(i, ledger.rewards(i), names) for i in ids}


def _total(combined: np.ndarray | None) -> float | None:
    return None if combined is None else float(combined.sum())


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
        for name in names:
            episode = replace(earlier.episode(name), id=f"earlier-{name}")
            policy.encoder(episode.observations)
            if not policy.actions.could_give(episode.actions):
                raise UserError(f"the actions in {path} do not fit {policy.actions.space}")
            ledger.request([episode], INHERITED)
            ledger.tell(episode.id, earlier.rewards(name))
