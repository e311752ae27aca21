"""Limits on the totals of components, as a dict or as text. The flags need this, so no torch."""

import re
from collections.abc import Mapping
from typing import Any

from gp_rl.errors import UserError, blame
from gp_rl.settings import REAL

Limits = dict[str, tuple[float | None, float | None]]  # by component, the lower and the upper
FORMS = "NAME<=HIGH, NAME>=LOW or LOW<=NAME<=HIGH"


def checked_limits(setting: str, given: Any) -> Limits | None:
    """From a dict of pairs, or from one or more texts."""
    if not isinstance(given, Mapping | str | list | tuple | None):
        raise UserError(f"{setting} must be a dict from a component to (low, high), not {given!r}")
    texts = [given] if isinstance(given, str) else given or []
    limits: Limits = {}
    for name, ends in given.items() if isinstance(given, Mapping) else map(_parsed, texts):
        if not (isinstance(name, str) and isinstance(ends, list | tuple) and len(ends) == 2):
            raise UserError(f"the limit of {name!r} must be (low, high), with None for an open end")
        low, high = (
            _either(name, new, old)
            for new, old in zip(ends, limits.get(name, (None, None)), strict=True)
        )
        if low is high is None or (low is not None and high is not None and low >= high):
            raise UserError(f"the limit of {name!r} needs an end, and its low below its high")
        limits[name] = low, high
    return limits or None


def _either(name: str, new: Any, old: float | None) -> float | None:
    if new is not None and old is not None:
        raise UserError(f"{name!r} has two limits on one side")
    return old if new is None else REAL.check(f"the limit of {name!r}", new)


def _parsed(text: Any) -> tuple[str, tuple[float | None, float | None]]:
    with blame(f"cannot read the limit {text!r} as {FORMS}"):
        match [part.strip() for part in re.split("([<>])=?", text)]:
            case [name, "<", high]:
                return name, (None, float(high))
            case [name, ">", low]:
                return name, (float(low), None)
            case [low, "<", name, "<", high]:
                return name, (float(low), float(high))
    raise UserError(f"cannot read the limit {text!r} as {FORMS}; in a shell, put it in quotes")
