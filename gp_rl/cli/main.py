"""The `gp-rl` entry point."""

import os
import sys
import warnings
from collections.abc import Sequence
from contextlib import redirect_stdout
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from gp_rl.cli.arguments import CONFIGURED, make_parser
from gp_rl.cli.printing import printable
from gp_rl.errors import UserError

# Each is imported only when it is run, since those that need torch take seconds to load.
COMMANDS = {
    "train": "commands:train",
    "reps": "commands:reps",
    "resume": "commands:resume",
    "status": "status:status",
    "ask": "sheets:ask",
    "tell": "sheets:tell",
    "rate": "rate:rate",
    "add": "designs:add",
    "top": "designs:top",
    "eval": "commands:evaluate",
    "export": "commands:export",
    "plot": "plot:plot",
}


def _say(kind: str, message: object) -> None:
    print(f"gp-rl: {kind}: {printable(' '.join(str(message).split()))}", file=sys.stderr)


def _show_warning(message: Warning | str, *where: Any, **more: Any) -> None:
    _say("warning", message)


def main(argv: Sequence[str] | None = None) -> int:
    try:
        arguments = vars(make_parser().parse_args(argv))
        if (name := arguments.pop("name")) in CONFIGURED:
            from gp_rl.cli.config_file import with_file

            arguments = with_file(arguments, CONFIGURED[name])
        with redirect_stdout(sys.stderr):  # GPyTorch loads KeOps if it can, which prints
            command = resolve_name(f"gp_rl.cli.{COMMANDS[name]}")
            from gp_rl.runs.folder import RunFolder

        RunFolder(Path.cwd()).forbid_imports_if_run()
        # As `python -m` does, so that MODULE may be a file in the working directory.
        sys.path.insert(0, str(Path.cwd()))
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            command(**arguments)
        sys.stdout.flush()
    except BrokenPipeError:  # the reader has seen enough, as `head` has
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # for the flush at exit
        return 141
    except (UserError, OSError) as error:
        _say("error", error)
        return 2
    except KeyboardInterrupt:
        _say("stopped", "`gp-rl resume RUN` goes on from here")
        return 130
    return 0
