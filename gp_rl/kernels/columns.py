"""Kernel factories, and what they are told about the kernel's input."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from inspect import signature
from typing import Self

from gpytorch.kernels import Kernel
from torch.nn import Module

from gp_rl.errors import UserError, blame
from gp_rl.settings import function_of


@dataclass(frozen=True)
class Columns:
    """Which input columns hold what. Each range can be a kernel's `active_dims`."""

    state: range
    action: range
    next_state: range = range(0)
    # The observation's shape before it was flattened; None for a Dict or where it is not known.
    state_shape: tuple[int, ...] | None = field(default=None, compare=False)

    def __len__(self) -> int:
        return len(self.state) + len(self.action) + len(self.next_state)

    def with_next_state(self) -> Self:
        return replace(self, next_state=range(len(self), len(self) + len(self.state)))


KernelFactory = Callable[[Columns], Kernel]


def make_kernel(factory: KernelFactory | str, columns: Columns) -> Kernel:
    """From a factory, a kernel class that needs no arguments, or the name of either."""
    function = function_of("kernel", factory)
    if isinstance(function, Module):
        raise UserError("kernel must be a function that makes one: kernel=lambda columns: ...")
    with blame("the kernel function failed"):
        kernel = function() if _takes_no_columns(function) else function(columns)
    if not isinstance(kernel, Kernel):
        raise UserError(f"the kernel must be a gpytorch Kernel, not {type(kernel).__name__}")
    return kernel


def _takes_no_columns(function: Callable[..., Kernel]) -> bool:
    if not (isinstance(function, type) and issubclass(function, Kernel)):
        return False
    return not any(
        p.name == "columns" or (p.default is p.empty and p.kind is p.POSITIONAL_OR_KEYWORD)
        for p in signature(function).parameters.values()
    )
