"""Run as a script: the scorer on a Ray instance of its own."""

import json
import os
import subprocess
import sys
import time
import warnings
from contextlib import closing
from pathlib import Path

import ray

from gp_rl import Command
from gp_rl.rewards.config import Scoring
from gp_rl.rewards.scoring import Scorer
from tests.rewards.rewards import scripted, survivors
from tests.rewards.test_scoring import ledger_of, outcomes, pay

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    cluster = ray.init(
        "local", num_cpus=2, num_gpus=0, include_dashboard=False, object_store_memory=10**8
    )
    assert ray.util.get_node_ip_address() == "127.0.0.1"
    first = pay(["a", f"die {sys.argv[1]}", "raise", "b"], Scoring(executor="ray"))
    second = pay([f"solver {sys.argv[1]}-pids"], Scoring(executor="ray", timeout=1, retries=1))
    third = pay([f"nap {sys.argv[1]}-{i}" for i in range(4)], Scoring(4, "ray", timeout=1.8))
    (note := Path(f"{sys.argv[1]}-stopped")).touch()
    with closing(Scorer(scripted, Scoring(2, "ray"), None)) as scorer:  # as after Ctrl-C
        scorer.pay(ledger_of([f"solver {note}"]), left_open=1)
        while len(note.read_text().split()) < 4:
            time.sleep(0.05)
    assert not survivors(note)
    with closing(
        Scorer(Command("sh -c 'test -s {json} && echo 7'"), Scoring(2, "ray"), None)
    ) as scorer:
        scorer.pay(ledger := ledger_of("ab"))
    assert outcomes(ledger) == [7, 7]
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
