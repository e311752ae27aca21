"""Small networks, and the minibatch loop that trains everything with parameters."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from gp_rl.errors import UserError

ACTIVATIONS: dict[str, type[nn.Module]] = {"tanh": nn.Tanh, "relu": nn.ReLU}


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


class Descent:
    """Adam on a module's parameters, with the gradient's norm clipped.

    Parameters in `own_rates` have that rate in place of `rate`.
    """

    def __init__(
        self,
        module: nn.Module,
        rate: float,
        max_gradient_norm: float,
        own_rates: Mapping[nn.Parameter, float] | None = None,
    ) -> None:
        self.module, self.parameters = module, list(module.parameters())
        self.max_gradient_norm = max_gradient_norm
        by_rate = defaultdict(list)
        for parameter in self.parameters:
            by_rate[(own_rates or {}).get(parameter, rate)].append(parameter)
        self.rates = list(by_rate)
        self.optimizer = torch.optim.Adam([{"params": p} for p in by_rate.values()], fused=True)

    def snapshot(self) -> dict[str, Any]:
        return {"module": self.module.state_dict(), "optimizer": self.optimizer.state_dict()}

    def restore(self, snapshot: dict[str, Any]) -> None:
        self.module.load_state_dict(snapshot["module"])
        self.optimizer.load_state_dict(snapshot["optimizer"])

    def run(
        self, loss: Callable[[Tensor], Tensor], parts: Iterable[Tensor], rate_factor: float = 1.0
    ) -> float:
        """Take one step on `loss(rows)` for each part, and return the mean loss."""
        for group, rate in zip(self.optimizer.param_groups, self.rates, strict=True):
            group["lr"] = rate * rate_factor
        losses = []
        with torch.enable_grad():
            for rows in parts:
                self.optimizer.zero_grad()
                value = loss(rows)
                value.backward()
                nn.utils.clip_grad_norm_(self.parameters, self.max_gradient_norm, foreach=True)
                self.optimizer.step()
                losses.append(value.detach())
        if not all(parameter.isfinite().all() for parameter in self.parameters):
            raise UserError("training diverged to NaN: a rate or the rewards may be too large")
        return float(torch.stack(losses).mean())
