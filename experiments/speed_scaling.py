"""Time and peak memory at ten times the episodes and the length. Needs Linux."""

import re
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import gymnasium as gym
import torch
from gpytorch.kernels import RBFKernel
from speed_covariance import RANK, walks
from timing import duration, print_table, seconds_of

import gp_rl

Cost = tuple[float, float]  # seconds, and peak megabytes above those at the start


def megabytes(field: str) -> float:
    status = Path("/proc/self/status").read_text()
    return int(re.findall(rf"{field}:\s*(\d+) kB", status)[0]) * 1024 / 1e6


def cost_of(work: Callable[[], Any], device: str) -> Cost:
    if device != "cpu":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        return seconds_of(work), (torch.cuda.max_memory_allocated() - before) / 1e6
    Path("/proc/self/clear_refs").write_text("5")  # forget this process's earlier peak
    before = megabytes("VmRSS")
    return seconds_of(work), megabytes("VmHWM") - before


def covariance(device: str, episodes: int, steps: int, rank: int | None = RANK) -> Cost:
    kernel, points = RBFKernel().to(device), walks(episodes, steps, device).requires_grad_()
    kernel.lengthscale = 3.0

    def work(lengths: list[int]) -> None:
        part = points[: sum(lengths)]
        gp_rl.episode_covariance(kernel, part, lengths, rank=rank).to_dense().sum().backward()

    work([3000] * 3)  # loads the compiled code
    return cost_of(lambda: work([steps] * episodes), device)


def exact_covariance(device: str, episodes: int, steps: int) -> Cost:
    return covariance(device, episodes, steps, None)


def training(device: str, episodes: int, steps: int, **settings: Any) -> Cost:
    gym.register("Long-v0", gym.spec("HalfCheetah-v4").entry_point, max_episode_steps=steps)
    settings = {
        "device": device,
        "horizon": steps,
        **(settings or {"feedback": "episode", "paid": 2}),
    }
    gp_rl.Trainer("Long-v0", **settings | {"horizon": 300}).learn(2)  # loads the compiled code
    trainer = gp_rl.Trainer("Long-v0", episodes=episodes, **settings)
    return cost_of(lambda: trainer.learn(2), device)


def kq_training(device: str, episodes: int, steps: int) -> Cost:
    return training(device, episodes, steps, method="kq-reward")


TENFOLD = [(64, 1000), (640, 1000), (64, 10_000)]
CASES: dict[str, tuple[Callable[..., Cost], list[tuple[int, int]]]] = {
    "exact covariance and backward": (exact_covariance, TENFOLD[:1]),
    f"rank {RANK} and backward": (covariance, TENFOLD),
    "two `posterior` iterations": (training, TENFOLD),
    "two `kq-reward` iterations": (kq_training, TENFOLD),
}


def rows(device: str) -> Iterator[list[str]]:
    for name, (function, sizes) in CASES.items():
        first = None
        for episodes, steps in sizes:
            # In a new process, so that no measurement reuses memory that another has freed.
            with ProcessPoolExecutor(1, mp_context=get_context("spawn")) as pool:
                seconds, peak = pool.submit(function, device, episodes, steps).result()
            growth = f"{seconds / first[0]:.1f}; {peak / first[1]:.1f}" if first else ""
            yield [name, f"{episodes:,} × {steps:,}", duration(seconds), f"{peak:,.0f} MB", growth]
            first = first or (seconds, peak)


def scaling(device: str) -> None:
    print_table(["work", "episodes × steps", "time", "peak memory", "both grow by"], rows(device))
