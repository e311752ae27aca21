"""Results as a learner reads them from the ledger: as they were told, and combined."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from gp_rl.episodes import Result
from gp_rl.rewards.combining import Combiner
from gp_rl.rewards.ledger import Ledger
from gp_rl.rewards.results import totals


class Scored(NamedTuple):
    id: str
    revision: int  # changes whenever the result does
    told: Result
    combined: np.ndarray | None  # a score or a reward for each step; None if a component is missing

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
    for name, revision in revisions.items():
        told = combiner.in_full(name, ledger.result_of(revision), names)
        told = totals(told) if feedback == "episode" else told
        found.append(
            Scored(name, revision, told, combiner.of_result(name, told, ledger.steps(name)))
        )
    return found
