"""Functions that watch a run's metrics, and may stop it."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from gp_rl.errors import UserError, whole_number
from gp_rl.settings import NON_NEGATIVE

Callback = Callable[[dict[str, Any]], Any]


def asks_to_stop(callback: Callback | None, metrics: dict[str, Any]) -> bool:
    """Whether the callback returns False. Returning None does not stop the run."""
    answer = callback(metrics) if callback else None
    return isinstance(answer, bool | np.bool_) and not answer


class EarlyStopping:
    """A callback for `learn`: stop once metric ≥ target, or when the metric no longer rises.

    Args:
        metric: a key of the log. Rows in which it is None are skipped.
        target: the value that is good enough.
        patience: stop after this many rows in a row without a rise.
        min_gain: a rise must pass the best so far by more than this.

    Example:
        >>> stop = gp_rl.EarlyStopping("return", patience=1)
        >>> agent = gp_rl.OnlineREPS("toy").learn(5, stop)
    """

    def __init__(
        self,
        metric: str,
        target: float = math.inf,
        patience: int | None = None,
        min_gain: float = 0.0,
    ) -> None:
        self.metric, self.target = metric, target
        self.patience = math.inf if patience is None else whole_number("patience", patience)
        self.min_gain = NON_NEGATIVE.check("min_gain", min_gain)
        self.best, self.waited = -math.inf, 0

    def __call__(self, metrics: dict[str, Any]) -> bool:
        if self.metric not in metrics:
            raise UserError(f"there is no metric {self.metric!r}; choose from {', '.join(metrics)}")
        if (value := metrics[self.metric]) is None:
            return True
        self.waited += 1
        if value > self.best + self.min_gain:
            self.best, self.waited = value, 0
        return value < self.target and self.waited < self.patience
