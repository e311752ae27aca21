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
    """Where a kernel's input x = (s, a, s′) has each part. A range can serve as `active_dims`.

    Args:
        state: the columns of s.
        action: those of a; may be empty.
        next_state: those of s′; may be empty.
        state_shape: the observation's shape before flattening; None for a Dict, or if unknown.

    Example:
        >>> columns = gp_rl.Columns(state=range(3), action=range(3, 4))
        >>> kernel = gp_rl.DeepKernel(len(columns.state), active_dims=columns.state)
    """

    state: range
    action: range
    next_state: range = range(0)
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
