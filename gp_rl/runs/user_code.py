"""What a run is given as Python objects or by name, and how much of that its folder keeps."""

from pathlib import Path
from typing import Any

from gp_rl.errors import UserError
from gp_rl.rewards.combining import weights_in
from gp_rl.rewards.command import Command
from gp_rl.rewards.labels import entry_of, has_label, mismatch
from gp_rl.runs.consent import SOLVER, entry_for, has_consent, plea, stored_command
from gp_rl.runs.folder import RunFolder

NAMES = ("reward", "kernel", "combine", "acquisition", "terms", "likelihood", "policy")
MAY_BE_ADDED = ("combine", "terms", "likelihood")  # the reward model follows them from the ledger
MUST_STAY = ("reward", "kernel", "policy")


def by_name(*sources: Any) -> dict[str, Any]:
    """From the order of `NAMES`."""
    return dict(zip(NAMES, sources, strict=True))


class UserCode:
    """What was `given`, or else stored in `config` by name. Nothing is imported here."""

    def __init__(
        self,
        given: dict[str, Any],
        folder: RunFolder | None = None,
        config: dict[str, Any] | None = None,
        moved: bool = False,
        trust: bool = False,
    ) -> None:
        config = config or {}
        self.sources = {
            name: config.get(f"{name}_id") if _is_absent(given.get(name)) else given[name]
            for name in NAMES
        }
        self.refusals: dict[str, str] = {}  # why one of them cannot be used
        self.other_reward: str | None = None  # a refusal only once there are scores to mix up
        if folder:
            self._compare(folder.path, config, moved, trust)

    def _compare(self, run: Path, config: dict[str, Any], moved: bool, trust: bool) -> None:
        if self.sources["reward"] is None and (command := stored_command(run, config)):
            self.sources["reward"] = command
            if not (trust or has_consent(run, command)):
                self.refusals["reward"] = plea(run, command)
        for name, source in self.sources.items():
            stored = config.get(name)
            if stored and source is None:
                self.refusals[name] = (
                    f"{run} used the {name} {stored}; pass it to `load`, or as --{name}"
                )
            elif source is not None and not stored and name not in MAY_BE_ADDED:
                self.refusals[name] = f"{run} was trained without a {name} of yours; pass none"
            elif name in MUST_STAY and not (moved or has_label(source, stored)):
                if name == "reward":
                    self.other_reward = mismatch(name, run, str(stored), source)
                else:
                    self.refusals[name] = mismatch(name, run, str(stored), source)

    def check_usable(self, has_scores: bool) -> None:
        """Before training. Another reward may take over while there are no scores to mix up."""
        for refusal in self.refusals.values():
            raise UserError(refusal)
        if self.other_reward and has_scores:
            raise UserError(self.other_reward)
        self.other_reward = None

    def has(self, name: str) -> bool:
        """Whether the run has one, also if it is not at hand."""
        return self.sources[name] is not None or name in self.refusals

    def __getitem__(self, name: str) -> Any:
        if name in self.refusals:
            raise UserError(self.refusals[name])
        return self.sources[name]

    def changes(self, config: dict[str, Any]) -> dict[str, Any]:
        """The entries that `config` lacks: a label, and under NAME_id the source itself if it is
        text or weights. A stored name outlasts being given the function that it names."""
        found: dict[str, Any] = {}
        for name, source in self.sources.items():
            new, key = entry_of(name, source), f"{name}_id"
            if name == "combine" and (weights := weights_in(source)):
                new = {name: ",".join(f"{n}={w:g}" for n, w in weights.items()), key: weights}
            same = (
                has_label(source, config.get(name))
                if new[key] is None
                else new[key] == config.get(key)
            )
            found |= {} if same and name in config else new
        reward = self.sources["reward"]
        solver = entry_for(reward) if isinstance(reward, Command) else None
        return found if solver == config.get(SOLVER) else found | {SOLVER: solver}


def config_of_scores(folder: RunFolder) -> dict[str, Any]:
    """That of a run which pays for scores, as its reward model reads it: a REPS run's kernel is
    its policy's."""
    if (config := folder.config()).get("command") != "reps":
        return folder.config_of("train")
    if "reward" not in config:
        raise UserError(f"{folder.path} has a reward at every step, so it asks for no scores")
    return folder.config_of("reps") | entry_of("kernel", None)


def _is_absent(source: Any) -> bool:
    return source is None or (isinstance(source, list | tuple) and not source)
