"""A REPS run's rounds of payments: how many episodes each asks for, and the way of the answers."""

import math
from collections.abc import Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any

from gp_rl.envs.stored_spaces import Spaces
from gp_rl.episodes import COMPARISON, SCORE, Episode
from gp_rl.errors import UserError
from gp_rl.pg.rounds import stored_plan
from gp_rl.reps.labeller import Labeller
from gp_rl.reps.recorder import Recorded, Recorder
from gp_rl.rewards.combining import Combiner
from gp_rl.rewards.config import Scoring
from gp_rl.rewards.database import FAILED, OPEN
from gp_rl.rewards.ledger import Ledger
from gp_rl.runs.folder import LEDGER, Metrics
from gp_rl.runs.paying import Payer, is_spent, stop_for_want_of_scores
from gp_rl.runs.user_code import UserCode
from gp_rl.seeds import Stream, derive_seeds

FIRST_SHARE, FEWEST_FIRST = 1 / 4, 3  # of the budget, before the first fit
OPEN_RATE = 1 / 3  # payments a roll-out, without a budget or a planned end


def round_size(new: int, left: float, to_come: int, first: bool) -> int:
    """After `new` roll-outs, with so much `left` of the budget, and so many planned `to_come`."""
    if first:
        wanted = max(FIRST_SHARE * left, FEWEST_FIRST)
    elif left < math.inf and to_come >= 0:
        wanted = left * new / max(to_come, 1)  # the last round leaves the policy time to use it
    else:
        wanted = OPEN_RATE * new
    return math.ceil(min(wanted, new, left))


class Scores:
    """`settings` are the run's, by their names in config.json, and `run` its folder if it has one.

    At most `steps` steps of episodes are kept to choose from.
    A round begins at the end of a roll-out, whose number it bears. The learner is saved before
    the round asks, and its choice follows from what was saved, so a stop buys nothing twice.
    """

    def __init__(
        self,
        spaces: Spaces,
        code: UserCode,
        settings: Mapping[str, Any],
        run: Path | None,
        steps: int,
    ) -> None:
        self.code, self.plan = code, stored_plan({"settings": settings}, None)
        scoring = Scoring(**{field.name: settings[field.name] for field in fields(Scoring)})
        self.has_scorer, kind = code.has("reward"), self.plan.asks_for
        if scoring.asynchronous:
            raise UserError("REPS waits for each round's scores; leave out asynchronous")
        if self.plan.clip_steps and kind != COMPARISON:
            raise UserError("clip_steps is for the feedback 'comparison'")
        if kind != SCORE and not self.has_scorer:
            raise UserError(f'for the feedback {kind!r}, give a reward: a function, or "external"')
        self.recorder, self.labeller = Recorder(spaces, steps), Labeller(spaces, settings)
        self._payer, self._combiner = Payer(scoring, None, run), Combiner()
        self._ledger: Ledger | None = Ledger.in_memory()
        self._file: Path | None = None
        self.round = 0  # the one that is under way, if any is
        self.last_round = self.next_step = 0  # the latest that ended, and when another is due
        self.size = 0  # the requests that it makes

    @property
    def ledger(self) -> Ledger:
        """In memory until it has moved into a run folder."""
        if self._ledger is None:
            assert self._file
            self._ledger = Ledger.open(self._file)
        return self._ledger

    def move_to(self, run: Path) -> None:
        self._ledger, self._file = None, run / LEDGER

    def close(self) -> None:
        if self._payer.scorer:
            self._payer.scorer.close()
        if self._file and self._ledger is not None:
            self._ledger.close()
            self._ledger = None

    def get_ready(self) -> None:
        """All that can be checked before a roll-out is spent."""
        self.code.check_usable(bool(self.ledger.revisions()))
        self._payer.hire(self.code["reward"], True, self.plan.budget, self._combiner)

    @property
    def budget_is_spent(self) -> bool:
        return is_spent(self.ledger, self.plan.budget)

    def begin_round(self, number: int, to_come: int) -> None:
        if self.plan.feedback != COMPARISON or len(self.recorder.latest) > 1:
            first = not self.labeller.informed
            self.round, self.size = (
                number,
                round_size(len(self._new()), self._left(), to_come, first),
            )

    def _left(self) -> float:
        return max((self.plan.budget or math.inf) - self.ledger.spent(), 0)

    def _new(self) -> list[Recorded]:
        return [one for one in self.recorder.latest if one.number > self.last_round]

    def _latest(self) -> list[Episode]:
        return [one.episode for one in self.recorder.latest]

    def _seed(self, stream: Stream) -> int:
        return derive_seeds(self.plan.seed, stream, self.round or self.last_round)[0]

    def ask(self) -> None:
        """What was asked before a stop stands, even if another machine would choose otherwise."""
        labeller, ledger, seed = self.labeller, self.ledger, self._seed(Stream.CHOICE)
        if not labeller.has_begun:
            labeller.begin(self._latest(), seed)
        new = self._new()
        size = int(min(self.size, len(new), self._left()))  # `load` may have lowered the budget
        if not size or ledger.last_iteration() >= self.round:
            return
        if self.plan.feedback == COMPARISON:
            pairs = labeller.match(self._latest(), size, self.plan, self.round, seed)
            ledger.request(pairs, self.round)
            return
        chosen = [new[row] for row in labeller.choose([one.episode for one in new], size, seed)]
        with ledger.together():
            ledger.request([one.episode for one in chosen], self.round, self.plan.asks_for)
            for one in () if self.has_scorer else chosen:
                ledger.tell(one.episode.id, one.own_rewards)

    def pay(self) -> None:
        if scorer := self._payer.scorer:
            try:
                scorer.pay(self.ledger)
            finally:
                scorer.abandon()

    @property
    def is_waiting(self) -> bool:
        return bool(self.ledger.ids(OPEN))

    def tell(self, name: str, result: Any, correct: bool, rater: str | None) -> None:
        self.ledger.take(name, result, correct, self._combiner.check, rater)

    def learn(self) -> None:
        self.labeller.learn(self.ledger, self._latest(), self._seed(Stream.REVIEW))

    def check_round(self) -> None:
        """Raises if its answers are of no use, and further roll-outs would not mend that."""
        ledger = self.ledger
        asked = [one.id for one in ledger.standing() if one.iteration == self.round]
        stop_for_want_of_scores(ledger, asked, self.plan.budget, f"roll-out {self.round}")
        self._payer.look_for_faults(ledger, self._combiner, asked)

    def end_round(self, next_step: int) -> None:
        self.round, self.size, self.last_round, self.next_step = 0, 0, self.round, next_step

    def report(self, earlier: Metrics) -> Metrics:
        """The log's entries, for a row that has the `earlier` ones."""
        ledger, record = self.ledger, self.labeller.record.report()
        record["predictions"] = earlier.get("predictions", []) + record["predictions"]
        del record["prediction_error"]
        paid = {"paid_episodes": ledger.spent(), "failed_episodes": len(ledger.ids(FAILED))}
        return paid | record

    def state(self) -> dict[str, Any]:
        rounds = {
            "open": self.round,
            "size": self.size,
            "last": self.last_round,
            "next_step": self.next_step,
        }
        return {"rounds": rounds, "episodes": self.recorder.state(), **self.labeller.state()}

    def restore(self, state: dict[str, Any]) -> None:
        self.ledger.check()
        rounds = state["rounds"]
        self.round, self.size = rounds["open"], rounds["size"]
        self.last_round, self.next_step = rounds["last"], rounds["next_step"]
        self.recorder.restore(state["episodes"])
        self.labeller.restore(state, self.ledger)
