"""How loops are compiled: by Numba on first use, kept on disk, and free of the GIL."""

from contextlib import suppress
from functools import partial
from typing import Any

from numba import njit
from numba.core.caching import FunctionCache


class _OptionalCache(FunctionCache):
    """Numba raises if its files are cut short or cannot be written, though they only save time."""

    def load_overload(self, *arguments: Any) -> Any:
        try:
            return super().load_overload(*arguments)
        except Exception:  # unpickling can raise anything
            with suppress(OSError):
                self.flush()
            return None

    def save_overload(self, *arguments: Any) -> None:
        with suppress(Exception):
            super().save_overload(*arguments)


def compiled(function: Any = None, **options: Any) -> Any:
    if function is None:
        return partial(compiled, **options)
    loop = njit(function, nogil=True, error_model="numpy", **options)
    with suppress(OSError, RuntimeError):  # there is no folder that can be written to
        loop._cache = _OptionalCache(function)  # where `cache=True` puts Numba's own
    return loop
