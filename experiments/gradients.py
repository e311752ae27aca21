"""How near each way of choosing episodes comes to the fully paid gradient: docs/gradients.md.

    python experiments/gradients.py error learning

`error` trains a run, and at some checkpoints lets each rule choose from the same fresh batches.
`learning` trains with and without the gradient-aware kernel.
"""

from collections import defaultdict
from copy import deepcopy
from dataclasses import replace
from functools import partial
from itertools import starmap
from typing import Any

import numpy as np
import timing
import torch
from learning import train
from reports import print_table
from runner import Run, make_parser, read, run_missing
from torch import Tensor

import gp_rl
from gp_rl.envs.rollout import roll_out
from gp_rl.pg.agent.acting import Actor
from gp_rl.pg.agent.batch import Batch, make_batch
from gp_rl.pg.agent.losses import ALGORITHMS, Objective, policy_loss
from gp_rl.pg.methods.base import Paid
from gp_rl.pg.methods.pacing import Allowance
from gp_rl.pg.methods.paper import Full
from gp_rl.quadrature import Rule
from gp_rl.rewards.reading import Scored

TASKS = {"HalfCheetah-v4": 250, "Hopper-v4": 250}  # with their horizons
METHODS = {"kq-return": {}, "kq-reward": {}, "posterior": {"feedback": "episode", "budget": 24}}
CHECKPOINTS, BATCHES, ITERATIONS = (3, 15, 30), 5, 50
PAID = {"kq-return": 8, "kq-reward": 8, "posterior": 4}
RULES: dict[str, dict[str, Any]] = {
    "random": {"selector": "random", "gradient_aware": False},
    "scalar": {"gradient_aware": False},
    "gradient-aware": {"gradient_aware": True},
}
SEEDS = {"error": range(3), "learning": range(5)}


def gradient(trainer: gp_rl.Trainer, objective: Objective) -> Tensor:
    """That of the update's first step, were it taken on the whole batch."""
    loss = policy_loss(trainer.policy, objective, ALGORITHMS["vpg"], trainer.learning)
    with torch.enable_grad():
        value = loss(torch.arange(len(objective.states)))
    parts = torch.autograd.grad(value, list(trainer.policy.parameters()))
    return torch.cat([part.flatten() for part in parts])


def pay(batch: Batch, rule: Rule, results: list[np.ndarray]) -> Paid:
    return Paid(
        batch, rule, [Scored(str(i), 0, results[i], results[i]) for i in rule.indices.tolist()]
    )


def twin_of(trainer: gp_rl.Trainer, batch: Batch) -> Any:
    """A copy of the method that has been shown `batch`."""
    twin = deepcopy(trainer.estimator)
    twin.catch_up(batch, trainer.ledger, len(trainer.metrics) + 1, 0)
    return twin


def fully_paid(trainer: gp_rl.Trainer, batch: Batch, rewards: list[np.ndarray]) -> Objective:
    estimator, critic = trainer.estimator, trainer.agent.critic
    if trainer.plan.method != "posterior":
        full = Full(estimator.context)
        everyone = full.choose(batch, Allowance(len(batch)), 0)
        return full.objective(batch, pay(batch, everyone, rewards), critic)
    # The critic has learnt the model's rewards, which have their own unit and level.
    twin = twin_of(trainer, batch)
    twin.choose(batch, Allowance(0), 0)
    level = twin.forecast.step_rewards().mean() * twin.forecast.unit.scale
    true = torch.from_numpy(np.hstack(rewards))
    return twin.valuer.objective(batch, (true - true.mean() + level) / twin.valuer.unit, critic)


def partly_paid(
    trainer: gp_rl.Trainer, batch: Batch, rewards: list[np.ndarray], rule: str, seed: int
) -> Objective:
    twin, critic = twin_of(trainer, batch), trainer.agent.critic
    surrogate = replace(trainer.surrogate, **RULES[rule])
    twin.context = replace(twin.context, surrogate=surrogate)
    getattr(twin, "chooser", twin).selector = surrogate.selector
    chosen = twin.choose(batch, Allowance(PAID[trainer.plan.method]), seed)
    if trainer.plan.feedback == "episode":
        rewards = [np.asarray(steps.sum()) for steps in rewards]
    return twin.learn(batch, pay(batch, chosen, rewards), critic, np.random.default_rng(seed))[0]


@torch.no_grad()
def measure(arm: str, settings: dict[str, Any], seed: int) -> Run:
    trainer = gp_rl.Trainer(**settings, gradient_aware=False, seed=seed, device="cpu")
    rng, rows = np.random.default_rng(seed), []
    for checkpoint in CHECKPOINTS:
        trainer.learn(checkpoint - len(trainer.metrics))
        for _ in range(BATCHES):
            seeds, act = (
                rng.integers(2**31, size=64).tolist(),
                partial(Actor(trainer.policy), rng=rng),
            )
            ids = list(map(str, seeds))
            episodes, rewards = roll_out(trainer.simulator, act, ids, seeds, settings["horizon"])
            batch = make_batch(episodes, trainer.policy)
            true = gradient(trainer, fully_paid(trainer, batch, rewards))
            for rule in RULES:
                estimate = gradient(trainer, partly_paid(trainer, batch, rewards, rule, seeds[0]))
                error = (estimate - true).square().sum() / true.square().sum()
                cosine = torch.cosine_similarity(estimate, true, 0)
                rows.append([checkpoint, rule, round(error.item(), 4), round(cosine.item(), 4)])
    return {"arm": arm, "seed": seed, "rows": rows}


def print_errors(runs: list[Run]) -> None:
    """The mean relative squared error and the mean cosine. Then, for each seed, the
    gradient-aware error as a share of the scalar one."""
    cells = defaultdict(lambda: defaultdict(list))
    for run in runs:
        for checkpoint, rule, *values in run["rows"]:
            cells[run["arm"], checkpoint][rule].append(values)

    def row(arm: str, checkpoint: int) -> list[str]:
        found = {rule: np.array(values) for rule, values in cells[arm, checkpoint].items()}
        texts = [f"{v[:, 0].mean():#.2g}; {v[:, 1].mean():.3f}" for v in found.values()]
        aware, scalar = (
            found[rule][:, 0].reshape(-1, BATCHES).sum(1) for rule in ("gradient-aware", "scalar")
        )
        return [arm, str(checkpoint), *texts, "; ".join(f"{x:.2f}" for x in aware / scalar)]

    timing.print_table(["run", "iteration", *RULES, "aware ÷ scalar"], starmap(row, sorted(cells)))


ARMS = {
    f"{env}: {method}": {
        "env": env,
        "horizon": horizon,
        "method": method,
        "planned_iterations": ITERATIONS,
        "episodes": 64,
        **settings,
    }
    for env, horizon in TASKS.items()
    for method, settings in METHODS.items()
}
LEARNING_ARMS = {
    f"{arm}, {rule}": settings | RULES[rule]
    for arm, settings in ARMS.items()
    for rule in ("scalar", "gradient-aware")
}

if __name__ == "__main__":
    arguments = make_parser(__doc__, SEEDS).parse_args()
    if "error" in arguments.suites:
        run_missing("gradient-error", ARMS, SEEDS["error"], measure, arguments)
        print_errors(read("gradient-error"))
    if "learning" in arguments.suites:
        run_missing("gradient-learning", LEARNING_ARMS, SEEDS["learning"], train, arguments)
        tasks: dict[str, dict[str, list[Run]]] = defaultdict(lambda: defaultdict(list))
        for run in sorted(read("gradient-learning"), key=lambda run: run["arm"]):
            task, name = run["arm"].split(": ")
            tasks[task][name].append(run)
        print_table(tasks)
