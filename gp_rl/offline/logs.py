"""Logged episodes, from arrays or a Minari data set, as episodes and as the GP's input."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from gp_rl.envs.spaces import ObservationEncoder, actions_of, as_arrays
from gp_rl.envs.transitions import columns_for, transitions
from gp_rl.episodes import Episode, Observations
from gp_rl.errors import LARGEST, NOT_FINITE, UserError, blame


def _episode(index: int, record: Any, space: spaces.Space | None) -> Episode:
    """Any rewards in `record` are left behind."""
    if isinstance(record, tuple | list) and len(record) == 2:
        fields: Mapping[str, Any] = {"observations": record[0], "actions": record[1]}
    else:
        fields = record if isinstance(record, Mapping) else getattr(record, "__dict__", {})
    if not fields.keys() >= {"observations", "actions"}:
        raise UserError(f"episode {index} must be a pair (observations, actions), or have both")
    with blame(f"episode {index} must hold arrays"):
        actions, observations = np.array(fields["actions"]), fields["observations"]
        if space is None:
            space = _space_of(observations, _rows(actions))
        observations = as_arrays(observations, space)
    ends = np.ravel(fields.get("terminations", fields.get("terminated", False)))
    return Episode(str(fields.get("id", index)), observations, actions, bool(ends[-1:].any()))


def _rows(actions: np.ndarray) -> int:
    """How many observations belong to them."""
    return len(np.atleast_1d(actions)) + 1


def _has_rows(values: Observations, rows: int) -> bool:
    if isinstance(values, dict | tuple):
        parts = values.values() if isinstance(values, dict) else values
        return all(_has_rows(part, rows) for part in parts)
    return np.shape(values)[:1] == (rows,)


def _space_of(values: Observations, rows: int) -> spaces.Space:
    """A tuple is a Tuple's parts if each has all `rows`, and otherwise the rows of one array."""
    if isinstance(values, dict):
        return spaces.Dict({key: _space_of(part, rows) for key, part in values.items()})
    if isinstance(values, tuple) and _has_rows(values, rows):
        return spaces.Tuple(_space_of(part, rows) for part in values)
    return spaces.Box(-np.inf, np.inf, np.shape(values)[1:], np.float64)


class Log:
    """`episodes`, and their `steps`: for each a tensor (T, D) of (s, a, s′).

    Without spaces, all arrays are taken as quantities, not as categories.
    """

    def __init__(
        self,
        data: Iterable[Any],
        observation_space: spaces.Space | None = None,
        action_space: spaces.Space | None = None,
    ) -> None:
        if isinstance(data, str) or not isinstance(data, Iterable):
            raise UserError("give a list of episodes, or a data set from minari.load_dataset")
        if observation_space is None:
            observation_space = getattr(data, "observation_space", None)
        self.episodes = [
            _episode(index, record, observation_space) for index, record in enumerate(data)
        ]
        if not self.episodes:
            raise UserError("there must be at least one episode")
        if len({episode.id for episode in self.episodes}) < len(self.episodes):
            raise UserError("two episodes have the same id")

        def first_of(given: Any, name: str, values: Observations) -> Any:
            found = getattr(data, name, None) if given is None else given
            return _space_of(values, _rows(first.actions)) if found is None else found

        first = self.episodes[0]
        self._encoder = ObservationEncoder(
            first_of(observation_space, "observation_space", first.observations)
        )
        self._actions = actions_of(first_of(action_space, "action_space", first.actions))
        # States are measured from one of them, so that an offset costs float32 no digits.
        self._origin = torch.from_numpy(self._states(first).mean(0))
        self.steps = list(map(self._steps, self.episodes))
        self.columns = columns_for(self._encoder, self._actions).with_next_state()

    def _states(self, episode: Episode) -> np.ndarray:
        """Flat, once the whole episode has been checked."""
        actions, space = episode.actions, self._actions.space
        try:
            if not actions.ndim or not len(actions) or actions.shape[1:] != space.shape:
                raise UserError(f"the actions have shape {actions.shape}, not T × {space.shape}")
            if (
                actions.dtype.kind not in "biuf"
                or not (np.abs(actions, dtype=float) < LARGEST).all()
            ):
                raise UserError(f"an action is no number, or is {NOT_FINITE}")
            if not isinstance(space, spaces.Box) and not all(map(space.contains, actions)):
                raise UserError(f"an action lies outside {space}")
            with blame("the observations do not fit together"):
                states = self._encoder(episode.observations)
            if len(states) != len(actions) + 1:
                raise UserError(
                    f"{len(actions)} actions need {len(actions) + 1} observations, the last "
                    f"state included, not {len(states)}"
                )
        except UserError as error:
            raise UserError(f"episode {episode.id}: {error}") from error
        return states

    def _steps(self, episode: Episode) -> Tensor:
        self._states(episode)
        return transitions(episode, self._encoder, self._actions, self._origin)
