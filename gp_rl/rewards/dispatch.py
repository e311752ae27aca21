"""The calls that are under way: in this process, on our workers, or on the user's executor."""

import sys
import time
from concurrent.futures import FIRST_COMPLETED, Executor, Future, ProcessPoolExecutor, wait
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from uuid import uuid4

from gp_rl.episodes import Subject
from gp_rl.errors import UserError, blame, look_up
from gp_rl.rewards.calling import Answer, RewardFunction, call_reward
from gp_rl.rewards.config import Scoring
from gp_rl.rewards.workers import EXECUTORS, LocalWorkers, Workers

POLL_SECONDS = 0.05  # while time-outs are watched


class Dispatcher:
    """With an `executor` of the user's, `config.workers` says how many calls it runs at once."""

    def __init__(self, reward: RewardFunction, config: Scoring, executor: Executor | None) -> None:
        self._reward, self._config, self._executor = reward, config, executor
        self._make_workers = look_up("executor", config.executor or "local", EXECUTORS)
        self._parallel = bool(config.workers or config.executor or executor)
        if config.timeout and not self._parallel:
            raise UserError("a call in the trainer's process cannot time out; give workers too")
        if config.asynchronous and not config.workers:
            raise UserError("asynchronous needs workers, the number of calls to keep running")
        if isinstance(executor, ProcessPoolExecutor):
            LocalWorkers.check(reward)
        elif self._parallel and executor is None:
            self._make_workers.check(reward)
        self.running: dict[Future, Subject] = {}
        self._workers: Workers | None = None
        self._timeout = config.timeout if executor else None  # our workers time out by themselves
        self._started: dict[Future, float] = {}
        self._marks: dict[Future, Path] = {}
        self._mark_folder: TemporaryDirectory | None = None

    def has_room(self) -> bool:
        """Whether a worker is free. A queued call could start, and cost, after the run stops."""
        if not self._parallel:
            return not self.running
        most = self._config.workers or getattr(self._pool(), "_max_workers", sys.maxsize)
        return len(self.running) < most

    def _pool(self) -> Executor:
        if self._executor:
            return self._executor
        if not self._workers:
            self._workers = self._make_workers(self._config.workers, self._config.timeout)
        return self._workers

    def start(self, episode: Subject, kind: str) -> Future:
        """The future of the call's `Answer`."""
        future: Future = Future()
        if not self._parallel:
            future.set_result(call_reward(self._reward, episode, kind))
        elif self._timeout and isinstance(self._executor, ProcessPoolExecutor):
            # This pool reports queued calls as running, so a call touches a file when it starts.
            self._mark_folder = self._mark_folder or TemporaryDirectory(ignore_cleanup_errors=True)
            mark = Path(self._mark_folder.name, uuid4().hex)
            future = self._submit(_marked_call, mark, self._reward, episode, kind)
            self._marks[future] = mark
        else:
            future = self._submit(call_reward, self._reward, episode, kind)
        self.running[future] = episode
        return future

    def _submit(self, *call: object) -> Future:
        with blame("the executor takes no more calls"):
            return self._pool().submit(*call)  # type: ignore[arg-type]

    def ended(self, patient: bool) -> list[Future]:
        """Those that have ended or are overdue. If `patient`, it waits a while for one."""
        if patient:
            wait(self.running, POLL_SECONDS if self._timeout else None, FIRST_COMPLETED)
        return [future for future in self.running if future.done() or self._is_overdue(future)]

    def _is_overdue(self, future: Future) -> bool:
        mark = self._marks.get(future)
        if not (self._timeout and (mark.exists() if mark else future.running())):
            return False
        return time.monotonic() - self._started.setdefault(future, time.monotonic()) > self._timeout

    def forget(self, future: Future) -> None:
        for table in (self.running, self._started, self._marks):
            table.pop(future, None)

    def cancel_queued(self) -> None:
        for future in [future for future in self.running if future.cancel()]:
            self.forget(future)

    def close(self) -> None:
        """Give up all calls, and stop our own workers. An executor stays the caller's."""
        self.cancel_queued()
        for future in list(self.running):
            self.forget(future)
        if self._workers:
            self._workers.stop()
        if self._mark_folder:
            self._mark_folder.cleanup()
        self._workers = self._mark_folder = None


def _marked_call(mark: Path, reward: RewardFunction, episode: Subject, kind: str) -> Answer:
    with suppress(OSError):  # the run has been closed
        mark.touch()
    return call_reward(reward, episode, kind)
