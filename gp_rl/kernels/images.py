"""A small convolutional deep kernel, for observations that are images."""

import math

import torch
from gpytorch.kernels import Kernel
from torch import Tensor, nn

from gp_rl.errors import UserError, whole_number
from gp_rl.kernels.columns import Columns
from gp_rl.kernels.deep import FEATURES, DeepKernel
from gp_rl.nets.convolutions import as_images, conv_net

CHANNELS = 8


class ImageFeatures(nn.Module):
    """(..., D) to the features of the state's image, the action, and those of the next state's.

    `columns.state_shape` is (H, W), (C, H, W) or (H, W, C): the smaller end holds the channels.

    Args:
        features: how many an image gives.

    Example:
        >>> columns = gp_rl.Columns(range(64), range(64, 65), state_shape=(8, 8))
        >>> gp_rl.ImageFeatures(columns, features=4)(torch.randn(3, 65)).shape
        torch.Size([3, 5])
    """

    def __init__(self, columns: Columns, features: int = FEATURES) -> None:
        super().__init__()
        shape = columns.state_shape
        if shape is None or len(shape) not in (2, 3) or math.prod(shape) != len(columns.state):
            raise UserError(
                f"an image needs a state_shape of 2 or 3 axes that holds the state's "
                f"{len(columns.state)} columns, not {shape}"
            )
        self.columns, self.shape = columns, shape
        self.network = conv_net(shape, CHANNELS, whole_number("features", features), nn.Tanh)

    def _of_image(self, pixels: Tensor) -> Tensor:
        return self.network(as_images(pixels, self.shape)).unflatten(0, pixels.shape[:-1])

    def forward(self, points: Tensor) -> Tensor:
        columns = self.columns
        parts = [self._of_image(points[..., columns.state]), points[..., columns.action]]
        if columns.next_state:
            parts.append(self._of_image(points[..., columns.next_state]))
        return torch.cat(parts, -1)


def image_kernel(columns: Columns, base_kernel: Kernel | None = None) -> DeepKernel:
    """A kernel factory: `kernel=gp_rl.image_kernel`, or `--kernel gp_rl:image_kernel`."""
    return DeepKernel(len(columns), ImageFeatures(columns), base_kernel)
