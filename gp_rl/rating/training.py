"""The trainer behind the page. Whenever every question has its answer, it trains on."""

import warnings
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gp_rl.envs.rollout import roll_out
from gp_rl.episodes import Episode, Observations
from gp_rl.errors import UserError, blame
from gp_rl.pg.trainer import Trainer
from gp_rl.rating.answers import Answers
from gp_rl.rating.background import Background
from gp_rl.rewards.database import OPEN
from gp_rl.rewards.workers import Workers
from gp_rl.runs.checkpoint import CHECKPOINT
from gp_rl.runs.folder import RunFolder
from gp_rl.seeds import Stream, derive_seeds


class Showcase(NamedTuple):
    """An episode of the best policy, without noise."""

    iteration: int
    episode: Episode
    start: int


class Report(NamedTuple):
    over: bool
    showcase: Showcase | None
    warnings: list[str]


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


# In the worker: the trainer, by its folder and the stamp of the checkpoint that it last wrote.
_loaded: dict[tuple[Path, tuple[int, ...]], Trainer] = {}


def train_on(folder: RunFolder, env: str | None) -> Report:
    """Until answers are needed. A run that another trainer has continued is loaded again."""
    with warnings.catch_warnings(record=True) as caught, blame("training failed"):
        trainer = _loaded.pop((folder.path, folder.stamp(CHECKPOINT)), None)
        while _loaded:
            _loaded.popitem()[1].close()
        device = folder.config()["settings"].get("device", "auto")
        trainer = trainer or Trainer.load(folder.path, env, device=device)
        over = not trainer.ask()
        _loaded[folder.path, folder.stamp(CHECKPOINT)] = trainer
        return Report(over, _showcase(trainer), [str(one.message) for one in caught])


def _showcase(trainer: Trainer) -> Showcase | None:
    """Always from the same start, so that progress can be seen. Only `posterior` keeps a best
    policy; for the other methods it is the latest."""
    if not trainer.metrics:
        return None
    best = trainer.metrics[-1].get("best_iteration")
    iteration, seeds = (
        best or len(trainer.metrics),
        derive_seeds(trainer.plan.seed, Stream.EVALUATE),
    )

    def act(observations: Observations) -> tuple[np.ndarray, np.ndarray]:
        actions, _ = trainer.predict(observations, best=bool(best))
        return actions, actions

    episodes, _ = roll_out(trainer.simulator, act, ["the best policy"], seeds, trainer.plan.horizon)
    return Showcase(iteration, episodes[0], seeds[0])
