"""The ledger's requests, and what each is about: an episode, a pair, or an earlier one's again."""

import re
from collections.abc import Iterable
from dataclasses import replace
from typing import Any
from zipfile import BadZipFile

from gp_rl.episodes import COMPARISON, SCORE, Episode, Pair, Subject
from gp_rl.errors import UserError
from gp_rl.rewards.database import Database
from gp_rl.rewards.episode_files import from_bytes, to_bytes
from gp_rl.seeds import Stream, derive_seeds


class Subjects(Database):
    def request(self, subjects: Iterable[Subject], iteration: int, kind: str = SCORE) -> None:
        """A `Pair` is always for a comparison. Asking again for an id changes nothing."""
        with self.together():
            for one in subjects:
                self._open(
                    one.id, iteration, len(one), COMPARISON if isinstance(one, Pair) else kind
                )
                if isinstance(one, Pair):
                    row = one.id, *(whole.id for whole in one.wholes), *one.offsets, one.steps
                    self._rows("INSERT OR IGNORE INTO pairs VALUES (?, ?, ?, ?, ?, ?)", *row)
                for episode in one.wholes if isinstance(one, Pair) else [one]:
                    archive = to_bytes(episode)
                    self._rows("INSERT OR IGNORE INTO episodes VALUES (?, ?)", episode.id, archive)

    def _open(self, name: str, iteration: int, steps: int, kind: str) -> None:
        self._rows("INSERT OR IGNORE INTO requests VALUES (?, ?, ?, NULL)", name, iteration, steps)
        if kind != SCORE:
            self._rows("INSERT OR IGNORE INTO kinds VALUES (?, ?)", name, kind)

    def repeat(self, name: str, iteration: int) -> str:
        """Open another request about the same thing, and return its id."""
        with self.together():
            origin = self.origin(name)
            new = f"{origin}-r{len(self.repeats_of(origin)) + 2}"
            self._open(new, iteration, self._field("steps", origin), self.kind(origin))
            self._rows("INSERT INTO repeats VALUES (?, ?)", new, origin)
        return new

    def origin(self, name: str) -> str:
        """The request that this one repeats, or else itself."""
        found = self._added_rows("repeats", "SELECT origin FROM repeats WHERE id = ?", name)
        return found[0][0] if found else name

    def repeats_of(self, origin: str) -> list[str]:
        query = "SELECT id FROM repeats WHERE origin = ? ORDER BY rowid"
        return [row[0] for row in self._added_rows("repeats", query, origin)]

    def kind(self, name: str) -> str:
        """What the request asks for: "score", "pass", "rating" or "comparison"."""
        found = self._added_rows("kinds", "SELECT kind FROM kinds WHERE id = ?", name)
        return found[0][0] if found else SCORE

    def kinds(self) -> dict[str, str]:
        """Of the requests for verdicts."""
        return dict(self._added_rows("kinds", "SELECT id, kind FROM kinds"))

    def subject(self, name: str) -> Subject:
        query = "SELECT * FROM pairs WHERE id = ?"
        if not (found := self._added_rows("pairs", query, self.origin(name))):
            return self.episode(name)
        _, first, second, first_offset, second_offset, steps = found[0]
        wholes = self.episode(first), self.episode(second)
        return Pair(name, wholes, (first_offset, second_offset), steps)

    def archive(self, name: str) -> bytes:
        query, origin = "SELECT archive FROM episodes WHERE id = ?", self.origin(name)
        if found := self._column(query, origin):
            return found[0]
        if self.kind(name) == COMPARISON:
            return to_bytes(self.subject(name))
        raise UserError(f"{self._name} does not hold the episode {name!r}")

    def episode(self, episode_id: str) -> Episode:
        if self.kind(episode_id) == COMPARISON:
            raise UserError(f"{episode_id} is a pair of episodes; `subject` gives it")
        archive = self.archive(episode_id)
        try:
            return from_bytes(episode_id, archive)
        except (BadZipFile, KeyError, ValueError) as error:
            raise UserError(f"{episode_id} in {self._name} is damaged: {error}") from error

    def note_start(self, episode_id: str, seed: int) -> None:
        with self.together():
            self._rows("INSERT OR IGNORE INTO starts VALUES (?, ?)", episode_id, seed)

    def start(self, episode_id: str) -> int | None:
        """The seed that its environment was reset with. Without a note, a run's id tells that."""
        episode_id = self.origin(episode_id)
        if found := self._added_rows("starts", "SELECT seed FROM starts WHERE id = ?", episode_id):
            return found[0][0]
        if parts := re.fullmatch(r"(?:earlier-)*s(\d+)-i(\d+)-e(\d{1,6})", episode_id):
            seed, iteration, index = map(int, parts.groups())
            return derive_seeds(seed, Stream.RESETS, iteration, index + 1)[index]
        return None

    def drop_episodes(self, episode_ids: Iterable[str]) -> None:
        with self.together():
            for name in episode_ids:
                self._rows("DELETE FROM episodes WHERE id = ?", name)

    def _field(self, column: str, episode_id: str) -> Any:
        query = f"SELECT {column} FROM ledger WHERE id = ?"
        if not (isinstance(episode_id, str) and (found := self._column(query, episode_id))):
            raise UserError(f"episode {episode_id!r} was not asked for")
        return found[0]


def renamed(subject: Subject, prefix: str) -> Subject:
    if isinstance(subject, Episode):
        return replace(subject, id=prefix + subject.id)
    first, second = (replace(whole, id=prefix + whole.id) for whole in subject.wholes)
    return replace(subject, id=prefix + subject.id, wholes=(first, second))
