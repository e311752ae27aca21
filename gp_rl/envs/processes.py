"""A slow environment's slots, shared out among several processes.

Gymnasium's AsyncVectorEnv has a process for each slot, and steps those whose episode has ended.
"""

import pickle
import signal
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from multiprocessing import get_context
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector.utils import CloudpickleWrapper

from gp_rl.envs.simulators import SeparateEnvs, Transitions, time_limit_of
from gp_rl.episodes import Observations, concatenate, take
from gp_rl.errors import UserError, blame

PATIENCE = 2.0  # seconds for a process to close its environments


def _serve(pipe: Any, pickled: bytes, width: int) -> None:
    """Until the pipe is closed, as it also is when the trainer is killed."""
    signal.signal(signal.SIGINT, lambda *_: None)  # Ctrl-C is the trainer's to handle
    envs = None
    with suppress(EOFError, OSError):
        while True:
            method, arguments = pipe.recv()
            try:
                with blame(f"the environment's {method} failed"):
                    envs = envs or _made(pickle.loads(pickled), width)
                    answer = getattr(envs, method)(*arguments)
            except UserError as error:
                answer = UserError(str(error))
            pipe.send(answer)
    if envs:
        envs.close()


def _made(make: Callable[[], gym.Env], width: int) -> SeparateEnvs:
    if (envs := SeparateEnvs(make(), make, width)).width < width:
        raise UserError("env_processes needs a function that makes a new environment each time")
    return envs


class ProcessEnvs:
    """`SeparateEnvs`, with slot i in process i mod `count`. They start at the first reset."""

    def __init__(self, first: gym.Env, make: Callable[[], Any], width: int, count: int) -> None:
        self.observation_space, self.action_space = first.observation_space, first.action_space
        self.env, self.width, self.time_limit = first, width, time_limit_of(first)
        self._count, self._workers = min(count, width), list[tuple[Any, Any]]()
        with blame("env_processes needs an environment function that can be pickled"):
            self._pickled = pickle.dumps(CloudpickleWrapper(make))

    def _start(self) -> None:
        context = get_context("spawn")  # a fork would inherit the ledger, its lock and threads
        for index in range(self._count):
            (ours, theirs), width = context.Pipe(), len(range(index, self.width, self._count))
            process = context.Process(
                target=_serve, args=(theirs, self._pickled, width), daemon=True
            )
            with closing(theirs):
                process.start()
            self._workers.append((ours, process))

    def _ask(
        self, method: str, slots: np.ndarray, arguments: Callable[[np.ndarray], tuple]
    ) -> tuple[list[Any], np.ndarray]:
        """Each process's answer for its rows of `slots`, and what puts the joined rows in order."""
        shares = [np.flatnonzero(slots % self._count == index) for index in range(self._count)]
        try:
            if not self._workers:
                self._start()
            busy = [
                (w[0], rows) for w, rows in zip(self._workers, shares, strict=True) if len(rows)
            ]
            for pipe, rows in busy:
                pipe.send((method, arguments(rows)))
            answers = [pipe.recv() for pipe, _ in busy]
        except BaseException as error:
            self._stop()  # or an answer that is under way would be taken for the next one
            if not isinstance(error, EOFError | ConnectionError):
                raise
            raise UserError(
                "an environment's process died, or could not start. With env_processes, put a "
                'script\'s own work under `if __name__ == "__main__":`'
            ) from error
        for failure in (answer for answer in answers if isinstance(answer, UserError)):
            raise failure
        return answers, np.concatenate(shares).argsort()

    def reset(self, seeds: Sequence[int]) -> Observations:
        slots = np.arange(len(seeds))
        answers, order = self._ask("reset", slots, lambda rows: ([seeds[row] for row in rows],))
        return take(concatenate(answers), order)

    def step(self, live: np.ndarray, actions: np.ndarray) -> Transitions:
        own = live // self._count
        answers, order = self._ask("step", live, lambda rows: (own[rows], actions[rows]))
        parts: list[Any] = [take(concatenate(list(p)), order) for p in zip(*answers, strict=True)]
        return Transitions(*parts)

    def masks(self, live: np.ndarray) -> list[Any]:
        answers, order = self._ask("masks", live, lambda rows: (live[rows] // self._count,))
        masks = [mask for answer in answers for mask in answer]
        return [masks[row] for row in order]

    def _stop(self) -> None:
        workers, self._workers = self._workers, []
        for pipe, _ in workers:
            pipe.close()
        for _, process in workers:
            process.join(PATIENCE)
            process.kill()
            process.join()

    def close(self) -> None:
        self._stop()
        self.env.close()
