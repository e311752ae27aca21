"""Minibatch steps as CUDA graphs: one launch a step, in place of a hundred."""

from collections import Counter
from collections.abc import Callable

import torch
from torch import Tensor

WARM_UP = 3  # real steps of each size before its capture; they also make Adam's state


def replay_steps(
    step: Callable[[Tensor], Tensor], optimizer: torch.optim.Optimizer, parts: list[Tensor]
) -> Tensor:
    """`step(rows)` for each part, stacked. The graphs hold this call's data and rate, so they
    last only for it."""
    graphs: dict[int, tuple[torch.cuda.CUDAGraph, Tensor, Tensor]] = {}
    seen, losses, device = Counter[int](), [], parts[0].device
    stream, outer = torch.cuda.Stream(device), torch.cuda.current_stream(device)
    stream.wait_stream(outer)
    try:
        with torch.cuda.stream(stream):
            for rows in parts:
                seen[size := len(rows)] += 1
                if seen[size] <= WARM_UP:
                    losses.append(step(rows))
                    continue
                if size not in graphs:
                    graphs[size] = _capture(step, optimizer, rows.clone())
                graph, inputs, loss = graphs[size]
                inputs.copy_(rows)
                graph.replay()
                losses.append(loss.clone())
            return torch.stack(losses)
    finally:
        stream.synchronize()
        optimizer.zero_grad()  # the gradients live in the graphs' memory


def _capture(
    step: Callable[[Tensor], Tensor], optimizer: torch.optim.Optimizer, rows: Tensor
) -> tuple[torch.cuda.CUDAGraph, Tensor, Tensor]:
    graph = torch.cuda.CUDAGraph()
    optimizer.zero_grad()
    # Only for now, so that a checkpoint does not ask for a GPU.
    for group in optimizer.param_groups:
        group["capturable"] = True
    graph.capture_begin()
    try:
        return graph, rows, step(rows)
    finally:
        graph.capture_end()
        for group in optimizer.param_groups:
            group["capturable"] = False
