"""What the GP costs in memory and in time: the figures of docs/results.md.

    python experiments/costs.py

Run it on an idle machine. The memory figures need Linux.
"""

import re
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import torch
from gpytorch.kernels import Kernel, MaternKernel

import gp_rl

EPISODES, STEPS, COLUMNS = 64, 1000, 23  # HalfCheetah's
WARM_UP, TIMED = 2, 10


def megabytes(field: str) -> float:
    status = Path("/proc/self/status").read_text()
    return int(re.findall(rf"{field}:\s*(\d+) kB", status)[0]) * 1024 / 1e6


def make_kernel(name: str) -> Kernel:
    torch.manual_seed(0)
    return gp_rl.DeepKernel(COLUMNS, base_kernel=MaternKernel() if name == "deep Matérn" else None)


def covariance_cost(name: str, rank: int | None) -> tuple[float, float, float]:
    """Forward seconds, backward seconds and peak megabytes above the inputs."""
    kernel = make_kernel(name)
    points = torch.randn(EPISODES * STEPS, COLUMNS, requires_grad=True)
    weights = torch.rand(len(points), requires_grad=True)
    gp_rl.episode_covariance(kernel, points[:2], [2], rank=rank).to_dense().backward()  # imports
    Path("/proc/self/clear_refs").write_text("5")  # forget this process's earlier peak
    before, started = megabytes("VmRSS"), time.perf_counter()
    matrix = gp_rl.episode_covariance(kernel, points, [STEPS] * EPISODES, weights, rank).to_dense()
    middle = time.perf_counter()
    matrix.square().sum().backward()
    return middle - started, time.perf_counter() - middle, megabytes("VmHWM") - before


def print_covariance_costs() -> None:
    print("| kernel | back end | forward | backward | peak memory above the inputs |")
    print("|---" * 5 + "|")
    for name, rank in [("deep RBF", None), ("deep Matérn", None), ("deep RBF", 256)]:
        # A new process each, so that none reuses memory that another has freed.
        with ProcessPoolExecutor(1, mp_context=get_context("spawn")) as pool:
            forward, backward, peak = pool.submit(covariance_cost, name, rank).result()
        back_end = f"rank {rank}" if rank else "exact"
        print(f"| {name} | {back_end} | {forward:.2f} s | {backward:.2f} s | {peak:.0f} MB |")


def print_iteration_costs() -> None:
    trainers = {
        method: gp_rl.Trainer("HalfCheetah-v4", method=method, planned_iterations=100, device="cpu")
        for method in ("full", "kq-reward", "kq-return")
    }
    seconds: dict[str, list[float]] = {method: [] for method in trainers}
    for _ in range(WARM_UP + TIMED):
        for method, trainer in trainers.items():  # in turns, so that drift hits all alike
            started = time.perf_counter()
            trainer.learn(1)
            seconds[method].append(time.perf_counter() - started)
    print("| method | median iteration | ratio to `full` | lowest and highest ratio |")
    print("|---" * 4 + "|")
    for method, times in seconds.items():
        ratios = np.divide(times, seconds["full"])[WARM_UP:]
        print(
            f"| `{method}` | {np.median(times[WARM_UP:]):.2f} s | {np.median(ratios):.2f} "
            f"| {ratios.min():.2f} to {ratios.max():.2f} |"
        )


if __name__ == "__main__":
    print(f"torch {torch.__version__}, {torch.get_num_threads()} threads\n")
    print_covariance_costs()
    print()
    print_iteration_costs()
