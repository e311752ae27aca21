"""How loops are compiled: by Numba on first use, kept on disk, and free of the GIL."""

from functools import partial

from numba import njit

compiled = partial(njit, nogil=True, cache=True, error_model="numpy")
