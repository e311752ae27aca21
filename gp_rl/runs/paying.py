"""What every learner does around its requests: make the scorer, and stop if answers are no use."""

import math
import warnings
from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import replace
from pathlib import Path
from typing import Any

from gp_rl.errors import UserError
from gp_rl.rewards.combining import Combiner
from gp_rl.rewards.command import Command
from gp_rl.rewards.config import EXTERNAL, Scoring
from gp_rl.rewards.database import DONE
from gp_rl.rewards.inspection import (
    check_failing_components,
    lack_of_signal,
    told_only_when_it_happens,
)
from gp_rl.rewards.ledger import Ledger
from gp_rl.rewards.scoring import Scorer
from gp_rl.rewards.verdicts import CANNOT_TELL
from gp_rl.runs.consent import note_consent
from gp_rl.runs.folder import CALLS
from gp_rl.settings import function_of


class Payer:
    """`run` is the folder that a command's calls go to, if there is one."""

    def __init__(self, scoring: Scoring, executor: Executor | None, run: Path | None) -> None:
        self._scoring, self._executor, self._run = scoring, executor, run
        self._warned: set[Any] = set()
        self.scorer: Scorer | None = None

    def hire(self, reward: Any, takes_late: bool, budget: int | None, combiner: Combiner) -> None:
        """Make the `scorer`, unless there is one or the answers come from elsewhere."""
        if self.scorer or reward is None or reward == EXTERNAL:
            return
        if not (isinstance(reward, str) or callable(reward)):
            raise UserError(f'reward must be None, "external" or a function, not {reward!r}')
        scoring = self._scoring
        if isinstance(reward, Command):
            reward = self._ready(reward)
            if scoring.timeout and not (scoring.workers or scoring.executor or self._executor):
                scoring = replace(scoring, workers=1)  # only a worker's call can be ended
        function = function_of("reward", reward)
        self.scorer = Scorer(function, scoring, self._executor, takes_late, budget, combiner)

    def _ready(self, command: Command) -> Command:
        """It was given just now, or has the user's consent. A cluster has programs of its own."""
        command.check(here=not (self._scoring.executor == "ray" or self._executor))
        if not self._run:
            return command
        note_consent(self._run, command)
        return replace(command, calls=command.calls or self._run / CALLS)

    def look_for_faults(self, ledger: Ledger, combiner: Combiner, latest: Sequence[str]) -> None:
        """Once the `latest` requests have been learnt from. Each warning is given once."""
        for check in (lack_of_signal, told_only_when_it_happens) if latest else ():
            if check not in self._warned and (fault := check(ledger, combiner)):
                self._warned.add(check)
                warnings.warn(fault, stacklevel=1)
        if not self.scorer:  # a scorer looks at each result as it comes
            check_failing_components(ledger, combiner, latest, self._scoring.streak)


def is_spent(ledger: Ledger, budget: int | None) -> bool:
    return ledger.spent() >= (budget or math.inf)


def stop_for_want_of_scores(
    ledger: Ledger, latest: Sequence[str], budget: int | None, when: str
) -> None:
    """Unless the scorer has been seen to work, or only new episodes can show that it does."""
    unsure = all(ledger.reason(name) == CANNOT_TELL for name in latest)
    if ledger.ids(DONE) or (latest and unsure and not is_spent(ledger, budget)):
        return
    cause = "".join(f". The last cause: {ledger.reason(name)}" for name in latest[-1:])
    if again := ledger.reopen(latest, budget):
        raise UserError(
            f"no request of {when} got a score, so {len(again)} of them are open again{cause}"
        )
    if is_spent(ledger, budget):
        raise UserError(f"no score is left to learn from, and the budget is spent; tell one{cause}")
