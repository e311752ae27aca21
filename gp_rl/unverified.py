"""The switch for code that has yet to run on a GPU: the Triton kernel, and CUDA graphs."""

import os

SWITCH = "GP_RL_GPU_FAST_PATHS"


def gpu_fast_paths() -> bool:
    """Off by default, until `make gpu` has passed on a card."""
    return os.environ.get(SWITCH) == "1"
