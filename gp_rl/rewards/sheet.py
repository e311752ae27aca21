"""The sheet of `gp-rl ask`, filled in by a person or a program, goes into the ledger."""

import math
import re
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple, Self

from gp_rl.episodes import COMPARISON, RATING, SCORE, Pair, Subject, episodes_in
from gp_rl.errors import UserError
from gp_rl.rewards.combining import weights_in
from gp_rl.rewards.database import DONE
from gp_rl.rewards.ledger import Ledger
from gp_rl.rewards.numerals import decimal_mark, read_number
from gp_rl.rewards.results import FAILED_WORDS, NoScoreError
from gp_rl.rewards.sheet_rows import DESIGN, SIDES, Row, read_rows
from gp_rl.rewards.tables import Cell, unmarked
from gp_rl.rewards.verdicts import CANNOT_TELL, in_words

EPISODES = "episodes"  # the folder, in the run's, of the files that a sheet names
EPISODE_FILE = re.compile(rf"(?P<run>.*?)/?(?:(?<![^/]){EPISODES}/)(?P<id>[^/]+)\.(?:npz|gif)")

Scores = dict[str, float | None]  # by component, or under ""; None is a failure


class Terms(NamedTuple):
    """What a run accepts in a sheet."""

    folder: Path
    components: Sequence[str] = ()  # the only ones, if any are given
    combines: bool = False  # whether a plain score is of no use

    @classmethod
    def of(cls, folder: Path, ledger: Ledger, combine: Any, combines: bool, limits: Any) -> Self:
        """`combine` is the run's, if it is at hand; `combines` says whether it has one."""
        names = list(weights_in(combine)) or sorted(ledger.component_names())
        names += [name for name in limits or () if names and name not in names]
        return cls(folder, names, bool(combines or limits))

    @property
    def columns(self) -> list[str]:
        return [f"score:{name}" for name in self.components] or ["score"]


def tell_sheet(
    ledger: Ledger, path: Path, terms: Terms, correct: bool = False, rater: str | None = None
) -> list[Scores]:
    """Record all of the sheet or, after an error, none of it. Returns the rows that were new.

    `rater` is for the rows that name none.
    """
    rows = [
        r._replace(rater=r.rater or rater or "") for r in read_rows(path, set(ledger.requested()))
    ]
    shown = marks_shown(rows)
    seen: dict[tuple[str, ...], tuple[str, float | None]] = {}
    news = []
    with ledger.together():
        for row in rows:
            with row_errors(path, row):
                _check_file(ledger, row, terms.folder)
                _check_texts(ledger, row)
                scores = scores_in(row, ledger.kind(row.id), terms, shown)
                for name, score in scores.items():
                    place, earlier = seen.setdefault(
                        (row.id, name, row.rater.casefold()), (row.place, score)
                    )
                    if earlier != score:
                        raise UserError(f"{row.id} has another score in {place}")
                news += [scores] if record(ledger, row, scores, correct, terms) else []
    return news


@contextmanager
def row_errors(path: Path, row: Row) -> Iterator[None]:
    try:
        yield
    except UserError as error:
        raise UserError(f"{path}, {row.place}: {error}. Nothing was recorded") from error


def marks_shown(rows: list[Row]) -> dict[str, str]:
    """The decimal marks of the unambiguous numbers, and where the first of each stands."""
    return {
        mark: f"{cell!r} in {row.place}"
        for row in reversed(rows)
        for cell in row.cells.values()
        if isinstance(cell, str) and (mark := decimal_mark(cell))
    }


def scores_in(row: Row, kind: str, terms: Terms, shown: dict[str, str]) -> Scores:
    return {
        _known(name, terms): _score(cell, kind, row.usual_mark, shown)
        for name, cell in row.cells.items()
        if cell != ""
    }


def texts_of(subject: Subject) -> dict[str, str]:
    """By their columns in a sheet, if its environment gave any."""
    names = SIDES if isinstance(subject, Pair) else [DESIGN]
    return {n: e.text for n, e in zip(names, episodes_in(subject), strict=True) if e.text}


def _check_texts(ledger: Ledger, row: Row) -> None:
    """A column that was sorted alone, or a design that was changed, must not get this score."""
    if not any(row.texts.values()) or row.id not in ledger:
        return
    for column, text in texts_of(ledger.subject(row.id)).items():
        given, own = ("".join(t.casefold().split()) for t in (row.texts.get(column, ""), text))
        if given and given not in (own, unmarked(own)):
            raise UserError(
                f"{row.id} is {text!r:.80}, not {row.texts[column]!r:.80}. If another design was "
                "measured, `gp-rl add` takes it"
            )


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
        columns = ", ".join(terms.columns)
        raise UserError(f"the run takes the columns {columns}, not score{':' * bool(name)}{name}")
    return matches[0]


def _score(cell: Cell, kind: str, usual_mark: str, shown: dict[str, str]) -> float | None:
    if not isinstance(cell, str):
        return cell
    if kind != SCORE and (value := in_words(kind, cell)) is not None:
        return None if math.isnan(value) else value
    return None if cell.casefold() in FAILED_WORDS else read_number(cell, usual_mark, shown)


def record(ledger: Ledger, row: Row, scores: Scores, correct: bool, terms: Terms) -> bool:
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
