"""Split a kernel into the work done once a step and the work done once a pair of steps."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from gpytorch.kernels import Kernel, MaternKernel, RBFKernel, ScaleKernel
from torch import Tensor, nn

from gp_rl.errors import UserError
from gp_rl.kernels.deep import DeepKernel
from gp_rl.kernels.stationary import Stationary

CENTRE_POINTS = 1024  # averaged to centre the inputs; a rough centre keeps rounding small

# Kernel values (n, m) of (n, F) against (m, F). The third argument is the kernel's state, passed
# in so that autograd sees it.
Pairwise = Callable[[Tensor, Tensor, Sequence[Tensor]], Tensor]


class TimesInnerProduct:
    """`inner` on the first `width` columns, times the inner product of the others."""

    def __init__(self, inner: Pairwise, width: int) -> None:
        self.inner, self.width = inner, width

    def __call__(self, left: Tensor, right: Tensor, state: Sequence[Tensor]) -> Tensor:
        values = self.inner(left[:, : self.width], right[:, : self.width], state)
        return values * (left[:, self.width :] @ right[:, self.width :].mT)


class _Evaluated(nn.Module):
    """Evaluates at once. A lazy result would run after `functional_call` undid its swap."""

    def __init__(self, kernel: Kernel) -> None:
        super().__init__()
        self.kernel = kernel

    def forward(self, left: Tensor, right: Tensor) -> Tensor:
        return self.kernel(left, right).to_dense()


class AnyKernel:
    """A GPyTorch kernel, run on the given values of its parameters and buffers."""

    def __init__(self, kernel: Kernel) -> None:
        self.module = _Evaluated(kernel)
        self.names = list(self.current_state())

    def current_state(self) -> dict[str, Tensor]:
        tensors = [*self.module.named_parameters(), *self.module.named_buffers()]
        return {name: tensor for name, tensor in tensors if tensor.is_floating_point()}

    def __call__(self, left: Tensor, right: Tensor, state: Sequence[Tensor]) -> Tensor:
        tensors = {name: t.to(left.dtype) for name, t in zip(self.names, state, strict=True)}
        return torch.func.functional_call(self.module, tensors, (left, right))


class Embedded(NamedTuple):
    """k(z, z') = amplitude² × pairwise(points of z, points of z', state)."""

    points: Tensor
    amplitude: Tensor | float
    pairwise: Pairwise
    state: list[Tensor]


def check_kind(kernel: Kernel, points: Tensor) -> None:
    if not isinstance(kernel, Kernel):
        raise UserError(f"the kernel must be a gpytorch Kernel, not {type(kernel).__name__}")
    if len(kernel.batch_shape) or kernel.num_outputs_per_input(points, points) != 1:
        raise UserError("the kernel must have no batch shape and one output for each input")


def embed(kernel: Kernel, points: Tensor) -> Embedded:
    """Do the per-step work of `kernel` on `points` (S, D), once."""
    check_kind(kernel, points)
    return _peel(kernel, points)


def _peel(kernel: Kernel, points: Tensor) -> Embedded:
    """Turn scales into an amplitude, and networks and lengthscales into new points."""
    # Not `isinstance`: a subclass may compute something else.
    if type(kernel) is ScaleKernel:
        # A ScaleKernel copies the active_dims of its base, and they apply only once.
        if kernel.base_kernel.active_dims is None:
            points = _active_columns(kernel, points)
        inner = _peel(kernel.base_kernel, points)
        return inner._replace(amplitude=inner.amplitude * kernel.outputscale.sqrt())
    if type(kernel) is DeepKernel:
        return _peel(kernel.base_kernel, kernel.embed(_active_columns(kernel, points)))
    if type(kernel) in (RBFKernel, MaternKernel):
        points = _active_columns(kernel, points)
        if kernel.ard_num_dims not in (None, points.shape[-1]):
            raise UserError(
                f"the kernel has ard_num_dims={kernel.ard_num_dims}, "
                f"but its input has {points.shape[-1]} columns"
            )
        nu = getattr(kernel, "nu", math.inf)
        stretch = (1 if nu == math.inf else math.sqrt(2 * nu)) / kernel.lengthscale
        centre = points.detach()[:: -(-len(points) // CENTRE_POINTS)].mean(0)
        points = (points - centre).mul_(stretch.to(points.dtype))
        return Embedded(points, 1.0, Stationary(nu, points.detach()), [])

    # Some kernels (RFFKernel) create their buffers on the first call.
    first = AnyKernel(kernel)
    with torch.no_grad():
        first(points[:1], points[:1], list(first.current_state().values()))
    pairwise = AnyKernel(kernel)
    # Copies, so that a later optimiser step does not change an operator that exists.
    return Embedded(points, 1.0, pairwise, [t.clone() for t in pairwise.current_state().values()])


def _active_columns(kernel: Kernel, points: Tensor) -> Tensor:
    return points if kernel.active_dims is None else points.index_select(-1, kernel.active_dims)
