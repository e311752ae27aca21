"""The gradient of losses.py's policy loss in the network's outputs, by hand, for backprop.py.

Arrays have a column for each step.
"""

import math
from collections.abc import Callable
from functools import partial

import numpy as np
from torch import Tensor

from gp_rl.nets.backprop import Array, Head
from gp_rl.pg.agent.policy import FORBIDDEN, Categoricals, Gaussian

MAX_LOG_RATIO = 20.0  # keeps one runaway step from turning the whole gradient into NaN

# From the loss's slopes in each step's log-probability and entropy, to those in the outputs and
# in the distribution's own parameters.
Pull = Callable[[Array, Array], tuple[Array, list[Array]]]
Gain = Callable[[Array, Array, Array, float], tuple[Array, Array]]


def vpg_slope(log_probs: Array, old: Array, advantages: Array, clip: float) -> tuple[Array, Array]:
    """The gain, and its derivative in `log_probs`."""
    return advantages * log_probs, advantages


def ppo_slope(log_probs: Array, old: Array, advantages: Array, clip: float) -> tuple[Array, Array]:
    change = log_probs - old
    ratio = np.exp(np.minimum(change, MAX_LOG_RATIO))
    free, clipped = (
        ratio * advantages,
        np.minimum(np.maximum(ratio, 1 - clip), 1 + clip) * advantages,
    )
    return np.minimum(free, clipped), free * ((free <= clipped) & (change <= MAX_LOG_RATIO))


def _gaussian(
    tanh_mean: bool, outputs: Array, samples: Array, log_std: Array
) -> tuple[Array, Array, Pull]:
    mean, precision = np.tanh(outputs) if tanh_mean else outputs, np.exp(-log_std)[:, None]
    standardised = (samples - mean) * precision
    squares, normaliser = standardised**2, (log_std + 0.5 * math.log(2 * math.pi)).sum()

    def pull(by_log_prob: Array, by_entropy: Array) -> tuple[Array, list[Array]]:
        slopes = standardised * precision * by_log_prob
        spread = squares @ by_log_prob - by_log_prob.sum() + by_entropy.sum()
        return slopes * (1 - mean**2) if tanh_mean else slopes, [spread]

    return -0.5 * squares.sum(0) - normaliser, normaliser + len(log_std) / 2, pull


def _categoricals(counts: Array, outputs: Array, samples: Array) -> tuple[Array, Array, Pull]:
    starts, owners = counts.cumsum() - counts, np.arange(len(counts)).repeat(counts)
    logs = outputs - np.maximum.reduceat(outputs, starts)[owners]
    logs -= np.log(np.add.reduceat(np.exp(logs), starts))[owners]
    chances = np.exp(logs)
    picked = samples[owners] == (np.arange(len(owners)) - starts[owners])[:, None]
    entropies = -np.add.reduceat(chances * logs, starts)

    def pull(by_log_prob: Array, by_entropy: Array) -> tuple[Array, list[Array]]:
        spread = chances * (logs + entropies[owners])
        return (picked - chances) * by_log_prob - spread * by_entropy, []

    return (picked * logs).sum(0), entropies.sum(0), pull


def policy_head(
    distribution: Gaussian | Categoricals,
    gain: Gain,
    clip: float,
    entropy: float,
    masks: Tensor | None,
    *tensors: Tensor,
) -> Head:
    """`tensors` are the samples, old log-probabilities, advantages and weights, each (S, k)."""
    table = np.hstack([tensor.numpy() for tensor in tensors], dtype=np.float32)
    ends = np.cumsum([0, *(tensor.shape[1] for tensor in tensors)])
    density: Callable[..., tuple[Array, Array, Pull]]
    if isinstance(distribution, Gaussian):
        density = partial(_gaussian, distribution.tanh_mean)
    else:
        density = partial(_categoricals, np.array(distribution.counts))

    def head(outputs: Array, rows: Array, own: list[Array]) -> tuple[float, Array, list[Array]]:
        columns = table.take(rows, 0).T.copy()
        samples, old, advantages, weights = (columns[ends[i] : ends[i + 1]] for i in range(4))
        if masks is not None:
            outputs = np.where(masks.numpy().take(rows, 0).T, outputs, FORBIDDEN)
        log_probs, entropies, pull = density(outputs, samples, *own)
        gains, slopes = gain(log_probs, old, advantages, clip)
        weights /= -len(rows)
        bonus = entropy * weights[0]
        loss = np.vdot(weights, gains) + (bonus * entropies).sum()
        return float(loss), *pull((weights * slopes).sum(0), bonus)

    return head
