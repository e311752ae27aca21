"""Minibatch steps as CUDA graphs: one launch a step, in place of a hundred."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

WARM_UP = 3  # real steps of each size before its capture; they also make Adam's state


@dataclass
class _Memory:
    """What an optimizer's captures share. A dead graph's own pool is not reclaimed while the next
    is captured, so each takes over the `latest` one's, whose blocks belong to the `stream`."""

    stream: torch.cuda.Stream
    latest: torch.cuda.CUDAGraph | None = None


_MEMORIES = WeakKeyDictionary[torch.optim.Optimizer, _Memory]()


def replay_steps(
    step: Callable[[Tensor], Tensor], optimizer: torch.optim.Optimizer, parts: list[Tensor]
) -> Tensor:
    """`step(rows)` for each part, stacked. The graphs hold this call's data and rate, so they
    last only for it."""
    graphs: dict[int, tuple[torch.cuda.CUDAGraph, Tensor, Tensor]] = {}
    seen, losses, device = Counter[int](), [], parts[0].device
    if optimizer not in _MEMORIES:
        _MEMORIES[optimizer] = _Memory(torch.cuda.Stream(device))
    (stream := _MEMORIES[optimizer].stream).wait_stream(torch.cuda.current_stream(device))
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
                losses.append(loss.clone())  # before another graph uses that memory
            return torch.stack(losses)
    finally:
        stream.synchronize()
        optimizer.zero_grad()  # the gradients live in the graphs' memory


def _capture(
    step: Callable[[Tensor], Tensor], optimizer: torch.optim.Optimizer, rows: Tensor
) -> tuple[torch.cuda.CUDAGraph, Tensor, Tensor]:
    graph, memory = torch.cuda.CUDAGraph(), _MEMORIES[optimizer]
    optimizer.zero_grad()
    # Only for now, so that a checkpoint does not ask for a GPU.
    for group in optimizer.param_groups:
        group["capturable"] = True
    graph.capture_begin(pool=memory.latest.pool() if memory.latest else None)
    try:
        return graph, rows, step(rows)
    finally:
        graph.capture_end()
        memory.latest = graph
        for group in optimizer.param_groups:
            group["capturable"] = False
