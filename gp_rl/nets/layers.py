"""Small networks, and the minibatches that they learn from."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

CHUNK = 2048


class _Tanh(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor) -> Tensor:
        result = torch.from_numpy(np.tanh(values.detach().numpy()))
        ctx.save_for_backward(result)
        return result

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> Tensor:
        return torch.ops.aten.tanh_backward(upstream, *ctx.saved_tensors)


class Tanh(nn.Tanh):
    """By NumPy on a CPU. Torch's comes from MKL, which is ten times slower on AMD's processors."""

    def forward(self, values: Tensor) -> Tensor:
        return (
            _Tanh.apply(values)
            if values.is_cpu and not torch.compiler.is_compiling()
            else values.tanh()
        )


ACTIVATIONS: dict[str, type[nn.Module]] = {"tanh": Tanh, "relu": nn.ReLU}


def mlp(
    sizes: Sequence[int], activation: type[nn.Module], output_gain: float | None = None
) -> nn.Sequential:
    """Linear layers with `activation` between them; orthogonal if `output_gain` is given."""
    layers = [nn.Linear(inputs, outputs) for inputs, outputs in pairwise(sizes)]
    if output_gain is not None:
        for layer in layers:
            nn.init.orthogonal_(layer.weight, output_gain if layer is layers[-1] else math.sqrt(2))
            nn.init.zeros_(layer.bias)
    return nn.Sequential(*(m for layer in layers[:-1] for m in (layer, activation())), layers[-1])


def in_chunks(network: nn.Module, inputs: Tensor) -> Tensor:
    """On a CPU, so many rows at a time that the hidden layers stay in the cache."""
    return torch.cat(list(map(network, inputs.split(CHUNK)))) if inputs.is_cpu else network(inputs)


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed what is built inside, and leave the caller's random state as it was."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield


def minibatches(
    count: int, size: int, epochs: int, rng: np.random.Generator, device: torch.device
) -> Iterator[Tensor]:
    """Shuffled rows, in even parts of at most `size`, so that no part is a lone leftover."""
    for _ in range(epochs):
        order = torch.as_tensor(rng.permutation(count), device=device)
        yield from order.tensor_split(math.ceil(count / size))
