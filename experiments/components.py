"""How many measurements a seldom-measured component saves by being learnt with the others.

    python experiments/components.py

The task is that of models/multi_output.py, and the table that of docs/components.md.
"""

import runpy
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

import gp_rl

TASK = runpy.run_path(str(Path(__file__).parents[1] / "models" / "multi_output.py"))
COUNTS, SEEDS = (8, 16, 32, 60), range(10)


def chain_error(
    paid: list[Tensor], results: list[dict], unseen: list[Tensor], wear: Tensor
) -> float:
    """By the model of `posterior` and of `OfflineStudy`. A step is the state that it leads to."""
    logged = [(np.vstack([e[:1], e]), np.zeros(len(e))) for e in (*paid, *unseen)]
    weights = dict.fromkeys(results[0], 0.0) | {"wear": 1.0}
    study = gp_rl.OfflineStudy(logged, len(paid), combine=weights)
    study.ledger.request(study.episodes[: len(paid)], 1)  # the same episodes for every model
    for index, result in enumerate(results):
        study.tell(str(index), result)
    predicted = study.predict(steps=False).scores.mean[len(paid) :]
    return float(np.sqrt(np.mean((predicted - wear.numpy()) ** 2)))


def chain_errors(seed: int) -> list[float]:
    torch.manual_seed(seed)
    paid, unseen = TASK["make_episodes"](TASK["PAID"]), TASK["make_episodes"](200)
    results = list(map(TASK["components"], paid))
    wear = torch.stack([TASK["components"](episode)["wear"] for episode in unseen])
    partial = [r if i < TASK["WITH_WEAR"] else r | {"wear": None} for i, r in enumerate(results)]
    alone = [{"wear": result["wear"]} for result in results]
    apart = [chain_error(paid[:count], alone[:count], unseen, wear) for count in COUNTS]
    return [chain_error(paid, partial, unseen, wear), *apart]


if __name__ == "__main__":
    names = [f"together, {TASK['WITH_WEAR']}", *(f"alone, {count}" for count in COUNTS)]
    models = {"`RewardGP`": lambda s: TASK["wear_errors"](s, COUNTS), "the chain": chain_errors}
    print("| model | wear, and how often measured | mean | each seed |\n" + "|---" * 4 + "|")
    for model, errors in models.items():
        for name, row in zip(names, 1000 * np.array(list(map(errors, SEEDS))).T, strict=True):
            each = "; ".join(f"{error:.1f}" for error in row)
            print(f"| {model} | {name} | {row.mean():.1f} | {each} |", flush=True)
