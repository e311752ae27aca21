"""A run's open requests as files and as a sheet, for a scorer that is no Python function."""

import re
from contextlib import closing
from pathlib import Path

from gp_rl.envs.video import film
from gp_rl.errors import UserError
from gp_rl.rewards.combining import weights_in
from gp_rl.rewards.database import OPEN
from gp_rl.rewards.ledger import Ledger
from gp_rl.rewards.sheet import EPISODES, Terms, tell_sheet
from gp_rl.rewards.sheet_rows import has_other_content
from gp_rl.rewards.tables import table_bytes
from gp_rl.runs.files import write_output, write_whole
from gp_rl.runs.folder import LEDGER, RunFolder


def open_ledger(folder: RunFolder) -> Ledger:
    if folder.config().get("command") != "train":
        raise UserError(f"{folder.path} is no `train` run, so it asks for no scores")
    return Ledger.open(folder.path / LEDGER)


def terms_of(folder: RunFolder, ledger: Ledger) -> Terms:
    config = folder.config()
    limits = config["settings"].get("limits") or {}
    names = list(weights_in(config.get("combine_id"))) or sorted(ledger.component_names())
    names += [name for name in limits if names and name not in names]
    return Terms(folder.path, names, bool(config.get("combine") or limits))


def write_requests(folder: RunFolder, video: bool = False) -> list[list[str]]:
    """Write each open request's file, and return the sheet. A video has the same name, with .gif.

    Ids are checked and paths absolute, so no cell begins like a formula.
    """
    with closing(open_ledger(folder)) as ledger:
        rows, names = [header := terms_of(folder, ledger).header], ledger.ids(OPEN)
        for name in names:
            if not re.fullmatch(r"(earlier-)*s\d+-i\d+-[ep]\d+(-r\d+)*", name):
                raise UserError(f"the ledger in {folder.path} is damaged: it has the id {name!r}")
            (folder.path / EPISODES).mkdir(exist_ok=True)
            write_whole(path := folder.path / EPISODES / f"{name}.npz", ledger.archive(name))
            rows.append([name, str(path), *[""] * (len(header) - 2)])
            if video and not path.with_suffix(".gif").exists():
                if (env := folder.config().get("env_id")) is None:
                    raise UserError("a video needs a run whose environment was given as an id")
                write_whole(path.with_suffix(".gif"), film(env, ledger.subject(name), ledger.start))
        ledger.note_handout(names, str(folder.path))
    return rows


def write_sheet(folder: RunFolder, rows: list[list[str]], path: Path) -> None:
    """It replaces only a sheet of this run that holds nothing but scores from the ledger."""
    if path.is_file() and path.stat().st_size:
        with closing(open_ledger(folder)) as ledger, ledger.together():
            try:
                if tell_sheet(ledger, path, terms_of(folder, ledger)):
                    raise UserError("it has scores that are not recorded; `gp-rl tell` takes them")
                if has_other_content(path):
                    raise UserError("it has columns, rows or worksheets of your own")
            except UserError as error:  # which also takes the scores back
                raise UserError(f"{path} exists, and is left as it is: {error}") from error
    write_output(path, table_bytes(path.name, rows))
