"""Tables in CSV and .xlsx files, as rows of cells."""

import csv
import io
import math
import re
import warnings
import zipfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

from gp_rl.errors import UserError, blame

MAX_BYTES = 2**24  # of a file, and of a workbook once it is unpacked
MAX_CELLS = 2**24  # empty cells take no bytes in a workbook, so they are limited apart
TITLE_ROWS = 1000  # above the header
SEPARATORS = ",;\t|"
ENCODINGS = ["utf_8", "utf_16", "cp1252", "latin_1", "utf_16_le", "utf_16_be"]
END = "\ud800"  # marks the end of a CSV text; no decoding gives this character
WORKBOOK = ".xlsx"
ZIP, OLD_WORKBOOK = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"  # how such files begin
# What a spreadsheet takes for a formula, a number, a date or a truth value.
NO_TEXT = re.compile(
    r"[\s\d=+\-@'.,#$€£¥%＝＋－＠]|\([\d.,\s]+\)$|(true|false)$"
    r"|(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*[-/. ]*\d",
    re.IGNORECASE,
)

Cell = str | float  # only a workbook has cells that are numbers already
Record = tuple[str, list[Cell]]  # where a row stands, such as "row 3", and its cells


class Table(NamedTuple):
    separator: str  # empty in a workbook
    header: list[str]
    records: list[Record]  # those below the header that are not empty


def read_tables(path: Path, is_header: Callable[[list[str]], bool]) -> list[Table]:
    """What follows the first header: of a CSV file, or of each worksheet that has one."""
    with path.open("rb") as file:
        content = file.read(MAX_BYTES + 1)
    _check_size(path, len(content))
    if content.startswith(OLD_WORKBOOK):
        raise UserError(f"{path} is an .xls file, or has a password; save it as .xlsx or CSV")
    if content.startswith(ZIP):
        with blame(f"cannot read {path}; save it as .xlsx or CSV"):
            sheets = [_table("", records, is_header) for records in _worksheets(path, content)]
        return list(filter(None, sheets))
    texts = decodings(content)
    tables = (
        _table(mark, _csv_records(text, mark), is_header) for text in texts for mark in SEPARATORS
    )
    try:
        return next(([table] for table in tables if table), [])
    except UserError as error:
        raise UserError(f"{path}, {error}") from error


def decodings(content: bytes) -> Iterator[str]:
    """By each possible encoding, in our order: the library's ranking is poor on short files."""
    from charset_normalizer import from_bytes  # here, since it is slow to import

    found = from_bytes(content, cp_isolation=ENCODINGS, threshold=math.inf)
    return map(str, sorted(found, key=lambda match: ENCODINGS.index(match.encoding)))


def _check_size(path: Path, size: int) -> None:
    if size > MAX_BYTES:
        raise UserError(f"{path} holds more than the {MAX_BYTES >> 20} MB that a sheet may have")


def _table(
    separator: str, records: Iterator[Record], is_header: Callable[[list[str]], bool]
) -> Table | None:
    with suppress(csv.Error):  # of a wrong separator or encoding
        rows = (list(map(str, cells)) for _, cells in islice(records, TITLE_ROWS + 1))
        if header := next(filter(is_header, rows), None):
            return Table(separator, header, list(_filled(records)))
    return None


def _filled(records: Iterator[Record]) -> Iterator[Record]:
    try:
        yield from (record for record in records if any(cell != "" for cell in record[1]))
    except csv.Error as error:
        raise UserError(f"{error} has a quote that is not closed") from error


def _csv_records(text: str, separator: str) -> Iterator[Record]:
    """A csv.Error names the row. Strict reading would also refuse text after a closing quote."""
    lines = chain(io.StringIO(text, newline=""), [END])
    line, reader = 1, csv.reader(lines, delimiter=separator, skipinitialspace=True)
    with suppress(csv.Error):  # a cell has grown past the limit
        for cells in reader:
            if cells == [END]:
                return
            if cells and cells[-1].endswith(END):
                break
            yield f"row {line}", [cell.strip() for cell in cells]
            line += 1
    raise csv.Error(f"row {line}")


def _worksheets(path: Path, content: bytes) -> Iterator[Iterator[Record]]:
    from openpyxl import load_workbook

    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        _check_size(path, sum(entry.file_size for entry in archive.infolist()))
    with warnings.catch_warnings(action="ignore"):  # of styles and the like, which are not read
        results, formulas = (
            load_workbook(io.BytesIO(content), read_only=True, data_only=computed).worksheets
            for computed in (True, False)
        )
        for pair in zip(results, formulas, strict=True):
            yield _worksheet_records(path, *pair, named=len(results) > 1)


def _worksheet_records(path: Path, results: Any, formulas: Any, named: bool) -> Iterator[Record]:
    for sheet in (results, formulas):
        sheet.reset_dimensions()  # some programs state them wrongly, and rows would be lost
    count, suffix = 0, f" of {results.title!r}" * named
    for line, rows in enumerate(zip(results.iter_rows(), formulas.values, strict=True), 1):
        if (count := count + 1 + len(rows[0])) > MAX_CELLS:
            raise UserError(f"{path} spans more than the {MAX_CELLS:,} cells that a sheet may have")
        yield f"row {line}{suffix}", list(map(_cell, *rows))


def _cell(result: Any, formula: Any) -> Cell:
    if type(result.value) in (int, float):
        return float(result.value)
    # A formula that was never computed is passed on as text, so that it is not read as empty.
    value = formula if result.value is None and result.data_type == "n" else result.value
    return "" if value is None else str(value).strip()


def csv_text(rows: Iterable[Sequence[Cell]]) -> str:
    """CSV cannot mark a cell as text, so one that a spreadsheet would change gets an apostrophe."""
    marked = (["'" + c if isinstance(c, str) and NO_TEXT.match(c) else c for c in r] for r in rows)
    return "".join(map(_csv_line, marked))


def _csv_line(row: list[Cell]) -> str:
    """Where the separator is a semicolon or a tab, a cell must not split there into a formula."""
    risky = any(re.search("[;\t\r]", cell) for cell in row if isinstance(cell, str))
    quoting: Any = csv.QUOTE_NONNUMERIC if risky else csv.QUOTE_MINIMAL
    csv.writer(text := io.StringIO(), lineterminator="\n", quoting=quoting).writerow(row)
    return text.getvalue()


def unmarked(text: str) -> str:
    """Without the apostrophe of `csv_text`."""
    return text[1:] if text.startswith("'") and NO_TEXT.match(text[1:]) else text


def table_bytes(name: str, rows: Iterable[Sequence[Cell]]) -> bytes:
    """The content of a file of that name: a workbook if it ends in .xlsx, and else CSV."""
    if not name.casefold().endswith(WORKBOOK):
        text = csv_text(rows)  # Excel takes UTF-8 for a Windows encoding unless it is marked
        return text.encode("ascii" if text.isascii() else "utf-8-sig", "surrogateescape")
    from openpyxl import Workbook

    sheet = (workbook := Workbook()).worksheets[0]
    sheet.freeze_panes = "A2"
    with blame(f"cannot write {name}"):
        for line, row in enumerate(rows, 1):
            for place, value in enumerate(row, 1):
                if not isinstance(value, str):
                    sheet.cell(line, place, value)
                elif text := value:
                    (cell := sheet.cell(line, place, text)).data_type = "s"  # never a formula
                    cell.number_format = "@"  # nor once it is edited
                    column = sheet.column_dimensions[cell.column_letter]
                    column.width = max(column.width, min(len(text) + 2, 60))
        workbook.save(content := io.BytesIO())
    return content.getvalue()
