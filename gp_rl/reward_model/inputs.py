"""Episodes as users hand them in, checked."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from gp_rl.envs.spaces import Actions, ObservationEncoder, as_arrays
from gp_rl.episodes import Episode, Observations
from gp_rl.errors import LARGEST, NOT_FINITE, UserError, blame


def as_episode(index: int, record: Any, space: spaces.Space | None) -> Episode:
    """From a pair, a dict or an object. Any rewards in `record` are left behind."""
    if isinstance(record, tuple | list) and len(record) == 2:
        fields: Mapping[str, Any] = {"observations": record[0], "actions": record[1]}
    else:
        fields = record if isinstance(record, Mapping) else getattr(record, "__dict__", {})
    if not fields.keys() >= {"observations", "actions"}:
        raise UserError(f"episode {index} must be a pair (observations, actions), or have both")
    with blame(f"episode {index} must hold arrays"):
        actions, observations = np.array(fields["actions"]), fields["observations"]
        if space is None:
            space = space_of(observations, len(np.atleast_1d(actions)) + 1)
        observations = as_arrays(observations, space)
    ends = np.ravel(fields.get("terminations", fields.get("terminated", False)))
    return Episode(str(fields.get("id", index)), observations, actions, bool(ends[-1:].any()))


def _has_rows(values: Observations, rows: int) -> bool:
    if isinstance(values, dict | tuple):
        parts = values.values() if isinstance(values, dict) else values
        return all(_has_rows(part, rows) for part in parts)
    return np.shape(values)[:1] == (rows,)


def space_of(values: Observations, rows: int) -> spaces.Space:
    """Arrays are taken as quantities, not as categories. A tuple is a Tuple's parts if each has
    all `rows`, and otherwise the rows of one array."""
    if isinstance(values, dict):
        return spaces.Dict({key: space_of(part, rows) for key, part in values.items()})
    if isinstance(values, tuple) and _has_rows(values, rows):
        return spaces.Tuple(space_of(part, rows) for part in values)
    return spaces.Box(-np.inf, np.inf, np.shape(values)[1:], np.float64)


def checked_states(episode: Episode, encoder: ObservationEncoder, kind: Actions) -> np.ndarray:
    """Flat, once the whole episode has been checked."""
    actions, space = episode.actions, kind.space
    try:
        if not actions.ndim or not len(actions) or actions.shape[1:] != space.shape:
            raise UserError(f"the actions have shape {actions.shape}, not T × {space.shape}")
        if actions.dtype.kind not in "biuf" or not (np.abs(actions, dtype=float) < LARGEST).all():
            raise UserError(f"an action is no number, or is {NOT_FINITE}")
        if not isinstance(space, spaces.Box) and not all(map(space.contains, actions)):
            raise UserError(f"an action lies outside {space}")
        with blame("the observations do not fit together"):
            states = encoder(episode.observations)
        if len(states) != len(actions) + 1:
            raise UserError(
                f"{len(actions)} actions need {len(actions) + 1} observations, the last "
                f"state included, not {len(states)}"
            )
    except UserError as error:
        raise UserError(f"episode {episode.id}: {error}") from error
    return states
