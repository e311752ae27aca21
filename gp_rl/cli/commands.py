"""The commands that train and run a policy, and what they print."""

import re
import warnings
from contextlib import closing
from itertools import count
from pathlib import Path
from typing import Any

from gp_rl.cli.arguments import ITERATIONS, ROLLOUTS, SOURCES
from gp_rl.cli.designs import add_to
from gp_rl.cli.plot import plot
from gp_rl.cli.printing import plural
from gp_rl.cli.progress import describe_iteration, describe_rollout, show_progress
from gp_rl.cli.status import policy_lines, record_lines
from gp_rl.errors import Caution, UserError, look_up, whole_number
from gp_rl.pg.config import Plan
from gp_rl.pg.methods import METHODS
from gp_rl.pg.status import STEPPED, best_in, record_of, standing_checks, typed, waits_for_people
from gp_rl.pg.trainer import Trainer
from gp_rl.reps.config import Search
from gp_rl.reps.learners import LEARNERS, Learner
from gp_rl.rewards.command import scorer_of
from gp_rl.rewards.config import EXTERNAL
from gp_rl.rewards.database import FAILED, OPEN
from gp_rl.rewards.inspection import NO_SIGNAL
from gp_rl.rewards.ledger import Ledger
from gp_rl.runs.checkpoint import read_checkpoint
from gp_rl.runs.folder import RunFolder


def train(
    env: str | None = None,
    reward: str | None = None,
    out: Path | None = None,
    add: Path | None = None,
    **settings: Any,
) -> None:
    if env is None:
        raise UserError("name an environment: as ENV, or as env in the --config file")
    settings.setdefault("planned_iterations", ITERATIONS)
    method, algo, seed = (
        settings.get(key, getattr(Plan, key)) for key in ("method", "algo", "seed")
    )
    out = out or _new_folder(f"{env}-{method}-{algo}-seed{seed}")
    if reward == EXTERNAL and not look_up("method", method, METHODS).takes_scores:
        raise UserError(f"a sheet holds one score an episode, which {method!r} cannot use")
    with closing(Trainer(env, reward, out=out, **settings)) as trainer:
        if add:
            add_to(trainer, add, None, None)
        _go_on(trainer, out, None)


def resume(
    run: Path,
    more: int | None,
    kernel: str | None,
    device: str | None,
    moved: bool,
    trust: bool,
    **given: Any,
) -> None:
    config = RunFolder(run).config()
    if more is not None:
        whole_number("--more", more)
    command = "reps" if config.get("command") == "reps" else "train"
    device = device or str(RunFolder(run).config_of(command)["settings"].get("device", "auto"))
    if command == "train":
        if more and (given["budget"] or given["rounds"]):  # spend it over just these iterations
            checkpoint = read_checkpoint(RunFolder(run), device=None)
            given["planned_iterations"] = more + (checkpoint["iterations"] if checkpoint else 0)
        trainer = Trainer.load(run, kernel=kernel, device=device, moved=moved, trust=trust, **given)
        with closing(trainer):
            _go_on(trainer, run, more)
        return
    given = {name: value for name, value in given.items() if value is not None}
    _refuse_for_reps(given)
    if config.get(STEPPED) and not more:  # writing to its folder would stop the rig's learner
        raise UserError(
            f"{run} gets its steps through `update`; go on there, after `load` if it has stopped"
        )
    if more and "budget" in given:
        checkpoint = read_checkpoint(RunFolder(run), device=None)
        given["planned_rollouts"] = more + (checkpoint["iterations"] if checkpoint else 0)
    learner = _learner_of(config).load(
        run, kernel=kernel, resume=True, device=device, moved=moved, trust=trust, **given
    )
    _go_on_with_reps(learner, run, more)


def _refuse_for_reps(given: dict[str, Any]) -> None:
    for name in ("rounds", *(name for name in SOURCES if name != "kernel")):
        if given.pop(name, None):
            raise UserError(f"a REPS run takes no {name}; leave out --{name}")


def _says_it_waits(ledger: Ledger, run: Path) -> bool:
    if not (waiting := len(ledger.ids(OPEN))):
        return False
    name = typed(run)
    print(
        f"Waiting for {plural(waiting, 'score')}. Next:\n"
        f"  gp-rl ask {name} > sheet.csv     # then fill in its score column\n"
        f"  gp-rl tell {name} sheet.csv\n"
        f"  gp-rl resume {name}"
    )
    if waits_for_people(RunFolder(run).config()):
        print(f"Or let people answer in a browser, while training goes on:\n  gp-rl rate {name}")
    return True


def _go_on(trainer: Trainer, run: Path, more: int | None) -> None:
    total = len(trainer.metrics) + more if more else trainer.expected_iterations()
    with show_progress(total, "iteration", describe_iteration) as report:
        trainer.learn(more, report) if more else trainer.resume(report)
    if _says_it_waits(trainer.ledger, run):
        return
    if len(trainer.metrics) < (total if more else trainer.plan.planned_iterations or 0):
        print(f"The budget is spent after {len(trainer.metrics)} iterations.")
    _summarise(trainer)
    if (
        trainer.has_scorer
        and trainer.metrics
        and trainer.metrics[-1].get("best_return") is not None
    ):
        print(f"`gp-rl top {typed(run)}` lists the best designs.")
    print(f"Run folder: {run}")
    plot([run], None, scores=trainer.has_scorer)


def _summarise(trainer: Trainer) -> None:
    with warnings.catch_warnings(action="ignore", category=Caution):
        best = trainer.best
    if best and not any(caution.startswith(NO_SIGNAL) for caution in trainer.cautions):
        figures = best_in(last := trainer.metrics[-1])
        assert figures is not None
        first, *others = policy_lines(figures)
        print(f"Best policy: {first} `gp-rl eval --best` runs it.")
        for line in (*others, *record_lines(record_of(last, trainer.predictions))):
            print(line)
    _print_faults(trainer)


def _print_faults(learner: Trainer | Learner) -> None:
    if failed := len(learner.ledger.ids(FAILED)):
        print(f"{failed} of {len(learner.ledger)} requests failed; `gp-rl status` has the reasons.")
    for caution in learner.cautions:
        print(f"Caution: {caution}.")


def reps(
    task: str | None = None,
    mode: str = "online",
    rollouts: int = ROLLOUTS,
    out: Path | None = None,
    **settings: Any,
) -> None:
    if task is None:
        raise UserError("name a task: as TASK, or as task in the --config file")
    whole_number("rollouts", rollouts)
    out = out or _new_folder(f"{task}-reps-{mode}-seed{settings.get('seed', Search.seed)}")
    _go_on_with_reps(look_up("mode", mode, LEARNERS)(task, out=out, **settings), out, rollouts)


def _learner_of(config: dict[str, Any]) -> type[Learner]:
    return look_up("mode", str(config.get("mode")), LEARNERS)


def _go_on_with_reps(learner: Learner, out: Path, more: int | None) -> None:
    total = len(learner.metrics) + more if more else learner.planned_rollouts or 0
    with closing(learner):
        with show_progress(total, "rollout", describe_rollout) as report:
            learner.learn(more, report) if more else learner.resume(report)
        if learner.pays and _says_it_waits(learner.ledger, out):
            return
        _summarise_reps(learner)
    print(f"Run folder: {out}")
    plot([out], None)


def _summarise_reps(learner: Learner) -> None:
    if learner.solution is None:
        print("These roll-outs were all random: nothing is learnt yet. Raise --rollouts.")
    elif learner.pays:
        predicted = " The returns above are the model's predictions." * learner.has_scorer
        print(f"Paid for {plural(learner.ledger.spent(), 'answer')}.{predicted}")
        checks = standing_checks(learner.metrics, learner.ledger)
        for line in record_lines(record_of(learner.metrics[-1], checks)):
            print(line)
        _print_faults(learner)
    elif len({row["return"] for row in learner.metrics}) == 1 and (
        flat := learner.lack_of_signal()
    ):
        print(f"Caution: {flat}.")


def _new_folder(name: str) -> Path:
    name = re.sub(r"[^\w-]", "_", name)
    paths = (Path("runs", name if number == 1 else f"{name}-{number}") for number in count(1))
    return next(path for path in paths if not path.exists())


def _trained(run: Path, best: bool, device: str = "cpu", **given: Any) -> Trainer | Learner:
    if (config := RunFolder(run).config()).get("command") != "reps":
        return Trainer.load(run, device=device, **given)
    if best:
        raise UserError("a REPS run keeps only its last policy; leave out --best")
    _refuse_for_reps(given)
    return _learner_of(config).load(run, **given)


def export(run: Path, file: Path, best: bool, **given: Any) -> None:
    with closing(_trained(run, best, **given)) as policy:
        policy.export(file, **{"best": True} if best else {})
    print(f"Policy: {file}")


def evaluate(
    run: Path,
    episodes: int,
    reward: Any,
    command: str | None,
    stochastic: bool,
    best: bool,
    seed: int,
    **given: Any,
) -> None:
    options = {"best": True} if best else {}
    if command is not None:
        (reward := scorer_of(reward, command)).check()
    with closing(_trained(run, best, **given)) as policy:
        returns = policy.evaluate(episodes, reward, not stochastic, seed, **options)
    predicted = reward is None and policy.has_scorer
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
