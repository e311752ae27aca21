"""What counts as a pass or fail, a rating or a comparison, as a value and as a word."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from gp_rl.episodes import COMPARISON, PASS, RATING
from gp_rl.errors import UserError
from gp_rl.rewards.results import checked_values

CANNOT_TELL = "cannot tell"
NO_VERDICT = (CANNOT_TELL, "can't tell", "can’t tell", "skip", "?")
WORDS: dict[str, dict[str, float]] = {
    PASS: dict.fromkeys(("pass", "passed", "yes", "true"), 1.0)
    | dict.fromkeys(("fail", "no", "false"), 0.0),
    RATING: {},
    COMPARISON: dict.fromkeys(("first", "left"), 1.0)
    | dict.fromkeys(("second", "right"), 0.0)
    | dict.fromkeys(("level", "tie", "equal"), 0.5),
}
WANTED = {
    PASS: "a pass or a fail: 1 or 0",
    RATING: "a rating: a whole number",
    COMPARISON: "a comparison: 1 if the first is better, 0 if the second, or 0.5 if they are level",
}
LONGEST_NAME = 100


def in_words(kind: str, text: str) -> float | None:
    """The value of a word, which is NaN for no verdict. None if it is no such word."""
    word = " ".join(text.casefold().split())
    if kind == PASS and word == "failed":
        raise UserError(f"write 'fail' if the episode failed, or {CANNOT_TELL!r} if the test did")
    return np.nan if word in NO_VERDICT else WORDS[kind].get(word)


def checked_verdict(name: str, kind: str, result: Any) -> np.ndarray:
    if isinstance(result, str) and (value := in_words(kind, result)) is not None:
        result = value
    if isinstance(result, Mapping):
        raise UserError(f"{name} needs {WANTED[kind]}, not components")
    try:
        number = float(checked_values(f"episode {name}", 1, result)[0])
    except UserError as error:
        if type(error) is UserError:  # else it is None or NaN, which is no verdict
            raise UserError(f"{name} needs {WANTED[kind]}, not {result!r:.80}") from error
        raise
    if not (number.is_integer() if kind == RATING else number in WORDS[kind].values()):
        raise UserError(f"{name} needs {WANTED[kind]}, not {number:g}")
    return np.array(number)


def checked_rater(name: Any) -> str:
    if not (isinstance(name, str) and 0 < len(name.strip()) <= LONGEST_NAME and name.isprintable()):
        raise UserError(
            f"a rater's name is text of 1 to {LONGEST_NAME} characters, not {name!r:.80}"
        )
    return name.strip()
