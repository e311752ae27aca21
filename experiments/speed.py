"""Speed and memory beside the peers: the tables of docs/performance.md.

    python experiments/speed.py [TABLE ...] [--device cuda]

It needs the `bench` extra, a C++ compiler for KeOps, and an idle machine.
"""

import argparse
import os
import platform
import re
import warnings
from pathlib import Path

import mujoco
import torch
from speed_covariance import covariance
from speed_scaling import scaling
from speed_selection import selection
from speed_training import methods, ppo, rollouts

TABLES = {
    table.__name__: table for table in (covariance, selection, rollouts, ppo, methods, scaling)
}


def hardware(device: str) -> str:
    info = Path("/proc/cpuinfo")
    found = re.findall(r"model name\s*: (.*)", info.read_text()) if info.exists() else []
    parts = [(found or [platform.machine()])[0], torch.backends.cpu.get_cpu_capability()]
    parts += [f"{torch.get_num_threads()} threads", f"torch {torch.__version__}"]
    return ", ".join(parts + ([] if device == "cpu" else [torch.cuda.get_device_name(device)]))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("tables", nargs="*", help=f"of {', '.join(TABLES)} (default: all)")
    parser.add_argument("--device", default="cpu")
    arguments = parser.parse_args()
    if unknown := set(arguments.tables) - set(TABLES):
        parser.error(f"there is no table {unknown.pop()!r}")
    os.environ["PYTHONWARNINGS"] = "ignore"
    warnings.simplefilter("ignore")  # the peers' notices would break up the tables
    mujoco.set_mju_user_warning(lambda message: None)
    print(hardware(arguments.device))
    for name in arguments.tables or TABLES:
        TABLES[name](arguments.device)
