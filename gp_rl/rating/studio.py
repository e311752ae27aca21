"""Clips are made ahead of their questions and kept in memory, so no request can name a file."""

import secrets
from pathlib import Path
from typing import NamedTuple

from gp_rl.episodes import Pair, Subject, episodes_in
from gp_rl.errors import UserError
from gp_rl.rating.background import Background
from gp_rl.rating.clips import TEXT, Clips, Starts, clips_in_worker, stills_of
from gp_rl.rating.learner import Showcase
from gp_rl.rewards.database import OPEN
from gp_rl.rewards.ledger import Ledger
from gp_rl.rewards.workers import Workers

AHEAD, KEPT = 50, 150  # questions
DRAWING_SECONDS = 600  # after which a renderer is taken to hang


class Exhibit(NamedTuple):
    token: str  # for addresses, since an id tells how old an episode is
    clips: Clips


class Studio(Background):
    """Only its own thread changes what is made; others may read that at any time."""

    def __init__(
        self, workers: type[Workers], run: Path, ledger: Ledger, env_id: str | None
    ) -> None:
        super().__init__(workers, DRAWING_SECONDS)
        self._run_path, self._ledger, self._env_id = run, ledger, env_id
        self._made: dict[str, Exhibit] = {}
        self._wanted: list[str] = []
        self._showcase: Showcase | None = None
        self._warned = False
        self.best: tuple[int, Exhibit] | None = None  # with its policy's iteration

    def exhibit(self, question: str) -> Exhibit | None:
        """None if it is not made yet. Then it is made next."""
        if not (found := self._made.get(question)):
            self._wanted = [question]
            self.wake()
        return found

    def find(self, token: str) -> Clips | None:
        exhibits = [*self._made.copy().values(), *([self.best[1]] if self.best else [])]
        return next((one.clips for one in exhibits if one.token == token), None)

    def take_news(self, showcase: Showcase | None) -> None:
        self._showcase = showcase
        self.wake()

    def step(self) -> bool:
        needed = self._wanted + self._ledger.ids(OPEN)[:AHEAD]
        if name := next((name for name in needed if name not in self._made), None):
            self._made[name] = self._of_question(name)
            for old in [old for old in self._made if old not in needed][:-KEPT]:
                del self._made[old]
            return True
        new = self._showcase
        if new and not (self.best and self.best[0] == new.iteration):
            self.best = new.iteration, self._make(new.episode, {new.episode.id: new.start})
            return True
        return False

    def _of_question(self, name: str) -> Exhibit:
        try:
            subject = self._ledger.subject(name)
        except UserError as error:  # "cannot tell" still gets the run past it
            return self._exhibit(Clips(TEXT, [], str(error)))
        wholes = subject.wholes if isinstance(subject, Pair) else [subject]
        return self._make(subject, {one.id: self._ledger.start(one.id) for one in wholes})

    def _make(self, subject: Subject, starts: Starts) -> Exhibit:
        try:
            clips = self._call(clips_in_worker, self._run_path, self._env_id, subject, starts)
        except UserError as error:  # a renderer may crash or hang
            clips = stills_of(episodes_in(subject), f"drawing failed: {error}")
        return self._exhibit(clips)

    def _exhibit(self, clips: Clips) -> Exhibit:
        if clips.why_no_video and not self._warned:
            self._warned = True
            self._warn(f"there is no video: {clips.why_no_video}")
        return Exhibit(secrets.token_hex(8), clips)
