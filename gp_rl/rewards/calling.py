"""Calling the user's reward function."""

from collections.abc import Callable
from typing import Any

from gp_rl.episodes import Episode
from gp_rl.errors import blame

RewardFunction = Callable[[Episode], Any]


def call_reward(reward: RewardFunction, episode: Episode) -> Any:
    with blame(f"the reward function failed on episode {episode.id}"):
        return reward(episode)
