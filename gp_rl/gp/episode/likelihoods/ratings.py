"""Ratings. A rater's standard follows what they have seen lately, in level and in fineness, so a
rating is believed only against those given shortly before it."""

from collections import defaultdict, deque
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from gp_rl.episodes import RATING, Verdict

# How far back a win and a loss count. A mark often falls only because the standard has risen.
LATELY, JUST_NOW = 16, 4
NEWCOMER = 2  # with fewer of their own, a rater is held against everyone
RICH, PLAIN = 128, 512  # later ratings make fewer comparisons, whose cost is cubic
WORTH = 0.5  # of one of those comparisons, since several share each rating's error
BLURS = 2.0 ** np.arange(-6, 3)  # in deviations of the latent values


def as_comparisons(verdicts: Sequence[Verdict]) -> Iterator[tuple[int, Verdict]]:
    """Each verdict with its episode's number. A rating becomes wins over the nearest lower marks
    of late and losses to the nearest higher ones, or NaN if there are none."""
    own: dict[str | None, deque[int]] = defaultdict(lambda: deque(maxlen=LATELY))
    everyone: list[int] = []
    for row, verdict in enumerate(verdicts):
        if verdict.kind != RATING:
            yield row, verdict
            continue
        recent = own[verdict.rater] if len(own[verdict.rater]) >= NEWCOMER else everyone[-LATELY:]
        marks = {other: verdicts[other].value for other in reversed(recent)}
        lower = sorted((k for k in marks if marks[k] < verdict.value), key=lambda k: -marks[k])
        higher = [k for k in list(marks)[:JUST_NOW] if marks[k] > verdict.value]
        higher.sort(key=lambda k: marks[k])
        each = 2 if len(everyone) < RICH else 1
        others = sorted(lower[:each] + higher[:each])[-1 if len(everyone) >= PLAIN else 0 :]
        for other in others:
            yield row, verdict._replace(value=float(verdict.value > marks[other]), other=other)
        if not others:
            yield row, verdict._replace(value=np.nan)
        own[verdict.rater].append(row)
        everyone.append(row)


def blur_and_cuts(values: Tensor, marks: Sequence[float], slip: Tensor) -> Tensor:
    """(distinct marks, k), for predicting ratings from the draws `values` (n, k) of rated episodes.

    The cut-points give each mark as often as it was given. The blur is the likeliest of `BLURS`.
    """
    _, places, counts = np.unique(marks, return_inverse=True, return_counts=True)
    ordered, ends = values.sort(0).values, counts.cumsum()[:-1].tolist()
    variance, centre = torch.var_mean(values, 0, correction=0)
    gaps = (ordered[ends] + ordered[[end - 1 for end in ends]]) / 2 - centre
    beyond, options, merits = torch.full_like(centre, torch.inf)[None], [], []
    for blur in BLURS.tolist():
        cuts = centre + gaps * (1 + blur**2 / variance.clamp(min=1e-12)).sqrt().clamp(max=10)
        bounds = torch.cat([-beyond, cuts, beyond])
        low, high = (torch.special.ndtr((bounds[places + k] - values) / blur) for k in (0, 1))
        chances = (high - low) * (1 - slip) + slip / len(counts)
        options.append(torch.cat([torch.full_like(beyond, blur), cuts]))
        merits.append(chances.log().sum())
    return torch.stack(options)[torch.stack(merits).argmax()[None]][0]
