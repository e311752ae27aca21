"""Work that goes on beside the page: a thread that hands calls to one worker process."""

import threading
import warnings
from collections.abc import Callable
from typing import Any, TypeVar

from gp_rl.errors import UserError
from gp_rl.rewards.workers import Workers

PAUSE = 0.5  # seconds between looks at the ledger, which `gp-rl tell` may write too
DIED = "its process died: it crashed, was killed, or ran out of memory"
T = TypeVar("T")


class Background:
    """Users' code runs in the worker, so that its crash or its long sums leave the page alone."""

    def __init__(self, workers: type[Workers], timeout: float | None = None) -> None:
        self._new_worker = lambda: workers(1, timeout)
        self._worker, self._closed = self._new_worker(), False
        self._woken = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)

    def step(self) -> bool:
        """Do one piece of work, and say whether there was any."""
        raise NotImplementedError

    def start(self) -> None:
        self._thread.start()

    def wake(self) -> None:
        self._woken.set()

    def close(self) -> None:
        self._closed = True
        self.wake()
        self._worker.stop()
        self._thread.join()

    def _call(self, function: Callable[..., T], *arguments: Any) -> T:
        """Whatever goes wrong is a UserError, and the next call gets a new worker.

        `function` must `blame` its own errors, since a RuntimeError means that the worker died.
        """
        try:
            return self._worker.submit(function, *arguments).result()
        except BaseException as error:  # an environment may call sys.exit
            self._worker.stop()
            self._worker = self._new_worker()
            if isinstance(error, UserError):
                raise
            raise UserError(DIED if isinstance(error, RuntimeError) else repr(error)) from error

    def _warn(self, message: str) -> None:
        if not self._closed:
            warnings.warn(message, stacklevel=1)

    def _run(self) -> None:
        while not self._closed:
            self._woken.clear()
            try:
                if self.step():
                    continue
            except (OSError, UserError) as error:  # the ledger may be usable again later
                self._warn(str(error))
            self._woken.wait(PAUSE)
