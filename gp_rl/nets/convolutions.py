"""The small convolutional network that policies, critics and the image kernel share."""

import math

import torch
from torch import Tensor, nn

GRID = 5  # the image is halved until no side is longer, so that position is still seen


def as_images(pixels: Tensor, shape: tuple[int, ...]) -> Tensor:
    """Flat pixels to (n, C, H, W), as a view where they allow one.

    `shape` is (H, W), (C, H, W) or (H, W, C): the smaller end holds the channels.
    """
    shape = (1, *shape)[-3:]
    return pixels.reshape(-1, *shape).movedim(3 if shape[2] < shape[0] else 1, 1)


def conv_net(
    shape: tuple[int, ...], width: int, features: int, activation: type[nn.Module]
) -> nn.Sequential:
    """From `as_images` to (n, features), through convolutions of `width` channels."""
    channels, *sides = channels_first(shape)
    layers: list[nn.Module] = []
    while max(sides) > GRID:
        layers += [nn.Conv2d(channels, width, 3, stride=2, padding=1), activation()]
        channels, sides = width, [math.ceil(side / 2) for side in sides]
    network = nn.Sequential(*layers, nn.Flatten(), nn.Linear(channels * math.prod(sides), features))
    for layer in network:
        if isinstance(layer, nn.Conv2d | nn.Linear):
            # Torch's default shrinks every layer, and all images would start out alike.
            nn.init.orthogonal_(layer.weight)
            layer.get_parameter("bias").detach().zero_()
    return network


def channels_first(shape: tuple[int, ...]) -> tuple[int, ...]:
    """(C, H, W)."""
    return tuple(as_images(torch.empty(shape), shape).shape[1:])
