"""A GPyTorch kernel with fixed parameters, on NumPy arrays, cheap enough to call at every step.

One GPyTorch call costs as much as all the rest of an online update. Matérn and RBF kernels are
computed here, also inside scales, sums, products and deep kernels. Any other goes to GPyTorch.
"""

import math
import operator
from collections.abc import Callable
from copy import copy, deepcopy
from functools import reduce
from typing import Self

import numpy as np
import torch
from gpytorch.kernels import (
    AdditiveKernel,
    Kernel,
    MaternKernel,
    ProductKernel,
    RBFKernel,
    ScaleKernel,
)
from scipy.spatial.distance import cdist

from gp_rl.errors import UserError, blame
from gp_rl.kernels.deep import DeepKernel
from gp_rl.kernels.pairwise import check_kind

ArrayMap = Callable[[np.ndarray], np.ndarray]

FEW_COLUMNS = 16  # up to here, distances are cheaper one by one than by a matrix product
SLACK = 1 - 1e-14  # shrinks the norms, so that rounding leaves equal points at distance 0
COMBINE = {AdditiveKernel: operator.add, ProductKernel: operator.mul}
KNOWN = {MaternKernel, RBFKernel, ScaleKernel, DeepKernel, *COMBINE}
# The Matérn kernels by ν, where r is the distance times √(2ν).
PROFILES: dict[float, ArrayMap] = {
    0.5: lambda r: np.exp(-r),
    1.5: lambda r: (1 + r) * np.exp(-r),
    2.5: lambda r: (1 + r + r * r / 3) * np.exp(-r),
}


class FrozenKernel:
    """A float64 copy of `kernel` on the CPU. Later changes to the original do not reach it."""

    def __init__(self, kernel: Kernel, columns: int) -> None:
        probe = torch.zeros(1, columns, dtype=torch.float64)
        check_kind(kernel, probe)
        self.kernel = deepcopy(kernel).double().cpu().eval().requires_grad_(False)
        self.scale = 1.0
        with blame(f"the kernel fails on inputs of {columns} columns"):
            at_zero = self.kernel(probe).to_dense().item()
        parts = {type(part) for part in self.kernel.modules() if isinstance(part, Kernel)}
        self._constant_diagonal = at_zero if parts <= KNOWN else None

    def scaled(self, scale: float) -> Self:
        scaled = copy(self)
        scaled.scale = scale
        return scaled

    def against(self, points: np.ndarray) -> ArrayMap:
        """The function from (n, D) to kernel values (n, m), for `points` (m, D)."""
        values, scale = _against(self.kernel, points), self.scale
        return values if scale == 1 else lambda inputs: scale * values(inputs)

    def diagonal(self, inputs: np.ndarray) -> np.ndarray | float:
        """k(x, x) for (n, D): (n,), or one number where that holds for all."""
        if self._constant_diagonal is not None:
            return self.scale * self._constant_diagonal
        return self.scale * self.kernel(torch.tensor(inputs), diag=True).numpy()


def _against(kernel: Kernel, points: np.ndarray) -> ArrayMap:
    # Not `isinstance`: a subclass may compute something else.
    if type(kernel) not in KNOWN:
        return _through_gpytorch(kernel, points)
    # A ScaleKernel copies the active_dims of its base, and they apply only once.
    copied = type(kernel) is ScaleKernel and kernel.base_kernel.active_dims is not None
    if kernel.active_dims is None or copied:
        return _known(kernel, points)
    columns = kernel.active_dims.numpy()
    values = _known(kernel, points.take(columns, 1))
    return lambda inputs: values(inputs.take(columns, 1))


def _through_gpytorch(kernel: Kernel, points: np.ndarray) -> ArrayMap:
    right = torch.tensor(points)

    def values(inputs: np.ndarray) -> np.ndarray:
        result = kernel(torch.tensor(inputs), right).to_dense().numpy()
        if not np.isfinite(result).all():
            raise UserError("the kernel gives NaN or infinity")
        return result

    return values


def _known(kernel: Kernel, points: np.ndarray) -> ArrayMap:
    if type(kernel) in COMBINE:
        parts, combine = [_against(part, points) for part in kernel.kernels], COMBINE[type(kernel)]
        return lambda inputs: reduce(combine, [part(inputs) for part in parts])
    if type(kernel) is ScaleKernel:
        base, scale = _against(kernel.base_kernel, points), kernel.outputscale.item()
        return lambda inputs: scale * base(inputs)
    if type(kernel) is DeepKernel:
        base = _against(kernel.base_kernel, kernel.embed(torch.tensor(points)).numpy())
        return lambda inputs: base(kernel.embed(torch.tensor(inputs)).numpy())
    lengthscales = kernel.lengthscale.numpy()
    if type(kernel) is RBFKernel:
        distances = _distances(points, 1 / lengthscales)
        return lambda inputs: np.exp(-0.5 * distances(inputs) ** 2)
    distances = _distances(points, math.sqrt(2 * kernel.nu) / lengthscales)
    profile = PROFILES[kernel.nu]
    return lambda inputs: profile(distances(inputs))


def _distances(points: np.ndarray, stretch: np.ndarray) -> ArrayMap:
    if points.shape[1] <= FEW_COLUMNS:
        stretched = points * stretch
        return lambda inputs: cdist(inputs * stretch, stretched)
    centre = points.mean(0)
    right = (points - centre) * stretch
    right_norms, right = SLACK * np.vecdot(right, right), -2 * right.T

    def distances(inputs: np.ndarray) -> np.ndarray:
        left = (inputs - centre) * stretch
        squares = left @ right + right_norms + SLACK * np.vecdot(left, left)[:, None]
        return np.sqrt(np.maximum(squares, 0))

    return distances
