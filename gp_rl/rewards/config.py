"""How the reward function is called. The flags come from these fields, so no torch is imported."""

from dataclasses import dataclass, fields
from typing import Any

from gp_rl.errors import UserError
from gp_rl.settings import (
    OPTIONAL,
    OPTIONAL_NAME,
    POSITIVE,
    SWITCH,
    WHOLE,
    Checked,
    optional,
    setting,
)

STREAK = 5
EXTERNAL = "external"  # as a reward: the scores come through `ask` and `tell`


@dataclass(frozen=True)
class Scoring(Checked):
    """calling the reward function"""

    workers: int = setting(0, WHOLE, "calls at a time; 0 makes them in the trainer's process")
    executor: str | None = setting(None, OPTIONAL_NAME, "ray, in place of local processes")
    asynchronous: bool = setting(False, SWITCH, "train on while a worker is free (posterior)")
    timeout: float | None = setting(None, optional(POSITIVE), "seconds for a call; needs workers")
    retries: int = setting(0, WHOLE, "further calls for an episode after a failure")
    max_failures: int | None = setting(
        None,
        OPTIONAL,
        f"stop after this many failures in a row (default: after {STREAK}, "
        "unless an episode that was scored before still can be)",
    )

    @property
    def streak(self) -> int:
        return self.max_failures or STREAK


def refuse_unless_scoring(changes: dict[str, Any]) -> None:
    if fixed := sorted(changes.keys() - {field.name for field in fields(Scoring)}):
        raise UserError(f"{fixed[0]!r} is no setting that a run can change on the way")
