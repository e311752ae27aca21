"""A stored command runs only with the user's consent, which is kept outside the run folder."""

import json
import os
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import Any

from gp_rl.errors import UserError
from gp_rl.rewards.command import Command

SOLVER = "solver"  # in config.json: the `command`, and the `directory` that it was given in


def entry_for(command: Command) -> dict[str, str]:
    return {"command": command.text, "directory": command.directory}


def stored_command(run: Path, config: dict[str, Any]) -> Command | None:
    match config.get(SOLVER):
        case None:
            return None
        case {"command": str(text), "directory": str(directory)}:
            return Command(text, directory)
    raise UserError(f"the config in {run} is damaged: its solver is no command")


def _mark(run: Path, command: Command) -> Path:
    state = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state")
    facts = json.dumps([str(run.resolve()), entry_for(command)])
    return state / "gp-rl" / "commands" / sha256(facts.encode()).hexdigest()


def note_consent(run: Path, command: Command) -> None:
    with suppress(OSError, RuntimeError):  # without a home to write to, it is asked for each time
        (mark := _mark(run, command)).parent.mkdir(parents=True, exist_ok=True)
        mark.touch()


def has_consent(run: Path, command: Command) -> bool:
    with suppress(OSError, RuntimeError):
        return _mark(run, command).exists()
    return False


def plea(run: Path, command: Command) -> str:
    return (
        f"{run} would run the command {command.text!r}, with paths from {command.directory!r}, and "
        "you have not run that from this folder before. If you trust it, say so with --trust or "
        "trust=True; or give your own as --command"
    )
