"""Names for the user's functions, by which a ledger or a run folder knows them again."""

import sys
from functools import partial
from typing import Any

from gp_rl.rewards.command import Command


def label(source: Any) -> str | None:
    """A name for an environment, a reward or a kernel. Nothing is imported from it."""
    if source is None or isinstance(source, str):
        return source
    if isinstance(source, Command):
        return f"command: {source.text}"
    if isinstance(source, list | tuple):
        return ",".join(map(str, map(label, source))) or None
    if isinstance(source, partial):  # its settings may be all that tells two scorers apart
        bound = (*enumerate(source.args), *sorted(source.keywords.items()))
        plain = (f"{key}={v!r}" for key, v in bound if isinstance(v, int | float | str))
        return f"{label(source.func)}({', '.join(plain)})"
    named = source if hasattr(source, "__qualname__") else type(source)
    return f"{named.__module__}:{named.__qualname__}"


def entry_of(name: str, source: Any) -> dict[str, Any]:
    """For config.json: a label, and under NAME_id the source itself if it is text."""
    return {name: label(source), f"{name}_id": source if isinstance(source, str) else None}


def has_label(source: Any, stored: str | None) -> bool:
    """Whether `source` is what had the label `stored`, as far as can be told without importing."""
    if source is None or stored is None:
        return source is stored
    module, _, name = stored.partition(":")
    new_module, _, new_name = str(label(source)).partition(":")
    # A script's function has the module __main__ in the script, and its file's name elsewhere.
    same = name == new_name and (module == new_module or "__main__" in (module, new_module))
    lambdas = name.endswith("<lambda>") and new_name.endswith("<lambda>")  # cannot be told apart
    if stored == "functools:partial":  # an older folder's label for any partial
        return isinstance(source, partial)
    return same or lambdas or getattr(sys.modules.get(module), name, None) is source


def mismatch(what: str, owner: object, stored: str, source: Any) -> str:
    return (
        f"{owner} used the {what} {stored}, not {label(source)}. If that is the same under another "
        f"name, say so with --moved or moved=True; another {what} needs a run of its own"
    )
