"""Learning curves on the default settings: the figures of docs/results.md.

    python experiments/learning.py scores hard baselines comparison

Each run takes one thread. Its curve goes into experiments/results/ as soon as it ends, and
runs that are there already are skipped: delete a file to measure it again.
"""

import time
from collections import defaultdict
from typing import Any

import network_reward  # noqa: F401 (adds its methods)
import numpy as np
from hard_rewards import HARD_REWARDS, HardReward
from reports import REFERENCE, draw_side_by_side, print_table
from runner import DOCS, Run, make_parser, read, run_missing

import gp_rl
from gp_rl.runs.plots import curve, draw

CHEETAH = {"env": "HalfCheetah-v4", "horizon": 250, "planned_iterations": 80}
# The iterations and the seeds of each robot. The first two have learnt all that they will by then.
ROBOTS = {
    "InvertedDoublePendulum-v4": (80, 3),
    "Hopper-v4": (120, 10),
    "Walker2d-v4": (165, 5),
    "HalfCheetah-v4": (165, 5),
    "Swimmer-v4": (165, 1),
    "Ant-v4": (165, 1),
}
HUNDRED_SCORES = {"feedback": "episode", "budget": 100}


def hard_arms(task: HardReward) -> dict[str, dict[str, Any]]:
    """The baselines see every step's reward where the task has one."""
    few = {"feedback": "episode", "budget": 120}  # 1/32 of what `full` pays
    by_step = task.kind == "sum"
    full = {"method": "full", "feedback": "step" if by_step else "episode"}
    return {
        "posterior": few,
        "posterior, random picks": {**few, "selector": "random"},
        "small network": {**few, "method": "network-last" if task.kind == "last" else "network"},
        "full, 8 episodes": {**full, "episodes": 8},
        "full, 64 episodes": full,
        **({"kq-reward": {"method": "kq-reward", "feedback": "step"}} if by_step else {}),
    }


# The defaults were tuned on seeds from 100 up.
SEEDS = {"baselines": 3, "comparison": 5, "scores": 3, "hard": 3}
OWN_SEEDS = {f"{env}: posterior": seeds for env, (_, seeds) in ROBOTS.items()}
SUITES: dict[str, dict[str, dict[str, Any]]] = {
    "baselines": {
        f"full {algo} on {env}": {
            "env": env,
            "method": "full",
            "algo": algo,
            "planned_iterations": iterations,
        }
        for env, algo, iterations in [
            ("InvertedDoublePendulum-v4", "ppo", 100),
            ("Hopper-v4", "ppo", 120),
            ("CartPole-v1", "vpg", 60),
            ("InvertedPendulum-v5", "vpg", 60),
        ]
    },
    "comparison": {
        "full, 64 episodes": {**CHEETAH, "method": "full"},
        "full, 8 episodes": {**CHEETAH, "method": "full", "episodes": 8},
        "kq-reward": {**CHEETAH, "method": "kq-reward"},
        "kq-reward, random": {**CHEETAH, "method": "kq-reward", "selector": "random"},
        "kq-return": {**CHEETAH, "method": "kq-return"},
        "kq-return, random": {**CHEETAH, "method": "kq-return", "selector": "random"},
    },
    "scores": {
        **{
            f"{env}: posterior": {"env": env, **HUNDRED_SCORES, "planned_iterations": iterations}
            for env, (iterations, _) in ROBOTS.items()
        },
        "HalfCheetah-v4: full, 64 episodes": {
            "env": "HalfCheetah-v4",
            "method": "full",
            "planned_iterations": 120,
        },
    },
    "hard": {
        f"{name}: {arm}": {"task": name, "planned_iterations": 60, **settings}
        for name, task in HARD_REWARDS.items()
        for arm, settings in hard_arms(task).items()
    },
}


def train(arm: str, settings: dict[str, Any], seed: int) -> dict[str, Any]:
    started, settings, true_returns = time.perf_counter(), dict(settings), []
    task = HARD_REWARDS.get(settings.pop("task", ""))
    if task:
        reward = task.score if settings.pop("feedback") == "episode" else task.by_step
        settings.update(env=task.env, horizon=task.horizon, reward=reward)
    trainer = gp_rl.Trainer(**settings, seed=seed, device="cpu")

    def score_everything(metrics: dict[str, Any]) -> None:
        episodes = trainer.last_episodes
        true_returns.append(
            np.mean([np.sum(task.truth(episodes[i])) for i in range(len(episodes))])
        )

    trainer.learn(settings["planned_iterations"], score_everything if task else None)
    result = curve(trainer.metrics)
    returns = true_returns or result["return"]
    return {
        "arm": arm,
        "seed": seed,
        "seconds": round(time.perf_counter() - started),
        "env_steps": trainer.metrics[-1]["env_steps"],
        "extra_steps": trainer.metrics[-1].get("extra_steps", 0),
        **result,
        "return": np.round(returns, 2).tolist(),
        **({"coverage": round(trainer.metrics[-1]["coverage"], 3)} if trainer.best else {}),
    }


def report(suite: str) -> None:
    """Print the suite's table and draw its figure in docs/."""
    runs = read(suite)
    tasks: dict[str, dict[str, list[Run]]] = defaultdict(dict)
    for arm, settings in SUITES[suite].items():
        cut = f", cut to {settings['horizon']} steps" if "horizon" in settings else ""
        task = settings.get("task") or settings["env"] + cut
        tasks[task][arm.removeprefix(f"{task}: ")] = [run for run in runs if run["arm"] == arm]
    if suite == "scores":  # `full` has been run on two more of these tasks
        for run in read("baselines"):
            if (task := run["arm"].removeprefix("full ppo on ")) in tasks:
                tasks[task].setdefault(REFERENCE, []).append(run)
    print_table(tasks)
    path = DOCS / f"{suite}.png"
    (draw_side_by_side if suite in ("scores", "hard") else draw)(tasks, path)


if __name__ == "__main__":
    arguments = make_parser(__doc__, SUITES).parse_args()
    for name in arguments.suites:
        seeds = {arm: range(OWN_SEEDS.get(arm, SEEDS[name])) for arm in SUITES[name]}
        run_missing(name, SUITES[name], seeds, train, arguments)
        report(name)
