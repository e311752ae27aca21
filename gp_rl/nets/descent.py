"""The minibatch loop that trains everything with parameters."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from gp_rl.compute.devices import gpu_fast_paths
from gp_rl.compute.graphs import replay_steps
from gp_rl.compute.threads import one_blas_thread
from gp_rl.errors import UserError
from gp_rl.nets.backprop import ByHand, descend

BY_HAND_WORK = 2**25  # parameters × rows; above this, torch's threads earn their keep

Loss = Callable[[Any], Tensor]  # of some rows


@dataclass(frozen=True)
class NetworkLoss:
    """A plain network's loss on some rows, which never waits for a GPU, and the same with its
    gradient by hand."""

    by_autograd: Callable[[Tensor], Tensor]
    by_hand: Callable[[], ByHand]

    def __call__(self, rows: Tensor) -> Tensor:
        return self.by_autograd(rows)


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

    def works_by_hand(self, loss: Loss, parts: list[Tensor]) -> bool:
        """Whether `loss` runs in NumPy, on one core, and so can run beside another."""
        if not (isinstance(loss, NetworkLoss) and self.parameters[0].is_cpu):
            return False
        return len(parts[0]) * sum(map(Tensor.numel, self.parameters)) <= BY_HAND_WORK

    def run(self, loss: Loss, parts: Iterable[Any], rate_factor: float = 1.0) -> float:
        """Take one step on `loss(rows)` for each part, and return the mean loss."""
        for group, rate in zip(self.optimizer.param_groups, self.rates, strict=True):
            group["lr"] = rate * rate_factor
        parts = list(parts)
        if isinstance(loss, NetworkLoss) and self.works_by_hand(loss, parts):
            with one_blas_thread():
                losses = descend(loss.by_hand(), self.optimizer, parts, self.max_gradient_norm)
        elif isinstance(loss, NetworkLoss) and self.parameters[0].is_cuda and gpu_fast_paths():
            losses = replay_steps(partial(self._step, loss), self.optimizer, parts).tolist()
        else:
            losses = torch.stack([self._step(loss, rows) for rows in parts]).tolist()
        if not torch.stack([parameter.isfinite().all() for parameter in self.parameters]).all():
            raise UserError("training diverged to NaN: a rate or the rewards may be too large")
        return float(np.mean(losses))

    @torch.enable_grad()
    def _step(self, loss: Loss, rows: Any) -> Tensor:
        self.optimizer.zero_grad()
        value = loss(rows)
        value.backward()
        nn.utils.clip_grad_norm_(self.parameters, self.max_gradient_norm, foreach=True)
        self.optimizer.step()
        return value.detach()
