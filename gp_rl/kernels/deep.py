"""The deep kernel of Hayakawa and Morimura 2024, section 4."""

from typing import Any

from gpytorch.kernels import Kernel, RBFKernel, ScaleKernel
from torch import Tensor, nn

from gp_rl.errors import UserError, whole_number
from gp_rl.nets.layers import mlp

FEATURES = 10
MAX_WIDTH = 256  # the paper's D × D layers would not fit in memory for images


class DeepKernel(Kernel):
    """k(z, z') = base_kernel(network(z), network(z')).

    The defaults give the paper's exp(λ − ‖f(z) − f(z')‖²), with f: D → D → D → 10 and ReLU.
    The paper's noise term belongs to the GP's likelihood and is not part of this kernel.

    Args:
        input_dim: D, the columns that the kernel sees.
        network: any module from (..., D) to (..., F).
        base_kernel: any kernel on F columns.
        **kwargs: those of GPyTorch's `Kernel`, such as `active_dims`.

    Example:
        >>> kernel = gp_rl.DeepKernel(5, network=torch.nn.Linear(5, 2))
        >>> gram = kernel(torch.randn(8, 5)).to_dense()
    """

    def __init__(
        self,
        input_dim: int,
        network: nn.Module | None = None,
        base_kernel: Kernel | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.input_dim = whole_number("input_dim", input_dim)
        if network is None:
            width = min(input_dim, MAX_WIDTH)
            network = mlp([input_dim, width, width, FEATURES], nn.ReLU)
        if base_kernel is None:
            base_kernel = ScaleKernel(RBFKernel())
            base_kernel.outputscale = 1.0
            base_kernel.base_kernel.lengthscale = 0.5**0.5
            # The network's last layer already sets the scale.
            base_kernel.base_kernel.raw_lengthscale.requires_grad_(False)
        self.network = network
        self.base_kernel = base_kernel

    def embed(self, points: Tensor) -> Tensor:
        """(..., D) to (..., F), in the dtype of `points` whatever the network's is."""
        if points.shape[-1] != self.input_dim:
            raise UserError(
                f"this DeepKernel takes {self.input_dim} columns, not {points.shape[-1]}"
            )
        dtype = next(self.network.parameters(), points).dtype
        return self.network(points.to(dtype)).to(points.dtype)

    def forward(self, x1: Tensor, x2: Tensor, diag: bool = False, **params: Any) -> Any:
        features = self.embed(x1)
        return self.base_kernel(features, features if x2 is x1 else self.embed(x2), diag, **params)
