"""`select` beside goodpoints' kernel thinning, both from the same dense matrix."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import torch
from gpytorch.kernels import RBFKernel
from speed_covariance import walks
from timing import duration, medians, print_table

import gp_rl

METHODS = ("recombination", "greedy", "thinning", "random")


def covariance(count: int, seed: int) -> torch.Tensor:
    kernel = RBFKernel()
    kernel.lengthscale = 3.0
    with torch.no_grad():
        points = walks(count, 10, "cpu", seed)
        return gp_rl.episode_covariance(kernel, points, [10] * count).to_dense().double()


def rows(count: int, n: int, matrices: int) -> Iterator[list[str]]:
    from goodpoints import kt

    def thin(K: torch.Tensor, seed: int = 0) -> np.ndarray:
        return kt.thin_K(K.numpy(), K.numpy(), (count // n).bit_length() - 1, seed=seed)

    errors = []
    for seed in range(matrices):
        K = covariance(count, seed)
        gap = np.bincount(thin(K, seed), minlength=count) / n - 1 / count
        ours = [gp_rl.select(K, n, method, seed).worst_case_error for method in METHODS]
        errors.append([np.sqrt(gap @ K.numpy() @ gap), *ours])
    rivals = {f"`{method}`": partial(gp_rl.select, K, n, method) for method in METHODS}
    times = medians({"goodpoints": partial(thin, K)} | rivals, 5)
    for (name, seconds), shares in zip(
        times.items(), np.divide(errors, np.array(errors)[:, :1]).T, strict=True
    ):
        error = f"{shares.mean():.2f} ({shares.min():.2f} to {shares.max():.2f})"
        yield [
            f"{n} of {count:,}",
            name,
            duration(seconds),
            f"{seconds / times['goodpoints']:.2f}",
            error,
        ]


def selection(device: str) -> None:
    header = ["selecting", "by", "time", "as a share of goodpoints'", "worst-case error, likewise"]
    print_table(header, [*rows(64, 8, 20), *rows(4096, 64, 3)])
