"""Verdicts as matrices: which episodes each is about, and between which bounds it puts a value."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from gp_rl.episodes import COMPARISON, PASS, RATING, SCORE, VERDICTS, Verdict

# What a slip gives. It seldom gives a pass, so that a lone success is believed.
GUESSES = {PASS: {0.0: 0.9, 1.0: 0.1}, COMPARISON: {0.0: 0.48, 0.5: 0.04, 1.0: 0.48}}
LEVEL, STRICTNESS, DRIFT = range(3)  # what an offset can be for


class Layout:
    """The rows are the scores, and then the n verdicts. `verdicts` has an entry for each episode.

    Bounds are linear in the `widths`: half the band for ties, and then the gaps between the
    ratings' cut-points.
    """

    def __init__(self, verdicts: Sequence[Verdict], like: Tensor) -> None:
        self.scored = [row for row, one in enumerate(verdicts) if one.kind == SCORE]
        judged = [row for row, one in enumerate(verdicts) if one.kind in VERDICTS]
        own = [verdicts[row] for row in judged]
        self.firsts = like.new_tensor(self.scored + judged, dtype=torch.long)
        others = [-1] * len(self.scored) + [one.other for one in own]
        self.seconds = like.new_tensor(others, dtype=torch.long)
        self.kinds = like.new_tensor([[one.kind == kind for kind in VERDICTS] for one in own])
        self.marks = sorted({one.value for one in own if one.kind == RATING})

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
        gaps = max(len(self.marks) - 2, 0)
        cuts = np.tri(max(len(self.marks) - 1, 0), gaps, -1) - 0.5
        self.cuts = like.new_tensor(cuts := np.pad(cuts, ((0, 0), (1, 0))))
        self._bound(own, cuts, like)
        self._offset(own, like)

    def _bound(self, own: list[Verdict], cuts: np.ndarray, like: Tensor) -> None:
        tie = np.eye(1, cuts.shape[1])
        borders = {PASS: 0 * tie, RATING: cuts, COMPARISON: np.vstack([-tie, tie])}
        guesses = GUESSES | {RATING: {mark: 1 / len(self.marks) for mark in self.marks}}
        bounds, open_ends, chances = np.zeros((2, len(own), tie.size)), np.zeros((2, len(own))), []
        for row, one in enumerate(own):
            between, outcomes = borders[str(one.kind)], guesses[str(one.kind)]
            place = list(outcomes).index(one.value)
            chances.append(outcomes[one.value])
            for side, (border, beyond) in enumerate([(place - 1, -np.inf), (place, np.inf)]):
                if 0 <= border < len(between):
                    bounds[side, row] = between[border]
                else:
                    open_ends[side, row] = beyond
        self.bounds, self.open_ends, self.guess = map(like.new_tensor, (bounds, open_ends, chances))

    def _offset(self, own: list[Verdict], like: Tensor) -> None:
        """Further features: each kind's own level, each rater's strictness, and how a rater's
        standard drifts from one rating to the next. All are 0 on average for the reported kind."""
        columns, purposes = [], []
        for kind in (PASS, RATING):
            of_kind = np.array([one.kind == kind for one in own])
            raters = list(dict.fromkeys(one.rater for one in own if one.kind == kind))
            found = [(of_kind * 1.0, LEVEL)] * (kind != self.reports and bool(raters))
            for rater in raters:
                theirs = of_kind & np.array([one.rater == rater for one in own])
                found += [(theirs * 1.0, STRICTNESS)] * (len(raters) > 1)
                if kind == RATING:
                    later = range(1, int(theirs.sum()))
                    found += [(theirs * (theirs.cumsum() > count) * 1.0, DRIFT) for count in later]
            for column, purpose in found:
                columns.append(column - (purpose != LEVEL) * of_kind * column[of_kind].mean())
                purposes.append(purpose)
        table = np.reshape(columns, (len(columns), len(own))).T
        self.offsets = like.new_tensor(np.pad(table, ((len(self.scored), 0), (0, 0))))
        self.purposes = like.new_tensor(purposes, dtype=torch.long)

    def of_rows(self, values: Tensor) -> Tensor:
        """From `values` (episodes, m) to each row's: a difference for a comparison."""
        return values[self.firsts] - (self.seconds >= 0)[:, None] * values[self.seconds]
