"""The large matrix products of the episode GP."""

import torch
from torch import Tensor

from gp_rl.compute.devices import with_all_digits
from gp_rl.compute.threads import one_blas_thread

LARGE, HUGE = 2**23, 2**32  # multiplications; above the second, torch's threads earn their keep


def _work(left: Tensor, right: Tensor) -> int:
    return left.numel() * right.shape[-1]


def product(left: Tensor, right: Tensor) -> Tensor:
    """`left @ right` for matrices, by NumPy where it is quicker. It halves the work for a matrix
    and its own transpose, and on AMD's processors its BLAS is twice as fast as torch's."""
    tracked = torch.is_grad_enabled() and (left.requires_grad or right.requires_grad)
    if tracked or not left.is_cpu or not LARGE <= _work(left, right) <= HUGE:
        return left @ right
    with one_blas_thread():
        return torch.from_numpy(left.detach().numpy() @ right.detach().numpy())


def rough_product(left: Tensor, right: Tensor) -> Tensor:
    """The same with float32's digits if it is large, for results that no factorisation takes."""
    if _work(left, right) < LARGE:
        return left @ right
    return product(*(with_all_digits(x.float()) for x in (left, right))).to(left.dtype)
