"""Who gets which question, and what becomes of an answer."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from gp_rl.errors import UserError
from gp_rl.rating.answers import Answers
from gp_rl.rating.clips import TEXT
from gp_rl.rating.learner import brief_of, form_of
from gp_rl.rating.studio import Exhibit, Studio
from gp_rl.rating.training import Training
from gp_rl.rewards.database import OPEN
from gp_rl.rewards.workers import Workers
from gp_rl.runs.folder import LEDGER, RunFolder

LOCK = "page.lock"


class Desk:
    def __init__(
        self, folder: RunFolder, ledger: Answers, studio: Studio, training: Training
    ) -> None:
        self.folder, self.studio, self.training = folder, studio, training
        self.form, self._ledger = form_of(folder, ledger), ledger
        self.instructions = brief_of(folder).instructions
        self._holds: dict[str, str] = {}  # each rater's question
        self._turn = threading.Lock()

    def view(self, rater: str, revisit: str | None = None) -> dict[str, Any]:
        """All that the page shows this rater: the next question, or one to `revisit`."""
        with self._turn, self._ledger.unchanging():
            waiting, earlier = self._ledger.ids(OPEN), self._ledger.answered_by(rater)
            if revisit and revisit not in earlier:
                raise UserError(f"{rater} has not answered {revisit!r:.80}")
            name = revisit or self._next(rater, waiting)
            before = earlier[: earlier.index(revisit)] if revisit else earlier
            question = self._question(name, rater) if name else None
            answered = self._ledger.spent() - len(waiting)
        best = self.studio.best
        return {
            "question": question,
            "waitingFor": "clips" if name else None if self.training.over else "trainer",
            "failure": self.training.failure,
            "undo": before[-1] if before else None,
            "budget": brief_of(self.folder).budget,  # `gp-rl resume` may raise it
            "answered": answered,
            "yours": len(earlier),
            "iteration": len(self.folder.metrics()),
            "best": best and {"iteration": best[0], **_shown(best[1], swapped=False)},
        }

    def _next(self, rater: str, waiting: list[str]) -> str | None:
        """One that nobody else has. Failing that, one that somebody has: they may have left."""
        key = rater.casefold()
        if self._holds.get(key) not in waiting:
            if not waiting:
                return None
            free = (name for name in waiting if name not in self._holds.values())
            self._holds[key] = next(free, waiting[0])
        return self._holds[key]

    def _question(self, name: str, rater: str) -> dict[str, Any] | None:
        if not (exhibit := self.studio.exhibit(name)):
            return None
        swapped, own = self.form.swaps(name, rater), self._ledger.answer_by(name, rater)
        given = own and self.form.in_words(self._ledger.answer_in(own), swapped)
        return {"id": name, "given": given, **_shown(exhibit, swapped)}

    def answer(self, rater: str, question: str, sent: Any, correct: bool) -> bool:
        """When it returns, the answer is on disk; or False, since the rater's first one stands."""
        if self._ledger.origin(question) != question:
            raise UserError(f"{question!r} is no question of this page")
        answer = self.form.read(sent, self.form.swaps(question, rater))
        stands = self._ledger.record(question, rater, answer, correct)
        self.training.wake()
        return stands


def _shown(exhibit: Exhibit, swapped: bool) -> dict[str, Any]:
    """A text is sent as it is, and any other clip as its address."""
    form, contents, why_no_video = exhibit.clips
    clips = [
        content.decode() if form == TEXT else f"clips/{exhibit.token}/{side}"
        for side, content in enumerate(contents)
    ]
    return {"form": form, "clips": clips[:: -1 if swapped else 1], "whyNoVideo": why_no_video}


@contextmanager
def open_desk(run: Path, env: str | None, workers: type[Workers]) -> Iterator[Desk]:
    """While it is open, the run trains on in one worker, and its clips are made in another."""
    folder = RunFolder(run)
    brief_of(folder)  # a folder that is refused gets no lock file
    with ExitStack() as stack:
        try:
            stack.enter_context(FileLock(folder.path / LOCK, blocking=False))
        except Timeout as error:
            raise UserError(f"{folder.path} has a page already; raters can share it") from error
        ledger = stack.enter_context(closing(Answers.open(folder.path / LEDGER)))
        studio = Studio(workers, folder.path, ledger, env or folder.config().get("env_id"))
        training = Training(workers, folder, ledger, env, studio.take_news)
        desk = Desk(folder, ledger, studio, training)
        for part in studio, training:
            part.start()
            stack.callback(part.close)
        yield desk
