"""The conditional embedding as a simulator: what an action does to the state and the reward."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from gp_rl.kernels.frozen import ArrayMap, FrozenKernel
from gp_rl.kernels.inducing import Basis
from gp_rl.reps.config import MODEL_RIDGE
from gp_rl.reps.memory import Samples
from gp_rl.reps.regression import InducingRegression, State, likeliest_noise
from gp_rl.reps.units import Units, model_inputs

# The columns of a step's effects, (n, D + 3). The move and the reward hold if the episode goes
# on, and the last reward if it ends: in one regression, a prize for ending would ripple everywhere.
MOVE, REWARD, LAST_REWARD, END = np.s_[..., :-3], np.s_[..., -3], np.s_[..., -2], np.s_[..., -1]
JUMP_PASSES = 2


@dataclass(frozen=True, eq=False)
class Expansion:
    """The function kernel(·, points) @ weights + offset, which needs no whitening."""

    kernel: FrozenKernel
    points: np.ndarray  # (m, D)
    weights: np.ndarray  # (m,) or (m, k)
    offset: np.ndarray  # () or (k,)

    @cached_property
    def _values(self) -> ArrayMap:
        return self.kernel.against(self.points)

    def __call__(self, inputs: np.ndarray) -> np.ndarray:
        return self._values(inputs) @ self.weights + self.offset

    def state(self) -> State:
        return {"points": self.points, "weights": self.weights, "offset": self.offset}


class Dynamics(Expansion):
    """Eq. 6 of Chen, Poupart and Geng 2016, with a step's effects as the features."""

    @classmethod
    def fit(cls, basis: Basis, inputs: np.ndarray, effects: np.ndarray, jumps: bool = True) -> Self:
        """Without `jumps`, the moves are learnt only from steps that a smooth model can follow."""
        features, going = basis(inputs), going_on(effects)
        usual = going if jumps else smooth_rows(basis, features, effects[MOVE], going)
        coefficients = [likeliest_fit(basis, features[usual], effects[usual][MOVE])]
        offset = np.zeros(effects.shape[1])
        for column, rows in ((REWARD, going), (LAST_REWARD, effects[END] == 1), (END, np.s_[:])):
            targets = effects[rows][column][:, None]
            offset[column] = targets.mean() if len(targets) else 0.0
            coefficients.append(likeliest_fit(basis, features[rows], targets - offset[column]))
        return cls(basis.kernel, basis.points, basis.whitening @ np.hstack(coefficients), offset)

    def expect(self, states: np.ndarray, draws: np.ndarray) -> np.ndarray:
        """The effects (n, D + 3) of actions (n, A), which are clipped to their bounds."""
        return self(model_inputs(states, np.minimum(np.maximum(draws, -1.0), 1.0)))


def likeliest_fit(basis: Basis, features: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """The coefficients (m, k) under the ridge with the highest marginal likelihood."""
    ridge = likeliest_noise(features, targets, MODEL_RIDGE)
    fitted = InducingRegression.fit(basis, features, targets, np.ones(len(targets)), ridge)
    return fitted.coefficients


def smooth_rows(
    basis: Basis, features: np.ndarray, moves: np.ndarray, among: np.ndarray
) -> np.ndarray:
    """A mask of the steps `among` these that a fit misses by no more than a usual move.

    Jumps bend a smooth fit far around them, and can give an action's effect the wrong sign.
    """
    usual = among
    for _ in range(JUMP_PASSES):
        misses = features @ likeliest_fit(basis, features[usual], moves[usual]) - moves
        usual = among & (np.vecdot(misses, misses) <= np.vecdot(moves, moves)[usual].mean())
        if not usual.any():
            return among
    return usual


def effects_of(samples: Samples, units: Units, level: float) -> np.ndarray:
    """What the steps did, with rewards counted from `level`."""
    moves = (samples.next_observations - samples.observations) / units.unit
    rewards, ends = samples.rewards[..., None] - level, samples.terminated[..., None]
    return np.concatenate([moves, rewards, rewards, ends], -1)


def going_on(effects: np.ndarray) -> np.ndarray:
    """The rows to learn moves from: the observation after a termination need not mean anything."""
    return (effects[END] == 0) | effects[END].all()


def surprise(effects: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """What the model missed in real steps.

    Added to its answer for another action, it leaves the model only the difference to predict.
    """
    missed, ended = effects - expected, effects[END]
    missed[MOVE] *= 1 - ended[..., None]
    missed[REWARD] *= 1 - ended
    missed[LAST_REWARD] *= ended
    return missed
