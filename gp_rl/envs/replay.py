"""Designs from outside a run, held to what its environment can produce."""

from functools import cached_property
from typing import Any

import numpy as np

from gp_rl.envs.masks import permitted
from gp_rl.envs.rollout import roll_out_timed
from gp_rl.envs.simulators import Simulator
from gp_rl.envs.spaces import Actions, ContinuousActions, ObservationEncoder, actions_of
from gp_rl.episodes import Episode
from gp_rl.errors import UserError

ROUNDING = 1e-5  # of a bound, by which a number that went through text may pass it
TRIALS = 4  # episodes, to see whether chance plays a part


def checked_actions(given: Any, kind: Actions) -> np.ndarray:
    """(T, ...) in the space's type. They may also come as one flat list."""
    space = kind.space
    try:
        values = np.array(given, float)
        values = values.reshape(-1, *space.shape) if values.ndim == 1 else values
    except (TypeError, ValueError) as error:
        raise UserError(f"the actions must be numbers of shape T × {space.shape}") from error
    if not values.ndim or not len(values) or values.shape[1:] != space.shape:
        raise UserError(f"the actions have shape {values.shape}, not T × {space.shape}")
    low: np.ndarray
    high: np.ndarray
    if isinstance(kind, ContinuousActions):
        low, high, slack = kind.low, kind.high, ROUNDING
    else:
        low, high, slack = kind.start, kind.start + kind.counts - 1, 0
    inside = (rows := values.reshape(len(values), -1)).clip(low, high)
    inside = inside if space.dtype.kind == "f" else inside.round()
    fits = np.isfinite(rows) & np.isclose(rows, inside, slack * (space.dtype.kind == "f"), 0)
    if len(odd := np.argwhere(~fits)):
        step, value = odd[0, 0] + 1, rows[tuple(odd[0])]
        raise UserError(f"step {step} has {value:g}, which lies outside {space}")
    return inside.astype(space.dtype).reshape(values.shape)


class Replayer:
    def __init__(self, simulator: Simulator, horizon: int | None) -> None:
        self._simulator, self._horizon = simulator, horizon
        self._kind = actions_of(simulator.action_space)
        self._encoder = ObservationEncoder(simulator.observation_space)

    def replay(self, actions: np.ndarray) -> Episode:
        """The whole episode of these `checked_actions`, from the seed 0."""
        kind, count = self._kind, len(actions)

        def act(_: Any, __: np.ndarray, time: int, masks: np.ndarray | None) -> Any:
            if time == count:
                raise UserError(f"the design has {count} steps, but the episode goes on after them")
            action = actions[time : time + 1]
            if masks is not None and not isinstance(kind, ContinuousActions):
                choices = action.reshape(1, -1).astype(np.int64) - kind.start
                if not permitted(choices, masks, kind).all():
                    raise UserError(f"the action mask forbids {action[0]} at step {time + 1}")
            return action, action

        episode = roll_out_timed(self._simulator, act, ["replay"], [0], self._horizon)[0][0]
        if len(episode) < count:
            raise UserError(f"the design has {count} steps, but the episode ends at {len(episode)}")
        return episode

    def alike(self, first: Episode, second: Episode) -> bool:
        one, other = (self._encoder(episode.observations) for episode in (first, second))
        return one.shape == other.shape and np.allclose(one, other, 1e-4, 1e-5)

    @cached_property
    def is_random(self) -> bool:
        """Whether the same actions give other episodes from other seeds."""
        kind = self._kind

        def act(_: Any, rows: np.ndarray, time: int, masks: np.ndarray | None) -> Any:
            samples = np.tile(np.random.default_rng(time).uniform(-1, 1, kind.size), (len(rows), 1))
            if not isinstance(kind, ContinuousActions):
                samples = kind.best(samples if masks is None else np.where(masks, samples, -np.inf))
            return samples, kind.decode(samples)

        names = [f"trial-{seed}" for seed in range(TRIALS)]
        first, *others = roll_out_timed(self._simulator, act, names, range(TRIALS), self._horizon)[
            0
        ]
        return not all(self.alike(first, other) for other in others)
