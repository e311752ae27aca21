"""What the GP costs in memory and in time: the figures of docs/results.md.

    python experiments/costs.py covariance iteration history [--device cuda]

Run it on an idle machine. The memory figures need Linux.
"""

import argparse
import re
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from itertools import product
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np
import torch
from gpytorch.kernels import Kernel, MaternKernel

import gp_rl
from gp_rl.gp.reward_model import RewardModel

EPISODES, STEPS, COLUMNS = 64, 1000, 23  # HalfCheetah's
WARM_UP, TIMED = 2, 10
ITERATION_SETTINGS = {
    "full": {},
    "posterior": {"feedback": "episode", "paid": 1},  # so that every iteration refits
    "kq-reward": {},
    "kq-return": {},
}


def megabytes(field: str) -> float:
    status = Path("/proc/self/status").read_text()
    return int(re.findall(rf"{field}:\s*(\d+) kB", status)[0]) * 1024 / 1e6


def make_kernel(name: str) -> Kernel:
    torch.manual_seed(0)
    return gp_rl.DeepKernel(COLUMNS, base_kernel=MaternKernel() if name == "deep Matérn" else None)


def in_new_process(function: Callable[..., Any], *arguments: Any) -> Any:
    """So that no measurement reuses memory that another has freed."""
    with ProcessPoolExecutor(1, mp_context=get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def covariance_cost(name: str, rank: int | None, device: str) -> tuple[float, float, float]:
    """Forward seconds, backward seconds and peak megabytes above the inputs."""
    kernel, on_gpu = make_kernel(name).to(device), device != "cpu"
    points = torch.randn(EPISODES * STEPS, COLUMNS).to(device).requires_grad_()
    weights = torch.rand(len(points)).to(device).requires_grad_()

    def run(episodes: int) -> tuple[float, float]:
        steps, started = episodes * STEPS, time.perf_counter()
        lengths = [STEPS] * episodes
        operator = gp_rl.episode_covariance(kernel, points[:steps], lengths, weights[:steps], rank)
        total = operator.to_dense().square().sum()
        total.item()  # waits for a GPU
        middle = time.perf_counter()
        total.backward()
        weights.grad[0].item()
        return middle - started, time.perf_counter() - middle

    if on_gpu:
        run(EPISODES)  # CUDA loads its kernels on first use
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        return *run(EPISODES), (torch.cuda.max_memory_allocated() - before) / 1e6
    gp_rl.episode_covariance(kernel, points[:2], [2], rank=rank).to_dense().backward()  # imports
    Path("/proc/self/clear_refs").write_text("5")  # forget this process's earlier peak
    before = megabytes("VmRSS")
    return *run(EPISODES), megabytes("VmHWM") - before


def print_covariance_costs(device: str) -> None:
    print("| kernel | back end | forward | backward | peak memory above the inputs |")
    print("|---" * 5 + "|")
    for name, rank in [("deep RBF", None), ("deep Matérn", None), ("deep RBF", 256)]:
        forward, backward, peak = in_new_process(covariance_cost, name, rank, device)
        back_end = f"rank {rank}" if rank else "exact"
        print(f"| {name} | {back_end} | {forward:.2f} s | {backward:.2f} s | {peak:.0f} MB |")


def print_iteration_costs(device: str) -> None:
    trainers = {
        method: gp_rl.Trainer(
            "HalfCheetah-v4", method=method, device=device, planned_iterations=100, **settings
        )
        for method, settings in ITERATION_SETTINGS.items()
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


def history_cost(paid: int, by_step: bool, device: str) -> tuple[float, float, float]:
    """Seconds for one more payment, seconds for new features, and peak megabytes."""
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    columns = gp_rl.Columns(range(17), range(17, 23), range(23, 40))
    episodes = list(torch.randn(paid + 1, STEPS, len(columns)).to(device))
    rewards = [(e[:, 30].sin() - e[:, 20] ** 2).double().cpu().numpy() for e in episodes]
    rewards = rewards if by_step else [reward.sum() for reward in rewards]
    model = RewardModel(gp_rl.EpisodeGP(episodes[:EPISODES], columns), 1e-3, 0)
    model.learn(episodes[:-1], rewards[:-1], episodes[:EPISODES], 0)
    started = time.perf_counter()
    model.learn(episodes[-1:], rewards[-1:], episodes[:EPISODES], 1)
    middle = time.perf_counter()
    model.gp.rebase(episodes[:EPISODES])
    model.gp.weights().mean.cpu()
    return middle - started, time.perf_counter() - middle, megabytes("VmHWM")


def print_history_costs(device: str) -> None:
    print("| paid episodes | feedback | one more payment | new features | peak host memory |")
    print("|---" * 5 + "|")
    for paid, by_step in product((100, 1000), (False, True)):
        payment, features, peak = in_new_process(history_cost, paid, by_step, device)
        feedback = "step" if by_step else "episode"
        print(f"| {paid:,} | {feedback} | {payment:.1f} s | {features:.1f} s | {peak:,.0f} MB |")


TABLES = {
    "covariance": print_covariance_costs,
    "iteration": print_iteration_costs,
    "history": print_history_costs,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("tables", nargs="+", choices=TABLES)
    parser.add_argument("--device", default="cpu")
    arguments = parser.parse_args()
    print(f"torch {torch.__version__}, {torch.get_num_threads()} threads, {arguments.device}")
    for name in arguments.tables:
        print()
        TABLES[name](arguments.device)
