"""One call of the user's reward function, and its outcome in a form that any process can take."""

import signal
import traceback
from collections.abc import Callable, Iterator, Mapping
from dataclasses import fields, is_dataclass
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from gp_rl.episodes import SCORE, Result, Subject, episodes_in
from gp_rl.errors import UserError, blame
from gp_rl.rewards.results import read_result
from gp_rl.rewards.verdicts import in_words

RewardFunction = Callable[..., Any]  # of an episode, or of the two that it compares

MOST_VALUES = 100_000  # a larger array is abridged in the ledger's text
DEPTH = 6  # levels of nested values in that text
QUOTED = 300  # characters in a message


class Answer(NamedTuple):
    """Text and arrays alone, since what a function returns or raises may not survive pickling."""

    text: str | None = None  # what it returned; None if it did not return
    result: Result | None = None  # the same as numbers, which may be NaN
    failure: str | None = None  # why it did not return
    mistake: str | None = None  # why `text` is no result

    @property
    def quoted(self) -> str:
        text = str(self.text)
        return text if len(text) <= QUOTED else f"{text[: QUOTED - 50]} ... {text[-50:]}"


def failure_of(episode: Subject) -> str:
    return f"the reward function failed on episode {episode.id}"


def call_reward(reward: RewardFunction, episode: Subject, kind: str = SCORE) -> Answer:
    try:
        with blame(failure_of(episode)):
            value = reward(*episodes_in(episode))
            if isinstance(value, Iterator):
                value = list(islice(value, max(MOST_VALUES, len(episode) + 1)))
    except UserError as error:
        return Answer(failure=str(error))
    except SystemExit as error:  # as from a solver's `main`
        if _from_signal_handler(error):
            raise
        return Answer(failure=f"{failure_of(episode)}: it called sys.exit({error.code!r})")
    text = _written(value, DEPTH)
    try:
        with blame(f"cannot read the result of episode {episode.id}"):
            if kind != SCORE and isinstance(value, str):
                value = value if (meant := in_words(kind, value)) is None else meant
            return Answer(text, read_result(episode.id, len(episode), value))
    except UserError as error:
        return Answer(text, mistake=str(error))


def _from_signal_handler(error: BaseException) -> bool:
    """Whether a signal handler raised it: a request to quit, not a failure of the scorer."""
    handlers = (signal.getsignal(number) for number in signal.valid_signals())
    codes = {getattr(handler, "__code__", None) for handler in handlers}
    return any(frame.f_code in codes for frame, _ in traceback.walk_tb(error.__traceback__))


def _written(value: Any, depth: int) -> str:
    """Like `repr`, which would round arrays and tensors, and hide a plain object's attributes."""
    try:
        if hasattr(value, "tolist") and np.prod(getattr(value, "shape", 1)) <= MOST_VALUES:
            value = value.tolist()
        if depth and isinstance(value, list | tuple):
            items = ", ".join(_written(item, depth - 1) for item in value)
            return f"[{items}]" if isinstance(value, list) else f"({items})"
        if depth and isinstance(value, Mapping):
            items = ", ".join(f"{key!r}: {_written(v, depth - 1)}" for key, v in value.items())
            return f"{{{items}}}"
        if depth and (attributes := _attributes(value)):
            return f"{type(value).__name__}({_written(attributes, depth)})"
        return repr(value)
    except Exception:  # a broken `__repr__` must not lose the rest of the value
        return object.__repr__(value)


def _attributes(value: Any) -> dict[str, Any]:
    if is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in fields(value)}
    return getattr(value, "__dict__", {}) if type(value).__repr__ is object.__repr__ else {}
