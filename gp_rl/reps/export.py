"""The mean of a REPS policy as a torch module, for `export_policy`."""

import math
from copy import deepcopy
from typing import Any

import torch
from gpytorch.kernels import MaternKernel, RBFKernel, ScaleKernel
from torch import Tensor, nn

from gp_rl.errors import UserError
from gp_rl.kernels import DeepKernel
from gp_rl.kernels.stationary import FACTORS
from gp_rl.reps.plan import Plan
from gp_rl.reps.solution import Solution


class PolicyMean(nn.Module):
    """GPyTorch's own kernels branch on their inputs' values, which an exported program cannot."""

    def __init__(self, solution: Solution | Plan) -> None:
        super().__init__()
        regression, self.network = solution.policy.regression, nn.Sequential()
        kernel, scale = regression.kernel.kernel, regression.kernel.scale
        while type(kernel) in (ScaleKernel, DeepKernel) and _sees_all(kernel):
            if type(kernel) is ScaleKernel:
                scale *= kernel.outputscale.item()
            else:
                self.network.append(deepcopy(kernel.network))
            kernel = kernel.base_kernel
        if type(kernel) not in (MaternKernel, RBFKernel) or not _sees_all(kernel):
            raise UserError(
                "only a Matérn or RBF kernel on the whole state can be exported, bare or in a "
                f"DeepKernel; this policy has a {type(kernel).__name__}"
            )
        self.nu, (points, weights) = getattr(kernel, "nu", math.inf), regression.expansion()
        arrays = {"centre": solution.units.centre, "unit": solution.units.unit}
        for name, array in (arrays | {"weights": scale * weights}).items():
            self.register_buffer(name, torch.tensor(array))
        self.register_buffer("lengthscale", kernel.lengthscale.detach().clone())
        self.register_buffer("points", self.network(torch.tensor(points)).detach())

    def forward(self: Any, rows: Tensor) -> Tensor:
        features = self.network((rows - self.centre) / self.unit)
        distances = ((features[:, None] - self.points) / self.lengthscale).norm(dim=-1)
        if self.nu == math.inf:
            return (-distances.square() / 2).exp() @ self.weights
        r, (linear, square) = math.sqrt(2 * self.nu) * distances, FACTORS[self.nu]
        return ((1 + r * (linear + square * r)) * (-r).exp()) @ self.weights


def _sees_all(kernel: Any) -> bool:
    active = kernel.active_dims
    width = getattr(kernel, "input_dim", None) or kernel.ard_num_dims
    return active is None or active.tolist() == list(range(width or 0))
