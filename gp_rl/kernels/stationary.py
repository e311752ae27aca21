"""The RBF and Matérn kernels, on points that are centred and divided by their lengthscales."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

# Expanding ‖x − y‖² loses about 1e-7 ‖x‖² in float32. Past this ‖x‖², work in float64.
FLOAT32_SQUARED_NORM = 128.0
FEW_POINTS = 4096
LOG2_E = math.log2(math.e)
# With r the distance times √(2ν), the Matérn kernel is (1 + a r + b r²) e⁻ʳ, and its gradient
# in x is (y − x) (p / r + q + s r) e⁻ʳ. These are (a, b) and (p, q, s).
FACTORS = {0.5: (0.0, 0.0), 1.5: (1.0, 0.0), 2.5: (1.0, 1 / 3), math.inf: (0.0, 0.0)}
SLOPES = {0.5: (1.0, 0.0, 0.0), 1.5: (0.0, 1.0, 0.0), 2.5: (0.0, 1 / 3, 1 / 3)}


@dataclass(frozen=True, eq=False)
class Stationary:
    """A `Pairwise` by one matrix product. ν = ∞ is exp(−‖x − y‖² / 2)."""

    nu: float
    points: Tensor  # every point that it will get; their size decides `needs_float64`

    @property
    def gaussian(self) -> bool:
        return self.nu == math.inf

    @property
    def factor(self) -> tuple[float, float]:
        return FACTORS[self.nu]

    @property
    def slope(self) -> tuple[float, float, float]:
        return SLOPES.get(self.nu, (0.0, 1.0, 0.0))

    @cached_property
    def needs_float64(self) -> bool:
        # At ν = ½, an error ε in a squared distance near 0 changes the value by √ε.
        return self.nu == 0.5 or float(self.points.norm(dim=-1).max()) ** 2 > FLOAT32_SQUARED_NORM

    @property
    def _is_small_on_gpu(self) -> bool:
        """Then float64 costs less than the wait to learn whether it is needed."""
        return not self.points.is_cpu and len(self.points) < FEW_POINTS

    def __call__(self, left: Tensor, right: Tensor, state: Sequence[Tensor]) -> Tensor:
        if left.dtype != torch.float64 and (self._is_small_on_gpu or self.needs_float64):
            left, right = left.double(), right.double()
        left_term, right_term = (-0.5 * x.square().sum(-1, keepdim=True) for x in (left, right))
        left = torch.cat([left, left_term, torch.ones_like(left_term)], -1)
        right = torch.cat([right, torch.ones_like(right_term), right_term], -1)
        if self.gaussian:
            return ((LOG2_E * left) @ right.mT).exp2_()  # several times faster than exp on a CPU
        r = ((-2 * left) @ right.mT).clamp(min=1e-30).sqrt()
        linear, square = self.factor
        return (1 + r * (linear + square * r)) * (-LOG2_E * r).exp2()
