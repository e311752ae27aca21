"""Settings as checked dataclass fields. The flags come from them, so no torch is imported."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, fields
from difflib import get_close_matches
from numbers import Real
from pkgutil import resolve_name
from typing import Any

from gp_rl.errors import UserError, blame, whole_number


@dataclass(frozen=True)
class Kind:
    """How a setting is read from a flag, and how a value is checked and made plain."""

    parse: Callable[[str], Any]
    check: Callable[[str, Any], Any]


def _number(wanted: str, allowed: Callable[[float], bool]) -> Kind:
    def check(name: str, value: Any) -> float:
        if not (isinstance(value, Real) and math.isfinite(value) and allowed(float(value))):
            raise UserError(f"{name} must be {wanted}, not {value!r}")
        return float(value)

    return Kind(float, check)


def _of_type(kind: type) -> Kind:
    def check(name: str, value: Any) -> Any:
        if not isinstance(value, kind):
            raise UserError(f"{name} must be a {kind.__name__}, not {value!r}")
        return value

    return Kind(kind, check)


def optional(kind: Kind) -> Kind:
    return Kind(kind.parse, lambda name, value: None if value is None else kind.check(name, value))


def _check_widths(name: str, value: Any) -> tuple[int, ...]:
    if not isinstance(value, list | tuple):
        raise UserError(f"{name} must be a list of layer widths, not {value!r}")
    return tuple(whole_number(name, width) for width in value)


def widths(text: str) -> list[int]:
    return [int(width) for width in text.split(",") if width]


NAME, SWITCH = _of_type(str), _of_type(bool)
COUNT = Kind(int, whole_number)
WHOLE = Kind(int, lambda name, value: whole_number(name, value, minimum=0))
OPTIONAL_NAME, OPTIONAL_SWITCH, OPTIONAL = map(optional, (NAME, SWITCH, COUNT))
WIDTHS = Kind(widths, _check_widths)
REAL = _number("a finite number", lambda x: True)
POSITIVE = _number("above 0", lambda x: x > 0)
NON_NEGATIVE = _number("0 or more", lambda x: x >= 0)
FRACTION = _number("between 0 and 1", lambda x: 0 <= x <= 1)
DISCOUNT = _number("at least 0 and below 1", lambda x: 0 <= x < 1)


def setting(default: Any, kind: Kind, help: str) -> Any:
    return field(default=default, metadata={"kind": kind, "help": help})


class Checked:
    def __post_init__(self: Any) -> None:
        for entry in fields(self):
            value = entry.metadata["kind"].check(entry.name, getattr(self, entry.name))
            object.__setattr__(self, entry.name, value)


def nearest(name: str, known: Iterable[str]) -> str:
    """The end of a message about a name that is not known."""
    matches = get_close_matches(name.casefold(), list(known), 1, cutoff=0)
    return "".join(f" (the nearest is {match!r})" for match in matches)


def refuse_unknown(settings: dict[str, Any], groups: tuple[Any, ...], command: str) -> None:
    known = {entry.name for group in groups for entry in fields(group)}
    if unknown := sorted(settings.keys() - known):
        name = f"{unknown[0]!r}{nearest(unknown[0], known)}"
        raise UserError(f"unknown setting {name}; `gp-rl {command} --help` lists them")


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
