"""A run folder may come from someone else, so nothing is ever imported from inside one."""

import os
import sys
from collections.abc import Sequence
from functools import cache
from importlib.machinery import ModuleSpec, PathFinder, all_suffixes
from pathlib import Path
from typing import Any

from gp_rl.errors import UserError

_folders: set[Path] = set()


def forbid_imports_from(folder: Path) -> None:
    """The ban lasts until the process ends, since libraries import lazily."""
    _folders.add(folder.resolve())
    if _Guard not in sys.meta_path:
        sys.meta_path.insert(sys.meta_path.index(PathFinder), _Guard)


def check_working_directory() -> None:
    """Refuse to start workers in a run folder: Python imports from there before our guard runs."""
    here = Path.cwd()
    if _inside(here) and any(path.name.endswith(tuple(all_suffixes())) for path in here.rglob("*")):
        raise UserError(
            f"workers could import the Python files in {here}, which is in a run folder; "
            "go on from a directory outside it"
        )


def _inside(path: str | Path | None) -> bool:
    if path is None:
        return False
    # Each step of the path, since a link may lead into the folder, or out of it again.
    real = (whole := Path(path).absolute()).resolve()
    return not _folders.isdisjoint((real, *real.parents, *_real_steps(whole.parent)))


@cache  # torch alone imports a thousand modules from a few folders
def _real_steps(folder: Path) -> list[Path]:
    return [Path(os.path.realpath(step)) for step in (folder, *folder.parents)]


class _Guard:
    """An import hook that acts only where Python would find the module in a run folder."""

    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None, target: Any = None) -> ModuleSpec | None:
        found = PathFinder.find_spec(name, path, target)
        if found is None or not _inside(found.origin):
            return None
        outside = [entry for entry in (sys.path if path is None else path) if not _inside(entry)]
        if (other := PathFinder.find_spec(name, outside, target)) and not _inside(other.origin):
            return other
        raise ModuleNotFoundError(
            f"{found.origin} is in a run folder, from which nothing is imported; "
            "if you trust it, copy it out of the folder",
            name=name,
        )
