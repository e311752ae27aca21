"""Return against solver calls and time on the heating task: the figures of docs/tutorial.md.

    python experiments/heating_study.py heating

It needs the `bench` extra. Runs that are in experiments/results/ already are skipped.
"""

import time
from collections.abc import Callable
from typing import Any

import cma
import numpy as np
from heating import STEPS, Heating, score
from matplotlib.figure import Figure
from runner import DOCS, Run, make_parser, read, run_missing

import gp_rl
from gp_rl.runs.plots import draw_panel

BUDGET, LONG_BUDGET = 200, 2000  # the baselines go on, to show when they catch up
SEEDS = range(5)  # tuned on seeds 100 and 101, by the score at BUDGET calls
ARMS: dict[str, dict[str, Any]] = {
    "posterior": {"budget": BUDGET, "planned_iterations": 100, "log_std": -1.2},
    "posterior, defaults": {"budget": BUDGET, "planned_iterations": 100},
    "full": {"method": "full", "episodes": 8, "planned_iterations": LONG_BUDGET // 8},
    "CMA-ES": {"sigma": 0.15, "harmonics": 1},
}

Act = Callable[[np.ndarray], np.ndarray]


def true_score(act: Act) -> float:
    env = Heating()
    observations, actions = [env.reset()[0]], []
    for _ in range(STEPS):
        actions.append(act(observations[-1]))
        observations.append(env.step(actions[-1])[0])
    return score(gp_rl.Episode("", np.array(observations), np.array(actions), False))


class Curve:
    """The noiseless policy's score along a run. Looking costs the run no call and no time."""

    def __init__(self) -> None:
        self.started = time.perf_counter()
        self.points: dict[str, list[float]] = {"calls": [], "seconds": [], "score": []}

    def look(self, calls: int, act: Act) -> None:
        now = time.perf_counter()
        for name, value in zip(
            self.points, (calls, now - self.started, true_score(act)), strict=True
        ):
            self.points[name].append(round(value, 3))
        self.started += time.perf_counter() - now


def search(curve: Curve, seed: int, sigma: float, harmonics: int) -> None:
    """CMA-ES on a policy that is linear in cosines of the time. The motion has no noise."""

    def policy(weights: np.ndarray) -> Act:
        matrix, orders = weights.reshape(3, -1), np.pi * np.arange(harmonics + 1)
        return lambda observation: np.tanh(matrix @ np.cos(orders * observation[2]))

    options = {"seed": seed + 1, "verbose": -9}  # its seed 0 means the clock
    strategy = cma.CMAEvolutionStrategy(np.zeros(3 * (harmonics + 1)), sigma, options)
    while strategy.countevals < LONG_BUDGET:
        candidates = strategy.ask()
        strategy.tell(candidates, [-true_score(policy(weights)) for weights in candidates])
        curve.look(strategy.countevals, policy(strategy.mean))


def run(arm: str, settings: dict[str, Any], seed: int) -> Run:
    curve = Curve()
    if "sigma" in settings:
        search(curve, seed, **settings)
    else:
        trainer = gp_rl.Trainer("Heating-v0", score, seed=seed, device="cpu", **settings)
        trainer.resume(lambda m: curve.look(m["paid_episodes"], lambda o: trainer.predict(o)[0]))
    return {"arm": arm, "seed": seed, **curve.points}


def at_budget(result: Run, name: str) -> float:
    return result[name][np.searchsorted(result["calls"], BUDGET, "right") - 1]


def report() -> None:
    arms = {arm: [result for result in read("heating") if result["arm"] == arm] for arm in ARMS}
    level = np.mean([at_budget(result, "score") for result in arms["posterior"]])
    print(f"| run | at {BUDGET} calls | each seed | seconds | calls to {level:.2f} | at the end |")
    print("|---" * 6 + "|")
    for arm, runs in arms.items():
        scores, seconds = (
            [at_budget(result, name) for result in runs] for name in ("score", "seconds")
        )
        calls = [
            next((c for c, s in zip(r["calls"], r["score"], strict=True) if s >= level), "–")
            for r in runs
        ]
        print(
            f"| {arm} | {np.mean(scores):.2f} | {' '.join(f'{s:.2f}' for s in scores)} "
            f"| {np.mean(seconds):.1f} | {' '.join(map(str, calls))} "
            f"| {np.mean([result['score'][-1] for result in runs]):.2f} |"
        )
    figure = Figure(figsize=(11, 3.8), layout="constrained")
    for axes, axis in zip(
        row := figure.subplots(1, 2, sharey=True), ("calls", "seconds"), strict=True
    ):
        draw_panel(axes, arms, axis, "score")
        axes.set(xscale="log", ylim=(-0.1, 1.02))
    row[0].set(xlabel="solver calls", ylabel="return")
    row[0].legend()
    figure.savefig(DOCS / "heating.png", dpi=90)


if __name__ == "__main__":
    run_missing("heating", ARMS, SEEDS, run, make_parser(__doc__, ["heating"]).parse_args())
    report()
