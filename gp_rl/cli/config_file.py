"""`--config FILE`: a command's settings as TOML, with its flags on top."""

import math
import tomllib
from contextlib import suppress
from dataclasses import fields
from pathlib import Path
from typing import Any

from gp_rl.errors import UserError
from gp_rl.rewards.limits import checked_limits
from gp_rl.rewards.tables import decodings
from gp_rl.settings import nearest

LARGEST = 2**20  # bytes
FLAGS = {"iterations": "planned_iterations", "limit": "limits", "env_option": "env_options"}
PATHS = "out", "payments_from", "add"
FORMS: dict[str, tuple[Any, str]] = {  # of what is not text, and is not checked as a setting
    "combine": (str | dict, "text, or a table of weights"),
    "terms": (str | list, "text, or a list"),
    "env_options": (dict, "a table"),
    "rollouts": (int, "a whole number"),
}
SCORERS = "reward", "command"


def with_file(flags: dict[str, Any], groups: tuple[Any, ...]) -> dict[str, Any]:
    """`flags` are None where they were not given, but for the settings in `groups`."""
    given = {name: value for name, value in flags.items() if value is not None}
    if "env_options" in given:
        given["env_options"] = dict(map(_option, given["env_options"]))
    if not (path := given.pop("config", None)):
        return given
    settings = {entry.name: entry for group in groups for entry in fields(group)}
    try:
        stored = _checked(_read(path), flags.keys() - settings.keys() - {"config"}, settings)
    except UserError as error:
        raise UserError(f"{path}: {error}") from error
    if given.keys() & SCORERS:
        stored = {name: value for name, value in stored.items() if name not in SCORERS}
    if "limits" in given:
        given["limits"] = checked_limits("limits", given["limits"])
    tables = {
        n: (stored[n] or {}) | given[n]
        for n in ("limits", "env_options")
        if n in given.keys() & stored.keys()
    }
    return stored | given | tables


def _option(text: str) -> tuple[str, Any]:
    name, equals, value = text.partition("=")
    if not equals:
        raise UserError(f"--env-option takes NAME=VALUE, not {text!r}")
    with suppress(tomllib.TOMLDecodeError):
        return name.strip(), tomllib.loads(f"value = {value}")["value"]
    return name.strip(), value


def _read(path: Path) -> dict[str, Any]:
    with path.open("rb") as file:
        if len(content := file.read(LARGEST + 1)) > LARGEST:
            raise UserError(
                f"it holds more than the {LARGEST >> 20} MB that a config file may have"
            )
    text = next(decodings(content), "")
    try:
        return tomllib.loads("\n".join(text.splitlines()))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise UserError(
            f"{error}. It must be TOML: name = value, with text in straight quotes, and in single "
            "ones if it has a backslash"
        ) from error


def _checked(table: dict[str, Any], others: set[str], settings: dict[str, Any]) -> dict[str, Any]:
    known, found = {*others, *settings}, {}
    for key, value in table.items():
        name = FLAGS.get(plain := key.replace("-", "_"), plain)
        if name not in known:
            spellings = known | {flag for flag, meant in FLAGS.items() if meant in known}
            inside = isinstance(value, dict) and value.keys() & spellings
            hint = (
                "; settings stand at the top, in no [table]"
                if inside
                else nearest(plain, spellings)
            )
            raise UserError(f"unknown key {key!r}{hint}")
        if name in found:
            raise UserError(f"{name} is given twice")
        if name in settings:
            found[name] = settings[name].metadata["kind"].check(key, _open_ends(value))
            continue
        form, wanted = FORMS.get(name, (str, "text in quotes"))
        if not isinstance(value, form):
            raise UserError(f"{key} must be {wanted}, not {value!r}")
        found[name] = Path(value).expanduser() if name in PATHS else value
    _check_placement(table, known | FLAGS.keys())
    if isinstance(found.get("terms"), list):
        found["terms"] = ",".join(map(str, found["terms"]))
    return found


def _open_ends(value: Any) -> Any:
    """TOML has no None, so a limit's open end is written as inf."""
    if not isinstance(value, dict):
        return value
    return {
        name: [None if end in (math.inf, -math.inf) else end for end in ends]
        if isinstance(ends, list)
        else ends
        for name, ends in value.items()
    }


def _check_placement(table: dict[str, Any], known: set[str]) -> None:
    """A line below `[combine]` belongs to it, so `budget` there would be a weight, and no cap."""
    weights = table.get("combine")
    for name in sorted(known & weights.keys()) if isinstance(weights, dict) else ():
        raise UserError(
            f"{name} stands below [combine], which makes it a weight; move it up or, if it is a "
            f'component, write combine = "{name}=WEIGHT,..."'
        )
