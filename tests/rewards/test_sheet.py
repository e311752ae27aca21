import contextlib
import datetime
import itertools
import zipfile

import numpy as np
import openpyxl
import pytest

from gp_rl import Episode, UserError
from gp_rl.rewards.ledger import Ledger
from gp_rl.rewards.sheet import Terms, tell_sheet
from gp_rl.rewards.tables import table_bytes


@pytest.fixture
def ledger():
    ledger = Ledger.in_memory()
    ledger.request([Episode(name, np.zeros(3), np.zeros(2), False) for name in "abc"], 1)
    return ledger


@pytest.fixture
def tell(ledger, tmp_path):
    def tell(content, encoding="utf-8", components=(), correct=False):
        """Text, or for a workbook the rows of each worksheet."""
        if isinstance(content, str):
            (path := tmp_path / "sheet.csv").write_bytes(content.encode(encoding))
        else:
            workbook = openpyxl.Workbook()
            for sheet, rows in ((workbook.create_sheet(), rows) for rows in content):
                list(map(sheet.append, rows))
            workbook.save(path := tmp_path / "sheet.xlsx")
        return len(tell_sheet(ledger, path, Terms(tmp_path, components), correct))

    return tell


def scores(ledger):
    return {name: float(ledger.rewards(name)) for name in ledger.ids("done")}


@pytest.mark.parametrize(
    "text",
    [
        "id,file,score\na,x,1234.5\nb,x,-0.25\nc,x,\n",
        "\ufeffid;file;score\r\nc;x;\r\nb;x;-0,25\r\na;x;1234,5\r\n",
        "sep=;\nID;File;Score\nA;x;1.234,5\nB;x;−0,25\n;;\n",
        'Ratings, week 3\n\nScore , Id,note\n"1,234.50", a ,"one\ntwo"\n\n-.25,b\n',
        "id\tscore\ra\t1 234,5\rb\t-2,5E-01\r",
        'id,file,score\na,x,"1234,5"\nid,file,score\nb,x,"-0,25"\na,x,1234.5,\nchecked by me\n',
        "id,score\na,123450%\nb,-25 %\n",
        'id,score\na,1234.5\nb,-0.25\nTotal,"1,234"\n',
        "id;file;score\na;x;1234,5\nb;x;-0,25\n;;1234,25\nKeskiarvo;;617,125\n;Max;1234,5\n",
        "id,score\na,1234.5\nb,-0.25\nTotal (2 rows),1\n,617.1\n",
        "id,score\na,1234.5\nb,-0.25\n,=SUM(B2:B3)\n",
        'id,score,note\na,1234.5,5" wide\nb,-0.25,"good" run\n',
        "id,score,plate\na,1234.5,1\nb,-25e-2,2\n",
        [[["notes"]], [["Week 3"], [], ["ID", "Score"], ["a", 1234.5], ["b", "-0,25"], ["c"]]],
        [[["id", "score"], ["a", 1234.5], ["sum", "=B2"]], [["score", "id"], [-0.25, "b"]]],
    ],
)
def test_a_sheet_as_people_save_it(tell, ledger, text):
    assert tell(text) == 2
    assert (scores(ledger), ledger.ids("open")) == ({"a": 1234.5, "b": -0.25}, ["c"])
    assert tell(text) == 0


@pytest.mark.parametrize(
    "encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252", "cp1250", "latin-1"]
)
@pytest.mark.parametrize("separator", ";\t")
def test_a_sheet_in_each_encoding_that_spreadsheets_write(tell, ledger, encoding, separator):
    tell("id;score:Größe;note\r\na;1\u00a0234,5;schön\r\n".replace(";", separator), encoding)
    assert ledger.rewards("a") == {"Größe": 1234.5}


@pytest.mark.parametrize(
    ("note", "encoding"),
    [("良い、結果", "shift_jis"), ("хорошо", "cp1251"), ("schön", "mac_roman")],
)
def test_a_comment_in_any_other_encoding_does_no_harm(tell, ledger, note, encoding):
    tell(f"id;score;{note}\na;1,5;{note * 9}\n", encoding)
    assert scores(ledger) == {"a": 1.5}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("id,score\na,1.234", 1.234),
        ("id;score\na;1,234", 1.234),
        ('id,score\na,"1,234"\nb,"0,5"', 1.234),
        ("id;score\na;1.234\nb;0.125", 1.234),
        ("id,score,notes\na,7.0,5", 7),
        ("id,score,plate\na,7,5\nb,7.5,6", 7),
        ("id;score;notes\na;7;5", 7),
        ("id,score\na,12.3%", 0.123),
        ("id;score\na;1.234.000", 1_234_000),
    ],
)
def test_the_other_numbers_or_the_separator_settle_the_decimal_mark(tell, ledger, text, expected):
    tell(text)
    assert scores(ledger)["a"] == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id,score\nb,1\nz,2", "row 3: episode 'z' was not asked for"),
        ("id,score\nb,1\n,2", "row 3: episode '' was not asked for"),
        ("id,score\nb,1\n\nb,2", "row 4: b has another score in row 2"),
        ("id,score\nb,1\nc,2", "row 3: .*the score 9.0; --correct"),
        ("id,score\nb,1\nc,failed", "row 3: .*--correct"),
        ('id,score\nb,1\na,"1,234"', "row 3: '1,234' is ambiguous: write 1.2340 or 1234"),
        ("id;score\nb;1\na;1.234", "row 3: '1.234' is ambiguous"),
        ("id;score\nb;1,5\nb;1.5\na;1,234", "row 4: '1,234' is ambiguous"),
        (
            'id,score\na,1.234\nb,2.500\nc,"0,5"',
            "row 2: '1.234' is ambiguous, since '0,5' in row 4",
        ),
        ("id;score\na;1.234\nb;0,5", "row 2: .*row 3 has a decimal comma: write 1.2340 or 1234"),
        ('id,score\na,"1,234"\nb,7.5', "row 2: .*row 3 has a decimal point"),
        ("id,file,score,notes\nb,x,1.5,\na,x,7,5", r"row 3: is 7,5 one .* 7\.5\. .* write 7\.0"),
        ("id,score,notes\nb,6,5\na,7,5", "row 2: is 6,5 one number"),
        (
            "id,score,notes,day\na,1,234.5,ok",
            r"row 2: is 1,234\.5 one number\? If so, write 1234\.5",
        ),
        ('id,score,note\na,1,"odd\nb,2,\n', "row 2 has a quote that is not closed"),
        ('id,score,note\na,1,"odd\nb,2,\nc,,6"\n', "row 2 has a quote that is not closed"),
        ('id,note,score\nb,,1\na,"odd,1\n' + "c,,\n" * 40_000, "row 3 has a quote"),
        ('id,note,score\nb,,1\na,"odd,2', "row 3 has a quote"),
        ("id,score,notes\nb,6.5,3\na,7,5", "row 3: is 7,5 one number"),
        ("id,score,day\na,1.234,5\nb,987,5", r"row 2: .* write 1234\.5\. .* write 1\.2340"),
        ("id,score,day\na,1 234,5", "row 2: is 1 234,5 one number"),
        ("id,score\na,1\nb,1\nz9,1", "row 4: episode 'z9' was not asked for"),
        ("id,file,score\na,episodes/b.npz,1", "row 2: the id 'a' stands beside the file of b"),
        ([[["id", "score"], ["a", datetime.date(2024, 5, 1)]]], "row 2 of .* is not a number"),
        ([[["id", "score"], ["a", "=1+1"]]], r"'=1\+1' is not a number"),
        ([[["id", "score"], ["a", True]]], "'True' is not a number"),
        ([[["id", "score"], ["a", 1]], [["id", "score"], ["a", 2]]], "another score in row 2 of"),
        ("PK\x03\x04 cut short", "save it as .xlsx or CSV"),
        ("id,score\nb,1\na,1,5", "row 3 has more cells"),
        ("id,score,note\nb,1,\na,1,5,", "row 3 has more cells"),
        ("id,file,score\nb,x,1\na,4", "row 3 lacks a cell"),
        *(
            (f"id;score\nb;1\na;{bad}", "row 3: .* is not a number")
            for bad in ("nan", "1e999", "50%%", "#N/A", "1,2,3", "01.05.2024")
        ),
        ("id,score,Score\nb,1,2", "two id or two score columns"),
        ("id,rating\nb,1", "no row with the columns id and score"),
    ],
    ids=lambda value: str(value)[:50],
)
def test_a_doubtful_sheet_names_its_row_and_records_nothing(tell, ledger, text, message):
    ledger.tell("c", 9)
    with pytest.raises(UserError, match=message):
        tell(text)
    assert scores(ledger) == {"c": 9}


def test_failures_and_corrections_keep_their_history(tell, ledger):
    assert tell("id,score\na,1\nb,2\nc,Failed") == 3
    assert tell("id,score\na,5\nb,failed\nc,3", correct=True) == 3
    assert (scores(ledger), ledger.ids("failed")) == ({"a": 5, "c": 3}, ["b"])
    assert ledger._column("SELECT score FROM events WHERE id = 'a'") == [1, 5]


def test_an_old_sheet_does_not_bring_back_what_was_withdrawn(tell, ledger):
    tell("id,score\na,99")
    tell("id,score\na,failed", correct=True)
    with pytest.raises(UserError, match=r"row 2: .*99\.0, which was withdrawn"):
        tell("id,score\na,99")
    assert tell("id,score\na,99", correct=True) == 1


def test_nor_a_component_that_was(tell, ledger):
    tell(old := "id,score:x,score:y\na,1,2")
    tell("id,score:x,score:y\na,,failed", correct=True)
    with pytest.raises(UserError, match="withdrawn"):
        tell(old)
    assert tell("id,score:x,score:y\na,1,3") == 1


def test_no_other_cell_ever_changes_what_a_cell_is_read_as(tell, ledger):
    cells = ["1.234", "1,234", "0,5", "0.5", "12.345,6", "12,345.6", "1.234.567", "7", "1 234"]
    for cell in cells:
        found = set()
        for separator, other in itertools.product(",;\t", cells):
            with contextlib.suppress(UserError):
                tell(f'id;score\na;"{cell}"\nb;"{other}"'.replace(";", separator), correct=True)
                found.add(scores(ledger)["a"])
        assert len(found) == 1


def test_a_workbook_that_unpacks_past_the_limit_is_refused(ledger, tmp_path):
    with zipfile.ZipFile(path := tmp_path / "a.xlsx", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/worksheets/sheet1.xml", b" " * 2**25)
    with pytest.raises(UserError, match="16 MB"):
        tell_sheet(ledger, path, Terms(tmp_path))


def test_text_in_a_workbook_that_we_write_stays_text(tmp_path):
    texts = ["=1+1", "#N/A", "007", "1-2"]
    (path := tmp_path / "a.XLSX").write_bytes(table_bytes(path.name, [texts]))
    (row,) = openpyxl.load_workbook(path).active
    assert [(cell.value, cell.data_type) for cell in row] == [(text, "s") for text in texts]


def components(ledger):
    return {name: ledger.rewards(name) for name in ledger.ids("done")}


@pytest.mark.parametrize(
    "text",
    [
        "id,file,score:Speed,score:wear\na,x,1.5,2\nb,x,3,\nc,x,,\n",
        "ID;SCORE : WEAR;note;Score: speed\nB;failed;;3\nA;2;ok;1,5\n",
        "id,score:speed,score:wear\na,1.5,\nb,3,\na,,2\n",
    ],
)
def test_a_sheet_of_components(tell, ledger, text):
    tell(text, components=["Speed", "wear"])
    assert components(ledger) == {"a": {"Speed": 1.5, "wear": 2}, "b": {"Speed": 3, "wear": None}}
    tell("id,score:speed,score:wear\na,7,\nb,failed,\n", components=["Speed", "wear"], correct=True)
    assert components(ledger) == {"a": {"Speed": 7, "wear": 2}}


@pytest.mark.parametrize(
    ("text", "known", "message"),
    [
        ("id,score:sped\na,1\n", ["speed"], "takes the columns score:speed, not score:sped"),
        ("id,score\na,1\n", ["speed"], "not score"),
        ("id,score,score:speed\na,1,2\n", [], "not both"),
        ("id,score:a,score:A\na,1,2\n", [], "two score columns"),
        ("id,score:a,score:b\na,1,5,2\n", [], "decimal comma"),
        ("id,file,score:a,score:b\na,1,2\n", [], "lacks a cell"),
        ("id,score:a,score:b\na,1,2\nid,score:b,score:a\nb,1,2\n", [], "second header"),
    ],
)
def test_a_doubtful_sheet_of_components_records_nothing(tell, ledger, text, known, message):
    with pytest.raises(UserError, match=message):
        tell(text, components=known)
    assert not components(ledger)
