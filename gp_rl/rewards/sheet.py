"""The sheet of `gp-rl ask`, filled in by a person or a program, goes into the ledger."""

import math
import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from gp_rl.episodes import COMPARISON, RATING, SCORE
from gp_rl.errors import UserError
from gp_rl.rewards.database import DONE
from gp_rl.rewards.ledger import Ledger
from gp_rl.rewards.numerals import decimal_mark, read_number
from gp_rl.rewards.results import FAILED_WORDS, NoScoreError
from gp_rl.rewards.sheet_rows import Row, read_rows
from gp_rl.rewards.tables import Cell
from gp_rl.rewards.verdicts import CANNOT_TELL, in_words

EPISODES = "episodes"  # the folder, in the run's, of the files that a sheet names
EPISODE_FILE = re.compile(rf"(?P<run>.*?)/?(?:(?<![^/]){EPISODES}/)(?P<id>[^/]+)\.(?:npz|gif)")

Scores = dict[str, float | None]  # by component, or under ""; None is a failure


class Terms(NamedTuple):
    """What a run accepts in a sheet."""

    folder: Path
    components: Sequence[str] = ()  # the only ones, if any are given
    combines: bool = False  # whether a plain score is of no use

    @property
    def header(self) -> list[str]:
        names = [f"score:{name}" for name in self.components] or ["score"]
        return ["id", "file", *names]


def tell_sheet(
    ledger: Ledger, path: Path, terms: Terms, correct: bool = False, rater: str | None = None
) -> list[Scores]:
    """Record all of the sheet or, after an error, none of it. Returns the rows that were new.

    `rater` is for the rows that name none.
    """
    rows = [
        r._replace(rater=r.rater or rater or "") for r in read_rows(path, set(ledger.requested()))
    ]
    shown = {
        mark: f"{cell!r} in {row.place}"
        for row in reversed(rows)
        for cell in row.cells.values()
        if isinstance(cell, str) and (mark := decimal_mark(cell))
    }
    seen: dict[tuple[str, ...], tuple[str, float | None]] = {}
    news = []
    with ledger.together():
        for row in rows:
            try:
                _check_file(ledger, row, terms.folder)
                scores = {
                    _known(name, terms): _score(cell, ledger.kind(row.id), row.usual_mark, shown)
                    for name, cell in row.cells.items()
                    if cell != ""
                }
                for name, score in scores.items():
                    place, earlier = seen.setdefault(
                        (row.id, name, row.rater.casefold()), (row.place, score)
                    )
                    if earlier != score:
                        raise UserError(f"{row.id} has another score in {place}")
                news += [scores] if _record(ledger, row, scores, correct, terms) else []
            except UserError as error:
                raise UserError(f"{path}, {row.place}: {error}. Nothing was recorded") from error
    return news


def _check_file(ledger: Ledger, row: Row, folder: Path) -> None:
    """Refuse another run's sheet. Runs with one seed share ids, so it goes by the file's path."""
    if not (file := EPISODE_FILE.fullmatch(_comparable(row.file))):
        return
    if file["id"].casefold() != row.id:
        raise UserError(f"the id {row.id!r} stands beside the file of {file['id']}")
    places, named = ledger.handouts(row.id), Path(row.file).parent.parent
    if (folder / EPISODES / f"{row.id}.npz").exists():
        places.append(str(folder))
        if named.exists() and named.samefile(folder):
            return
    # Compare the ends of the paths, since the sheet's may have been made relative.
    if any(f"/{_comparable(p)}".endswith(f"/{file['run']}") or not file["run"] for p in places):
        return
    ledger.state(row.id)  # raises for an unknown id, which is the clearer message
    raise UserError(
        f"{row.file} is a file of another run, not of {folder}. "
        "If it is this run's from before a move, delete the column 'file'"
    )


def _comparable(path: str) -> str:
    return unicodedata.normalize("NFC", path).replace("\\", "/")


def _known(name: str, terms: Terms) -> str:
    """The run's own spelling of a column's component."""
    if not (name or terms.components) and terms.combines:
        raise UserError("the run combines components, so each needs a column score:NAME")
    if not terms.components or name in terms.components:
        return name
    matches = [known for known in terms.components if known.casefold() == name.casefold()]
    if len(matches) != 1:
        columns = ", ".join(terms.header[2:])
        raise UserError(f"the run takes the columns {columns}, not score{':' * bool(name)}{name}")
    return matches[0]


def _score(cell: Cell, kind: str, usual_mark: str, shown: dict[str, str]) -> float | None:
    if not isinstance(cell, str):
        return cell
    if kind != SCORE and (value := in_words(kind, cell)) is not None:
        return None if math.isnan(value) else value
    return None if cell.casefold() in FAILED_WORDS else read_number(cell, usual_mark, shown)


def _record(ledger: Ledger, row: Row, scores: Scores, correct: bool, terms: Terms) -> bool:
    if "" in scores and len(scores) > 1:
        raise UserError("a row can have a score or components, not both")
    before = ledger.rewards(row.id) if ledger.state(row.id) == DONE else None
    # An empty cell only says that the component exists.
    names = terms.components or [name for name in row.cells if name]
    empty = {name: None for name in names if not (isinstance(before, dict) and name in before)}
    told = {name: float("nan") if score is None else score for name, score in scores.items()}
    rater = row.rater or None
    try:
        return ledger.tell(row.id, told.get("", empty | told), correct, rater)
    except NoScoreError:
        unsure = ledger.kind(row.id) in (RATING, COMPARISON)
        reason = CANNOT_TELL if unsure else "marked as failed in a sheet"
        return ledger.fail(row.id, reason, correct, unsure, rater)
