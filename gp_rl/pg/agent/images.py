"""Which observations are images, and the default network's convolutions on them."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from gp_rl.envs.spaces import Leaf, bounds_of
from gp_rl.nets.convolutions import as_images, channels_first, conv_net

SMALLEST_SIDE = 16
WIDTH, FEATURES = 16, 64  # of the convolutions, and of what they make of one image


class Image(NamedTuple):
    columns: slice  # of the flat row
    shape: tuple[int, ...]
    span: float  # from the darkest value to the brightest


def images_among(leaves: Iterable[Leaf]) -> list[Image]:
    """Large Boxes whose entries all have the same finite bounds, unlike a table of features."""
    images = []
    for space, columns in leaves:
        if isinstance(space, spaces.Box) and len(space.shape) in (2, 3):
            channels, *sides = channels_first(space.shape)
            low, high = map(np.unique, bounds_of(space))
            bounded = len(low) == len(high) == 1 and 0 < high[0] - low[0] < np.inf
            if bounded and min(sides) >= SMALLEST_SIDE and 0 < channels < min(sides):
                images.append(Image(columns, space.shape, float(high[0] - low[0])))
    return images


class Convolutions(nn.Module):
    """Flat rows (n, inputs) to (n, size), with each image's features in place of its pixels."""

    def __init__(
        self, inputs: int, images: Sequence[Image], activation: type[nn.Module], scaled: bool
    ) -> None:
        super().__init__()
        self.images, self.scaled = images, scaled
        self.networks = nn.ModuleList(
            conv_net(image.shape, WIDTH, FEATURES, activation).append(activation())
            for image in images
        ).float()
        self.size = inputs + sum(FEATURES - math.prod(image.shape) for image in images)

    def forward(self, rows: Tensor) -> Tensor:
        parts, done = [], 0
        for (columns, shape, span), network in zip(self.images, self.networks, strict=True):
            pixels = rows[:, columns] if self.scaled else rows[:, columns] / span
            parts += [rows[:, done : columns.start], network(as_images(pixels, shape))]
            done = columns.stop
        return torch.cat([*parts, rows[:, done:]], 1)
