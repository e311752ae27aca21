"""Verdicts as matrices: which episodes each is about, and between which bounds it puts a value."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from gp_rl.episodes import COMPARISON, PASS, RATING, SCORE, VERDICTS, Verdict
from gp_rl.gp.episode.likelihoods.ratings import WORTH, as_comparisons

# For each outcome its bounds, in halves of the band for ties, and the chance that a slip gives it.
# A slip seldom gives a pass, so that a lone success is believed.
OUTCOMES = {
    PASS: {0.0: (-np.inf, 0, 0.9), 1.0: (0, np.inf, 0.1)},
    RATING: {0.0: (-np.inf, 0, 0.5), 1.0: (0, np.inf, 0.5)},
    COMPARISON: {0.0: (-np.inf, -1, 0.48), 0.5: (-1, 1, 0.04), 1.0: (1, np.inf, 0.48)},
}
ANYTHING = -np.inf, np.inf, 1.0


class Layout:
    """The rows are the scores, and then the verdicts. `verdicts` has an entry for each episode."""

    def __init__(self, verdicts: Sequence[Verdict], like: Tensor) -> None:
        self.scored = [row for row, one in enumerate(verdicts) if one.kind == SCORE]
        self.marks = {row: one.value for row, one in enumerate(verdicts) if one.kind == RATING}
        judged = [pair for pair in as_comparisons(verdicts) if pair[1].kind in VERDICTS]
        own = [one for _, one in judged]
        self.firsts = like.new_tensor(self.scored + [row for row, _ in judged], dtype=torch.long)
        others = [-1] * len(self.scored) + [one.other for one in own]
        self.seconds = like.new_tensor(others, dtype=torch.long)
        self.kinds = like.new_tensor([[one.kind == kind for kind in VERDICTS] for one in own])
        self.worths = like.new_tensor([WORTH if one.kind == RATING else 1 for one in own])

        told = {
            kind: {one.value for one in verdicts if one.kind == kind} for kind in (SCORE, *VERDICTS)
        }
        varied = [
            kind
            for kind, values in told.items()
            if len(values) > 1 or (kind == COMPARISON and values - {0.5})
        ]
        self.varied = bool(varied)
        self.reports = next(kind for kind in (*varied, *told) if told[kind])
        table = like.new_tensor([OUTCOMES[str(one.kind)].get(one.value, ANYTHING) for one in own])
        self.bounds, self.guess = table[:, :2].mT, table[:, 2]
        self._offset(own, like)

    def _offset(self, own: list[Verdict], like: Tensor) -> None:
        """Further features of passes: their threshold if another kind is reported, and each
        rater's strictness, which is 0 on average."""
        passes = np.array([one.kind == PASS for one in own])
        raters = list(dict.fromkeys(one.rater for one in own if one.kind == PASS))
        self.thresholds = int(self.reports != PASS and bool(raters))
        columns = [passes * 1.0] * self.thresholds
        for rater in raters * (len(raters) > 1):
            theirs = np.array([one.rater == rater for one in own])
            columns.append(passes * (theirs - theirs[passes].mean()))
        table = np.reshape(columns, (len(columns), len(own))).T
        self.offsets = like.new_tensor(np.pad(table, ((len(self.scored), 0), (0, 0))))

    def of_rows(self, values: Tensor) -> Tensor:
        """From `values` (episodes, m) to each row's: a difference for a comparison."""
        return values[self.firsts] - (self.seconds >= 0)[:, None] * values[self.seconds]
