"""An episode as a NumPy archive, which needs no gp_rl to read. docs/scoring.md has the names."""

import io
import json
from collections.abc import Iterator
from hashlib import blake2b
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote
from zipfile import ZipFile

import numpy as np

from gp_rl.episodes import Episode, Observations, Subject
from gp_rl.errors import UserError, blame

SIDES = "first/", "second/"
LARGEST_FILE = 2**28  # bytes, once it is unpacked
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
    text = {} if episode.text is None else {"text": episode.text}
    return {"actions": episode.actions, "terminated": episode.terminated, **observations, **text}


def to_bytes(subject: Subject) -> bytes:
    """A pair's names begin with first/ and second/."""
    sides = (
        {"": subject} if isinstance(subject, Episode) else dict(zip(SIDES, subject, strict=True))
    )
    arrays = {side + n: x for side, one in sides.items() for n, x in _of_episode(one).items()}
    np.savez(file := io.BytesIO(), allow_pickle=False, **arrays)
    return file.getvalue()


def read_file(path: Path) -> Any:
    """An episode from an archive of the user's, or only its actions if that is all it has."""
    with blame(f"cannot read {path} as an archive with `actions`"):
        with ZipFile(path) as archive:
            if sum(entry.file_size for entry in archive.infolist()) > LARGEST_FILE:
                raise UserError(f"{path} holds more than {LARGEST_FILE >> 20} MB")
        tree = _tree(path.read_bytes())
        return _episode(path.stem, tree) if "observations" in tree else tree["actions"]


def from_bytes(episode_id: str, content: bytes) -> Episode:
    return _episode(episode_id, _tree(content))


def _tree(content: bytes) -> dict[Any, Any]:
    tree: dict[Any, Any] = {}
    with np.load(io.BytesIO(content), allow_pickle=False) as archive:
        for name, array in archive.items():
            *parents, last = name.split("/")
            branch = tree
            for key in parents:
                branch = branch.setdefault(key, {})
            branch[last] = array
    return tree


def _episode(episode_id: str, tree: dict[Any, Any]) -> Episode:
    observations, text = _decoded(tree["observations"]), tree.get("text")
    ended, text = bool(tree.get("terminated", False)), None if text is None else str(text)
    return Episode(episode_id, observations, tree["actions"], ended, text)


def to_json(subject: Subject) -> str:
    """An object with the episode's fields. A pair has one under "first" and one under "second"."""
    fields = vars(subject)
    if not isinstance(subject, Episode):
        fields = {"id": subject.id, "first": vars(subject.first), "second": vars(subject.second)}
    return json.dumps(fields, default=lambda array: array.tolist())


def digest(*parts: Episode | str) -> str:
    """A short name for these texts and for what these episodes did, whatever their ids."""
    found = blake2b(digest_size=6)
    for part in parts:
        arrays = [part] if isinstance(part, str) else _of_episode(part).values()
        for array in map(np.asarray, arrays):
            found.update(array.tobytes())
    return found.hexdigest()


def likeness(episode: Episode) -> str:
    """The same for two episodes that are one design."""
    return episode.text or digest(episode)
