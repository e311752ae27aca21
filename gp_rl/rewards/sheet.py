"""The sheet of `gp-rl ask`, read back as a spreadsheet or a person saved it."""

import csv
import io
import math
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from gp_rl.errors import UserError
from gp_rl.rewards.ledger import DONE, Ledger
from gp_rl.rewards.results import NoScoreError

SCORE_COLUMN = re.compile(r"score(?:\s*:\s*(.+))?", re.IGNORECASE)
FAILED_WORDS = ("failed", "fail")
MAX_BYTES = 2**24
# For each separator, the decimal mark that a number like 1,234 or 1.234 is taken to have.
USUAL_MARK = {",": ".", ";": ",", "\t": ".", "|": "."}
GROUP_MARKS = "'’ \u00a0\u202f"


class Row(NamedTuple):
    line: int
    id: str
    texts: dict[str, str]  # by component; a plain score has the empty name


def header(components: Sequence[str]) -> list[str]:
    return ["id", "file", *([f"score:{name}" for name in components] or ["score"])]


def tell_sheet(
    ledger: Ledger, path: Path, correct: bool = False, components: Sequence[str] = ()
) -> int:
    """Record all of the sheet or, after an error, none of it. Returns how much was news.

    `components` are the only ones that the sheet may have, if any are given.
    """
    separator, rows = _read(path)
    texts = [text for row in rows for text in row.texts.values()]
    shown = {next(iter(found)) for text in texts if len(found := _readings(text)) == 1}
    seen: dict[tuple[str, str], tuple[int, float | None]] = {}
    news = 0
    with ledger.together():
        for row in rows:
            try:
                scores = {
                    _known(name, components): _score(text, USUAL_MARK[separator], shown)
                    for name, text in row.texts.items()
                    if text
                }
                for name, score in scores.items():
                    line, earlier = seen.setdefault((row.id, name), (row.line, score))
                    if earlier != score:
                        raise UserError(f"{row.id} has another score in row {line}")
                news += _record(ledger, row, scores, correct, components)
            except UserError as error:
                raise UserError(f"{path}, row {row.line}: {error}. Nothing was recorded") from error
    return news


def _known(name: str, components: Sequence[str]) -> str:
    """The run's own spelling of a column's component."""
    if "\ufffd" in name:
        raise UserError("a column's name is not in UTF-8; save the sheet as CSV in UTF-8")
    if not components or name in components:
        return name
    if len(matches := [known for known in components if known.casefold() == name.casefold()]) != 1:
        columns = ", ".join(header(components)[2:])
        raise UserError(f"the run takes the columns {columns}, not score{':' * bool(name)}{name}")
    return matches[0]


def _record(
    ledger: Ledger,
    row: Row,
    scores: dict[str, float | None],
    correct: bool,
    components: Sequence[str],
) -> bool:
    if "" in scores and len(scores) > 1:
        raise UserError("a row can have a score or components, not both")
    before = ledger.rewards(row.id) if ledger.state(row.id) == DONE else None
    # An empty cell only says that the component exists.
    names = components or [name for name in row.texts if name]
    empty = {name: None for name in names if not (isinstance(before, dict) and name in before)}
    try:
        return ledger.tell(row.id, scores.get("", empty | scores), correct)
    except NoScoreError:
        return ledger.fail(row.id, "marked as failed in a sheet", correct)


def _read(path: Path) -> tuple[str, list[Row]]:
    """The separator, and the rows that have something in a score column."""
    with path.open("rb") as file:
        if len(content := file.read(MAX_BYTES + 1)) > MAX_BYTES:
            raise UserError(f"{path} is larger than the {MAX_BYTES >> 20} MB that a sheet may have")
    # Ids and numbers are ASCII, so a comment in another encoding does no harm.
    text = content.decode("utf-8-sig", errors="replace")
    for separator in USUAL_MARK:
        records = _records(text, separator)
        try:
            for _, cells in records:
                if "id" in map(str.casefold, cells) and any(map(SCORE_COLUMN.fullmatch, cells)):
                    return separator, list(_rows(path, cells, records, separator))
        except csv.Error:
            continue
    raise UserError(f"{path} has no row with the columns id and score; save it as CSV in UTF-8")


def _records(text: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
    return ((line, [cell.strip() for cell in cells]) for line, cells in enumerate(reader, 1))


def _rows(
    path: Path, names: list[str], records: Iterator[tuple[int, list[str]]], separator: str
) -> Iterator[Row]:
    found = {
        at: match[1] or "" for at, n in enumerate(names) if (match := SCORE_COLUMN.fullmatch(n))
    }
    names = [name.casefold() for name in names]
    if names.count("id") > 1 or len({name.casefold() for name in found.values()}) < len(found):
        raise UserError(f"{path} has two id or two score columns; rename one")
    id_at, first = names.index("id"), min(found)
    for line, given in records:
        surplus, cells = given[len(names) :], given + [""] * (len(names) + 1)
        name, texts = cells[id_at].casefold(), {part: cells[at] for at, part in found.items()}
        split_number = separator == "," and surplus and cells[max(found) + 1][:1].isdigit()
        if split_number or any(surplus):
            raise UserError(
                f"{path}, row {line} has more cells than the header, "
                "perhaps from a decimal comma without quotes. Nothing was recorded"
            )
        shifted = len(given) == len(names) - 1 and _readings(cells[first - 1])
        if shifted and not cells[max(found)]:
            raise UserError(f"{path}, row {line} lacks a cell, so its score is in another column")
        repeated = name == "id" and SCORE_COLUMN.fullmatch(cells[first])  # sheets end to end
        if repeated and any(cells[at].casefold() != names[at] for at in found):
            raise UserError(f"{path}, row {line} is a second header, with other columns")
        if any(texts.values()) and not repeated:
            yield Row(line, name, texts)


def _readings(text: str) -> dict[str, float]:
    """The value under each decimal mark with which `text` is a number."""
    found, text = {}, text.replace("−", "-")
    for mark, other in (".,", ",."):
        grouped = rf"[1-9]\d{{0,2}}(?P<by>[{other}{GROUP_MARKS}])\d{{3}}(?:(?P=by)\d{{3}})*"
        number = rf"(?:{grouped}|\d+)(?:[{mark}]\d*)?|[{mark}]\d+"
        if re.fullmatch(rf"[-+]?(?:{number})(?:[eE][-+]?\d+)?", text, re.ASCII):
            plain = re.sub(f"[{other}{GROUP_MARKS}]", "", text).replace(mark, ".")
            found[mark] = float(plain)
    return found


def _score(text: str, usual_mark: str, shown: set[str]) -> float | None:
    """None for a failure. `shown` has the decimal marks that the sheet's clear numbers use."""
    if text.casefold() in FAILED_WORDS:
        return None
    readings = _readings(text)
    if not readings or not all(map(math.isfinite, readings.values())):
        raise UserError(f"{text!r} is not a number; leave the cell empty, or write 'failed'")
    if len(set(readings.values())) == 1:
        return next(iter(readings.values()))
    if len(shown) == 1:
        return readings[next(iter(shown))]
    if not shown and usual_mark in text:
        return readings[usual_mark]
    small, large = sorted(readings.values(), key=abs)
    raise UserError(f"{text!r} is ambiguous: write {small:.4f} or {large:.0f}")
