"""Results as a learner reads them from the ledger: as they were told, and combined."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from gp_rl.episodes import SCORE, Result, Verdict
from gp_rl.rewards.combining import Combiner
from gp_rl.rewards.ledger import Ledger
from gp_rl.rewards.results import totals


class Scored(NamedTuple):
    id: str
    revision: int  # changes whenever the result does
    told: Result
    combined: np.ndarray | None  # a score or a reward for each step; None if a component is missing
    kind: str = SCORE
    rater: str | None = None

    @property
    def for_model(self) -> Result | Verdict:
        if self.kind == SCORE:
            return self.told
        assert isinstance(self.told, np.ndarray)
        return Verdict(self.kind, float(self.told.sum()), self.rater and self.rater.casefold())

    @property
    def total(self) -> float | None:
        return None if self.combined is None else float(self.combined.sum())


def read_results(
    ledger: Ledger,
    revisions: Mapping[str, int],
    combiner: Combiner,
    feedback: str = "step",
    names: Iterable[str] | None = None,
) -> list[Scored]:
    """Each has every component in `names`, or in the ledger, with None where it lacks one."""
    found, names = [], ledger.component_names() if names is None else names
    kinds, raters = ledger.kinds(), ledger.raters()
    for name, revision in revisions.items():
        told = combiner.in_full(name, ledger.result_of(revision), names)
        told = totals(told) if feedback == "episode" else told
        combined = combiner.of_result(name, told, ledger.steps(name))
        found.append(
            Scored(name, revision, told, combined, kinds.get(name, SCORE), raters.get(revision))
        )
    return found
