"""An episode as a NumPy archive, which needs no gp_rl to read. docs/scoring.md has the names."""

import io
import json
from collections.abc import Iterator
from typing import Any
from urllib.parse import quote, unquote

import numpy as np

from gp_rl.episodes import Episode, Observations


def _arrays(name: str, observations: Observations) -> Iterator[tuple[str, np.ndarray]]:
    if not isinstance(observations, dict):
        yield name, observations
        return
    for key, part in observations.items():
        text = quote(key, safe=" ") if isinstance(key, str) else f"#{json.dumps(key)}"
        yield from _arrays(f"{name}/{text}", part)


def to_bytes(episode: Episode) -> bytes:
    file, observations = io.BytesIO(), dict(_arrays("observations", episode.observations))
    arrays: dict[str, Any] = {
        "actions": episode.actions,
        "terminated": episode.terminated,
        **observations,
    }
    np.savez(file, allow_pickle=False, **arrays)
    return file.getvalue()


def from_bytes(episode_id: str, content: bytes) -> Episode:
    tree: dict[Any, Any] = {}
    with np.load(io.BytesIO(content), allow_pickle=False) as archive:
        for name, array in archive.items():
            keys = (json.loads(k[1:]) if k.startswith("#") else unquote(k) for k in name.split("/"))
            *parents, last = keys
            branch = tree
            for key in parents:
                branch = branch.setdefault(key, {})
            branch[last] = array
    return Episode(episode_id, tree["observations"], tree["actions"], bool(tree["terminated"]))
