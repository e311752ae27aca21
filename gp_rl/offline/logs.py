"""Logged episodes and their spaces, from arrays or a Minari data set."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from gymnasium import spaces

from gp_rl.episodes import Episode, Observations
from gp_rl.errors import UserError
from gp_rl.reward_model.inputs import as_episode


def read_log(data: Iterable[Any]) -> list[Episode]:
    if isinstance(data, str) or not isinstance(data, Iterable):
        raise UserError("give a list of episodes, or a data set from minari.load_dataset")
    episodes = [as_episode(index, record) for index, record in enumerate(data)]
    if not episodes:
        raise UserError("there must be at least one episode")
    if len({episode.id for episode in episodes}) < len(episodes):
        raise UserError("two episodes have the same id")
    return episodes


def space_for(given: spaces.Space | None, data: Any, name: str, values: Observations) -> Any:
    """Without one, all arrays are taken as quantities, not as categories."""
    found = getattr(data, name, None) if given is None else given
    return _space_of(values) if found is None else found


def _space_of(values: Observations) -> spaces.Space:
    if isinstance(values, dict):
        return spaces.Dict({key: _space_of(part) for key, part in values.items()})
    return spaces.Box(-np.inf, np.inf, values.shape[1:], np.float64)
