"""A policy as a file that plain PyTorch runs: `torch.export.load(path).module()(observations)`."""

import io
from functools import reduce
from operator import getitem
from pathlib import Path
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from gp_rl.envs.spaces import (
    CHOICES,
    Actions,
    ContinuousActions,
    ObservationEncoder,
    counts_of,
    shaped_like,
)
from gp_rl.errors import UserError, blame
from gp_rl.runs.files import write_output
from gp_rl.runs.folder import PathLike

SUFFIX = ".pt2"


class _Acting(nn.Module):
    """From a batch of observations to actions. `core` takes flat float64 rows, and gives the
    mean in units where the bounds are ±1, or the index of each choice."""

    def __init__(self, space: spaces.Space, core: nn.Module, actions: Actions) -> None:
        super().__init__()
        self.leaves, self.core = ObservationEncoder(space).leaves, core
        self.shape = tuple(map(int, actions.space.shape))
        self.dtype = torch.from_numpy(np.zeros(0, actions.space.dtype)).dtype
        self.continuous = isinstance(actions, ContinuousActions)
        self.counts = [] if isinstance(actions, ContinuousActions) else actions.counts.tolist()
        for name in ("centre", "radius", "low", "high") if self.continuous else ("start",):
            self.register_buffer(name, torch.tensor(getattr(actions, name)))

    def forward(self: Any, observations: Any, masks: Tensor | None = None) -> Tensor:
        parts = [
            _flat(reduce(getitem, path, observations), leaf.space)
            for path, leaf in self.leaves.items()
        ]
        rows = torch.cat(parts, 1)
        samples = self.core(rows) if masks is None else self.core(rows, self._allowed(masks))
        if self.continuous:
            actions = (self.centre + self.radius * samples).clamp(self.low, self.high)
            actions = actions if self.dtype.is_floating_point else actions.round()
        else:
            actions = samples + self.start
        return actions.to(self.dtype).reshape(-1, *self.shape)

    def _allowed(self, masks: Tensor) -> Tensor:
        allowed = masks != 0
        for choice in allowed.split(self.counts, 1):
            torch._assert_async(choice.any(1).all(), "an action mask allows nothing")
        return allowed


def _flat(values: Tensor, space: Any) -> Tensor:
    rows = values.reshape(values.shape[0], -1)
    if isinstance(space, CHOICES):
        choices = enumerate(zip(np.ravel(space.start).tolist(), counts_of(space), strict=True))
        hot = [rows[:, i, None] == start + torch.arange(int(n)) for i, (start, n) in choices]
        return torch.cat(hot, 1).double()
    # By a product, since a cast would fix the type that observations must have.
    return rows * torch.ones(1, dtype=torch.float64)


def export_policy(
    path: PathLike, space: spaces.Space, core: nn.Module, actions: Actions, masked: bool = False
) -> None:
    """A `masked` policy takes the action masks (n, options) as its second input."""
    if (path := Path(path)).suffix != SUFFIX:
        raise UserError(f"the exported file's name must end in {SUFFIX}, unlike {path.name!r}")
    count = torch.export.Dim("count")
    example = shaped_like(space, lambda _, s: torch.from_numpy(np.zeros((2, *s.shape), s.dtype)))
    shapes = shaped_like(space, lambda *_: {0: count})
    inputs = (example, torch.ones(2, actions.size, dtype=torch.bool))[: 1 + masked]
    module = _Acting(space, core, actions).cpu().eval().requires_grad_(False)
    with blame("torch.export cannot trace the policy"):
        program = torch.export.export(
            module, inputs, dynamic_shapes=(shapes, {0: count})[: len(inputs)]
        )
    program.example_inputs = None  # they would be pickled
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)  # it has this machine's paths
    torch.export.save(program, content := io.BytesIO())
    write_output(path, content.getvalue())
