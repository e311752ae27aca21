"""The ledger: the only way by which a reward reaches the learner. docs/runs.md has its format."""

import math
import warnings
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from gp_rl.episodes import COMPARISON, RATING, SCORE, Result, Subject
from gp_rl.errors import UserError
from gp_rl.rewards.database import DONE, FAILED, OPEN
from gp_rl.rewards.results import NoScoreError, checked_components, checked_result, described
from gp_rl.rewards.subjects import Subjects
from gp_rl.rewards.verdicts import CANNOT_TELL, checked_rater, checked_verdict

INHERITED = 0  # the iteration of payments taken over from an earlier run
CHANCES = 2  # an episode that has failed so often is asked for again only by `retries`


class Ledger(Subjects):
    """Every episode that was sent for scoring, and all that was ever said of it."""

    def __len__(self) -> int:
        """The requests of this run, in any state."""
        return self._column("SELECT count(*) FROM requests WHERE iteration > ?", INHERITED)[0]

    def spent(self, before: float = math.inf) -> int:
        """What the budget counts: each request before that iteration, as often as it was opened."""
        query = """SELECT count(DISTINCT requests.id) + count(number) FROM requests
            LEFT JOIN events ON events.id = requests.id AND state = ?
            WHERE iteration > ? AND iteration < ?"""
        return self._column(query, OPEN, INHERITED, before)[0]

    def last_iteration(self) -> int:
        return self._column("SELECT coalesce(max(iteration), 0) FROM requests")[0]

    def steps_of(self, iteration: int) -> int:
        """The steps that an iteration sent for scoring."""
        return int(
            self._column("SELECT total(steps) FROM requests WHERE iteration = ?", iteration)[0]
        )

    def ids(self, state: str, iteration: int | None = None) -> list[str]:
        where = "state = ?" + ("" if iteration is None else " AND iteration = ?")
        values = (state,) if iteration is None else (state, iteration)
        return self._column(f"SELECT id FROM ledger WHERE {where} ORDER BY position", *values)

    def requested(self) -> list[str]:
        return self._column("SELECT id FROM ledger ORDER BY position")

    def open_requests(self) -> list[Subject]:
        return [self.subject(name) for name in self.ids(OPEN)]

    def outcomes(self, before: float = math.inf) -> dict[str, bool]:
        """Whether the scorer could score each episode. One that was withdrawn, or was only shown
        to a rater, says nothing of that. Nor do iterations before the scorer first worked."""
        query = """SELECT id, state FROM ledger WHERE state != ? AND iteration < ?
            AND iteration >= (SELECT min(iteration) FROM ledger WHERE state = ?)
            ORDER BY position"""
        kinds, states = self.kinds(), self._rows(query, OPEN, before, DONE)
        closed = {row[0] for row in self._added_rows("closed", "SELECT id FROM closed")}
        return {
            name: state == DONE
            for name, state in states
            if kinds.get(name) not in (RATING, COMPARISON) and (state == DONE or name not in closed)
        }

    def raters(self) -> dict[int, str]:
        """By event, where a name was given."""
        return dict(self._added_rows("raters", "SELECT event, name FROM raters"))

    def rater(self, episode_id: str) -> str | None:
        """Who gave the answer that stands."""
        query, event = "SELECT name FROM raters WHERE event = ?", self._field("event", episode_id)
        return next((row[0] for row in self._added_rows("raters", query, event)), None)

    def answer_by(self, episode_id: str, rater: str) -> str | None:
        """The request that holds this rater's answer to that one, if there is any."""
        origin = self.origin(episode_id)
        names = origin, *self.repeats_of(origin)
        return next(
            (n for n in names if (self.rater(n) or "").casefold() == rater.casefold()), None
        )

    def _request_for(self, episode_id: str, rater: str | None) -> str:
        """A further rater's answer gets a request of its own, outside the budget."""
        if rater is None:
            return episode_id
        if own := self.answer_by(episode_id, checked_rater(rater)):
            return own
        taken = self.state(episode_id) == DONE and self.rater(episode_id) is not None
        return self.repeat(episode_id, INHERITED) if taken else episode_id

    def _sign(self, episode_id: str, rater: str | None) -> None:
        if rater is not None:
            event = self._field("event", episode_id)
            self._rows("INSERT OR IGNORE INTO raters VALUES (?, ?)", event, checked_rater(rater))

    def revisions(self, before: float = math.inf) -> dict[str, int]:
        """For each result before that iteration, a number that changes whenever the result does."""
        query = "SELECT id, event FROM ledger WHERE state = ? AND iteration < ? ORDER BY position"
        return dict(self._rows(query, DONE, before))

    def revised(self) -> set[str]:
        """The episodes that had a result which no longer stands."""
        query = "SELECT id FROM events JOIN requests USING (id) WHERE state = ? AND number != event"
        return set(self._column(query, DONE))

    def steps(self, episode_id: str) -> int:
        return self._field("steps", episode_id)

    def state(self, episode_id: str) -> str:
        return self._field("state", episode_id)

    def reason(self, episode_id: str) -> str | None:
        """Why a request failed."""
        return self._field("reason", episode_id)

    def rewards(self, episode_id: str) -> Result:
        """A score of shape (), a reward for each step, or a dict of those."""
        if (state := self.state(episode_id)) != DONE:
            raise UserError(f"episode {episode_id} has no score: it is {state}")
        return self.result_of(self._field("event", episode_id))

    def result_of(self, event: int) -> Result:
        """That of one of the `revisions`, also if it no longer stands."""
        ((score, rewards),) = self._rows(
            "SELECT score, rewards FROM events WHERE number = ?", event
        )
        if score is not None:
            return _decoded(score, rewards)
        query = "SELECT name, score, rewards FROM components WHERE event = ? ORDER BY name"
        rows = self._rows(query, event)
        return {name: None if row[0] is None else _decoded(*row) for name, *row in rows}

    def ranges(self) -> dict[str, tuple[int, float, float]]:
        """How many scores stand, the lowest and the highest: by component, or else under ""."""
        summary = "count(score), min(score), max(score)"
        query = f"SELECT '', {summary} FROM ledger"
        if self._has_components():
            query = f"SELECT name, {summary} FROM components JOIN requests USING (event) GROUP BY 1"
        return {name: (count, low, high) for name, count, low, high in self._rows(query) if count}

    def failed_components(self) -> dict[str, list[str]]:
        """For each component that was ever NaN or infinite, in which episodes."""
        found: dict[str, list[str]] = {}
        query = "SELECT name, id FROM failed_components"
        for name, episode_id in self._added_rows("failed_components", query):
            found.setdefault(name, []).append(episode_id)
        return found

    def component_names(self) -> list[str]:
        """Of all results that stand."""
        if not self._has_components():
            return []
        return self._column("SELECT DISTINCT name FROM components JOIN requests USING (event)")

    def _has_components(self, but: str = "") -> bool | None:
        """Whether the results have, all being alike. None if there is no result `but` that one."""
        query = "SELECT score IS NULL FROM ledger WHERE state = ? AND id != ? LIMIT 1"
        return next(map(bool, self._column(query, DONE, but)), None)

    def tell(
        self, episode_id: str, result: Any, correct: bool = False, rater: str | None = None
    ) -> bool:
        """Record a result, and say whether it was news.

        Components join those that the episode has already. Only `correct` replaces a value, or
        brings back one that was withdrawn.
        """
        steps, kind = self.steps(episode_id), self.kind(episode_id)
        if kind != SCORE:
            result = checked_verdict(episode_id, kind, result)
        elif rater is not None:
            checked_result(episode_id, steps, result)  # before a request is made for it
        with self.together():
            episode_id = self._request_for(episode_id, rater)
            before = self.rewards(episode_id) if self.state(episode_id) == DONE else None
            if isinstance(result, Mapping):
                result = self._joined(episode_id, steps, result, before, correct)
            result = checked_result(episode_id, steps, result)
            self._check_form(episode_id, result)
            told, known = _by_name(result), {} if before is None else _by_name(before)
            if not all(np.array_equal(told.get(name, []), v) for name, v in known.items()):
                self._refuse_unless(correct, episode_id)
            elif len(told) == len(known):
                return False
            if not correct:
                self._refuse_withdrawn(episode_id, {n: told[n] for n in told.keys() - known})
            self._add_result(episode_id, result)
            self._sign(episode_id, rater)
        return True

    def _joined(
        self, episode_id: str, steps: int, told: Mapping, before: Result | None, correct: bool
    ) -> Result:
        new = checked_components(episode_id, steps, told)
        for name in new:
            if new[name] is None and told[name] is not None:
                self._rows(
                    "INSERT OR IGNORE INTO failed_components VALUES (?, ?)", episode_id, name
                )
        if not isinstance(before, dict):
            return new
        kept = {name: values for name, values in before.items() if new.get(name) is None}
        return kept | new if correct else new | kept

    def _refuse_withdrawn(self, episode_id: str, new: dict[str, np.ndarray]) -> None:
        query = "SELECT number FROM events WHERE id = ? AND state = ?"
        for earlier in map(self.result_of, self._column(query, episode_id, DONE)):
            if any(np.array_equal(new.get(name, []), v) for name, v in _by_name(earlier).items()):
                raise UserError(
                    f"episode {episode_id} had the score {described(earlier)}, which was "
                    "withdrawn; --correct or correct=True brings it back"
                )

    def take(
        self,
        episode_id: str,
        result: Any,
        correct: bool,
        check: Callable[[str, Result], None],
        rater: str | None = None,
    ) -> None:
        """`tell`, unless `check` raises. None or NaN is a failure, and gives a warning; from a
        rater it only means "cannot tell"."""
        try:
            with self.together():
                self.tell(episode_id, result, correct, rater)
                check(episode_id, self.rewards(episode_id))
        except NoScoreError as error:
            if self.kind(episode_id) in (RATING, COMPARISON):
                self.fail(episode_id, CANNOT_TELL, correct, final=True, rater=rater)
            elif self.fail(episode_id, str(error), correct, rater=rater):
                warnings.warn(f"recorded as failed: {error}", stacklevel=3)

    def note_call(self, episode_id: str, scorer: str, returned: str) -> None:
        """Keep what a function returned as text, beside the event that came of it."""
        query = "INSERT INTO calls (id, event, scorer, returned) VALUES (?, ?, ?, ?)"
        with self.together():
            self._rows(query, episode_id, self._field("event", episode_id), scorer, returned)

    def returned(self, episode_id: str) -> str | None:
        """What the reward function last returned for an episode, as text."""
        self.state(episode_id)
        query = "SELECT returned FROM calls WHERE id = ? ORDER BY number DESC"
        return next((row[0] for row in self._added_rows("calls", query, episode_id)), None)

    def last_scorer(self) -> str | None:
        """The function that gave the latest of the results that stand."""
        query = (
            "SELECT scorer FROM calls JOIN ledger USING (event) WHERE state = ? ORDER BY -number"
        )
        return next((row[0] for row in self._added_rows("calls", query, DONE)), None)

    def returned_components(self) -> set[str]:
        """The names in all results that stand and that came from a function."""
        query = """SELECT DISTINCT name FROM calls JOIN components USING (event)
            JOIN ledger ON ledger.id = calls.id WHERE state = ?"""
        return {row[0] for row in self._added_rows("calls", query, DONE)}

    def note_handout(self, episode_ids: Iterable[str], folder: str) -> None:
        """Keep where a sheet says that these episodes' files are, since the folder may move."""
        with self.together():
            for name in episode_ids:
                self._rows("INSERT OR IGNORE INTO handouts VALUES (?, ?)", name, folder)

    def handouts(self, episode_id: str) -> list[str]:
        query = "SELECT folder FROM handouts WHERE id = ?"
        return [row[0] for row in self._added_rows("handouts", query, episode_id)]

    def _check_form(self, episode_id: str, result: Result) -> None:
        named = isinstance(result, dict)
        if self._has_components(but=episode_id) not in (None, named):
            raise UserError(
                f"episode {episode_id} got {described(result)}, but the earlier results "
                f"have {'no' if named else 'named'} components"
            )
        scores = (values.ndim == 0 for values in _by_name(result).values())
        if any(scores) and (refusal := self._column("SELECT refusal FROM terms")[0]):
            raise UserError(f"episode {episode_id} got a single number, but {refusal}")

    def _add_result(self, episode_id: str, result: Result) -> None:
        if not isinstance(result, dict):
            score, rewards = _encoded(result)
            self._add_event(episode_id, DONE, score, rewards=rewards)
            return
        self._add_event(episode_id, DONE)
        event = self._field("event", episode_id)
        for name, values in result.items():
            self._rows("INSERT INTO components VALUES (?, ?, ?, ?)", event, name, *_encoded(values))

    def fail(
        self,
        episode_id: str,
        reason: str,
        correct: bool = False,
        final: bool = False,
        rater: str | None = None,
    ) -> bool:
        """Record that there is no score. With `correct`, that withdraws one.

        A request that was withdrawn, or is `final`, is never opened again.
        """
        with self.together():
            episode_id = self._request_for(episode_id, rater)
            if (state := self.state(episode_id)) == DONE:
                self._refuse_unless(correct, episode_id)
            if state != FAILED:
                self._add_event(episode_id, FAILED, reason=reason)
                self._sign(episode_id, rater)
            if final or state == DONE:
                self._rows("INSERT OR IGNORE INTO closed VALUES (?)", episode_id)
        return state != FAILED

    def reopen(
        self, episode_ids: Iterable[str], budget: int | None, chances: int = CHANCES
    ) -> list[str]:
        """Open those again that have failed fewer than `chances` times, while the budget lasts."""
        count = "SELECT count(*) FROM events WHERE id = ? AND state = ?"
        reopened: list[str] = []
        with self.together():
            left = (budget or math.inf) - self.spent()
            closed = self._column("SELECT id FROM closed")
            for name in episode_ids:
                may = self.state(name) == FAILED and name not in closed and len(reopened) < left
                if may and self._column(count, name, FAILED)[0] < chances:
                    self._add_event(name, OPEN)
                    reopened.append(name)
        return reopened

    def _refuse_unless(self, correct: bool, episode_id: str) -> None:
        if not correct:
            raise UserError(
                f"episode {episode_id} already has other rewards, with the score "
                f"{described(self.rewards(episode_id))}; --correct or correct=True replaces them"
            )

    def _add_event(
        self,
        episode_id: str,
        state: str,
        score: float | None = None,
        reason: str | None = None,
        rewards: bytes | None = None,
    ) -> None:
        query = "INSERT INTO events (id, state, score, reason, rewards) VALUES (?, ?, ?, ?, ?)"
        self._rows(query, episode_id, state, score, reason, rewards)
        self._rows("UPDATE requests SET event = last_insert_rowid() WHERE id = ?", episode_id)


def _encoded(values: np.ndarray | None) -> tuple[float | None, bytes | None]:
    if values is None:
        return None, None
    return float(values.sum()), values.astype("<f8").tobytes() if values.ndim else None


def _decoded(score: float, steps: bytes | None) -> np.ndarray:
    return np.array(score) if steps is None else np.frombuffer(steps, "<f8").astype(np.float64)


def _by_name(result: Result) -> dict[str, Any]:
    """The values that are there. No component has the empty name."""
    parts = result if isinstance(result, dict) else {"": result}
    return {name: values for name, values in parts.items() if values is not None}
