"""The trainer behind the page. Whenever every question has its answer, it trains on."""

from collections.abc import Callable

from gp_rl.errors import UserError
from gp_rl.rating.answers import Answers
from gp_rl.rating.background import Background
from gp_rl.rating.learner import Showcase, train_on
from gp_rl.rewards.database import OPEN
from gp_rl.rewards.workers import Workers
from gp_rl.runs.folder import RunFolder


class Training(Background):
    """`on_news` gets the best policy's episode, if there is one, each time the trainer pauses."""

    def __init__(
        self,
        workers: type[Workers],
        folder: RunFolder,
        ledger: Answers,
        env: str | None,
        on_news: Callable[[Showcase | None], None],
    ) -> None:
        super().__init__(workers)
        self._folder, self._ledger, self._env, self._on_news = folder, ledger, env, on_news
        self._taken: int | None = None  # the last event that the trainer has had
        self._over = False
        self.failure: str | None = None

    @property
    def over(self) -> bool:
        return self._over and self._taken == self._ledger.last_event()

    def try_again(self) -> None:
        if self.failure:
            self.failure = self._taken = None
            self.wake()

    def step(self) -> bool:
        event = self._ledger.last_event()
        if self._taken is not None and (event == self._taken or self._ledger.ids(OPEN)):
            return False
        self._taken, self._over, self.failure = event, False, None
        try:
            report = self._call(train_on, self._folder, self._env)
        except UserError as error:
            self.failure = str(error)
            self._warn(f"the trainer has stopped: {self.failure}")
            return True
        self._on_news(report.showcase)
        self._over = report.over
        for message in report.warnings:
            self._warn(message)
        return True
