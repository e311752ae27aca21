"""Run as a script: the scorer on a Ray instance of its own."""

import json
import os
import subprocess
import sys
import warnings
from pathlib import Path

import ray

from gp_rl.rewards.config import Scoring
from tests.rewards.test_scoring import outcomes, pay

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    cluster = ray.init(
        "local", num_cpus=2, num_gpus=0, include_dashboard=False, object_store_memory=10**8
    )
    assert ray.util.get_node_ip_address() == "127.0.0.1"
    first = pay(["a", f"die {sys.argv[1]}", "raise", "b"], Scoring(executor="ray"))
    second = pay([f"solver {sys.argv[1]}-pids"], Scoring(executor="ray", timeout=1, retries=1))
    third = pay([f"nap {sys.argv[1]}-{i}" for i in range(4)], Scoring(4, "ray", timeout=1.8))
    Path(sys.argv[2]).write_text(json.dumps(outcomes(first) + outcomes(second) + outcomes(third)))
    command = "train toy --episodes 4 --paid 2 --iterations 2 --executor ray --reward"
    subprocess.run(
        [
            Path(sys.executable).with_name("gp-rl"),
            *command.split(),
            "tests.rewards.rewards:scripted",
            "--out",
            sys.argv[3],
        ],
        env={**os.environ, "RAY_ADDRESS": cluster.address_info["gcs_address"]},
        check=True,
    )
