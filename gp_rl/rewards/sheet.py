"""The sheet of `gp-rl ask`, read back as a spreadsheet or a person saved it."""

import csv
import io
import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from gp_rl.errors import UserError
from gp_rl.rewards.ledger import Ledger

COLUMNS = ("id", "file", "score")
FAILED_WORDS = ("failed", "fail")
MAX_BYTES = 2**24
# For each separator, the decimal mark that a number like 1,234 or 1.234 is taken to have.
USUAL_MARK = {",": ".", ";": ",", "\t": ".", "|": "."}
GROUP_MARKS = "'’ \u00a0\u202f"


class Row(NamedTuple):
    line: int
    id: str
    text: str


def tell_sheet(ledger: Ledger, path: Path, correct: bool = False) -> int:
    """Record all of the sheet or, after an error, none of it. Returns how much was news."""
    separator, rows = _read(path)
    shown = {next(iter(found)) for row in rows if len(found := _readings(row.text)) == 1}
    seen: dict[str, tuple[int, float | None]] = {}
    news = 0
    with ledger.together():
        for row in rows:
            try:
                score = _score(row.text, USUAL_MARK[separator], shown)
                line, earlier = seen.setdefault(row.id, (row.line, score))
                if earlier != score:
                    raise UserError(f"{row.id} has another score in row {line}")
                if score is None:
                    news += ledger.fail(row.id, "marked as failed in a sheet", correct)
                else:
                    news += ledger.tell(row.id, score, correct)
            except UserError as error:
                raise UserError(f"{path}, row {row.line}: {error}. Nothing was recorded") from error
    return news


def _read(path: Path) -> tuple[str, list[Row]]:
    """The separator, and the rows that have something in their score column."""
    with path.open("rb") as file:
        if len(content := file.read(MAX_BYTES + 1)) > MAX_BYTES:
            raise UserError(f"{path} is larger than the {MAX_BYTES >> 20} MB that a sheet may have")
    # Ids and numbers are ASCII, so a comment in another encoding does no harm.
    text = content.decode("utf-8-sig", errors="replace")
    for separator in USUAL_MARK:
        records = _records(text, separator)
        try:
            for _, cells in records:
                names = [cell.casefold() for cell in cells]
                if "id" in names and "score" in names:
                    return separator, list(_rows(path, names, records, separator))
        except csv.Error:
            continue
    raise UserError(f"{path} has no row with the columns id and score; save it as CSV in UTF-8")


def _records(text: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
    return ((line, [cell.strip() for cell in cells]) for line, cells in enumerate(reader, 1))


def _rows(
    path: Path, names: list[str], records: Iterator[tuple[int, list[str]]], separator: str
) -> Iterator[Row]:
    if names.count("id") > 1 or names.count("score") > 1:
        raise UserError(f"{path} has two id or two score columns; rename one")
    id_at, score_at = names.index("id"), names.index("score")
    for line, cells in records:
        surplus, cells = cells[len(names) :], cells + [""] * (len(names) + 1)
        name, text, following = cells[id_at].casefold(), cells[score_at], cells[score_at + 1]
        split_number = separator == "," and surplus and following[:1].isdigit()
        if split_number or any(surplus):
            raise UserError(
                f"{path}, row {line} has more cells than the header, "
                "perhaps from a decimal comma without quotes. Nothing was recorded"
            )
        if text and (name, text.casefold()) != ("id", "score"):  # sheets joined end to end
            yield Row(line, name, text)
        elif not text and len(cells) == 2 * len(names) and _readings(cells[score_at - 1]):
            raise UserError(f"{path}, row {line} lacks a cell, so its score is in another column")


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
