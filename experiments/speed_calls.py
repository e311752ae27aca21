"""How long each command and public call takes on a run of few designs, and on one of many.

python experiments/speed_calls.py
"""

import subprocess
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from timing import duration, print_table, seconds_of

import gp_rl

SIZES = 100, 1000
ALPHABET, LENGTH, ROUND = "ACDEFGHI", 20, 48


def score(design: str) -> float:
    return design.count("A") + 2 * design.count("CD") - design[:5].count("H")


def sheet_of(count: int, seed: int) -> str:
    designs = map("".join, np.random.default_rng(seed).choice(list(ALPHABET), (count, LENGTH)))
    return "design,score\n" + "".join(f"{design},{score(design)}\n" for design in designs)


def calls(count: int, folder: Path) -> Iterator[tuple[str, Callable[[], Any]]]:
    """In the order of a laboratory's round. Each is made before the next is asked for."""
    run, old, plate = folder / "run", folder / "old.csv", folder / "plate.csv"

    def command(name: str, *arguments: Any) -> tuple[str, Callable[[], Any]]:
        line = [Path(sys.executable).with_name("gp-rl"), *name.split(), run, *arguments]
        return f"`gp-rl {name}`", partial(subprocess.run, line, check=True, capture_output=True)

    options = {"alphabet": ALPHABET, "length": LENGTH}
    plan = {"budget": 3 * ROUND, "rounds": 3, "planned_iterations": 30, "out": run}
    trainer = gp_rl.Trainer("sequence", "external", env_options=options, device="cpu", **plan)
    old.write_text(sheet_of(count, 0))
    yield "`add_sheet` of them all", partial(trainer.add_sheet, old)
    yield "the first `ask`, which fits the model", trainer.ask
    asked = trainer.ask()
    trainer.close()

    yield command("ask", "--out", plate)
    plate.write_text("id,score\n" + "".join(f"{one.id},{score(one.text)}\n" for one in asked))
    yield command("tell", plate)
    yield command("status")
    yield command("resume")
    yield command("top")
    yield command("top --proposed")
    yield command("eval")
    yield command("export", folder / "policy.pt2")
    yield command("plot")

    yield "`Trainer.load`, and `top`", lambda: gp_rl.Trainer.load(run).top()
    yield "`RewardModel.load`", partial(gp_rl.RewardModel.load, run)
    trainer = gp_rl.Trainer.load(run)
    model, ledger = trainer.reward_model, trainer.ledger
    episodes = list(map(ledger.episode, ledger.ids("done")[:count]))
    yield "`predict`, for as many episodes", partial(model.predict, episodes)
    yield "`chances`, likewise", partial(model.chances, episodes)
    yield "`step_rewards`, for one", partial(model.step_rewards, episodes[0])
    study = gp_rl.OfflineStudy(episodes, 20)
    yield (
        "an `OfflineStudy` of as many, with 20 scores",
        partial(study.score, lambda e: e.actions.sum()),
    )
    yield "its `predict`", study.predict
    trainer.close()

    old.write_text(sheet_of(ROUND, 1))
    yield command("add", old)


def timings(count: int) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        return {name: seconds_of(call) for name, call in calls(count, Path(folder))}


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    few, many = map(timings, SIZES)
    print_table(
        ["earlier results", *(f"{size:,}" for size in SIZES), "grows by"],
        ([n, duration(few[n]), duration(many[n]), f"{many[n] / few[n]:.1f}"] for n in few),
    )
