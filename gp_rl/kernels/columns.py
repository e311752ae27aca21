"""What a kernel factory is told about the kernel's input."""

from collections.abc import Callable
from dataclasses import dataclass

from gpytorch.kernels import Kernel


@dataclass(frozen=True)
class Columns:
    """Which input columns hold what. Each range can be a kernel's `active_dims`."""

    state: range
    action: range
    next_state: range = range(0)

    def __len__(self) -> int:
        return len(self.state) + len(self.action) + len(self.next_state)


KernelFactory = Callable[[Columns], Kernel]
