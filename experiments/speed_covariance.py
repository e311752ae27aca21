"""The episode covariance beside GPyTorch by row blocks and KeOps, forward and backward."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec

import torch
from gpytorch.kernels import Kernel, MaternKernel, RBFKernel
from timing import duration, medians, print_table, seconds_of
from torch import Tensor

import gp_rl
from gp_rl.kernels.pairwise import AnyKernel
from gp_rl.operators.packed import pack
from gp_rl.operators.tiles import tiled_sum

STEPS, WIDTH, RANK = 1000, 10, 256
BLOCKS = (10, 20, 40, 125, 250, 1000)  # rows at a time; GPyTorch gets whichever is fastest

Sum = Callable[[Kernel, Tensor, bool], Tensor]  # with the flag, it also takes the gradient


def walks(count: int, steps: int, device: str, seed: int = 0) -> Tensor:
    """Each episode wanders around a centre of its own."""
    generator = torch.Generator().manual_seed(seed)
    moves = torch.randn(count, steps, WIDTH, generator=generator) / steps**0.5
    centres = 0.7 * torch.randn(count, 1, WIDTH, generator=generator)
    return (centres + moves.cumsum(1)).flatten(0, 1).to(device)


def finished(total: Tensor, backward: bool) -> Tensor:
    if backward:
        total.sum().backward()
    return total.detach()


def ours(kernel: Kernel, points: Tensor, backward: bool, rank: int | None = None) -> Tensor:
    lengths = [STEPS] * (len(points) // STEPS)
    return finished(
        gp_rl.episode_covariance(kernel, points, lengths, rank=rank).to_dense(), backward
    )


def by_row_blocks(
    kernel: Kernel, points: Tensor, backward: bool, block: int, rows: int = 0
) -> Tensor:
    """Each block's gradient is taken at once, since all their values would not fit in memory."""
    count, sums = len(points) // STEPS, []
    for part in points[: rows or None].split(block):
        values = kernel(part, points).to_dense()
        sums.append(finished(values.sum(0).view(count, STEPS).sum(1), backward))
    return torch.stack(sums).view(-1, STEPS // block, count).sum(1)


def by_keops(kernel: Kernel, points: Tensor, backward: bool) -> Tensor:
    """A reduction for each pair of episodes, as one batch."""
    from pykeops.torch import LazyTensor

    episodes = (points / kernel.lengthscale).view(-1, STEPS, WIDTH)
    left = LazyTensor(episodes[:, None, :, None].contiguous())
    squares = left.sqdist(LazyTensor(episodes[None, :, None].contiguous()))
    if isinstance(kernel, RBFKernel):
        values = (-squares / 2).exp()
    else:
        r = math.sqrt(5) * (squares + 1e-12).sqrt()
        values = (1 + r + r * r / 3) * (-r).exp()
    return finished(values.sum(3).sum((2, 3)), backward)


def centred(matrix: Tensor) -> Tensor:
    return matrix - matrix.mean(0) - matrix.mean(1, keepdim=True) + matrix.mean()


def reference(kernel: Kernel, points: Tensor) -> Tensor:
    """GPyTorch's own values in float64, summed a tile at a time."""
    pairwise, side = AnyKernel(kernel), pack(points.double(), [STEPS] * (len(points) // STEPS))
    with torch.no_grad():
        return tiled_sum(pairwise, list(pairwise.current_state().values()), side)


def timed(function: Sum, kernel: Kernel, points: Tensor, backward: bool) -> tuple[float, Tensor]:
    """After a small call, in which compilers do their work. A slow rival runs only once."""
    results = []

    def run(steps: Tensor) -> None:
        with torch.set_grad_enabled(backward):
            results.append(function(kernel, steps.detach().requires_grad_(backward), backward))

    run(points[: 3 * STEPS])
    seconds = seconds_of(partial(run, points))
    return seconds if seconds > 2 else medians({"": partial(run, points)}, 5)[""], results[-1]


def rows(kernel: Kernel, count: int, device: str) -> Iterator[list[str]]:
    kernel.to(device).lengthscale = 3.0
    points = walks(count, STEPS, device)
    with torch.no_grad():
        trials = {b: partial(by_row_blocks, kernel, points, False, b, STEPS) for b in BLOCKS}
        block = min((found := medians(trials, 3)), key=found.get)
    rivals: dict[str, Sum] = {
        f"GPyTorch, {block} rows at a time": partial(by_row_blocks, block=block)
    }
    rivals |= {"KeOps": by_keops} if find_spec("pykeops") else {}
    rivals |= {"gp_rl, exact": ours, f"gp_rl, rank {RANK}": partial(ours, rank=RANK)}
    exact, peer = centred(reference(kernel, points)), {}
    for name, function in rivals.items():
        cells = []
        for both in (False, True):
            seconds, result = timed(function, kernel, points, both)
            cells += [duration(seconds), f"{peer.setdefault(both, seconds) / seconds:.1f}"]
        error = (centred(result.double()) - exact).norm() / exact.norm()
        label = f"{type(kernel).__name__.removesuffix('Kernel')}, {count}"
        yield [label, name, f"{error:.0e}", *cells]


def covariance(device: str) -> None:
    cases = (RBFKernel(), 64), (MaternKernel(), 32)
    print_table(
        ["kernel, episodes", "by", "error", "forward", "speed-up", "with backward", "speed-up"],
        (row for kernel, count in cases for row in rows(kernel, count, device)),
    )
