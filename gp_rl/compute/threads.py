"""Work on several cores, as many as torch may use."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from functools import cache
from typing import Any, TypeVar

import scipy.linalg  # noqa: F401 (its BLAS must be loaded before the pools are listed)
import torch
from threadpoolctl import ThreadpoolController

T = TypeVar("T")


@cache
def _pools() -> tuple[ThreadpoolController, ThreadpoolController]:
    pools = ThreadpoolController()
    return pools, pools.select(user_api="blas")


def one_thread() -> AbstractContextManager[Any]:
    """NumPy, SciPy and torch each have a pool, and on small matrices they only contend."""
    return _pools()[0].limit(limits=1)


def one_blas_thread() -> AbstractContextManager[Any]:
    """For small products. Idle BLAS threads spin, and take the cores from all other work."""
    return _pools()[1].limit(limits=1)


def in_parallel(jobs: Sequence[Callable[[], T]]) -> list[T]:
    """The results of jobs that release the GIL. The threads last only for this call."""
    if (threads := min(len(jobs), torch.get_num_threads())) < 2:
        return [job() for job in jobs]
    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(lambda job: job(), jobs))
