"""The command line's grammar. It imports nothing slow, so that `--help` answers at once."""

import argparse
from dataclasses import Field, fields
from pathlib import Path
from typing import Any, NoReturn

from gp_rl.cli.rate import add_rate_command
from gp_rl.errors import UserError
from gp_rl.pg.config import GROUPS
from gp_rl.reps.config import GROUPS as REPS_GROUPS
from gp_rl.rewards.config import Scoring
from gp_rl.settings import OPTIONAL_SWITCH, SWITCH

ITERATIONS = ROLLOUTS = 100
CONFIGURED: dict[str, tuple[Any, ...]] = {"train": GROUPS, "reps": REPS_GROUPS}  # with --config
ENV = "a Gymnasium id or MODULE:CLASS"
SOURCES = {
    "kernel": ("MODULE:FACTORY", "makes a GPyTorch kernel from the input's columns"),
    "combine": ("NAME=WEIGHT,...", "weights of the reward's components, or a MODULE:FUNCTION"),
    "acquisition": ("MODULE:FUNCTION", "makes a BoTorch acquisition that chooses whom to pay"),
    "policy": ("MODULE:FACTORY", "makes the policy's and the critic's network"),
    "terms": ("MODULE:CLASS,...", "further terms for the model of the score"),
    "likelihood": ("MODULE:NAME", "from latent values to a distribution of scores"),
}


class Parser(argparse.ArgumentParser):
    def __init__(self, **kwargs: Any) -> None:
        # An abbreviation would stop working as soon as a new flag began the same way.
        super().__init__(allow_abbrev=False, **kwargs)

    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message} (see `{self.prog} --help`)")


def make_parser() -> Parser:
    parser = Parser(
        prog="gp-rl", description="Reinforcement learning when episodes are costly to score."
    )
    commands = parser.add_subparsers(dest="name", required=True, metavar="COMMAND")

    train = commands.add_parser("train", help="train a policy", usage="%(prog)s ENV [options]")
    train.add_argument(
        "env",
        metavar="ENV",
        nargs="?",
        help=f"sequence, schedule, {ENV}; MODULE:ID imports MODULE first",
    )
    train.add_argument(
        "--env-option",
        dest="env_options",
        action="append",
        metavar="NAME=VALUE",
        help="a keyword that the environment is made with; may be repeated",
    )
    _add_scorer(train)
    train.add_argument("--add", metavar="FILE", type=Path, help="start with a sheet's results")
    train.add_argument(
        "--payments-from", metavar="RUN", type=Path, help="start with a run's or a ledger's scores"
    )
    _add_sources(train, *SOURCES)
    _add_run_options(train, GROUPS)

    reps = commands.add_parser(
        "reps", help="learn a controller with kernel REPS", usage="%(prog)s TASK [options]"
    )
    reps.add_argument(
        "task",
        metavar="TASK",
        nargs="?",
        help=f"toy, mountain-car, swing-up, pixel-swing-up, {ENV}",
    )
    reps.add_argument("--mode", choices=("online", "batch"), help="(default: online)")
    reps.add_argument("--rollouts", type=int, metavar="R", help=f"(default: {ROLLOUTS})")
    _add_scorer(reps)
    _add_sources(reps, "kernel")
    _add_run_options(reps, REPS_GROUPS)

    resume = commands.add_parser("resume", help="go on with a run that stopped or waited")
    resume.add_argument("run", metavar="RUN", type=Path)
    resume.add_argument(
        "--more",
        type=int,
        metavar="N",
        help="iterations or roll-outs (default: to the planned end)",
    )
    resume.add_argument("--budget", type=int, metavar="B", help="a new total for the whole run")
    resume.add_argument("--rounds", type=int, metavar="R", help="a new total for the whole run")
    resume.add_argument("--reward", metavar="MODULE:FUNCTION", help="(default: the run's)")
    _add_command(resume)
    resume.add_argument(
        "--trust", action="store_true", help="run the command of a folder that came from elsewhere"
    )
    _add_sources(resume, *SOURCES, default="the run's")
    _add_moved(resume, "reward, command, kernel or policy")
    resume.add_argument("--device", metavar="D", help="(default: the run's)")
    group = resume.add_argument_group("calling the reward function (defaults: the run's)")
    for entry in fields(Scoring):
        _add_setting(group, entry, show_default=False)

    status = commands.add_parser("status", help="say where a run stands, and what to type next")
    status.add_argument("run", metavar="RUN", type=Path)
    status.add_argument("--json", dest="as_json", action="store_true", help="for a program to read")

    _add_design_commands(commands)

    ask = commands.add_parser("ask", help="print the episodes that wait for scores, as CSV")
    ask.add_argument("run", metavar="RUN", type=Path)
    ask.add_argument(
        "--out", metavar="FILE", type=Path, help="write the sheet there: .xlsx, or else CSV"
    )
    ask.add_argument("--video", action="store_true", help="also write a .gif beside each file")

    tell = commands.add_parser("tell", help="record the scores in a filled-in sheet")
    tell.add_argument("run", metavar="RUN", type=Path)
    tell.add_argument("sheet", metavar="FILE", type=Path)
    tell.add_argument(
        "--correct", action="store_true", help="replace earlier scores; `failed` withdraws one"
    )
    tell.add_argument("--rater", metavar="NAME", help="who gave them, where no column says")
    add_rate_command(commands)

    evaluate = commands.add_parser("eval", help="run a trained policy and print its return")
    evaluate.add_argument("run", metavar="RUN", type=Path)
    evaluate.add_argument("--episodes", type=int, default=10, metavar="N", help="(default: 10)")
    evaluate.add_argument("--env", help=f"{ENV} (default: the run's)")
    evaluate.add_argument(
        "--reward",
        metavar="MODULE:FUNCTION",
        help="pay this function for each episode, or `environment` for the environment's own "
        "reward (default: that, unless the run has a scorer; then its model's prediction)",
    )
    _add_command(evaluate)
    _add_sources(
        evaluate, "kernel", "combine", "policy", "terms", "likelihood", default="the run's"
    )
    _add_moved(evaluate, "kernel or policy")
    evaluate.add_argument("--best", action="store_true", help="the best policy, not the last")
    evaluate.add_argument("--stochastic", action="store_true", help="draw actions as in training")
    evaluate.add_argument("--seed", type=int, default=0, metavar="S", help="(default: 0)")
    evaluate.add_argument("--device", default="auto", metavar="D", help="(default: auto)")

    export = commands.add_parser("export", help="write a policy that plain PyTorch runs")
    export.add_argument("run", metavar="RUN", type=Path)
    export.add_argument("file", metavar="FILE.pt2", type=Path)
    export.add_argument("--env", help=f"{ENV} (default: the run's)")
    export.add_argument("--best", action="store_true", help="the best policy, not the last")
    _add_sources(export, "kernel", "policy", default="the run's")
    _add_moved(export, "kernel or policy")

    plot = commands.add_parser("plot", help="draw learning curves, with a band over seeds")
    plot.add_argument("runs", metavar="RUN", type=Path, nargs="+")
    plot.add_argument(
        "--out",
        metavar="FILE",
        type=Path,
        help="a .png, .pdf or .svg (default: RUN/plot.png, or plot.png for several runs)",
    )
    plot.add_argument(
        "--trade-off", metavar="A,B", help="two components to draw against each other"
    )
    return parser


def _add_design_commands(commands: Any) -> None:
    top = commands.add_parser("top", help="list the best distinct designs, with intervals")
    top.add_argument("run", metavar="RUN", type=Path)
    top.add_argument("-k", dest="count", type=int, default=10, metavar="K", help="(default: 10)")
    top.add_argument("--proposed", action="store_true", help="new ones, not those that were scored")
    top.add_argument("--out", metavar="FILE", type=Path, help="a new sheet: .xlsx, or else CSV")
    _add_sources(top, "kernel", "combine", "terms", "likelihood", default="the run's")

    add = commands.add_parser("add", help="record results that were not asked for, from a sheet")
    add.add_argument("run", metavar="RUN", type=Path)
    add.add_argument("sheet", metavar="FILE", type=Path)
    add.add_argument(
        "--feedback",
        metavar="KIND",
        help="episode, pass, rating or comparison (default: the run's)",
    )
    add.add_argument("--rater", metavar="NAME", help="who gave them, where no column says")
    for command in (top, add):
        command.add_argument("--env", help=f"{ENV} (default: the run's)")
        _add_sources(command, "policy", default="the run's")
        _add_moved(command, "kernel or policy")


def _add_scorer(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "--reward",
        metavar="MODULE:FUNCTION",
        help="gives an episode one score, one number a step, or a dict of components; "
        "`external` for ask and tell "
        "(default: the environment's own)",
    )
    _add_command(command)


def _add_command(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "--command",
        metavar='"SOLVER {file}"',
        help="a program as the scorer: it gets the episode in {file} (.npz) or {json}, and prints "
        "the score, or components as JSON, on its last line",
    )


def _add_sources(command: argparse.ArgumentParser, *names: str, default: str = "") -> None:
    for name in names:
        form, text = SOURCES[name]
        suffix = f" (default: {default})" if default else ""
        command.add_argument(f"--{name}", metavar=form, help=text + suffix)


def _add_moved(command: argparse.ArgumentParser, what: str) -> None:
    text = f"the {what} given here is the run's own, under another name"
    command.add_argument("--moved", action="store_true", help=text)


def _add_run_options(command: argparse.ArgumentParser, configs: tuple[Any, ...]) -> None:
    command.add_argument(
        "--out", metavar="RUN", type=Path, help="the run folder (default: a new one in runs/)"
    )
    command.add_argument(
        "--config", metavar="FILE", type=Path, help="settings as TOML; flags go on top of them"
    )
    for config in configs:
        group = command.add_argument_group(config.__doc__)
        for entry in fields(config):
            _add_setting(group, entry)


def _add_setting(group: Any, entry: Field, show_default: bool = True) -> None:
    """Only flags that are given reach the trainer, so that a preset can supply the rest."""
    kind = entry.metadata["kind"]
    flag, shown, default = entry.name.replace("_", "-"), entry.default, argparse.SUPPRESS
    options: dict[str, Any] = {"type": kind.parse, "metavar": flag.split("-")[-1].upper()}
    if kind in (SWITCH, OPTIONAL_SWITCH):
        options = {"action": argparse.BooleanOptionalAction}
    if entry.name == "planned_iterations":
        flag, shown = "iterations", ITERATIONS
    if entry.name == "limits":
        flag, options["action"], options["metavar"] = "limit", "append", "LIMIT"
    if isinstance(shown, tuple):
        shown = ",".join(map(str, shown))
    text = entry.metadata["help"] + (
        "" if shown is None or not show_default else f" (default: {shown})"
    )
    group.add_argument(f"--{flag}", dest=entry.name, help=text, default=default, **options)
