"""Errors that the caller can mend."""

import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib.util import find_spec
from numbers import Integral
from pathlib import Path
from typing import Any, TypeVar

T = TypeVar("T")

LARGEST = 1e100  # squares and their sums must not overflow
NOT_FINITE = f"NaN or infinity, or a number beyond ±{LARGEST:g}"


class UserError(ValueError):
    """Bad input. The message names the cause; the command line prints it and exits with 2.

    Example:
        >>> gp_rl.Trainer("toy", budget=0)
        Traceback (most recent call last):
        gp_rl.errors.UserError: budget must be a whole number of at least 1, not 0
    """


class Caution(UserWarning):
    """A reason not to rely on the figure that was just asked for."""


def look_up(what: str, name: str, table: Mapping[str, T]) -> T:
    if not isinstance(name, str) or name not in table:
        raise UserError(f"unknown {what} {name!r}; choose from {', '.join(table)}")
    return table[name]


def whole_number(what: str, value: Any, minimum: int = 1) -> int:
    if type(value) is int and value >= minimum:
        return value
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < minimum:
        raise UserError(f"{what} must be a whole number of at least {minimum}, not {value!r}")
    return int(value)


def require(package: str, extra: str) -> None:
    if find_spec(package) is None:
        raise UserError(f'{package} is not installed; run: pip install "gp-rl[{extra}]"')


@contextmanager
def blame(context: str) -> Iterator[None]:
    """Turn a failure in the user's own code into a UserError that says where it happened."""
    try:
        yield
    except UserError:
        raise
    except Exception as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        place = f"{Path(frame.filename).name}:{frame.lineno}"
        raise UserError(f"{context}: {type(error).__name__}: {error} ({place})") from error
