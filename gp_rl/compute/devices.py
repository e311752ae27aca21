"""From a device's name to the device, and which code may run on it."""

import os

import torch
from torch import Tensor

from gp_rl.errors import UserError

# Of a policy. Smaller ones are updated on a CPU in less time than a GPU takes to launch the work.
GPU_PARAMETERS = 100_000
SWITCH = "GP_RL_GPU_FAST_PATHS"


def resolve_device(name: str, parameters: int = 0) -> torch.device:
    """`auto` is CUDA only for a model of so many `parameters` that a GPU clearly pays."""
    if name == "auto":
        name = "cuda" if parameters >= GPU_PARAMETERS and torch.cuda.is_available() else "cpu"
    kind, _, index = name.partition(":")
    if name != "cpu" and not (kind == "cuda" and (name == kind or index.isdecimal())):
        raise UserError(f"unknown device {name!r}; choose from auto, cpu, cuda, cuda:N")
    if kind == "cuda" and int(index or 0) >= (found := torch.cuda.device_count()):
        raise UserError(f"the device {name!r} is not available: torch finds {found} CUDA devices")
    return torch.device(name)


def gpu_fast_paths() -> bool:
    """The Triton kernel and CUDA graphs are off until `make gpu` has passed on a card."""
    return os.environ.get(SWITCH) == "1"


def with_all_digits(values: Tensor) -> Tensor:
    """For a product whose terms cancel: in float64 if user code has turned TF32 on.

    TF32 keeps three digits. Its switch is the whole process's, so it is not ours to turn.
    """
    rounds = not values.is_cpu and torch.backends.cuda.matmul.fp32_precision == "tf32"
    return values.double() if rounds else values
