"""Run as a module: trains each learner on the pretend card, and prints what came of each as JSON.

python -m tests.compute.learners [CASE ...]
"""

import json
import sys
import tempfile
import time
import traceback
import warnings

import numpy as np
import torch
from gpytorch.kernels import MaternKernel, RBFKernel

import gp_rl
import gp_rl.pg.setup
import gp_rl.reps.run
from gp_rl.gp.episode import inducing, model
from gp_rl.reward_model import component, recipe
from tests.compute.card import CARD, Card, uploads, waits
from tests.gp.walks import COLUMNS, walks
from tests.toys import Homing, count_of_g, homing_reward, small_trainer, strand_trainer

SMALL = {"device": "card", "episodes": 6, "rank": 8, "policy_epochs": 1, "critic_epochs": 1}


def score(episode):
    return homing_reward(episode).sum()


def parts(episode):
    return {"near": homing_reward(episode), "peak": np.abs(episode.actions).max()}


def fragile(episode):
    return np.nan if episode.observations[0, 0] > 0.3 else score(episode)


def trained(make=small_trainer, iterations=2, **settings):
    trainer = make(**SMALL | settings).learn(iterations)
    assert next(trainer.policy.parameters()).device == CARD
    if trainer.plan.method == "posterior":
        learnt, episodes = trainer.reward_model, list(trainer.last_episodes)
        learnt.predict(episodes), learnt.chances(episodes), learnt.step_rewards(episodes[0])
    return trainer


def resumed():
    with tempfile.TemporaryDirectory() as run:
        trained(out=run, iterations=1, reward=score).ask()
        trainer = gp_rl.Trainer.load(run, Homing, score, device="card").learn(1)
        trainer.top(2), trainer.evaluate(1), trainer.export(f"{run}/policy.pt2")
        gp_rl.Trainer.load(run, Homing, score, device="cpu").learn(1)


def many_scores():
    before = model.MANY, inducing.INDUCING
    model.MANY = inducing.INDUCING = 3
    try:
        trained()
    finally:
        model.MANY, inducing.INDUCING = before


def reps():
    gp_rl.OnlineREPS(Homing, device="card", min_window=20).learn(4)
    gp_rl.BatchREPS("toy", device="card", fit_kernels=True, random_rollouts=2).learn(2)


def tf32():
    """The largest change in the GP's features and covariance when user code turns TF32 on."""
    episodes, found = walks(12, device=CARD), []
    points, lengths = torch.cat(episodes), list(map(len, episodes))
    for precision in ("ieee", "tf32"):
        torch.backends.cuda.matmul.fp32_precision = precision
        gp = gp_rl.EpisodeGP(episodes, COLUMNS, rank=16, level_two=True)
        features = gp.design(episodes)
        credit = gp.design.credit(episodes, features[:1].mT, features)
        kernel = RBFKernel().to(CARD)
        total = gp_rl.episode_covariance(kernel, points, lengths).to_dense()
        total.sum().backward()
        found.append([features, credit, total, kernel.raw_lengthscale.grad, points @ points.mT])
    assert torch.backends.cuda.matmul.fp32_precision == "tf32"
    torch.backends.cuda.matmul.fp32_precision = "ieee"
    return [
        float((a - b).detach().abs().max() / a.detach().abs().max())
        for a, b in zip(*found, strict=True)
    ]


def counted(iterations=2, **settings):
    """The waits and the uploads of each iteration of `posterior`, with the walk at full length."""
    component.WALK_STEPS, counts = WALK_STEPS, []
    trainer = small_trainer(**SMALL | {"reward": score, "paid": 8} | settings | {"episodes": 12})
    for index in range(iterations):
        waits.clear(), uploads.clear()
        trainer.learn(1)
        counts.append([waits.total(), uploads.total()])
        print(index, waits.most_common(40), file=sys.stderr)
    return counts


CASES = {
    "full": lambda: trained(method="full", algo="vpg"),
    "kq-return": lambda: trained(method="kq-return", kernel=lambda _: MaternKernel()),
    "kq-reward": lambda: trained(method="kq-reward", gradient_aware=True),
    "steps": lambda: trained(gradient_aware=True, kernel=lambda c: gp_rl.DeepKernel(len(c))),
    "limits": lambda: trained(reward=parts, combine={"near": 1}, limits={"peak": (None, 0.9)}),
    "function": lambda: trained(reward=parts, combine=lambda p: p["near"].sum() * p["peak"]),
    "failures": lambda: trained(reward=fragile, retries=0),
    "pass": lambda: trained(reward=lambda e: score(e) > -8, feedback="pass"),
    "rating": lambda: trained(reward=lambda e: round(score(e) / 4), feedback="rating"),
    "comparison": lambda: trained(
        reward=lambda a, b: int(score(a) > score(b)), feedback="comparison"
    ),
    "likelihood": lambda: trained(
        reward=lambda e: round(-score(e)), likelihood=lambda f: torch.distributions.Poisson(f.exp())
    ),
    "search": lambda: trained(strand_trainer, reward=count_of_g, forbidden=["AA"], budget=12),
    "resumed": resumed,
    "many": many_scores,
    "reps": reps,
    "planted": lambda: torch.ones(2, device=CARD) + torch.ones(2),
    "tf32": tf32,
    "counted": counted,
}
WALK_STEPS, SHORT = component.WALK_STEPS, recipe.SHORT
LEVEL_TWO = "comparison", "search", "counted"


def main(names):
    def resolve(name, parameters=0):
        return CARD if "card" in name else torch.device("cpu")

    gp_rl.pg.setup.resolve_device = gp_rl.reps.run.resolve_device = resolve
    warnings.simplefilter("ignore")
    warnings.filterwarnings("error", "the kernel keeps")  # which would hide a fault
    for name in names or CASES:
        component.WALK_STEPS, component.TERM_UPDATES = range(2, 3), 1  # each operation is slow here
        recipe.SHORT = SHORT * (name in LEVEL_TWO)
        started = time.process_time()
        try:
            with Card():
                found = CASES[name]()
            found = found if isinstance(found, list) else None
        except Exception:
            found = traceback.format_exc()
        print(json.dumps([name, found]), flush=True)
        print(f"{name}: {time.process_time() - started:.1f} s", file=sys.stderr)


if __name__ == "__main__":
    main(sys.argv[1:])
