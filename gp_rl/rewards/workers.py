"""Workers in local processes or on Ray. One may crash or hang without harm to the others."""

import multiprocessing
import os
import pickle
import signal
import threading
from collections.abc import Callable
from concurrent.futures import Future, ProcessPoolExecutor, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import suppress
from copy import deepcopy
from importlib import import_module
from typing import Any

from gp_rl.errors import blame, require


def _prepare() -> None:
    """Ctrl-C is the trainer's to handle, and a trainer that is killed leaves no orphan."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)

    def follow_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=follow_parent, daemon=True).start()


def _process_id(function: object) -> int:
    """Takes the function so that its module is imported before a time-out starts to run."""
    return os.getpid()


class Workers(ThreadPoolExecutor):
    """Each thread waits for one call that runs elsewhere, and ends it after `timeout` seconds."""

    def __init__(self, count: int, timeout: float | None) -> None:
        super().__init__(count)
        self._timeout, self._stopped = timeout, False

    @staticmethod
    def check(function: Callable[..., Any]) -> None:
        """Raise a UserError if `function` cannot be called in this way."""
        raise NotImplementedError

    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future:
        return super().submit(self._call, fn, *args, **kwargs)

    def _call(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError

    def _overdue(self) -> TimeoutError:
        return TimeoutError(f"no result after {self._timeout:g} seconds")

    def stop(self) -> None:
        """Calls that are running are given up."""
        self._stopped = True
        self.shutdown(wait=False, cancel_futures=True)


class LocalWorkers(Workers):
    """Each thread owns one process. In a shared pool, one crash would fail every call."""

    def __init__(self, count: int, timeout: float | None) -> None:
        super().__init__(count or os.cpu_count() or 1, timeout)
        self._processes: dict[int, tuple[ProcessPoolExecutor, int]] = {}  # by thread

    @staticmethod
    def check(function: Callable[..., Any]) -> None:
        with blame("workers need a reward that can be pickled, such as a module's function"):
            pickle.dumps(function)

    def _call(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        thread = threading.get_ident()
        if thread not in self._processes:
            pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _prepare)
            try:
                self._processes[thread] = pool, pool.submit(_process_id, function).result()
            except BrokenProcessPool as error:
                raise RuntimeError(
                    "its worker could not start. Define the reward in a module, and put a "
                    'script\'s own work under `if __name__ == "__main__":`'
                ) from error
        if self._stopped:
            self._kill(thread)
            raise RuntimeError("the workers were stopped")
        future = self._processes[thread][0].submit(function, *args, **kwargs)
        try:
            failure = future.exception(self._timeout)
        except TimeoutError:
            self._kill(thread)
            raise self._overdue() from None
        if isinstance(failure, BrokenProcessPool):
            self._processes.pop(thread, None)
            raise RuntimeError("its worker process died") from failure
        return future.result()

    def _kill(self, thread: int) -> None:
        if found := self._processes.pop(thread, None):
            with suppress(ProcessLookupError):
                os.kill(found[1], getattr(signal, "SIGKILL", signal.SIGTERM))
            found[0].shutdown()

    def stop(self) -> None:
        super().stop()
        for thread in list(self._processes):
            self._kill(thread)


class RayWorkers(Workers):
    """On the cluster that `ray.init()` joined, or else on a running one that Ray finds.

    It never starts one: a starting Ray asks cloud metadata services who it runs on, even with its
    usage statistics off.
    """

    def __init__(self, count: int, timeout: float | None) -> None:
        self._ray = ray = import_module("ray")
        if not ray.is_initialized():
            with blame("cannot join Ray; run `ray start --head`, or set RAY_ADDRESS"):
                ray.init(address="auto")
        super().__init__(count or max(int(ray.cluster_resources().get("CPU", 1)), 1), timeout)
        self._tasks: set[Any] = set()

    @staticmethod
    def check(function: Callable[..., Any]) -> None:
        require("ray", extra="ray")
        with blame("Ray needs a reward that can be pickled"):
            import_module("ray.cloudpickle").dumps(function)

    def _call(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        ray = self._ray
        # Ray would repeat a crashed call unasked, and so pay again.
        task = ray.remote(max_retries=0)(_apply).remote(function, *args, **kwargs)
        self._tasks.add(task)
        try:
            if self._stopped or not ray.wait([task], timeout=self._timeout)[0]:
                ray.cancel(task, force=True)
                raise self._overdue() if self._timeout else RuntimeError("Ray was stopped")
            return ray.get(task)
        except ray.exceptions.RayTaskError as error:
            raise error.cause from None
        finally:
            self._tasks.discard(task)

    def stop(self) -> None:
        super().stop()
        for task in list(self._tasks):
            self._ray.cancel(task, force=True)


def _apply(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    # Ray hands over read-only arrays, which a reward may want to work on in place.
    return function(*deepcopy(args), **kwargs)


EXECUTORS: dict[str, type[Workers]] = {"local": LocalWorkers, "ray": RayWorkers}
