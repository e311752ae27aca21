"""The two kernels of REPS, and their training by marginal likelihood."""

from copy import deepcopy
from typing import Self

import numpy as np
import torch
from gpytorch.kernels import Kernel, MaternKernel, ScaleKernel

from gp_rl.gp.noisy_kernel import NoisyKernel, checked_kernel
from gp_rl.gp.safeguards import hold_in_supports, optional_fit
from gp_rl.kernels import Columns, DeepKernel, KernelFactory
from gp_rl.kernels.frozen import FrozenKernel
from gp_rl.kernels.inducing import Basis, spread_points
from gp_rl.nets.descent import Descent
from gp_rl.reps.config import Search

CANDIDATES_PER_POINT = 3
MINIBATCH = 128
MAX_GRADIENT_NORM = 10.0


def matern(columns: Columns) -> Kernel:
    """Matérn 3/2 on the state, times the same on the action where there is one."""

    def factor(dimensions: range, **options: range) -> Kernel:
        kernel = MaternKernel(1.5, ard_num_dims=len(dimensions), **options)
        kernel.lengthscale = 1.0
        return kernel

    if not columns.action:
        return factor(columns.state)
    state, action = (factor(part, active_dims=part) for part in (columns.state, columns.action))
    return state * action


class TrainableKernel:
    """A kernel with the amplitude and the noise that its likelihood needs. It never changes."""

    def __init__(self, gp: NoisyKernel, columns: int) -> None:
        self.gp, self.columns = gp, columns
        self.frozen = FrozenKernel(gp.covar_module.base_kernel, columns)

    @classmethod
    def make(cls, factory: KernelFactory | str | None, columns: Columns) -> Self:
        if factory is None:
            kernel = matern(columns)
        else:
            # A copy, since a factory may hand the same modules to both parts.
            kernel = deepcopy(checked_kernel(factory, columns, torch.device("cpu")).covar_module)
        return cls(NoisyKernel(ScaleKernel(kernel)), len(columns))

    def trained(
        self,
        inputs: np.ndarray,
        targets: np.ndarray,
        steps: int,
        search: Search,
        rng: np.random.Generator,
    ) -> Self:
        """After that many Adam steps on the marginal likelihood of `targets` (n, k)."""
        centred, gp = targets - targets.mean(0), deepcopy(self.gp)
        if not centred.any():
            return self
        rows = np.stack([rng.permutation(len(inputs))[:MINIBATCH] for _ in range(steps)])
        arrays, gp = (inputs, centred.T / centred.std(), rows), gp.to(search.device)
        points, draws, parts = (torch.tensor(array, device=search.device) for array in arrays)
        networks = (part.network for part in gp.modules() if isinstance(part, DeepKernel))
        slower = {p: search.network_rate for network in networks for p in network.parameters()}
        descent = Descent(gp, search.kernel_rate, MAX_GRADIENT_NORM, slower)
        hold_in_supports(descent.optimizer, gp)

        def loss(rows: torch.Tensor) -> torch.Tensor:
            return gp.loss(points[rows], draws[:, rows])

        with optional_fit(lambda: loss(parts[0]), gp):
            descent.run(loss, parts)
        return type(self)(gp.cpu(), self.columns)

    def restored(self, state: dict[str, np.ndarray]) -> Self:
        gp = deepcopy(self.gp)
        gp.load_state_dict({name: torch.tensor(array) for name, array in state.items()})
        return type(self)(gp, self.columns)

    def state(self) -> dict[str, np.ndarray]:
        return {name: tensor.numpy() for name, tensor in self.gp.state_dict().items()}

    def basis(self, inputs: np.ndarray, rank: int, rng: np.random.Generator) -> Basis:
        """On up to `rank` of `inputs`, with a mean variance of 1, which ridges are relative to."""
        frozen = self.frozen.scaled(1 / (float(np.mean(self.frozen.diagonal(inputs))) or 1.0))
        rows = rng.permutation(len(inputs))[: CANDIDATES_PER_POINT * rank]
        return Basis(frozen, spread_points(frozen, inputs[rows], rank))
