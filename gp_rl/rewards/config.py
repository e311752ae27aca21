"""How the reward function is called. The flags come from these fields, so no torch is imported."""

from dataclasses import dataclass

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
