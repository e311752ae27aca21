"""Paying for open requests: one call each, here or on an executor, recorded as each one ends."""

import threading
import time
import warnings
from collections import Counter, deque
from concurrent.futures import FIRST_COMPLETED, Executor, Future, wait
from contextlib import suppress
from functools import partial
from weakref import WeakSet

from gp_rl.episodes import Episode
from gp_rl.errors import UserError, blame, look_up
from gp_rl.gp.scores import Result
from gp_rl.rewards.calling import RewardFunction, call_reward
from gp_rl.rewards.config import Scoring
from gp_rl.rewards.ledger import DONE, OPEN, Ledger
from gp_rl.rewards.results import checked_result, described
from gp_rl.rewards.workers import EXECUTORS, Workers

POLL_SECONDS = 0.05  # while time-outs are watched


class Scorer:
    """With an `executor` of the user's, `config.workers` says how many calls it runs at once."""

    def __init__(
        self,
        reward: RewardFunction,
        config: Scoring,
        executor: Executor | None,
        takes_late: bool = False,
    ) -> None:
        self._takes_late = takes_late  # whether a score of an earlier iteration is still of use
        self.reward, self.config, self.executor = reward, config, executor
        self._make_workers = look_up("executor", config.executor or "local", EXECUTORS)
        self._parallel = bool(config.workers or config.executor or executor)
        if config.timeout and not self._parallel:
            raise UserError("a call in the trainer's process cannot time out; give workers too")
        if config.asynchronous and not config.workers:
            raise UserError("asynchronous needs workers, the number of calls to keep running")
        if self._parallel and executor is None:
            self._make_workers.check(reward)
        self._workers: Workers | None = None
        self._running: dict[Future, Episode] = {}
        self._started: dict[Future, float] = {}
        self._attempts = Counter[str]()  # since nothing was last open
        self._streak: list[str] = []  # the latest requests, if they all failed
        self._kept: WeakSet[Future] = WeakSet()  # calls whose result is in the ledger
        self._keeping = threading.Lock()

    def pay(self, ledger: Ledger, left_open: int = 0) -> None:
        """Returns when at most that many requests are open, and their calls are under way.

        After many failures in a row it opens those requests again, and raises a UserError.
        """
        running, cause = self._running, None
        under_way = {episode.id for episode in running.values()}
        waiting = deque(name for name in ledger.ids(OPEN) if name not in under_way)
        while True:
            # In the trainer's process, a call is recorded before the next one begins.
            while waiting and not cause and (self._parallel or not running):
                if ledger.state(name := waiting.popleft()) == OPEN:
                    episode = ledger.episode(name)
                    running[future := self._submit(episode)] = episode
                    # At once, also while the trainer is busy, or has given up on the call.
                    future.add_done_callback(partial(self._keep_quietly, ledger, episode))
            patient = len(running) > (0 if cause else left_open)
            if not (ended := self._ended(patient)) and not patient:
                break
            for future in ended:
                name, failure = running[future].id, self._record(ledger, running[future], future)
                del running[future]
                self._attempts[name] += 1
                if failure and self._attempts[name] <= self.config.retries:
                    ledger.reopen([name])
                    waiting.append(name)
                    continue
                self._streak = [*self._streak, name] if failure else []
                if len(self._streak) >= self.config.max_failures:
                    cause, doomed = failure, self._streak
            if cause:  # calls that have begun are paid for, so they may finish
                self._cancel()
        recent = self._attempts
        if not running:
            self._attempts = Counter()
        if cause:
            ledger.reopen(
                name for name in (*doomed, *self._streak) if self._takes_late or name in recent
            )
            self._streak = []
            raise UserError(
                f"{self.config.max_failures} episodes in a row got no score, so the run stops "
                f"and can be resumed. The last cause: {cause}"
            )

    def _cancel(self) -> None:
        for future in [future for future in self._running if future.cancel()]:
            del self._running[future]

    def _submit(self, episode: Episode) -> Future:
        if self._parallel and not (self.executor or self._workers):
            self._workers = self._make_workers(self.config.workers, self.config.timeout)
        if executor := self.executor or self._workers:
            with blame("the executor takes no more calls"):
                return executor.submit(self.reward, episode)
        future: Future = Future()
        try:
            future.set_result(call_reward(self.reward, episode))
        except UserError as error:
            future.set_exception(error)
        return future

    def _ended(self, patient: bool) -> list[Future]:
        """Those that have ended or are overdue. Our own workers keep their own time."""
        timeout = self.config.timeout if self.executor else None
        if patient:
            wait(self._running, POLL_SECONDS if timeout else None, FIRST_COMPLETED)
        now, ended = time.monotonic(), [future for future in self._running if future.done()]
        if timeout:
            self._started = {f: self._started.get(f, now) for f in self._running if f.running()}
            ended += [f for f, at in self._started.items() if now - at > timeout and f not in ended]
        return ended

    def _record(self, ledger: Ledger, episode: Episode, future: Future) -> str | None:
        """Returns the reason if the call failed."""
        try:
            result = self._result(episode, future)
        except UserError as error:
            with ledger.together():
                if ledger.state(episode.id) == DONE:  # told in the meantime
                    return None
                ledger.fail(episode.id, str(error))
            warnings.warn(f"recorded as failed: {error}", stacklevel=1)
            return str(error)
        try:
            self._keep(ledger, episode, future, result)
        except OSError as error:
            score = described(result)
            raise OSError(f"{error}; {episode.id} scored {score}, not yet recorded") from error
        return None

    def _keep(self, ledger: Ledger, episode: Episode, future: Future, result: Result) -> None:
        with self._keeping:
            if future not in self._kept:
                # If a score was told from outside in the meantime, the history keeps both.
                ledger.tell(episode.id, result, correct=True)
                self._kept.add(future)

    def _keep_quietly(self, ledger: Ledger, episode: Episode, future: Future) -> None:
        """In the executor's thread. `_record` meets the same errors, and reports them."""
        with suppress(UserError, OSError):
            self._keep(ledger, episode, future, self._result(episode, future))

    def _result(self, episode: Episode, future: Future) -> Result:
        failed = f"the reward function failed on episode {episode.id}"
        if not future.done():
            raise UserError(f"{failed}: no result after {self.config.timeout:g} seconds")
        if future.cancelled():
            raise UserError(f"{failed}: the executor cancelled the call")
        if (error := future.exception()) is None:
            return checked_result(episode.id, len(episode), future.result())
        if isinstance(error, UserError) and not self._parallel:
            raise error
        raise UserError(f"{failed}: {type(error).__name__}: {error}")

    def abandon(self) -> None:
        """After Ctrl-C or an error. What has not arrived stays open."""
        self._cancel()
        if self._running:
            self._running = {}
            self.close()

    def close(self) -> None:
        """Stop our own workers. An executor that was given stays the caller's."""
        if self._workers:
            self._workers.stop()
            self._workers = None
