"""The kernels' inputs, in units taken from the data so that a lengthscale of 1 suits them."""

import math
from typing import NamedTuple, Self

import numpy as np
from scipy.spatial.distance import pdist

DISTANCE_ROWS = 128
MODEL_STATE_UNIT, MODEL_ACTION_UNIT = 2.0, 4.0  # dynamics are smoother than values


class Units(NamedTuple):
    centre: np.ndarray  # (D,)
    unit: np.ndarray  # (D,): each column's deviation, times `distance`
    first_spread: np.ndarray  # (D,): the deviations under the random policy
    distance: np.ndarray  # (): its median distance between standardised observations

    @classmethod
    def first(cls, observations: np.ndarray, images: bool, rng: np.random.Generator) -> Self:
        spread = column_spread(observations, images)
        rows = rng.permutation(len(observations))[:DISTANCE_ROWS]
        distances = pdist(observations[rows] / np.where(spread > 0, spread, np.inf))
        distance = np.median(distances[distances > 0]) if distances.any() else 1.0
        return cls(spread, spread, spread, np.array(distance)).following(observations, images)

    def following(self, observations: np.ndarray, images: bool) -> Self:
        """Units for new observations. They never fall below those of the random policy.

        A balanced pendulum hardly moves, so in its own units the swing-up would lie far outside.
        """
        spread = np.maximum(column_spread(observations, images), self.first_spread)
        return self._with(observations, spread)

    def reshaped(self, observations: np.ndarray, images: bool) -> Self:
        """As `following`, but columns may shrink beside others, as the speeds of a calm arm do."""
        spread = column_spread(observations, images)
        known = (spread > 0) & (self.first_spread > 0)
        widest = (spread[known] / self.first_spread[known]).max() if known.any() else 1.0
        spread = np.where(spread > 0, spread / min(widest, 1.0), self.first_spread)
        return self._with(observations, spread)

    def _with(self, observations: np.ndarray, spread: np.ndarray) -> Self:
        unit = self.distance * np.where(spread > 0, spread, 1.0)
        return self._replace(centre=observations.mean(0), unit=unit)

    def states(self, observations: np.ndarray) -> np.ndarray:
        return (observations - self.centre) / self.unit


def model_inputs(states: np.ndarray, actions: np.ndarray) -> np.ndarray:
    action_unit = MODEL_ACTION_UNIT * math.sqrt(actions.shape[-1])
    return np.concatenate([states / MODEL_STATE_UNIT, actions / action_unit], -1)


def column_spread(observations: np.ndarray, images: bool) -> np.ndarray:
    """Each column's deviation. Pixels share one, or a rarely lit pixel would dominate."""
    spread = observations.std(0)
    spread[spread <= 1e-12 * np.abs(observations[0])] = 0
    return np.full_like(spread, np.sqrt(np.mean(spread**2))) if images else spread
