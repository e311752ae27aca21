"""What each command does, and what it prints."""

import re
from collections.abc import Callable
from contextlib import closing
from itertools import count
from pathlib import Path
from typing import Any

from gp_rl.cli.progress import describe_iteration, describe_rollout, show_progress
from gp_rl.errors import UserError, look_up, whole_number
from gp_rl.pg.config import Plan
from gp_rl.pg.trainer import Trainer
from gp_rl.reps.config import Search
from gp_rl.reps.learners import LEARNERS, Learner
from gp_rl.rewards.calling import import_reward
from gp_rl.runs.folder import RunFolder
from gp_rl.runs.plots import draw, draw_trust, group_runs

PLOT = "plot.png"


def train(env: str, reward: str | None, out: Path | None, **settings: Any) -> None:
    method, algo, seed = (
        settings.get(key, getattr(Plan, key)) for key in ("method", "algo", "seed")
    )
    out = out or _new_folder(f"{env}-{method}-{algo}-seed{seed}")
    function = None if reward is None else import_reward(reward)
    iterations = settings["planned_iterations"]
    with closing(Trainer(env, function, out=out, **settings)) as trainer:
        with show_progress(
            trainer.expected_iterations(), "iteration", describe_iteration
        ) as report:
            trainer.learn(iterations, callback=report)
        if len(trainer.metrics) < iterations:
            print(f"The budget is spent after {len(trainer.metrics)} iterations.")
    _summarise(trainer)
    print(f"Run folder: {out}")
    plot([out], None)


def _summarise(trainer: Trainer) -> None:
    if best := trainer.best:
        print(
            f"Best policy: iteration {best.iteration}, estimated return {best.estimate:.6g} "
            f"(90% interval {best.low:.6g} to {best.high:.6g}). `gp-rl eval --best` runs it."
        )
    if (coverage := trainer.metrics[-1].get("coverage")) is not None:
        count = sum(len(row["predictions"]) for row in trainer.metrics)
        print(f"{coverage:.0%} of {count} scores fell in the 90% interval predicted before paying.")


def reps(task: str, mode: str, rollouts: int, out: Path | None, **settings: Any) -> None:
    whole_number("rollouts", rollouts)
    out = out or _new_folder(f"{task}-reps-{mode}-seed{settings.get('seed', Search.seed)}")
    with (
        closing(LEARNERS[mode](task, out=out, **settings)) as learner,
        show_progress(rollouts, "rollout", describe_rollout) as report,
    ):
        learner.learn(rollouts, callback=report)
    if learner.solution is None:
        print("These roll-outs were all random: nothing is learnt yet. Raise --rollouts.")
    print(f"Run folder: {out}")
    plot([out], None)


def _new_folder(name: str) -> Path:
    name = re.sub(r"[^\w-]", "_", name)
    paths = (Path("runs", name if number == 1 else f"{name}-{number}") for number in count(1))
    return next(path for path in paths if not path.exists())


def evaluate(
    run: Path,
    episodes: int,
    env: str | None,
    reward: str | None,
    stochastic: bool,
    best: bool,
    seed: int,
    device: str,
) -> None:
    function = None if reward is None else import_reward(reward)
    config, options = RunFolder(run).config(), {"best": True} if best else {}
    policy: Trainer | Learner
    if config.get("command") != "reps":
        policy = Trainer.load(run, env=env, device=device)
    elif best:
        raise UserError("a REPS run keeps only its last policy; leave out --best")
    else:
        policy = look_up("mode", str(config.get("mode")), LEARNERS).load(run, env=env)
    with closing(policy):
        returns = policy.evaluate(episodes, function, not stochastic, seed, **options)
    print(
        f"return {returns.mean():.6g} (standard deviation {returns.std():.3g}, "
        f"from {returns.min():.6g} to {returns.max():.6g}) over {episodes} episodes"
    )
    if config.get("reward") and not reward:
        print(
            "That is the environment's own reward, but the run learnt from "
            f"{config['reward']}. --reward scores by that, at one call an episode."
        )


def plot(runs: list[Path], out: Path | None) -> None:
    out = out or (runs[0] / PLOT if len(runs) == 1 else Path(PLOT))
    draw(group_runs(runs), out)
    print(f"Plot: {out}")
    if len(runs) == 1 and "predictions" in (metrics := RunFolder(runs[0]).metrics())[0]:
        trust = out.with_stem(f"{out.stem}-predictions")
        draw_trust(metrics, trust)
        print(f"Predicted against paid: {trust}")


COMMANDS: dict[str, Callable[..., None]] = {
    "train": train,
    "reps": reps,
    "eval": evaluate,
    "plot": plot,
}
