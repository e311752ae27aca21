"""What each command does, and what it prints."""

import csv
import re
import shlex
import sys
from collections.abc import Callable
from contextlib import closing
from itertools import count
from pathlib import Path
from typing import Any

from gp_rl.cli.progress import describe_iteration, describe_rollout, show_progress
from gp_rl.errors import UserError, look_up, whole_number
from gp_rl.naming import function_of
from gp_rl.pg.config import Plan
from gp_rl.pg.methods import METHODS
from gp_rl.pg.requests import open_ledger, write_requests
from gp_rl.pg.run import EXTERNAL
from gp_rl.pg.trainer import Trainer
from gp_rl.reps.config import Search
from gp_rl.reps.learners import LEARNERS, Learner
from gp_rl.rewards.combining import weights_in
from gp_rl.rewards.ledger import FAILED, OPEN, Ledger
from gp_rl.rewards.sheet import header, tell_sheet
from gp_rl.runs.folder import RunFolder
from gp_rl.runs.plots import draw, draw_trust, group_runs

PLOT = "plot.png"


def train(env: str, reward: str | None, out: Path | None, **settings: Any) -> None:
    method, algo, seed = (
        settings.get(key, getattr(Plan, key)) for key in ("method", "algo", "seed")
    )
    out = out or _new_folder(f"{env}-{method}-{algo}-seed{seed}")
    if reward == EXTERNAL and not look_up("method", method, METHODS).takes_scores:
        raise UserError(f"a sheet holds one score an episode, which {method!r} cannot use")
    with closing(Trainer(env, reward, out=out, **settings)) as trainer:
        _go_on(trainer, out, None)


def resume(
    run: Path, more: int | None, kernel: str | None, device: str | None, **given: Any
) -> None:
    config = RunFolder(run).config()
    if more is not None:
        whole_number("--more", more)
    command = "reps" if config.get("command") == "reps" else "train"
    device = device or str(RunFolder(run).config_of(command)["settings"].get("device", "auto"))
    if command == "train":
        with closing(Trainer.load(run, kernel=kernel, device=device, **given)) as trainer:
            _go_on(trainer, run, more)
    elif any(value is not None for value in given.values()):
        raise UserError("REPS takes the environment's own reward, and calls no function")
    else:
        learner = _learner_of(config).load(run, kernel=kernel, resume=True, device=device)
        _go_on_with_reps(learner, run, more)


def _go_on(trainer: Trainer, run: Path, more: int | None) -> None:
    total = len(trainer.metrics) + more if more else trainer.expected_iterations()
    with show_progress(total, "iteration", describe_iteration) as report:
        trainer.learn(more, report) if more else trainer.resume(report)
    if waiting := len(trainer.ledger.ids(OPEN)):
        name = shlex.quote(str(run.absolute() if str(run).startswith("-") else run))
        print(
            f"Waiting for {waiting} score{'s' * (waiting > 1)}. Next:\n"
            f"  gp-rl ask {name} > sheet.csv     # then fill in its score column\n"
            f"  gp-rl tell {name} sheet.csv\n"
            f"  gp-rl resume {name}"
        )
        return
    if len(trainer.metrics) < (total if more else trainer.plan.planned_iterations or 0):
        print(f"The budget is spent after {len(trainer.metrics)} iterations.")
    _summarise(trainer)
    print(f"Run folder: {run}")
    plot([run], None)


def ask(run: Path, video: bool) -> None:
    files = write_requests(folder := RunFolder(run), video)
    with closing(open_ledger(folder)) as ledger:
        columns = header(_components(folder, ledger))
    # Paths are absolute, so that no cell begins like a formula.
    rows = [columns, *((name, path, *[""] * (len(columns) - 2)) for name, path in files.items())]
    csv.writer(sys.stdout, lineterminator="\n").writerows(rows)


def _components(folder: RunFolder, ledger: Ledger) -> list[str]:
    return list(weights_in(folder.config().get("combine_id"))) or sorted(ledger.component_names())


def tell(run: Path, sheet: Path, correct: bool) -> None:
    with closing(open_ledger(folder := RunFolder(run))) as ledger:
        news = tell_sheet(ledger, sheet, correct, _components(folder, ledger))
        waiting = len(ledger.ids(OPEN))
    print(f"{news} recorded, {waiting} still open." + " `gp-rl resume` goes on." * (not waiting))


def _summarise(trainer: Trainer) -> None:
    if best := trainer.best:
        print(
            f"Best policy: iteration {best.iteration}, estimated return {best.estimate:.6g} "
            f"(90% interval {best.low:.6g} to {best.high:.6g}). `gp-rl eval --best` runs it."
        )
    if failed := len(trainer.ledger.ids(FAILED)):
        print(f"{failed} of {len(trainer.ledger)} requests failed; the ledger has the reasons.")
    if (coverage := trainer.metrics[-1].get("coverage")) is not None:
        count = sum(len(row["predictions"]) for row in trainer.metrics)
        print(f"{coverage:.0%} of {count} scores fell in the 90% interval predicted before paying.")


def reps(task: str, mode: str, rollouts: int, out: Path | None, **settings: Any) -> None:
    whole_number("rollouts", rollouts)
    out = out or _new_folder(f"{task}-reps-{mode}-seed{settings.get('seed', Search.seed)}")
    _go_on_with_reps(LEARNERS[mode](task, out=out, **settings), out, rollouts)


def _learner_of(config: dict[str, Any]) -> type[Learner]:
    return look_up("mode", str(config.get("mode")), LEARNERS)


def _go_on_with_reps(learner: Learner, out: Path, more: int | None) -> None:
    total = len(learner.metrics) + more if more else learner.planned_rollouts or 0
    with closing(learner), show_progress(total, "rollout", describe_rollout) as report:
        learner.learn(more, report) if more else learner.resume(report)
    if learner.solution is None:
        print("These roll-outs were all random: nothing is learnt yet. Raise --rollouts.")
    print(f"Run folder: {out}")
    plot([out], None)


def _new_folder(name: str) -> Path:
    name = re.sub(r"[^\w-]", "_", name)
    paths = (Path("runs", name if number == 1 else f"{name}-{number}") for number in count(1))
    return next(path for path in paths if not path.exists())


def _trained(
    run: Path,
    env: str | None,
    kernel: str | None,
    best: bool,
    combine: str | None = None,
    device: str = "cpu",
) -> Trainer | Learner:
    if (config := RunFolder(run).config()).get("command") != "reps":
        return Trainer.load(run, env=env, device=device, combine=combine)
    if best:
        raise UserError("a REPS run keeps only its last policy; leave out --best")
    if combine:
        raise UserError("a REPS run adds components up; leave out --combine")
    return _learner_of(config).load(run, env=env, kernel=kernel)


def export(run: Path, file: Path, env: str | None, kernel: str | None, best: bool) -> None:
    with closing(_trained(run, env, kernel, best)) as policy:
        policy.export(file, **{"best": True} if best else {})
    print(f"Policy: {file}")


def evaluate(
    run: Path,
    episodes: int,
    env: str | None,
    reward: str | None,
    kernel: str | None,
    combine: str | None,
    stochastic: bool,
    best: bool,
    seed: int,
    device: str,
) -> None:
    function = None if reward is None else function_of("reward", reward)
    config, options = RunFolder(run).config(), {"best": True} if best else {}
    policy = _trained(run, env, kernel, best, combine, device)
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
    "resume": resume,
    "ask": ask,
    "tell": tell,
    "eval": evaluate,
    "export": export,
    "plot": plot,
}
