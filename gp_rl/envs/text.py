"""Episodes as text that people read and type.

An environment may have `to_text(episode) -> str`, and `from_text(text) -> actions` to read it back.
Neither may depend on the state that the environment is in.
"""

import re
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np

from gp_rl.episodes import Episode
from gp_rl.errors import UserError, blame

LONGEST = 32_767  # characters: what a spreadsheet's cell holds


def method_of(env: Any, name: str) -> Callable[..., Any] | None:
    """Also from inside wrappers, but not past one that changes the actions."""
    while not hasattr(env, name):
        if not isinstance(env, gym.Wrapper) or isinstance(env, gym.ActionWrapper):
            return None
        env = env.env
    return getattr(env, name)


def text_of(env: gym.Env, episode: Episode) -> str | None:
    """How the episode reads, or None if the environment does not say."""
    if not (to_text := method_of(env, "to_text")):
        return None
    with blame("the environment's to_text failed"):
        text = to_text(episode)
    if not (isinstance(text, str) and text.strip() and len(text) <= LONGEST):
        raise UserError(f"to_text must return 1 to {LONGEST:,} characters, not {text!r:.80}")
    return text


def actions_in(env: gym.Env, text: str) -> Any:
    """Without a `from_text`, the text is the actions' numbers."""
    if from_text := method_of(env, "from_text"):
        with blame(f"the environment cannot read {text!r:.80}"):
            return from_text(text)
    if method_of(env, "to_text"):
        raise UserError("the environment has to_text, but no from_text to read a design back")
    return numbers_in(text)


def numbers_in(text: str) -> np.ndarray:
    """Flat. Commas stand between numbers, unless semicolons do: then they are decimal marks."""
    plain = text.replace("−", "-").replace(",", "." if ";" in text else " ")
    try:
        return np.array(re.findall(r"[^\s;()\[\]]+", plain), float)
    except ValueError as error:
        raise UserError(f"{text!r:.80} is no list of numbers: {error}") from error


def numbers_as_text(actions: np.ndarray) -> str:
    """In brackets, so that a spreadsheet takes a leading minus for no formula."""
    parts = (numbers_as_text(x) if x.size > 1 else f"{x.item():.6g}" for x in actions)
    return f"[{', '.join(parts)}]"
