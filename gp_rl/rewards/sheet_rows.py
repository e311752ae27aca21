"""The rows of a sheet of scores, and the slips that would put a number into the wrong cell."""

import math
import re
from collections.abc import Collection, Iterator
from itertools import zip_longest
from pathlib import Path
from typing import NamedTuple

from gp_rl.errors import UserError
from gp_rl.rewards.numerals import decimal_mark, readings
from gp_rl.rewards.tables import Cell, Table, read_tables

SCORE_COLUMN = re.compile(r"score(?:\s*:\s*(.+))?", re.IGNORECASE)
NOTES = re.compile("not[eia]|comment|kommentar|remar|bemerk", re.IGNORECASE)
SUMMARY = re.compile(
    r"(?:grand |sub-?)?(?:totals?|sum|mean|average|avg|median|min(?:imum)?|max(?:imum)?|count"
    r"|summe|gesamt\w*|mittelwert|somme|moyenne|suma|media|totale|totaal|σ|∑)\b.*",
    re.IGNORECASE,
)


class Row(NamedTuple):
    place: str
    id: str
    file: str
    cells: dict[str, Cell]  # by component; a plain score has the empty name
    usual_mark: str  # the decimal mark that suits the sheet's separator
    rater: str = ""


def read_rows(path: Path, ids: Collection[str]) -> list[Row]:
    """The rows with something in a score column, less any totals. `ids` are the run's."""
    if not (tables := read_tables(path, _is_header)):
        raise UserError(f"{path} has no row with the columns id and score")
    try:
        return [row for table in tables for row in _without_totals(_rows(table, ids), ids)]
    except UserError as error:
        raise UserError(f"{path}, {error}. Nothing was recorded") from error


def has_other_content(path: Path) -> bool:
    """Whether a sheet has more than the columns of `ask`, and a row for each episode."""
    tables = read_tables(path, _is_header)
    firsts = read_tables(path, any)  # from each worksheet's first row on
    if [len(table.records) for table in tables] != [len(table.records) for table in firsts]:
        return True
    for table in tables:
        ours = [n in ("id", "file") or bool(SCORE_COLUMN.fullmatch(n)) for n in table.header]
        if not all(own or not name for name, own in zip(table.header, ours, strict=True)):
            return True
        for _, cells in table.records:
            others = (cell for cell, own in zip_longest(cells, ours) if not own)
            if cells[0] == "" or any(cell not in ("", None) for cell in others):
                return True
    return False


def _is_header(names: list[str]) -> bool:
    return "id" in map(str.casefold, names) and any(map(SCORE_COLUMN.fullmatch, names))


def _rows(table: Table, ids: Collection[str]) -> Iterator[Row]:
    names = [name.casefold() for name in table.header]
    matches = enumerate(map(SCORE_COLUMN.fullmatch, table.header))
    found = {at: match[1] or "" for at, match in matches if match}
    if names.count("id") > 1 or len({name.casefold() for name in found.values()}) < len(found):
        raise UserError("the header has two id or two score columns; rename one")
    id_at, file_at, rater_at = (
        names.index(n) if n in names else -1 for n in ("id", "file", "rater")
    )
    doubtful = _before_doubtful_commas(table, list(found))
    for place, given in table.records:
        cells = given + [""] * (len(names) + 1)
        texts = list(map(str, cells))
        if _is_header(texts):  # two sheets pasted together
            if any(texts[at].casefold() != names[at] for at in (id_at, *found)):
                raise UserError(f"{place} is a second header, with other columns")
            continue
        if table.separator:
            _check_quotes(place, texts, table.separator, ids)
            _check_length(place, texts, len(given) - len(names), table, list(found))
        for at in doubtful:
            if texts[at] and texts[at + 1][:1].isdigit() and readings(",".join(texts[at : at + 2])):
                raise _comma_question(place, texts[at], texts[at + 1], table.header[at + 1])
        if any(texts[at] for at in found):
            scores = {part: cells[at] for at, part in found.items()}
            mark = "," if table.separator == ";" else "."
            yield Row(place, texts[id_at].casefold(), texts[file_at], scores, mark, texts[rater_at])


def _check_quotes(place: str, texts: list[str], separator: str, ids: Collection[str]) -> None:
    """A cell may have several lines, but not other episodes' rows among them."""
    for line in (line for text in texts for line in text.splitlines()[1:] if separator in line):
        if any(cell.strip(' "').casefold() in ids for cell in line.split(separator)):
            raise UserError(f"{place} has a quote that is not closed, and hides the rows after it")


def _check_length(
    place: str, texts: list[str], surplus: int, table: Table, scores: list[int]
) -> None:
    split = table.separator == "," and surplus > 0 and texts[scores[-1] + 1][:1].isdigit()
    if split or any(texts[len(table.header) :]):
        raise UserError(
            f"{place} has more cells than the header, perhaps from a decimal comma without quotes"
        )
    if surplus == -1 and readings(texts[scores[0] - 1]) and not texts[scores[-1]]:
        raise UserError(f"{place} lacks a cell, so its score is in another column")


def _before_doubtful_commas(table: Table, scores: list[int]) -> list[int]:
    """The score columns in which 7,5 would put its 5 into a column of the user's, unnoticed."""

    def holds_numbers(at: int) -> bool:
        rows = ([*map(str, cells[at : at + 2]), "", ""] for _, cells in table.records)
        pairs = [(row[0], row[1]) for row in rows if readings(row[0])]
        points = any(decimal_mark(score) == "." for score, _ in pairs)
        notes = NOTES.search(table.header[at + 1])
        return points and not notes and all(readings(beside) for _, beside in pairs)

    lasts = (at for at in scores if at + 1 not in scores and at + 1 < len(table.header))
    return [at for at in lasts if table.separator == "," and not holds_numbers(at)]


def _comma_question(place: str, whole: str, rest: str, column: str) -> UserError:
    number = next(iter(readings(f"{whole},{rest}").values()))
    alone = f"{whole}0" if "." in whole else f"{whole}.0"
    return UserError(
        f"{place}: is {whole},{rest} one number? If so, write {number:.15g}. If the score is "
        f"{whole}, and {rest} belongs to the column {column!r}, write {alone}"
    )


def _without_totals(rows: Iterator[Row], ids: Collection[str]) -> Iterator[Row]:
    sums: dict[str, list[float]] = {}  # for each column, the count and the sum so far
    for row in rows:
        numbers = {name: _number(cell, row.usual_mark) for name, cell in row.cells.items()}
        if row.id in ids or not _is_total(row, numbers, sums):
            yield row
            for name, number in numbers.items():
                count, total = sums.get(name, (0, 0.0))
                sums[name] = [count, total] if number is None else [count + 1, total + number]


def _is_total(row: Row, numbers: dict[str, float | None], sums: dict[str, list[float]]) -> bool:
    """Whether its label says so, or its values are the sums or means of the rows above."""
    if row.file.casefold().endswith(".npz"):
        return False

    def sums_up(name: str) -> bool:
        (count, total), number = sums.get(name, (0, 0.0)), numbers[name]
        if number is None:
            return str(row.cells[name])[:1] in "="  # empty, or a formula
        ends = (total, total / count) if count > 1 else ()
        rounded = (round(end, digits) for end in ends for digits in (1, 2, 3, 4, 5, 6, 15))
        return any(math.isclose(number, end) for end in rounded)

    by_values = not re.search(r"\d", row.id) and all(map(sums_up, numbers))
    return by_values or bool(SUMMARY.fullmatch(row.id or row.file))


def _number(cell: Cell, mark: str) -> float | None:
    if not isinstance(cell, str):
        return cell
    found = readings(cell)
    return found.get(mark, next(iter(found.values()), None))
