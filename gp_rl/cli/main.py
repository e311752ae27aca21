"""The `gp-rl` entry point."""

import os
import sys
import warnings
from collections.abc import Sequence
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

from gp_rl.cli.arguments import make_parser
from gp_rl.errors import UserError


def _say(kind: str, message: object) -> None:
    print(f"gp-rl: {kind}: {' '.join(str(message).split())}", file=sys.stderr)


def _show_warning(message: Warning | str, *where: Any, **more: Any) -> None:
    _say("warning", message)


def main(argv: Sequence[str] | None = None) -> int:
    try:
        arguments = vars(make_parser().parse_args(argv))
        with redirect_stdout(sys.stderr):  # GPyTorch loads KeOps if it can, which prints
            from gp_rl.cli.commands import COMMANDS  # loads torch
            from gp_rl.runs.folder import RunFolder

        RunFolder(Path.cwd()).forbid_imports_if_run()
        # As `python -m` does, so that MODULE may be a file in the working directory.
        sys.path.insert(0, str(Path.cwd()))
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            COMMANDS[arguments.pop("command")](**arguments)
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
