"""What a run is given as Python objects or by name, and how much of that its folder keeps."""

from pathlib import Path
from typing import Any

from gp_rl.rewards.combining import weights_in
from gp_rl.runs.folder import label

NAMES = ("reward", "kernel", "combine", "acquisition")


def entry(name: str, source: Any) -> dict[str, Any]:
    """For config.json: a label, and under NAME_id the source itself if it is text or weights."""
    if name == "combine" and (weights := weights_in(source)):
        return {name: ",".join(f"{n}={w:g}" for n, w in weights.items()), "combine_id": weights}
    return {name: label(source), f"{name}_id": source if isinstance(source, str) else None}


def recover(config: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
    """What was given again, or else stored. Nothing is imported."""
    return {
        name: config.get(f"{name}_id") if given[name] is None else given[name] for name in NAMES
    }


def refusals(config: dict[str, Any], sources: dict[str, Any], run: Path) -> dict[str, str]:
    """For each source that keeps a loaded run from training, why."""
    found = {}
    for name, source in sources.items():
        if config.get(name) and source is None:
            found[name] = f"{run} used the {name} {config[name]}; pass it to `load`, or as --{name}"
        elif source is not None and not config.get(name) and name != "combine":
            found[name] = f"{run} was trained without a {name} of yours; pass none"
    return found
