import numpy as np
import pytest

from gp_rl import Episode, UserError
from gp_rl.rewards.ledger import Ledger
from gp_rl.rewards.sheet import tell_sheet


@pytest.fixture
def ledger():
    ledger = Ledger.in_memory()
    ledger.request([Episode(name, np.zeros(3), np.zeros(2), False) for name in "abc"], 1)
    return ledger


@pytest.fixture
def tell(ledger, tmp_path):
    def tell(text, encoding="utf-8", **options):
        (tmp_path / "sheet.csv").write_bytes(text.encode(encoding))
        return tell_sheet(ledger, tmp_path / "sheet.csv", **options)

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
    ],
)
def test_a_sheet_as_people_save_it(tell, ledger, text):
    assert tell(text) == 2
    assert (scores(ledger), ledger.ids("open")) == ({"a": 1234.5, "b": -0.25}, ["c"])
    assert tell(text) == 0


def test_a_comment_in_a_windows_encoding_does_no_harm(tell):
    assert tell("id;score;Größe\na;1;schön\n", "cp1252") == 1


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("id,score\na,1.234", 1.234),
        ("id;score\na;1,234", 1.234),
        ("id;score\na;1.234\nb;0,5", 1234),
        ("id;score\na;1.234\nb;0.125", 1.234),
        ('id,score\na,"1,234"\nb,7.5', 1234),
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
        ("id,score\nb,1\na,1,5", "row 3 has more cells"),
        ("id,score,note\nb,1,\na,1,5,", "row 3 has more cells"),
        ("id,file,score\nb,x,1\na,4", "row 3 lacks a cell"),
        *(
            (f"id;score\nb;1\na;{bad}", "row 3: .* is not a number")
            for bad in ("nan", "1e999", "50%", "#N/A", "1,2,3", "01.05.2024")
        ),
        ("id,score,Score\nb,1,2", "two id or two score columns"),
        ("id,rating\nb,1", "no row with the columns id and score"),
    ],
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
