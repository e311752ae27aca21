"""What `posterior` loses without each group of its mechanisms: the table in docs/posterior.md.

    python experiments/ablation.py ablation

The seeds are tuning seeds, since the results decide what stays. It needs the `bench` extra.
"""

import math
import time
from contextlib import ExitStack
from typing import Any
from unittest.mock import Mock, patch

import numpy as np
from design_tasks import TASKS
from designs import best_known, geometric_mean, grouped, mean, print_table, regret
from runner import Run, make_parser, read, run_missing

import gp_rl
from gp_rl.pg.methods.edits import edited
from gp_rl.pg.methods.pacing import ORDINARY_DOUBT, Pacer
from gp_rl.rewards.database import DONE

DESIGNS, CHEETAH, SEEDS = ("heating", "pulse", "rna"), "HalfCheetah-v4", range(100, 103)
ALL = "nothing"
METHODS, EPISODE = "gp_rl.pg.methods.", "gp_rl.gp.episode."
_paced = Pacer.next


def plainly_edited(*arguments: Any) -> np.ndarray:
    """The first draw chooses the kind of edit, and 1 is noise or a changed symbol."""
    *others, rng = arguments
    steered = Mock(wraps=rng, random=lambda size=None: 1.0 if size is None else rng.random(size))
    return edited(*others, steered)


# For each group, the tasks on which it acts and what is replaced.
GROUPS: dict[str, tuple[tuple[str, ...], dict[str, Any]]] = {
    ALL: ((*DESIGNS, CHEETAH), {}),
    "edits": (DESIGNS, {METHODS + "search.Search._breed": lambda *_: None}),
    "edits other than noise": (DESIGNS, {METHODS + "search.edited": plainly_edited}),
    "caution in picks": (DESIGNS[:2], {METHODS + "search.CAUTION": 0}),
    "Thompson sampling": (
        DESIGNS,
        {METHODS + "search.Search.boldness": property(lambda _: 0.0, lambda *_: None)},
    ),
    "imitation": (DESIGNS, {"gp_rl.pg.agent.update.Agent.imitate": lambda *_: None}),
    "falling noise and entropy floors": (
        DESIGNS,
        {METHODS + "noise.SEARCH_FALL": 0, METHODS + "noise.ENTROPY_GAIN": 0},
    ),
    "level two": (
        DESIGNS,
        {"gp_rl.reward_model.chain.Chain._takes_level_two": lambda *_: False},
    ),
    "level two's lower first prior": (DESIGNS, {EPISODE + "terms.level_two.HANDICAP": 0}),
    "damped credit and less discount": (
        DESIGNS,
        {EPISODE + "terms.last.Last.damped": False, METHODS + "valuing.WHOLE_SHARE": math.inf},
    ),
    "walks of over 16 steps": (
        (*DESIGNS, CHEETAH),
        {
            "gp_rl.reward_model.component.WALK_WORK": 0,
            "gp_rl.reward_model.component.FIRST_WALK_FACTOR": 1,
        },
    ),
    "the scored region": (
        (*DESIGNS, CHEETAH),
        {METHODS + "posterior.PENALTY": 0, METHODS + "posterior.OUTSIDE_SHARE": 1},
    ),
    "urgency and alarms": (
        (CHEETAH,),
        {METHODS + "pacing.Pacer.next": lambda *given: _paced(*given[:2], ORDINARY_DOUBT, False)},
    ),
}


def run(arm: str, what: dict[str, Any], seed: int) -> Run:
    started, name = time.process_time(), what["task"]
    with ExitStack() as stack:
        for target, value in GROUPS[what["without"]][1].items():
            stack.enter_context(patch(target, value, create=isinstance(value, property)))
        if name == CHEETAH:
            settings = {"feedback": "episode", "horizon": 250, "budget": 50}
            trainer = gp_rl.Trainer(name, **settings, seed=seed).learn(40)
            best = np.mean([row["true_return"] for row in trainer.metrics[-10:]])
        else:
            trainer = gp_rl.Trainer(TASKS[name].env, TASKS[name].score, budget=120, seed=seed)
            ledger = trainer.learn(60).ledger
            best = max(float(ledger.rewards(one)) for one in ledger.ids(DONE))
    figures = {"best": round(float(best), 4), "paid": trainer.metrics[-1]["paid_episodes"]}
    seconds = round(time.process_time() - started, 1)
    return {"arm": arm, **what, "seed": seed, **figures, "seconds": seconds}


def report() -> None:
    found, known, lines = grouped(read("ablation"), "without", "task"), best_known(), []
    for group, (tasks, _) in GROUPS.items():
        cells = ["; ".join(f"{r['best']:.2f}" for r in found.get((group, t), ())) for t in DESIGNS]
        ratios = [
            regret(found[group, task], known) / regret(found[ALL, task], known)
            for task in tasks
            if task != CHEETAH
        ]
        runs, cheetah = found.get((group, CHEETAH)), ""
        if runs:
            cheetah = "; ".join(f"{r['best']:.0f}" for r in runs) + f" ({mean(runs, 'paid'):.0f})"
        lines.append((group, *cells, f"{geometric_mean(ratios):.2f}" if ratios else "", cheetah))
    print_table(" | ".join(["without", *DESIGNS, "regret", "HalfCheetah (scores paid)"]), lines)


if __name__ == "__main__":
    arms = {
        f"{task}: without {group}": {"task": task, "without": group}
        for group, (tasks, _) in GROUPS.items()
        for task in tasks
    }
    run_missing("ablation", arms, SEEDS, run, make_parser(__doc__, ["ablation"]).parse_args())
    report()
