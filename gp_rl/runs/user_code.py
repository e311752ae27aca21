"""What a run is given as Python objects or by name, and how much of that its folder keeps."""

from pathlib import Path
from typing import Any

from gp_rl.rewards.combining import weights_in
from gp_rl.rewards.labels import entry_of, has_label, mismatch

NAMES = ("reward", "kernel", "combine", "acquisition")
OTHER_REWARD = "other reward"  # a refusal that holds only once there are scores to mix up


def entry(name: str, source: Any) -> dict[str, Any]:
    """For config.json: a label, and under NAME_id the source itself if it is text or weights."""
    if name == "combine" and (weights := weights_in(source)):
        return {name: ",".join(f"{n}={w:g}" for n, w in weights.items()), "combine_id": weights}
    return entry_of(name, source)


def recover(config: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
    """What was given again, or else stored. Nothing is imported."""
    return {
        name: config.get(f"{name}_id") if given[name] is None else given[name] for name in NAMES
    }


def changes(config: dict[str, Any], sources: dict[str, Any]) -> dict[str, Any]:
    """The entries that the config needs for `sources`. A stored name outlasts its own function."""
    found: dict[str, Any] = {}
    for name, source in sources.items():
        new = entry(name, source)
        by_text = new[f"{name}_id"] is not None
        same = has_label(source, config.get(name))
        if new[f"{name}_id"] != config.get(f"{name}_id") if by_text else not same:
            found |= new
    return found


def refusals(
    config: dict[str, Any], sources: dict[str, Any], run: Path, moved: bool
) -> dict[str, str]:
    """For each source that keeps a loaded run from training, why."""
    found = {}
    for name, source in sources.items():
        if config.get(name) and source is None:
            found[name] = f"{run} used the {name} {config[name]}; pass it to `load`, or as --{name}"
        elif source is not None and not config.get(name) and name != "combine":
            found[name] = f"{run} was trained without a {name} of yours; pass none"
        elif name in ("reward", "kernel") and not (moved or has_label(source, config.get(name))):
            key = OTHER_REWARD if name == "reward" else name
            found[key] = mismatch(name, run, config[name], source)
    return found
