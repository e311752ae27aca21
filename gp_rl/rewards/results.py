"""What counts as the result of scoring an episode. Workers import this, so it needs no torch."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from gp_rl.episodes import Components, Result
from gp_rl.errors import UserError

FAILED_WORDS = ("failed", "fail")


class NoScoreError(UserError):
    """None, NaN or infinity: the usual ways for a scorer to say that it failed."""


def read_result(episode_id: str, steps: int, result: Any) -> Result | None:
    """`result` in float64 arrays, NaN and infinity included. A wrong form is a UserError."""
    if not isinstance(result, Mapping):
        return _read_values(f"episode {episode_id}", steps, result)
    return {
        checked_name(name): _read_values(f"{name!r} of episode {episode_id}", steps, values)
        for name, values in result.items()
    }


def checked_result(episode_id: str, steps: int, result: Any) -> Result:
    """`checked_values`, or a dict of those. A component that is None or NaN is missing."""
    if not isinstance(result, Mapping):
        return checked_values(f"episode {episode_id}", steps, result)
    components = checked_components(episode_id, steps, result)
    if all(values is None for values in components.values()):
        raise NoScoreError(f"episode {episode_id} has no component with a value")
    return components


def checked_components(episode_id: str, steps: int, result: Mapping[str, Any]) -> Components:
    components: Components = dict.fromkeys(map(checked_name, result))
    for name, values in result.items():
        with suppress(NoScoreError):
            components[name] = checked_values(f"{name!r} of episode {episode_id}", steps, values)
    return components


def checked_name(name: Any) -> str:
    if not (isinstance(name, str) and name and name == name.strip() and name.isprintable()):
        raise UserError(f"a component's name must be text with no space at its ends, not {name!r}")
    return name


def totals(result: Result) -> Result:
    """`result` with the rewards of its steps summed to scores."""
    if isinstance(result, dict):
        return {name: v if v is None else np.asarray(v.sum()) for name, v in result.items()}
    return np.asarray(result.sum())


def described(result: Result) -> str:
    if isinstance(result, dict):
        return repr({name: v if v is None else float(v.sum()) for name, v in result.items()})
    return repr(float(result.sum()))


def checked_values(owner: str, steps: int, result: Any) -> np.ndarray:
    """`result` in float64, as a score () or as rewards (steps,); rewards if `steps` is 1."""
    # A fast path, since a combine function's result is checked for every draw of every episode.
    ready = type(result) is np.ndarray and result.dtype == float and result.shape == (steps,)
    if ready and math.isfinite(result.sum()):
        return result.copy()
    if (values := _read_values(owner, steps, result)) is None:
        raise NoScoreError(f"{owner} has the score None")
    if len(bad := np.flatnonzero(~np.isfinite(values))):
        what = f"reward {values[bad[0]]} at step {bad[0]}" if values.ndim else f"score {values}"
        raise NoScoreError(f"{owner} has the {what}")
    return values


def _read_values(owner: str, steps: int, result: Any) -> np.ndarray | None:
    if result is None:
        return None
    wanted = f"{owner} needs one score, or one reward for each of its {steps} steps"
    if np.ma.is_masked(result):
        raise UserError(f"{wanted}, but some are masked")
    try:
        values = np.array(as_floats(result), np.float64)
    except (ArithmeticError, RuntimeError, TypeError, ValueError) as error:
        kind = type(result).__name__
        raise UserError(f"{wanted}, but got a {kind} that is not all numbers") from error
    if values.size not in (1, steps) or max(values.shape, default=1) != values.size:
        got = len(values) if values.ndim == 1 else f"an array of shape {values.shape}"
        raise UserError(f"{wanted}, but got {got}")
    return values.reshape(-1 if values.size == steps else ())


def as_floats(value: Any) -> Any:
    """Numbers of any type, or as a program prints them, as a float, an array or nested lists."""
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        return value
    if hasattr(value, "tolist"):  # also tensors that are on a GPU, or require a gradient
        value = value.tolist()
    elif hasattr(value, "__array__"):
        value = np.asarray(value).tolist()
    if isinstance(value, bytes | bytearray):
        value = value.decode()
    if isinstance(value, str):
        return math.nan if value.strip().casefold() in ("", *FAILED_WORDS) else float(value)
    return list(map(as_floats, value)) if isinstance(value, Sequence) else float(value)
