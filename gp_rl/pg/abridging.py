"""Large batches that cost nothing but a roll-out are left out of the folder, and rolled out again.

The same seeds give the same episodes. If an environment does not keep to that, they are still
episodes of the same policy, and those that were paid for are always kept.
"""

from typing import Any

import numpy as np

from gp_rl.episodes import Episodes, concatenate, take

LARGE_BATCH = 2**17  # numbers
AGAIN = "rolled_again"  # a checkpoint's field, beside the best policy's `episodes`


def rows_of(episodes: Episodes, rows: list[int]) -> Episodes:
    def spans(lengths: np.ndarray) -> np.ndarray:
        parts = np.split(np.arange(lengths.sum()), lengths.cumsum()[:-1])
        return np.concatenate([parts[0][:0], *(parts[row] for row in rows)])

    steps = spans(episodes.lengths)
    return Episodes(
        [episodes.ids[row] for row in rows],
        episodes.lengths[rows],
        take(episodes.observations, spans(episodes.lengths + 1)),
        episodes.actions[steps],
        episodes.samples[steps],
        episodes.terminated[rows],
        None if episodes.masks is None else episodes.masks[steps],
        episodes.texts and [episodes.texts[row] for row in rows],
    )


def with_kept(batch: Episodes, kept: Episodes) -> Episodes:
    """`batch`, with the `kept` episodes in the place of those of their ids."""
    if not len(kept):
        return batch
    pair, masks = (batch, kept), None
    if options := max(0 if one.masks is None else one.masks.shape[1] for one in pair):
        free = [np.ones((len(one.actions), options), bool) for one in pair]
        masks = np.vstack(
            [f if e.masks is None else e.masks for e, f in zip(pair, free, strict=True)]
        )
    both = Episodes(
        batch.ids + kept.ids,
        np.concatenate([batch.lengths, kept.lengths]),
        concatenate([batch.observations, kept.observations]),
        np.concatenate([batch.actions, kept.actions]),
        np.concatenate([batch.samples, kept.samples]),
        np.concatenate([batch.terminated, kept.terminated]),
        masks,
        batch.texts and kept.texts and batch.texts + kept.texts,
    )
    latest = {name: row for row, name in enumerate(both.ids)}
    return rows_of(both, [latest[name] for name in batch.ids])


def without_best_batch(checkpoint: dict[str, Any]) -> dict[str, Any]:
    """Only training needs the best policy's batch. A reader gets its noiseless episodes instead.

    The first policy acted before it had a scaling, and short episodes are not judged by the batch.
    """
    method, model = checkpoint["method"], checkpoint["reward_model"]
    if not model or model["short"] or (best := method["best"])["iteration"] < 2:
        return checkpoint
    if sum(episode.numel() for episode in best["episodes"]) < LARGE_BATCH:
        return checkpoint
    best = best | {"episodes": best["shown"], AGAIN: True}
    return checkpoint | {"method": method | {"best": best}}
