"""An episode as one vector, Σ_t w_t φ(z_t, t/T), in two ways. Their inputs are standardised."""

import math
from collections.abc import Callable
from copy import deepcopy
from typing import Any

import numpy as np
import torch
from gpytorch import Module
from gpytorch.kernels import Kernel, RBFKernel
from gpytorch.priors import NormalPrior
from torch import Tensor, nn

from gp_rl.gp.episode.features import KernelFeatures
from gp_rl.kernels.frozen import FrozenKernel

Frozen = Callable[[np.ndarray, np.ndarray], np.ndarray]  # of steps (n, D) and their t/T

FREQUENCIES = 32
DECAY = 0.35  # the prior median of the power by which the trace fades with frequency


def add_parameter(module: Module, name: str, count: int, spread: float = 1.0) -> None:
    """With a normal prior around 0."""
    zeros = torch.zeros(count, dtype=torch.float64, device="cpu")
    module.register_parameter(name, nn.Parameter(zeros))
    module.register_prior(f"{name}_prior", NormalPrior(zeros[0].clone(), zeros[0] + spread), name)


class _TimesTime(Kernel):
    """`kernel` on all columns but the last, times an RBF kernel on that."""

    def __init__(self, kernel: Kernel) -> None:
        super().__init__()
        self.kernel = kernel

    def forward(self, x1: Tensor, x2: Tensor, diag: bool = False, **params: Any) -> Tensor:
        steps = self.kernel(x1[..., :-1], x2[..., :-1], diag=diag).to_dense()
        gaps = x1[..., -1] - x2[..., -1] if diag else x1[..., -1:] - x2[..., None, :, -1]
        return steps * (-gaps.square() / 2).exp()


class Occupancy(Module):
    """Where the episode went, and how hard it acted there.

    φ belongs to a kernel on (z, t/T) with a scale for each input, and w = 1 + v·z. The inner
    product of two embeddings is the episode covariance of that kernel, on inducing points.
    """

    def __init__(self, width: int, kernel: Kernel | None, rank: int) -> None:
        super().__init__()
        self.rank, self.own_kernel = rank, kernel is not None
        if kernel is None:
            kernel = RBFKernel().double().requires_grad_(False)
            kernel.lengthscale = 1.0
        self.kernel = _TimesTime(deepcopy(kernel)) if self.own_kernel else kernel
        add_parameter(self, "log_scales", width + 1)
        add_parameter(self, "log_scale", 1)
        add_parameter(self, "tilt", width, 0.45)

    def _scales(self) -> Tensor:
        scales = (self.log_scales + self.log_scale).exp()
        usual = torch.full_like(scales, 1.5 / math.sqrt(len(scales)))
        if self.own_kernel:  # which has lengthscales of its own
            usual[:-1] = 1
        return usual * scales

    @staticmethod
    def _with_time(points: Tensor, phases: Tensor) -> Tensor:
        return torch.cat([points, (phases[:, None] - 0.5) * math.sqrt(12)], 1)

    @torch.no_grad()
    def suit(self, points: Tensor, phases: Tensor, seed: int) -> None:
        scales = self._scales()
        self.basis = KernelFeatures(
            self.kernel, self._with_time(points, phases) * scales, self.rank, seed
        )
        self.inducing = self.basis.inducing / scales

    def forward(self, points: Tensor, phases: Tensor, lengths: list[int]) -> Tensor:
        scales = self._scales()
        self.basis.inducing = self.inducing * scales
        inputs = self._with_time(points, phases) * scales
        return self.basis.sums(inputs, lengths, 1 + points @ self.tilt)

    def frozen(self, weights: Tensor) -> Frozen:
        """`forward(...) @ weights` for single steps, in NumPy."""
        scales, tilt = self._scales().numpy(force=True), self.tilt.numpy(force=True)
        values = FrozenKernel(self.kernel, len(scales)).against(
            self.inducing.numpy(force=True) * scales
        )
        on_points = self.basis.on_points(weights[:, None])[:, 0].numpy(force=True)

        def dot(points: np.ndarray, phases: np.ndarray) -> np.ndarray:
            inputs = np.concatenate([points, (phases[:, None] - 0.5) * math.sqrt(12)], 1)
            return values(inputs * scales) @ on_points * (1 + points @ tilt)

        return dot


class Trace(Module):
    """What was done when: z times cosines of t/T, with a scale for each input and a decay over
    frequency. Without the decay, distances are those between whole sequences."""

    def __init__(self, width: int, kernel: Kernel | None, rank: int) -> None:
        super().__init__()
        add_parameter(self, "log_scales", width, 0.6)
        add_parameter(self, "decay", 1, 0.45)
        add_parameter(self, "log_bands", FREQUENCIES, 0.3)

    def suit(self, points: Tensor, phases: Tensor, seed: int) -> None:
        self.count = min(round(0.5 / float(phases.min())), FREQUENCIES)  # the longest episode's

    def forward(self, points: Tensor, phases: Tensor, lengths: list[int]) -> Tensor:
        orders = torch.arange(self.count, device=points.device)
        waves = torch.cos(math.pi * phases[:, None] * orders)
        if len(set(lengths)) == 1:  # far quicker, with no features for single steps
            sums = points.unflatten(0, (len(lengths), -1)).mT @ waves.unflatten(
                0, (len(lengths), -1)
            )
        else:
            counts = orders.new_tensor(lengths)
            sums = torch.segment_reduce(
                points[..., None] * waves[:, None], "sum", lengths=counts, unsafe=True
            )
        return (sums * self._factors()).flatten(1)

    def _factors(self) -> Tensor:
        """(D, K). The root of 2 gives all cosines the same norm."""
        orders = torch.arange(self.count, device=self.decay.device)
        bands = (1.0 + orders) ** -(DECAY + self.decay) * self.log_bands[: self.count].exp()
        return self.log_scales.exp()[:, None] * bands * (1 + (orders > 0).double()).sqrt()

    def frozen(self, weights: Tensor) -> Frozen:
        table = (weights.view(-1, self.count) * self._factors()).numpy(force=True)
        rates = np.pi * np.arange(self.count)
        return lambda points, phases: np.vecdot(points @ table, np.cos(phases[:, None] * rates))


EMBEDDINGS: dict[str, Any] = {"occupancy": Occupancy, "trace": Trace}
