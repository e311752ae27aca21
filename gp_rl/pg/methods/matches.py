"""Which episodes, or which clips of them, are put side by side."""

from typing import NamedTuple

import numpy as np
from torch import Tensor

from gp_rl.episodes import Pair
from gp_rl.pg.config import Plan
from gp_rl.pg.methods.search import Found
from gp_rl.reward_model.chain import Chain
from gp_rl.reward_model.choice import pick_pairs


class Match(NamedTuple):
    """A `Pair` by the places of its episodes in a list, as a proposal stores it."""

    id: str
    first: int
    second: int
    first_offset: int
    second_offset: int
    steps: int | None

    def pair(self, found: list[Found]) -> Pair:
        wholes = found[self.first].episode, found[self.second].episode
        return Pair(self.id, wholes, (self.first_offset, self.second_offset), self.steps)


def matches_among(
    episodes: list[Tensor], count: int, chain: Chain | None, plan: Plan, iteration: int, seed: int
) -> tuple[list[int], list[Match]]:
    """Those of the `episodes` that are used, and their matches. With a `chain`, pairs whose
    outcome it foresees are passed over."""
    rng, steps = np.random.default_rng(seed), plan.clip_steps
    if not count or len(episodes) < 2:
        return [], []
    offsets = [int(rng.integers(max(len(e) - (steps or len(e)), 0) + 1)) for e in episodes]
    clips = [episode[offset:][:steps] for episode, offset in zip(episodes, offsets, strict=True)]
    pairs = pick_pairs(chain.forecast(clips) if chain else None, len(clips), count, rng)
    used = sorted({row for pair in pairs for row in pair})
    return used, [
        Match(
            f"s{plan.seed}-i{iteration}-p{k}",
            used.index(i),
            used.index(j),
            offsets[i],
            offsets[j],
            steps,
        )
        for k, (i, j) in enumerate(pairs)
    ]
