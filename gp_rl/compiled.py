"""How loops are compiled: by Numba on first use, kept on disk, and free of the GIL."""

from functools import partial
from typing import Any

from numba import njit


def compiled(function: Any = None, **options: Any) -> Any:
    if function is None:
        return partial(compiled, **options)
    options |= {"nogil": True, "error_model": "numpy"}
    try:
        return njit(function, cache=True, **options)
    except RuntimeError:  # neither the package's folder nor the user's can be written to
        return njit(function, **options)
