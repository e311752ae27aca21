"""Finding and calling the user's reward function."""

from collections.abc import Callable
from pkgutil import resolve_name
from typing import Any

from gp_rl.episodes import Episode
from gp_rl.errors import UserError, blame

RewardFunction = Callable[[Episode], Any]


def import_reward(name: str) -> RewardFunction:
    """The function named MODULE:FUNCTION."""
    if ":" not in name:
        raise UserError(f"the reward must be named as MODULE:FUNCTION, not {name!r}")
    with blame(f"cannot import the reward {name!r}"):
        function = resolve_name(name)
    if not callable(function):
        raise UserError(f"the reward {name!r} is a {type(function).__name__}, not a function")
    return function


def call_reward(reward: RewardFunction, episode: Episode) -> Any:
    with blame(f"the reward function failed on episode {episode.id}"):
        return reward(episode)
