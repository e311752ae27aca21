"""The best paid score on the design tasks, ours against Bayesian optimisation and other peers.

    python experiments/designs.py ours tables

`peers` makes the peers' runs, and `known` a long search for each task's best score. `tuning` prints
the stored trials that chose the peers' settings. It needs the `bench` extra. Runs that are in
experiments/results/ already are skipped.
"""

import time
import warnings
from argparse import Namespace
from collections import defaultdict
from collections.abc import Iterable
from itertools import product
from operator import itemgetter
from typing import Any

import design_peers
import numpy as np
from design_tasks import BASES, TASKS, best_complement
from runner import Arms, Run, make_parser, read, run_missing
from scipy.optimize import minimize

import gp_rl
from gp_rl.rewards.database import DONE

RHYTHMS = {"sequential": (200, None), "rounds": (192, 48)}  # the budget, and a round's size
MARKS = (48, 96, 144)
SEEDS = range(10)
OURS = "gp-rl"

# Each peer's function, and whether it takes continuous designs, discrete ones or both.
PEERS = {
    "random": (design_peers.random_search, {False, True}),
    "CMA-ES": (design_peers.cma_es, {False}),
    "CMA-ES, knots": (design_peers.cma_es, {False}),
    "evolution": (design_peers.evolution, {True}),
    "BoTorch": (design_peers.bayesian, {False}),
    "BoTorch, knots": (design_peers.bayesian, {False}),
    "BoTorch, one-hot": (design_peers.bayesian_sequences, {True}),
}
Settings = dict[str, Any]
# Chosen on heating, coating, pulse and rna, with seeds from 100. `tuning` prints what was tried.
SETTINGS: dict[str, dict[str, Settings]] = {
    "sequential": {
        "random": {"knots": 4, "spread": 0.5},
        "CMA-ES": {"sigma": 0.1, "population": 5},
        "CMA-ES, knots": {"sigma": 0.2, "population": 8, "knots": 3},
        "evolution": {"parents": 4, "changes": 0.7},
        "BoTorch": {"spread": 0.35, "radius": 0.3, "effort": 15, "block": 1},
        "BoTorch, knots": {"spread": 0.5, "radius": 0.6, "effort": 30, "block": 4, "knots": 4},
        "BoTorch, one-hot": {"generations": 3, "ard": False},
    },
    "rounds": {
        "random": {"knots": 4, "spread": 0.5},
        "CMA-ES": {"sigma": 0.3, "parents": 4},
        "CMA-ES, knots": {"sigma": 0.3, "parents": 4, "knots": 3},
        "evolution": {"parents": 2, "changes": 1.5},
        "BoTorch": {"spread": 0.2, "radius": 2, "effort": 50, "block": 4},
        "BoTorch, knots": {"spread": 0.5, "radius": 2, "effort": 50, "block": 4, "knots": 4},
        "BoTorch, one-hot": {"generations": 3, "ard": True},
    },
}

# The long search, where no optimum is known: a peer, its settings, restarts, and scores for each.
SEARCHES = {
    "coating": ("CMA-ES", {"sigma": 0.4, "population": 12}, 16, 1200),
    "pulse": ("CMA-ES", {"sigma": 0.3, "population": 16}, 3, 8000),
    "rna": ("evolution", {"parents": 32, "changes": 1.5}, 12, 2000),
    "airfoil": ("CMA-ES", {"sigma": 0.4, "population": 16}, 6, 3000),
    "reactor": ("CMA-ES", {"sigma": 0.4, "population": 16}, 3, 4000),
}
LEAST_REGRET = 1e-4  # keeps a ratio finite where every seed finds the best known design


def row(scores: list[float], started: float, **labels: Any) -> Run:
    marks = {str(n): round(max(scores[:n]), 5) for n in (*MARKS, len(scores))}
    seconds = round(time.process_time() - started, 1)
    return {**labels, "best": round(max(scores), 5), "marks": marks, "seconds": seconds}


def ours(task: str, rhythm: str, seed: int, **changes: Any) -> tuple[list[float], Run]:
    """The scores that we pay for, in order; and the best policy, as estimated and as it is."""
    (budget, paid), env, score = RHYTHMS[rhythm], TASKS[task].env, TASKS[task].score
    settings = {"budget": budget, "rounds": paid and budget // paid, "seed": seed, "device": "cpu"}
    trainer = gp_rl.Trainer(env, score, **settings | changes).learn(100)
    with warnings.catch_warnings(action="ignore"):
        _, estimate, low, high = trainer.best
    policy = trainer.evaluate(100 if "scattered" in task else 1, score, best=True).mean()
    figures = {"policy": policy, "estimate": estimate, "low": low, "high": high}
    figures["coverage"] = trainer.metrics[-1]["coverage"]
    scores = [float(trainer.ledger.rewards(name)) for name in trainer.ledger.ids(DONE)]
    return scores, {name: round(float(value), 6) for name, value in figures.items()}


def run(arm: str, what: dict[str, Any], seed: int) -> Run:
    started, task = time.process_time(), TASKS[what["task"]]
    if what["peer"] == OURS:
        scores, figures = ours(what["task"], what["rhythm"], seed, **what["settings"])
        return row(scores, started, arm=arm, **what, seed=seed) | figures
    budget, rounds = RHYTHMS.get(what["rhythm"]) or (what["budget"], None)
    choices, starts = np.random.default_rng(seed).spawn(2)
    peer = PEERS[what["peer"]][0](task, choices, rounds, **what["settings"])
    designs, scores = design_peers.buy(task, peer, budget, starts)
    kept = {} if what["rhythm"] else {"design": designs[np.argmax(scores)].round(5).tolist()}
    return row(scores, started, arm=arm, **what, seed=seed) | kept


def arms(peers: Iterable[str]) -> Arms:
    return {
        f"{task}, {rhythm}: {peer}": {
            "task": task,
            "rhythm": rhythm,
            "peer": peer,
            "settings": SETTINGS[rhythm].get(peer, {}),
        }
        for peer, rhythm, task in product(peers, RHYTHMS, TASKS)
        if peer == OURS or bool(TASKS[task].letters) in PEERS[peer][1]
    }


def run_ours(how: Namespace) -> None:
    run_missing("designs", arms([OURS]), SEEDS, run, how)


def run_peers(how: Namespace) -> None:
    """The cheap ones first."""
    for peers in ([peer for peer in PEERS if "BoTorch" not in peer], PEERS):
        run_missing("designs-peers", arms(peers), SEEDS, run, how)


def polish(arm: str, what: dict[str, Any], seed: int) -> Run:
    """Climb from a design: by L-BFGS-B on finite differences, or by the best change of a letter."""
    task, design = TASKS[what["task"]], np.array(what["start"])

    def loss(x: np.ndarray) -> float:
        return -task.score(task.play(x.reshape(design.shape)))

    if task.letters:
        places = np.eye(task.steps, dtype=bool)
        while True:
            near = (np.where(at, new, design) for at in places for new in range(task.letters))
            if loss(best := min(near, key=loss)) >= loss(design):
                break
            design = best
    else:
        options = {"eps": 1e-4, "maxfun": 3000}
        found = minimize(loss, design.ravel(), bounds=[(-1, 1)] * design.size, options=options)
        design = found.x.reshape(design.shape).round(5)
    labels = {"arm": arm, "task": what["task"], "peer": "polish", "seed": seed}
    return labels | {"best": round(-loss(design), 5), "design": design.tolist()}


def run_searches(how: Namespace) -> None:
    """Then each task's best design is polished, and so is RNA's best perfect complement."""
    for task, (peer, settings, restarts, budget) in SEARCHES.items():
        what = {"task": task, "rhythm": None, "peer": peer, "settings": settings, "budget": budget}
        run_missing("designs-known", {task: what}, range(1000, 1000 + restarts), run, how)
    starts = {
        f"{task}, polished": {"task": task, "start": max(runs, key=itemgetter("best"))["design"]}
        for (task,), runs in grouped(read("designs-known"), "task").items()
    }
    starts["rna, complement"] = {"task": "rna", "start": list(map(BASES.index, best_complement()))}
    run_missing("designs-known", starts, [1000], polish, how)


def grouped(runs: Iterable[Run], *keys: str) -> dict[tuple, list[Run]]:
    groups = defaultdict(list)
    for result in runs:
        groups[tuple(str(result[key]) for key in keys)].append(result)
    return groups


def mean(runs: list[Run], name: str = "best") -> float:
    return float(np.mean([result[name] for result in runs]))


def best_known() -> dict[str, float]:
    suites = ("designs", "designs-peers", "designs-tuning", "designs-known")
    found = grouped((result for suite in suites for result in read(suite)), "task")
    return {
        task: max(TASKS[task].optimum or -np.inf, *(result["best"] for result in runs))
        for (task,), runs in found.items()
    }


def geometric_mean(values: Iterable[float]) -> float:
    return float(np.exp(np.log(list(values)).mean()))


def regret(runs: list[Run], known: dict[str, float]) -> float:
    return max(known[runs[0]["task"]] - mean(runs), LEAST_REGRET)


def print_table(header: str, lines: Iterable[Iterable[Any]]) -> None:
    print(f"\n| {header} |\n" + "|---" * (header.count("|") + 1) + "|")
    for cells in lines:
        print("| " + " | ".join(f"{c:.3f}" if isinstance(c, float) else c for c in cells) + " |")


def each_seed(runs: list[Run]) -> str:
    return " ".join(f"{result['best']:.3f}" for result in runs)


def print_tables(how: Namespace) -> None:
    known = best_known()
    found = grouped(read("designs") + read("designs-peers"), "rhythm", "task", "peer")
    for rhythm in RHYTHMS:
        means, regrets, seeds, policies = [], [], [], []
        for task in TASKS:
            label = task + " (held out)" * TASKS[task].held_out
            peers = {arm: runs for arm in PEERS if (runs := found.get((rhythm, task, arm)))}
            name, theirs = max(peers.items(), key=lambda pair: mean(pair[1]))
            us = found[rhythm, task, OURS]
            cells = [f"{mean(r):.3f} ± {np.std([x['best'] for x in r]):.3f}" for r in (us, theirs)]
            ratio = regret(us, known) / regret(theirs, known)
            regrets.append((label, known[task], *cells, name, ratio))
            means.append((label, *(mean(peers[arm]) if arm in peers else "" for arm in PEERS)))
            seeds.append((label, each_seed(us), each_seed(theirs)))
            held = sum(result["low"] <= result["policy"] <= result["high"] for result in us)
            figures = f"{held} of {len(us)}", mean(us, "high") - mean(us, "low")
            times = (f"{mean(runs, 'seconds'):.0f}" for runs in (us, theirs))
            policies.append(
                (label, mean(us, "policy"), *figures, f"{mean(us, 'coverage'):.0%}", *times)
            )
        overall = ("geometric mean", *[""] * 4, geometric_mean(line[-1] for line in regrets))
        print(f"\n## {rhythm}")
        print_table(
            "task | best known | gp_rl | best peer | which | regret, ours over its",
            [*regrets, overall],
        )
        print_table(" | ".join(["task", *PEERS]), means)
        print_table("task | gp_rl, each seed | the best peer", seeds)
        header = (
            "task | best policy | its interval held | width | scores in theirs | seconds | peer's"
        )
        print_table(header, policies)


def print_tuning(how: Namespace) -> None:
    """A setting's regret is the geometric mean over its tasks."""
    known, lines = best_known(), []
    for trial, runs in grouped(read("designs-tuning"), "rhythm", "peer", "settings").items():
        tasks = grouped(runs, "task")
        scores = ", ".join(f"{task} {mean(some):.2f}" for (task,), some in tasks.items())
        overall = geometric_mean(regret(some, known) for some in tasks.values())
        chosen = "yes" * (runs[0]["settings"] == SETTINGS[trial[0]][trial[1]])
        lines.append((*trial, str(len(runs) // len(tasks)), scores, overall, chosen))
    lines.sort(key=lambda line: (*line[:2], line[-2]))
    print_table("rhythm | peer | settings | seeds | best paid score | regret | chosen", lines)


COMMANDS = {
    "ours": run_ours,
    "peers": run_peers,
    "known": run_searches,
    "tables": print_tables,
    "tuning": print_tuning,
}

if __name__ == "__main__":
    arguments = make_parser(__doc__, COMMANDS).parse_args()
    for command in arguments.suites:
        COMMANDS[command](arguments)
