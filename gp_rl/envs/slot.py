"""A run's environment: made when it is needed, and held to the spaces that the run has."""

from collections.abc import Callable, Iterator
from contextlib import closing
from copy import deepcopy
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar

import gymnasium as gym
import numpy as np
from gymnasium import wrappers
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv

from gp_rl.envs.making import make_simulator
from gp_rl.envs.stored_spaces import Spaces
from gp_rl.errors import UserError

Made = TypeVar("Made")  # an Env or a simulator


class StoredEnv(NamedTuple):
    """What a run folder has of its environment, and what the user gave in its place."""

    run: Path
    config: dict[str, Any]
    given: Any = None

    @property
    def source(self) -> Any:
        return self.config.get("env_id") if self.given is None else self.given


class EnvSlot(Generic[Made]):
    """A folder with `spaces` acts and exports without its environment. An older one needs it."""

    def __init__(self, env: Any, make: Callable[[Any], Made]) -> None:
        self._make, self._stored = make, env if isinstance(env, StoredEnv) else None
        self.source = self._stored.source if self._stored else env
        if not self._stored:
            self.spaces = _spaces_of(self._made)
        elif "spaces" not in env.config:
            self.spaces = _as_older_folders_had(_spaces_of(self._made))
        else:
            try:
                self.spaces = Spaces.from_json(env.config["spaces"])
            except (AssertionError, LookupError, OverflowError, TypeError, ValueError) as error:
                raise UserError(f"the spaces in {env.run} are damaged: {error!r}") from error
            if env.given is not None:
                self._check_spaces()

    @cached_property
    def _made(self) -> Made:
        if self._stored and self.source is None:
            raise UserError(
                f"{self._stored.run} did not make its environment from an id; pass it as env"
            )
        return self._make(self.source)

    def _check_spaces(self) -> None:
        if self._stored and (change := self.spaces.change_to(_spaces_of(self._made))):
            raise UserError(f"the environment does not fit {self._stored.run}: {change}")

    @cached_property
    def env(self) -> Made:
        self.check(own_reward=False)
        return self._made

    def check(self, own_reward: bool) -> None:
        """That it is fit to be run and, with `own_reward`, that its reward is fit to be used."""
        self._check_spaces()
        if _adapts(self._made, "obs_rms"):
            raise UserError(
                "NormalizeObservation changes its statistics as it runs, and they are not saved, "
                "so one state would look different in each episode, to the scorer and to a loaded "
                "policy. Leave it out: gp_rl standardises observations itself, and saves that"
            )
        if own_reward and _adapts(self._made, "return_rms"):
            raise UserError(
                "NormalizeReward changes its scale as it runs, so one episode would not keep one "
                "return. Leave it out: gp_rl scales rewards itself"
            )

    def close(self) -> None:
        if "_made" in vars(self):
            self._made.close()  # type: ignore[attr-defined]


def stored_spaces(run: Path, config: dict[str, Any], env: Any = None) -> Spaces:
    with closing(EnvSlot(StoredEnv(run, config, env), partial(make_simulator, width=1))) as slot:
        return slot.spaces


def _spaces_of(made: Any) -> Spaces:
    return Spaces(made.observation_space, made.action_space)


def _as_older_folders_had(spaces: Spaces) -> Spaces:
    """Their policies took the limit of an integer type for a bound, also where it was infinite."""
    action = deepcopy(spaces.action)
    if isinstance(action, gym.spaces.Box) and action.dtype.kind in "iu":
        action.bounded_below = action.bounded_above = np.ones(action.shape, bool)
        if action.dtype.itemsize >= 4:  # just short of the limit, which now stands for infinity
            most = (limit := np.iinfo(action.dtype.name).max) - max(2, limit >> 40)
            action.high = action.high.clip(max=most)
            action.low = action.low.clip(min=-most if action.dtype.kind == "i" else 0)
    return spaces._replace(action=action)


NORMALISERS = (
    wrappers.NormalizeObservation,
    wrappers.NormalizeReward,
    wrappers.vector.NormalizeObservation,
    wrappers.vector.NormalizeReward,
)


def _adapts(made: Any, statistics: str) -> bool:
    """Whether a normalising wrapper keeps updating these statistics. Frozen ones are fine."""
    for layer in _layers(made):
        if isinstance(layer, NORMALISERS):
            if hasattr(layer, statistics) and layer.update_running_mean:
                return True
        elif isinstance(layer, SyncVectorEnv | AsyncVectorEnv):
            wrapped = any(layer.call("has_wrapper_attr", statistics))
            return wrapped and any(layer.get_attr("update_running_mean"))
    return False


def _layers(env: Any) -> Iterator[Any]:
    """A simulator or a wrapper, and all that is inside it."""
    while env is not None:
        yield env
        env = None if env is getattr(env, "unwrapped", None) else getattr(env, "env", None)
