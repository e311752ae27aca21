"""A network fitted by weighted least squares: the GP's mean, and the critic."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from gp_rl.compute.moments import unit, weighted_moments
from gp_rl.nets.backprop import Array, ByHand, Head
from gp_rl.nets.descent import Loss, NetworkLoss
from gp_rl.nets.layers import in_chunks, mlp
from gp_rl.nets.plain import as_plain


class Regressor(nn.Module):
    """offset + scale × network(x), from (n, D) to (n,) in float64. It starts at zero.

    With `rescale`, offset and scale follow the targets, so their unit does not matter.
    The network may gain other modules in front, but must end in a linear layer.
    """

    offset: Tensor
    scale: Tensor

    def __init__(
        self, inputs: int, hidden: Sequence[int], activation: type[nn.Module], rescale: bool
    ) -> None:
        super().__init__()
        self.network = mlp([inputs, *hidden, 1], activation, output_gain=0.0).float()
        self.rescale = rescale
        self.register_buffer("offset", torch.zeros((), dtype=torch.float64))
        self.register_buffer("scale", torch.ones((), dtype=torch.float64))

    def forward(self, points: Tensor) -> Tensor:
        outputs = in_chunks(self.network, points)
        return self.offset + self.scale * outputs[:, 0].double()

    def prepare_fit(self, points: Tensor, targets: Tensor, weights: Tensor) -> Loss:
        """Take on the scale of `targets` (n,); return the weighted squared error of some rows."""
        if self.rescale:
            self._follow(points, targets, weights)
        scaled = ((targets - self.offset) / self.scale).float()
        weights = (weights / weights.mean()).float()

        def loss(rows: Tensor) -> Tensor:
            errors = self.network(points.index_select(0, rows))[:, 0] - scaled[rows]
            return (weights[rows] * errors.square()).mean()

        def head(outputs: Array, rows: Array, _: list[Array]) -> tuple[float, Array, list[Array]]:
            errors = outputs - scaled.numpy().take(rows)
            slopes = errors * weights.numpy().take(rows) * (2 / len(rows))
            return float(np.vdot(errors, slopes)) / 2, slopes, []

        by_hand = self._by_hand(points, head)
        return NetworkLoss(loss, lambda: by_hand) if by_hand else loss

    def _by_hand(self, points: Tensor, head: Head) -> ByHand | None:
        plain = as_plain(self.network)
        return ByHand(plain, points, head) if plain else None

    @torch.no_grad()
    def _follow(self, points: Tensor, targets: Tensor, weights: Tensor) -> None:
        """Change the output's unit but not the function (van Hasselt and others 2016)."""
        mean, spread = weighted_moments(targets, weights)
        # A sparse reward may be constant in one batch: the present outputs must still fit.
        _, own_spread = weighted_moments(self(points), weights)
        scale = unit(torch.maximum(spread, own_spread), mean)
        last = self.network[-1]
        assert isinstance(last, nn.Linear)
        if self.scale and last.weight.any():  # an untrained network starts from the mean instead
            last.weight.mul_(self.scale / scale)
            last.bias.copy_((self.scale * last.bias + self.offset - mean) / scale)
        self.offset.copy_(mean)
        self.scale.copy_(scale)
