"""A small convolutional deep kernel, for observations that are images."""

import math

import torch
from gpytorch.kernels import Kernel
from torch import Tensor, nn

from gp_rl.errors import UserError, whole_number
from gp_rl.kernels.columns import Columns
from gp_rl.kernels.deep import FEATURES, DeepKernel

CHANNELS = 8
GRID = 5  # the image is halved until no side is longer, so that position is still seen


class ImageFeatures(nn.Module):
    """(..., D) to the features of the state's image, the action, and those of the next state's.

    `columns.state_shape` is (H, W), (C, H, W) or (H, W, C): the smaller end holds the channels.
    """

    def __init__(self, columns: Columns, features: int = FEATURES) -> None:
        super().__init__()
        shape = columns.state_shape
        if shape is None or len(shape) not in (2, 3) or math.prod(shape) != len(columns.state):
            raise UserError(
                f"an image needs a state_shape of 2 or 3 axes that holds the state's "
                f"{len(columns.state)} columns, not {shape}"
            )
        self.columns, self.shape = columns, (1, *shape)[-3:]
        self.channel_axis = 3 if self.shape[2] < self.shape[0] else 1
        channels, *sides = self.shape if self.channel_axis == 1 else self.shape[::-1]
        layers: list[nn.Module] = []
        while max(sides) > GRID:
            layers += [nn.Conv2d(channels, CHANNELS, 3, stride=2, padding=1), nn.Tanh()]
            channels, sides = CHANNELS, [math.ceil(side / 2) for side in sides]
        last = nn.Linear(channels * math.prod(sides), whole_number("features", features))
        self.network = nn.Sequential(*layers, nn.Flatten(), last)
        for layer in self.network:
            if isinstance(layer, nn.Conv2d | nn.Linear):
                # Torch's default shrinks every layer, and all images would start out alike.
                nn.init.orthogonal_(layer.weight)
                layer.get_parameter("bias").detach().zero_()

    def _of_image(self, pixels: Tensor) -> Tensor:
        images = pixels.reshape(-1, *self.shape).movedim(self.channel_axis, 1)
        return self.network(images).unflatten(0, pixels.shape[:-1])

    def forward(self, points: Tensor) -> Tensor:
        columns = self.columns
        parts = [self._of_image(points[..., columns.state]), points[..., columns.action]]
        if columns.next_state:
            parts.append(self._of_image(points[..., columns.next_state]))
        return torch.cat(parts, -1)


def image_kernel(columns: Columns, base_kernel: Kernel | None = None) -> DeepKernel:
    """A kernel factory: `kernel=gp_rl.image_kernel`, or `--kernel gp_rl:image_kernel`."""
    return DeepKernel(len(columns), ImageFeatures(columns), base_kernel)
