"""The scaling of flat observations, which belongs to a policy and is stored with it."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from gp_rl.compute.waiting import as_arrays
from gp_rl.nets.convolutions import as_images
from gp_rl.pg.agent.images import Image

FEATURE_LIMIT = 10.0  # in standard deviations


class Scaler(nn.Module):
    """Standardises by all observations seen so far, in float64: an offset costs no digits.

    The columns in `kept` stay as they are, and `images` are standardised channel by channel.
    """

    count: Tensor
    mean: Tensor
    variance: Tensor

    def __init__(
        self, size: int, active: bool, kept: Sequence[slice] = (), images: Sequence[Image] = ()
    ) -> None:
        super().__init__()
        self.active, self.kept, self.images = active, kept, images
        self.register_buffer("count", torch.zeros((), dtype=torch.float64))
        self.register_buffer("mean", torch.zeros(size, dtype=torch.float64))
        self.register_buffer("variance", torch.zeros(size, dtype=torch.float64))

    def forward(self, rows: Tensor) -> Tensor:
        if self.active:
            mean, variance = self._moments()
            spread = torch.where(variance > 0, variance, 1.0).sqrt()
            rows = ((rows - mean) / spread).clamp(-FEATURE_LIMIT, FEATURE_LIMIT)
        return rows.float()

    def on_arrays(self) -> Callable[[np.ndarray], np.ndarray]:
        """`forward` as it is now, for NumPy."""
        mean, variance = as_arrays(self._moments())
        spread = np.sqrt(np.where(variance > 0, variance, 1.0))

        def scale(rows: np.ndarray) -> np.ndarray:
            if self.active:
                rows = np.minimum(np.maximum((rows - mean) / spread, -FEATURE_LIMIT), FEATURE_LIMIT)
            return rows.astype(np.float32)

        return scale

    def _moments(self) -> tuple[Tensor, Tensor]:
        if not (self.kept or self.images):
            return self.mean, self.variance
        mean, variance = self.mean.clone(), self.variance.clone()
        for columns in self.kept:
            mean[columns], variance[columns] = 0.0, 1.0
        for columns, shape, span in self.images:
            # All pixels alike, so that a shape looks the same wherever it is.
            means, variances = as_images(mean[columns], shape), as_images(variance[columns], shape)
            level = means.mean((2, 3), keepdim=True)
            pooled = (variances + (means - level).square()).mean((2, 3), keepdim=True)
            means.copy_(level)
            # With this floor no pixel is clipped, however rarely its channel is lit.
            variances.copy_(pooled.clamp(min=(span / FEATURE_LIMIT) ** 2))
        return mean, variance

    def observe(self, rows: Tensor) -> None:
        variance, mean = torch.var_mean(rows, dim=0, correction=0)
        self.count += len(rows)
        share, shift = len(rows) / self.count, mean - self.mean
        self.mean += share * shift
        self.variance += share * (variance - self.variance + (1 - share) * shift.square())
