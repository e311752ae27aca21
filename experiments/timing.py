"""Timing rivals in one process, and printing the result."""

import time
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
import torch

LEAST_SECONDS = 0.05  # a quicker call is repeated within one timing


def seconds_of(function: Callable[[], Any], calls: int = 1) -> float:
    started = time.perf_counter()
    for _ in range(calls):
        function()
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return (time.perf_counter() - started) / calls


def in_turns(rivals: Mapping[str, Callable[[], Any]], rounds: int) -> dict[str, np.ndarray]:
    """Each one's seconds in every round, after a warm-up. Taking turns spreads drift over all."""
    calls = {}
    for name, function in rivals.items():
        warm_up = seconds_of(function)
        calls[name] = 1 + int(LEAST_SECONDS / seconds_of(function)) if warm_up < 5 else 1
    times = [[seconds_of(f, calls[name]) for name, f in rivals.items()] for _ in range(rounds)]
    return dict(zip(rivals, np.array(times).T, strict=True))


def medians(rivals: Mapping[str, Callable[[], Any]], rounds: int) -> dict[str, float]:
    return {name: float(np.median(times)) for name, times in in_turns(rivals, rounds).items()}


def duration(seconds: float) -> str:
    factor, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "µs")
    return f"{float(f'{factor * seconds:.3g}'):g} {unit}"


def print_table(header: Iterable[str], rows: Iterable[Iterable[str]]) -> None:
    names = list(header)
    print(f"\n| {' | '.join(names)} |\n" + "|---" * len(names) + "|")
    for row in rows:
        print(f"| {' | '.join(row)} |", flush=True)
