"""Observation and action spaces as JSON, and what differs between two of them."""

from typing import Any, NamedTuple, Self

import numpy as np
from gymnasium import spaces

from gp_rl.envs.spaces import bounds_of


class Spaces(NamedTuple):
    observation: spaces.Space
    action: spaces.Space

    def to_json(self) -> dict[str, Any]:
        return {role: _to_json(space) for role, space in self._asdict().items()}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        return cls(*(_from_json(stored[role]) for role in cls._fields))

    def change_to(self, other: "Spaces") -> str | None:
        """In words, if a policy for these spaces would misread the others."""
        for role, old, new in zip(self._fields, self, other, strict=True):
            if not _same(old, new):
                return f"its {role} space is {new}, but was {old}"
        return None


def _to_json(space: Any) -> dict[str, Any]:
    if isinstance(space, spaces.Dict):
        return {"type": "Dict", "items": [[key, _to_json(part)] for key, part in space.items()]}
    if isinstance(space, spaces.Tuple):
        return {"type": "Tuple", "parts": list(map(_to_json, space))}
    form = {"shape": list(map(int, space.shape)), "dtype": space.dtype.name}
    if isinstance(space, spaces.Box):
        low, high = (np.where(np.isinf(bound), None, bound) for bound in bounds_of(space))
        return {"type": "Box", **form, "low": _short(low), "high": _short(high)}
    if isinstance(space, spaces.MultiBinary):
        return {"type": "MultiBinary", **form}
    single = isinstance(space, spaces.Discrete)
    choices = {"n": _short(space.n if single else space.nvec), "start": _short(space.start)}
    return {"type": "Discrete" if single else "MultiDiscrete", **form, **choices}


def _short(values: Any) -> Any:
    """One value if all are the same, as for an image's pixels."""
    flat = np.ravel(values).tolist()
    return flat[0] if len(set(flat)) == 1 else np.asarray(values).tolist()


def _from_json(stored: dict[str, Any]) -> spaces.Space:
    kind = stored["type"]
    if kind == "Dict":
        pairs: Any = ((tuple(k) if isinstance(k, list) else k, v) for k, v in stored["items"])
        return spaces.Dict([(key, _from_json(part)) for key, part in pairs])
    if kind == "Tuple":
        return spaces.Tuple(map(_from_json, stored["parts"]))
    shape, dtype = tuple(stored["shape"]), np.dtype(stored["dtype"])
    if kind == "Box":
        low, high = (np.full(shape, stored[end], object) for end in ("low", "high"))
        return _box(low, high, dtype)
    if kind == "MultiBinary":
        return spaces.MultiBinary(shape[0] if len(shape) == 1 else shape)
    counts, start = (np.full(shape, stored[name], dtype) for name in ("n", "start"))
    if kind == "Discrete":
        return spaces.Discrete(int(counts), start=int(start), dtype=dtype.type)
    return spaces.MultiDiscrete(counts, dtype.type, start=start)


def _box(low: np.ndarray, high: np.ndarray, dtype: np.dtype) -> spaces.Box:
    """None is no bound. Gymnasium cannot cast an array with infinity to 64-bit integers."""
    ends = (np.iinfo(dtype).min, np.iinfo(dtype).max) if dtype.kind in "iu" else (-np.inf, np.inf)
    stated = [np.not_equal(bound, np.array(None)) for bound in (low, high)]
    low, high = (np.array(b, dtype) for b in map(np.where, stated, (low, high), ends))
    box = spaces.Box(low, high, dtype=dtype.type)
    box.bounded_below, box.bounded_above = map(np.asarray, stated)
    return box


def _same(old: Any, new: Any) -> bool:
    """The width of the numbers' type does not count, nor the order of a Dict's keys."""
    if isinstance(old, spaces.Dict):
        keys = isinstance(new, spaces.Dict) and set(old) == set(new)
        return keys and all(_same(old[key], new[key]) for key in old)
    if not isinstance(new, type(old)) or old.shape != new.shape:
        return False
    if isinstance(old, spaces.Tuple):
        return len(old) == len(new) and all(map(_same, old, new))
    if isinstance(old, spaces.Box):
        alike = np.isclose(bounds_of(old), bounds_of(new), 1e-6, 0)
        was, now = (np.array([space.low, space.high], float) for space in (old, new))
        alike |= np.isclose(was, now, 1e-6, 0)
        return (old.dtype.kind == "f") == (new.dtype.kind == "f") and bool(alike.all())
    return _to_json(old) | {"dtype": None} == _to_json(new) | {"dtype": None}
