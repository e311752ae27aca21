"""An episode as a NumPy archive, which needs no gp_rl to read. docs/scoring.md has the names."""

import io
import json
from collections.abc import Iterator
from typing import Any
from urllib.parse import quote, unquote

import numpy as np

from gp_rl.episodes import Episode, Observations, Subject

SIDES = "first/", "second/"
PLACE = "@"  # before a position in a tuple; in a dict's key it is escaped


def _arrays(name: str, observations: Observations) -> Iterator[tuple[str, np.ndarray]]:
    if isinstance(observations, dict):
        for key, part in observations.items():
            text = quote(key, safe=" ") if isinstance(key, str) else f"#{json.dumps(key)}"
            yield from _arrays(f"{name}/{text}", part)
    elif isinstance(observations, tuple):
        for index, part in enumerate(observations):
            yield from _arrays(f"{name}/{PLACE}{index}", part)
    else:
        yield name, observations


def _decoded(node: Any) -> Observations:
    """From nested dicts with the parts of the archive's names as keys."""
    if not isinstance(node, dict):
        return node
    if all(text.startswith(PLACE) for text in node):
        length = max(int(text[1:]) for text in node) + 1
        return tuple(_decoded(node.get(f"{PLACE}{index}", ())) for index in range(length))
    keys = (json.loads(text[1:]) if text.startswith("#") else unquote(text) for text in node)
    return dict(zip(keys, map(_decoded, node.values()), strict=True))


def _of_episode(episode: Episode) -> dict[str, Any]:
    observations = dict(_arrays("observations", episode.observations))
    return {"actions": episode.actions, "terminated": episode.terminated, **observations}


def to_bytes(subject: Subject) -> bytes:
    """A pair's names begin with first/ and second/."""
    sides = (
        {"": subject} if isinstance(subject, Episode) else dict(zip(SIDES, subject, strict=True))
    )
    arrays = {side + n: x for side, one in sides.items() for n, x in _of_episode(one).items()}
    np.savez(file := io.BytesIO(), allow_pickle=False, **arrays)
    return file.getvalue()


def from_bytes(episode_id: str, content: bytes) -> Episode:
    tree: dict[Any, Any] = {}
    with np.load(io.BytesIO(content), allow_pickle=False) as archive:
        for name, array in archive.items():
            *parents, last = name.split("/")
            branch = tree
            for key in parents:
                branch = branch.setdefault(key, {})
            branch[last] = array
    observations = _decoded(tree["observations"])
    return Episode(episode_id, observations, tree["actions"], bool(tree["terminated"]))
