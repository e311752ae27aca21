"""What each command does, and what it prints."""

import io
import re
import shlex
import sys
import warnings
from collections.abc import Callable
from contextlib import closing
from itertools import count
from pathlib import Path
from typing import Any

from gp_rl.cli.progress import describe_iteration, describe_rollout, show_progress
from gp_rl.errors import Caution, UserError, look_up, whole_number
from gp_rl.pg.cautions import coverage
from gp_rl.pg.config import Plan
from gp_rl.pg.methods import METHODS
from gp_rl.pg.payments import EXTERNAL
from gp_rl.pg.requests import open_ledger, terms_of, write_requests, write_sheet
from gp_rl.pg.trainer import Trainer
from gp_rl.reps.config import Search
from gp_rl.reps.learners import LEARNERS, Learner
from gp_rl.rewards.database import FAILED, OPEN
from gp_rl.rewards.inspection import NO_SIGNAL
from gp_rl.rewards.sheet import Scores, tell_sheet
from gp_rl.rewards.tables import csv_text
from gp_rl.runs.folder import RunFolder
from gp_rl.runs.plots import draw, draw_trust, group_runs, standing_log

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
    run: Path, more: int | None, kernel: str | None, device: str | None, moved: bool, **given: Any
) -> None:
    config = RunFolder(run).config()
    if more is not None:
        whole_number("--more", more)
    command = "reps" if config.get("command") == "reps" else "train"
    device = device or str(RunFolder(run).config_of(command)["settings"].get("device", "auto"))
    if command == "train":
        trainer = Trainer.load(run, kernel=kernel, device=device, moved=moved, **given)
        with closing(trainer):
            _go_on(trainer, run, more)
    elif any(value is not None for value in given.values()):
        raise UserError("REPS takes the environment's own reward, and calls no function")
    else:
        learner = _learner_of(config).load(
            run, kernel=kernel, resume=True, device=device, moved=moved
        )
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


def ask(run: Path, video: bool, out: Path | None) -> None:
    rows = write_requests(folder := RunFolder(run), video)
    if out:
        write_sheet(folder, rows, out)
        print(f"{len(rows) - 1} open. Sheet: {out}")
        return
    if isinstance(sys.stdout, io.TextIOWrapper):  # the locale's encoding may lack a path's letters
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")
    sys.stdout.write(csv_text(rows))


def tell(run: Path, sheet: Path, correct: bool, rater: str | None) -> None:
    with closing(open_ledger(folder := RunFolder(run))) as ledger:
        news = tell_sheet(ledger, sheet, terms_of(folder, ledger), correct, rater)
        waiting = len(ledger.ids(OPEN))
    print(
        f"{len(news)} recorded, {waiting} still open." + " `gp-rl resume` goes on." * (not waiting)
    )
    for name in dict.fromkeys(name for scores in news for name in scores):
        print(f"  {name or 'score'}: {_span(news, name)}")


def _span(news: list[Scores], name: str) -> str:
    told = [scores[name] for scores in news if name in scores]
    values = [value for value in told if value is not None]
    parts = [f"lowest {min(values):.12g}, highest {max(values):.12g}"] if values else []
    return ", ".join(parts + [f"{told.count(None)} failed"] * (None in told))


def _summarise(trainer: Trainer) -> None:
    with warnings.catch_warnings(action="ignore", category=Caution):
        best = trainer.best
    if best and not any(caution.startswith(NO_SIGNAL) for caution in trainer.cautions):
        print(
            f"Best policy: iteration {best.iteration}, estimated return {best.estimate:.6g} "
            f"(90% interval {best.low:.6g} to {best.high:.6g}). `gp-rl eval --best` runs it."
        )
        if best.failure_rate:
            print(f"The scorer is expected to fail on {best.failure_rate:.0%} of its episodes.")
        if best.within_limits is not None:
            print(f"An episode of it keeps the limits with a chance of {best.within_limits:.0%}.")
        if judged := (last := trainer.metrics[-1]).get("judged"):
            print(f"The model foresaw {last['foreseen']:.0%} of {judged} verdicts.")
        elif checks := trainer.predictions:
            print(
                f"{coverage(checks):.0%} of {len(checks)} scores fell in the 90% interval "
                "predicted before paying."
            )
    if failed := len(trainer.ledger.ids(FAILED)):
        print(f"{failed} of {len(trainer.ledger)} requests failed; the ledger has the reasons.")
    for caution in trainer.cautions:
        print(f"Caution: {caution}.")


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
    elif len({row["return"] for row in learner.metrics}) == 1 and (
        flat := learner.lack_of_signal()
    ):
        print(f"Caution: {flat}.")
    print(f"Run folder: {out}")
    plot([out], None)


def _new_folder(name: str) -> Path:
    name = re.sub(r"[^\w-]", "_", name)
    paths = (Path("runs", name if number == 1 else f"{name}-{number}") for number in count(1))
    return next(path for path in paths if not path.exists())


def _trained(run: Path, best: bool, device: str = "cpu", **given: Any) -> Trainer | Learner:
    if (config := RunFolder(run).config()).get("command") != "reps":
        return Trainer.load(run, device=device, **given)
    if best:
        raise UserError("a REPS run keeps only its last policy; leave out --best")
    for name in ("combine", "policy", "terms", "likelihood"):
        if given.pop(name, None):
            raise UserError(f"a REPS run takes no {name}; leave out --{name}")
    return _learner_of(config).load(run, **given)


def export(run: Path, file: Path, best: bool, **given: Any) -> None:
    with closing(_trained(run, best, **given)) as policy:
        policy.export(file, **{"best": True} if best else {})
    print(f"Policy: {file}")


def evaluate(
    run: Path,
    episodes: int,
    reward: str | None,
    stochastic: bool,
    best: bool,
    seed: int,
    **given: Any,
) -> None:
    options = {"best": True} if best else {}
    with closing(_trained(run, best, **given)) as policy:
        returns = policy.evaluate(episodes, reward, not stochastic, seed, **options)
    predicted = reward is None and isinstance(policy, Trainer) and policy.has_scorer
    print(
        f"{'predicted ' * predicted}return {returns.mean():.6g} (standard deviation "
        f"{returns.std():.3g}, from {returns.min():.6g} to {returns.max():.6g}) "
        f"over {episodes} episodes"
    )
    if predicted:
        print(
            "That is the model's prediction, and nothing was scored. "
            "--reward MODULE:FUNCTION measures it, at one call an episode."
        )


def plot(runs: list[Path], out: Path | None) -> None:
    out = out or (runs[0] / PLOT if len(runs) == 1 else Path(PLOT))
    draw(group_runs(runs), out)
    print(f"Plot: {out}")
    trust = out.with_stem(f"{out.stem}-predictions")
    if len(runs) == 1 and (metrics := standing_log(RunFolder(runs[0]))):
        draw_trust(metrics, trust)
        print(f"Predicted against paid: {trust}")
    elif out == runs[0] / PLOT:
        trust.unlink(missing_ok=True)  # it would be of an earlier goal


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
