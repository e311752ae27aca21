"""The user's functions, given as objects or by name."""

from collections.abc import Callable
from pkgutil import resolve_name
from typing import Any

from gp_rl.errors import UserError, blame


def function_of(what: str, source: Any) -> Callable[..., Any]:
    """`source`, or the function that it names as MODULE:FUNCTION."""
    function = source
    if isinstance(source, str):
        if ":" not in source:
            raise UserError(f"the {what} must be named as MODULE:FUNCTION, not {source!r}")
        with blame(f"cannot import the {what} {source!r}"):
            function = resolve_name(source)
    if not callable(function):
        raise UserError(f"the {what} {source!r} is a {type(function).__name__}, not a function")
    return function
