"""Workers in local processes or on Ray. One may crash or hang without harm to the others."""

import multiprocessing
import os
import pickle
import signal
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor, ThreadPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from contextlib import suppress
from copy import deepcopy
from importlib import import_module
from pathlib import Path
from typing import Any

from gp_rl.errors import UserError, blame, require
from gp_rl.rewards.import_guard import check_working_directory
from gp_rl.rewards.processes import PATIENCE, Identity, end_tree, lead_own_session


class NotCalledError(UserError):
    """The call could not begin, so it has cost nothing."""


def _prepare() -> None:
    """Ctrl-C is the trainer's to handle, and a trainer that is killed leaves no orphan."""
    signal.signal(signal.SIGINT, lambda *_: None)  # not SIG_IGN, which a solver would inherit
    identity = lead_own_session()
    # A program that inherited the pool's pipes would hide this process's death while it ran.
    for descriptor in (int(path.name) for path in Path("/dev/fd").glob("*")):
        with suppress(OSError):
            os.set_inheritable(descriptor, descriptor <= 2)

    def follow_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            end_tree(identity)
            os._exit(1)

    threading.Thread(target=follow_parent, daemon=True).start()


def _identity(*call: object) -> Identity:
    """Unpickling the unused `call` imports its modules now, before its time-out starts."""
    return lead_own_session()


class Workers(ThreadPoolExecutor):
    """Each thread waits for one call that runs elsewhere.

    `timeout` seconds after the call began, it ends it and every program that it started.
    """

    def __init__(self, count: int, timeout: float | None) -> None:
        super().__init__(count)
        self._timeout, self._stopped = timeout, False

    @staticmethod
    def check(function: Callable[..., Any]) -> None:
        """Raise a UserError if `function` cannot be called in this way."""
        raise NotImplementedError

    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future:
        return super().submit(self._call, fn, *args, **kwargs)

    def _call(self, function: Callable[..., Any], *args: Any) -> Any:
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
        check_working_directory()
        super().__init__(count or os.cpu_count() or 1, timeout)
        self._processes: dict[int, tuple[ProcessPoolExecutor, Identity]] = {}  # by thread

    @staticmethod
    def check(function: Callable[..., Any]) -> None:
        with blame("workers need a reward that can be pickled, such as a module's function"):
            pickle.dumps(function)

    def _call(self, function: Callable[..., Any], *args: Any) -> Any:
        thread = threading.get_ident()
        if thread not in self._processes:
            pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _prepare)
            try:
                self._processes[thread] = pool, pool.submit(_identity, *args).result()
            except BrokenProcessPool as error:
                raise NotCalledError(
                    "a worker could not start. Define the reward in a module, and put a "
                    'script\'s own work under `if __name__ == "__main__":`'
                ) from error
        if self._stopped:
            self._kill(thread)
            raise NotCalledError("the workers were stopped")
        future = self._processes[thread][0].submit(function, *args)
        overdue = not wait([future], self._timeout).done
        if overdue or future.exception():
            self._kill(thread)
        if isinstance(failure := future.exception(), BrokenProcessPool):
            raise self._overdue() if overdue else RuntimeError("its worker process died")
        if failure:
            raise failure
        return future.result()

    def _kill(self, thread: int) -> None:
        if found := self._processes.pop(thread, None):
            end_tree(found[1])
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
        self._tasks: dict[Any, tuple[str, Identity] | None] = {}  # where each runs, once it does
        # No retries: Ray would repeat a crashed call, and so pay again. With a time-out, one call
        # a worker, or killing an overdue call could hit the worker's next one.
        self._remote = ray.remote(max_retries=0, max_calls=1 if timeout else 0)(_announced)

    @staticmethod
    def check(function: Callable[..., Any]) -> None:
        require("ray", extra="ray")
        with blame("Ray needs a reward that can be pickled"):
            import_module("ray.cloudpickle").dumps(function)

    def _call(self, function: Callable[..., Any], *args: Any) -> Any:
        ray, task = self._ray, self._remote.remote(function, *args)
        self._tasks[task], overdue = None, False
        try:
            if self._stopped:
                self._end(task)
            self._tasks[task] = ray.get(next(task))
            if overdue := not ray.wait([task], timeout=self._timeout)[0]:
                self._end(task)
            return ray.get(next(task))
        except ray.exceptions.RayError as error:
            cause = getattr(error, "cause", error)
            if self._tasks[task] is None and isinstance(error, ray.exceptions.RayTaskError):
                raise NotCalledError(f"Ray cannot load the reward: {cause}") from None
            if overdue:
                raise self._overdue() from None
            self._end(task)
            raise cause from None
        finally:
            del self._tasks[task]

    def _end(self, task: Any) -> None:
        ray = self._ray
        if place := self._tasks.get(task):
            node = ray.util.scheduling_strategies.NodeAffinitySchedulingStrategy(place[0], False)
            with suppress(ray.exceptions.RayError):  # the machine itself may be gone
                ending = ray.remote(num_cpus=0, scheduling_strategy=node)(end_tree)
                ray.get(ending.remote(place[1]), timeout=6 * PATIENCE)
        ray.cancel(task, force=True)

    def stop(self) -> None:
        super().stop()
        for task in list(self._tasks):
            self._end(task)


def _announced(function: Callable[..., Any], *args: Any) -> Iterator[Any]:
    """Yields the node and process once the call has left Ray's queue, and then its result."""
    yield import_module("ray").get_runtime_context().get_node_id(), lead_own_session()
    # Ray hands over read-only arrays, which a reward may want to work on in place.
    yield function(*deepcopy(args))


EXECUTORS: dict[str, type[Workers]] = {"local": LocalWorkers, "ray": RayWorkers}
