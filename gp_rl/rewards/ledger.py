"""The ledger: the only way by which a reward reaches the learner. docs/runs.md has its format."""

import sqlite3
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, Self
from zipfile import BadZipFile

import numpy as np

from gp_rl.episodes import Episode
from gp_rl.errors import UserError
from gp_rl.gp.scores import Result
from gp_rl.rewards.episode_files import from_bytes, to_bytes
from gp_rl.rewards.results import NoScoreError, checked_components, checked_result, described

FORMAT_VERSION = 2
WAIT_SECONDS = 60  # for another process's write
INHERITED = 0  # the iteration of payments taken over from an earlier run
OPEN, DONE, FAILED = "open", "done", "failed"
# Version 1 lacks only this table, and gets it with its first components.
COMPONENTS = """CREATE TABLE IF NOT EXISTS components (
    event INTEGER NOT NULL, name TEXT NOT NULL, score REAL, rewards BLOB,
    PRIMARY KEY (event, name))"""
SCHEMA = f"""
PRAGMA user_version = {FORMAT_VERSION};
{COMPONENTS};
CREATE TABLE terms (refusal TEXT);
CREATE TABLE requests (
    id TEXT PRIMARY KEY, iteration INTEGER NOT NULL, steps INTEGER NOT NULL, event INTEGER);
CREATE TABLE episodes (id TEXT PRIMARY KEY, archive BLOB NOT NULL);
CREATE TABLE events (
    number INTEGER PRIMARY KEY, time TEXT NOT NULL DEFAULT CURRENT_TIMESTAMP, id TEXT NOT NULL,
    state TEXT NOT NULL, score REAL, reason TEXT, rewards BLOB);
CREATE INDEX by_iteration ON requests (iteration);
CREATE VIEW ledger AS
    SELECT requests.rowid AS position, requests.id, iteration, steps, event,
        coalesce(state, '{OPEN}') AS state, score, reason, rewards
    FROM requests LEFT JOIN events ON number = event;
"""


class Ledger:
    """Every episode that was sent for scoring, and all that was ever said of it.

    Each change is on disk when its method returns. Threads and processes may share a ledger.
    """

    def __init__(self, connection: sqlite3.Connection, name: str) -> None:
        self._connection, self._name = connection, name
        self._turn = threading.RLock()

    @classmethod
    def in_memory(cls, refusal: str | None = None) -> Self:
        """`refusal` says why a whole-episode score cannot be used, if it cannot."""
        connection = sqlite3.connect(":memory:", isolation_level=None, check_same_thread=False)
        connection.executescript(SCHEMA)
        connection.execute("INSERT INTO terms VALUES (?)", [refusal])
        return cls(connection, "the ledger")

    @classmethod
    def open(cls, path: Path) -> Self:
        if not path.is_file():
            raise UserError(f"{path.parent} has no ledger")
        with _named_errors(str(path)):
            connection = sqlite3.connect(
                path, WAIT_SECONDS, isolation_level=None, check_same_thread=False
            )
        ledger = cls(connection, str(path))
        if (version := ledger._column("PRAGMA user_version")[0]) not in (1, FORMAT_VERSION):
            raise UserError(
                f"{path} has format version {version}; "
                f"this release of gp_rl reads versions 1 and {FORMAT_VERSION}"
            )
        ledger._rows("PRAGMA synchronous = EXTRA")  # also the journal's removal, which commits
        return ledger

    def copy_to(self, path: Path) -> None:
        with _named_errors(str(path)), closing(sqlite3.connect(path)) as copy:
            self._connection.backup(copy)

    def check(self) -> None:
        if (found := self._column("PRAGMA quick_check(1)")[0]) != "ok":
            raise UserError(f"{self._name} is damaged: {found}")

    def close(self) -> None:
        with self._turn:
            self._connection.close()

    @contextmanager
    def together(self) -> Iterator[None]:
        """All changes inside are made, or none."""
        with self._turn:
            if self._connection.in_transaction:
                yield
                return
            with _named_errors(self._name), self._connection:
                self._connection.execute("BEGIN IMMEDIATE")
                yield

    def __len__(self) -> int:
        """The requests of this run, in any state: what its budget counts."""
        return self._column("SELECT count(*) FROM requests WHERE iteration > ?", INHERITED)[0]

    def last_iteration(self) -> int:
        return self._column("SELECT coalesce(max(iteration), 0) FROM requests")[0]

    def steps_of(self, iteration: int) -> int:
        """The steps that an iteration sent for scoring."""
        return int(
            self._column("SELECT total(steps) FROM requests WHERE iteration = ?", iteration)[0]
        )

    def request(self, episodes: Iterable[Episode], iteration: int) -> None:
        """Asking again for an id changes nothing."""
        with self.together():
            for episode in episodes:
                row = episode.id, iteration, len(episode)
                self._rows("INSERT OR IGNORE INTO requests VALUES (?, ?, ?, NULL)", *row)
                archive = to_bytes(episode)
                self._rows("INSERT OR IGNORE INTO episodes VALUES (?, ?)", episode.id, archive)

    def ids(self, state: str, iteration: int | None = None) -> list[str]:
        where = "state = ?" + ("" if iteration is None else " AND iteration = ?")
        values = (state,) if iteration is None else (state, iteration)
        return self._column(f"SELECT id FROM ledger WHERE {where} ORDER BY position", *values)

    def requested(self) -> list[str]:
        return self._column("SELECT id FROM ledger ORDER BY position")

    def open_requests(self) -> list[Episode]:
        return [self.episode(name) for name in self.ids(OPEN)]

    def revisions(self) -> dict[str, int]:
        """For each done request, a number that changes whenever its result does."""
        query = "SELECT id, event FROM ledger WHERE state = ? ORDER BY position"
        return dict(self._rows(query, DONE))

    def state(self, episode_id: str) -> str:
        return self._field("state", episode_id)

    def reason(self, episode_id: str) -> str | None:
        """Why a request failed."""
        return self._field("reason", episode_id)

    def archive(self, episode_id: str) -> bytes:
        if not (found := self._column("SELECT archive FROM episodes WHERE id = ?", episode_id)):
            raise UserError(f"{self._name} does not hold the episode {episode_id!r}")
        return found[0]

    def episode(self, episode_id: str) -> Episode:
        archive = self.archive(episode_id)
        try:
            return from_bytes(episode_id, archive)
        except (BadZipFile, KeyError, ValueError) as error:
            raise UserError(f"{episode_id} in {self._name} is damaged: {error}") from error

    def rewards(self, episode_id: str) -> Result:
        """A score of shape (), a reward for each step, or a dict of those."""
        if (state := self.state(episode_id)) != DONE:
            raise UserError(f"episode {episode_id} has no score: it is {state}")
        if (score := self._field("score", episode_id)) is not None:
            return _decoded(score, self._field("rewards", episode_id))
        query = "SELECT name, score, rewards FROM components WHERE event = ? ORDER BY name"
        rows = self._rows(query, self._field("event", episode_id))
        return {name: None if row[0] is None else _decoded(*row) for name, *row in rows}

    def component_names(self) -> list[str]:
        """Of all results that stand."""
        if not self._has_components():
            return []
        return self._column("SELECT DISTINCT name FROM components JOIN requests USING (event)")

    def _has_components(self, but: str = "") -> bool | None:
        """Whether the results have, all being alike. None if there is no result `but` that one."""
        query = "SELECT score IS NULL FROM ledger WHERE state = ? AND id != ? LIMIT 1"
        return next(map(bool, self._column(query, DONE, but)), None)

    def tell(self, episode_id: str, result: Any, correct: bool = False) -> bool:
        """Record a result, and say whether it was news. Only `correct` replaces another.

        Components join those that the episode has already.
        """
        steps = self._field("steps", episode_id)
        with self.together():
            before = self.rewards(episode_id) if self.state(episode_id) == DONE else None
            if isinstance(result, Mapping) and isinstance(before, dict):
                new = checked_components(episode_id, steps, result)
                kept = {name: v for name, v in before.items() if new.get(name) is None}
                result = kept | new if correct else new | kept
            result = checked_result(episode_id, steps, result)
            self._check_form(episode_id, result)
            if before is not None:
                told, known = _by_name(result), _by_name(before)
                if not all(np.array_equal(told.get(name, []), v) for name, v in known.items()):
                    self._refuse_unless(correct, episode_id)
                elif len(told) == len(known):
                    return False
            self._add_result(episode_id, result)
        return True

    def take(
        self, episode_id: str, result: Any, correct: bool, check: Callable[[str, Result], None]
    ) -> str | None:
        """`tell`, unless `check` raises. None or NaN is a failure, whose reason is returned."""
        try:
            with self.together():
                self.tell(episode_id, result, correct)
                check(episode_id, self.rewards(episode_id))
        except NoScoreError as error:
            return str(error) if self.fail(episode_id, str(error), correct) else None
        return None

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
        self._rows(COMPONENTS)
        self._rows(f"PRAGMA user_version = {FORMAT_VERSION}")
        self._add_event(episode_id, DONE)
        event = self._field("event", episode_id)
        for name, values in result.items():
            self._rows("INSERT INTO components VALUES (?, ?, ?, ?)", event, name, *_encoded(values))

    def fail(self, episode_id: str, reason: str, correct: bool = False) -> bool:
        """Record that there is no score. With `correct`, that withdraws one."""
        with self.together():
            if (state := self.state(episode_id)) == DONE:
                self._refuse_unless(correct, episode_id)
            if state != FAILED:
                self._add_event(episode_id, FAILED, reason=reason)
        return state != FAILED

    def reopen(self, episode_ids: Iterable[str]) -> None:
        with self.together():
            for name in episode_ids:
                if self.state(name) == FAILED:
                    self._add_event(name, OPEN)

    def drop_episodes(self, episode_ids: Iterable[str]) -> None:
        with self.together():
            for name in episode_ids:
                self._rows("DELETE FROM episodes WHERE id = ?", name)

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

    def _field(self, column: str, episode_id: str) -> Any:
        query = f"SELECT {column} FROM ledger WHERE id = ?"
        if not (isinstance(episode_id, str) and (found := self._column(query, episode_id))):
            raise UserError(f"episode {episode_id!r} was not asked for")
        return found[0]

    def _column(self, query: str, *values: Any) -> list[Any]:
        return [row[0] for row in self._rows(query, *values)]

    def _rows(self, query: str, *values: Any) -> list[Any]:
        with self._turn, _named_errors(self._name):
            return self._connection.execute(query, values).fetchall()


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


@contextmanager
def _named_errors(name: str) -> Iterator[None]:
    try:
        yield
    except sqlite3.OperationalError as error:  # a full disk, or a lock that is never given up
        raise OSError(f"cannot use {name}: {error}") from error
    except sqlite3.DatabaseError as error:
        raise UserError(f"{name} is damaged: {error}") from error
