"""Time and peak memory at ten times the episodes, the length and the paid history. Needs Linux."""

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
from gp_rl.reward_model.component import Component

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


@torch.no_grad()
def history(device: str, paid: int, steps: int, by_step: bool = False) -> Cost:
    """The time of one more payment, and the memory of making the model and of that."""
    torch.manual_seed(0)
    columns, seconds = gp_rl.Columns(range(17), range(17, 23), range(23, 40)), []

    def work(count: int) -> None:
        episodes = list(torch.randn(count + 1, steps, len(columns)).to(device))
        rewards = [(e[:, 30].sin() - e[:, 20] ** 2).double().cpu().numpy() for e in episodes]
        rewards, batch = rewards if by_step else [r.sum() for r in rewards], episodes[:64]
        model = Component(gp_rl.EpisodeGP(batch, columns), batch, 1e-3, 0)
        model.learn(episodes[:-1], rewards[:-1], batch, 0)
        seconds.append(seconds_of(lambda: model.learn(episodes[-1:], rewards[-1:], batch, 1)))

    work(20)
    peak = cost_of(lambda: work(paid), device)[1]
    return seconds[-1], peak


def step_history(device: str, paid: int, steps: int) -> Cost:
    return history(device, paid, steps, True)


TENFOLD = [(64, 1000), (640, 1000), (64, 10_000)]
CASES: dict[str, tuple[Callable[..., Cost], list[tuple[int, int]]]] = {
    "exact covariance and backward": (exact_covariance, TENFOLD[:1]),
    f"rank {RANK} and backward": (covariance, TENFOLD),
    "two `posterior` iterations": (training, TENFOLD),
    "two `kq-reward` iterations": (kq_training, TENFOLD),
    "a payment, after so many scores": (history, [(100, 1000), (1000, 1000)]),
    "the same, with rewards for each step": (step_history, [(100, 1000), (1000, 1000)]),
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
