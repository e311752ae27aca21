"""A run's open requests as files and as a sheet, for a scorer that is no Python function."""

import re
from contextlib import closing
from pathlib import Path

from gp_rl.errors import UserError
from gp_rl.rewards.database import OPEN
from gp_rl.rewards.ledger import Ledger
from gp_rl.rewards.sheet import EPISODES, Terms, tell_sheet, texts_of
from gp_rl.rewards.sheet_rows import has_other_content
from gp_rl.rewards.tables import table_bytes
from gp_rl.runs.files import write_output, write_whole
from gp_rl.runs.folder import LEDGER, RunFolder
from gp_rl.runs.user_code import config_of_scores


def open_ledger(folder: RunFolder) -> Ledger:
    config_of_scores(folder)
    return Ledger.open(folder.path / LEDGER)


def terms_of(folder: RunFolder, ledger: Ledger) -> Terms:
    config = folder.config()
    combine, limits = config.get("combine_id"), config["settings"].get("limits")
    return Terms.of(folder.path, ledger, combine, bool(config.get("combine")), limits)


def write_episode(folder: RunFolder, name: str, archive: bytes) -> Path:
    if not re.fullmatch(r"\w[\w-]*", name, re.ASCII):
        raise UserError(f"the ledger in {folder.path} is damaged: it has the id {name!r}")
    (folder.path / EPISODES).mkdir(exist_ok=True)
    write_whole(path := folder.path / EPISODES / f"{name}.npz", archive)
    return path


def write_requests(folder: RunFolder, video: bool = False) -> list[list[str]]:
    """Write each open request's file, and return the sheet. A video has its name, with .gif."""
    with closing(open_ledger(folder)) as ledger:
        rows, scores = [], terms_of(folder, ledger).columns
        for name in (names := ledger.ids(OPEN)):
            path = write_episode(folder, name, ledger.archive(name))
            rows.append({"id": name, "file": str(path), **texts_of(ledger.subject(name))})
            if video and not path.with_suffix(".gif").exists():
                from gp_rl.envs.video import film  # here, since it is slow to import

                if (env := folder.config().get("env_id")) is None:
                    raise UserError("a video needs a run whose environment was given as an id")
                write_whole(path.with_suffix(".gif"), film(env, ledger.subject(name), ledger.start))
        ledger.note_handout(names, str(folder.path))
    header = [*dict.fromkeys(["id", "file", *(name for row in rows for name in row)]), *scores]
    return [header, *([row.get(name, "") for name in header] for row in rows)]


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
