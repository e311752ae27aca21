"""Whole episodes from a stream of transitions, as a scorer sees them."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from gp_rl.envs.spaces import as_arrays
from gp_rl.envs.stored_spaces import Spaces
from gp_rl.episodes import Episode, Observations, map_observations, take
from gp_rl.rewards.episode_files import from_bytes, to_bytes

KEPT = 24  # episodes that may yet be asked for

Narrator = Callable[[Episode], str | None]


class Recorded(NamedTuple):
    number: int
    episode: Episode
    own_rewards: np.ndarray  # (T,): the environment's where they play the costly ones, or zeros


class Recorder:
    """Keeps the latest episodes: two at least, and beyond that no more than `steps` in all."""

    def __init__(self, spaces: Spaces, steps: int) -> None:
        self._spaces, self._most_steps = spaces, steps
        self.latest: list[Recorded] = []
        self._observations: list[Observations] = []
        self._actions: list[np.ndarray] = []
        self._rewards: list[float] = []

    def begin(self, observation: Observations) -> None:
        """An episode that was left unfinished is dropped."""
        self._observations = [as_arrays(observation, self._spaces.observation)]
        self._actions, self._rewards = [], []

    def add(self, action: Any, own_reward: float, following: Observations) -> None:
        self._observations.append(as_arrays(following, self._spaces.observation))
        self._actions.append(np.array(action))
        self._rewards.append(own_reward)

    def end(self, number: int, name: str, terminated: bool, narrate: Narrator) -> Recorded:
        recorded = self._so_far(number, name, terminated)
        episode = replace(recorded.episode, text=narrate(recorded.episode))
        self.latest = [*self.latest[1 - KEPT :], recorded._replace(episode=episode)]
        while self.latest[2:] and sum(len(one.episode) for one in self.latest) > self._most_steps:
            del self.latest[0]
        self._actions = []
        return self.latest[-1]

    def _so_far(self, number: int, name: str, terminated: bool) -> Recorded:
        observations = map_observations(lambda *rows: np.stack(rows), *self._observations)
        episode = Episode(name, observations, np.stack(self._actions), terminated)
        return Recorded(number, episode, np.array(self._rewards))

    def state(self) -> dict[str, Any]:
        unfinished = _packed(self._so_far(0, "", False)) if self._actions else None
        return {"latest": list(map(_packed, self.latest)), "unfinished": unfinished}

    def restore(self, state: dict[str, Any]) -> None:
        self.latest = [_unpacked(*one) for one in state["latest"]]
        if state["unfinished"]:
            _, episode, rewards = _unpacked(*state["unfinished"])
            rows = map(np.array, range(len(episode) + 1))
            self._observations = [take(episode.observations, row) for row in rows]
            self._actions, self._rewards = list(episode.actions), rewards.tolist()


def _packed(one: Recorded) -> tuple[int, str, np.ndarray, np.ndarray]:
    archive = np.frombuffer(to_bytes(one.episode), np.uint8)
    return one.number, one.episode.id, archive, one.own_rewards


def _unpacked(number: int, name: str, archive: np.ndarray, rewards: np.ndarray) -> Recorded:
    return Recorded(number, from_bytes(name, archive.tobytes()), rewards)
