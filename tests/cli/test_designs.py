"""Designs as text in the sheets of ask, top and add."""

import csv
from pathlib import Path

import openpyxl
import pytest

from gp_rl import Trainer
from tests.toys import small_trainer

pytestmark = pytest.mark.brief_fits


@pytest.fixture
def asked(cli):
    """Whatever it asks for, a spreadsheet would take for a formula or a number."""
    options = {"env_options": {"alphabet": "=+01", "length": 4}, "selector": "variance"}
    trainer = small_trainer("sequence", reward="external", out="run", **options)
    episodes = trainer.ask()
    trainer.close()
    return {episode.id: episode.text for episode in episodes}


def fill_in(name, score):
    """Returns the designs, which must be text."""
    if name.endswith(".csv"):
        header, *rows = csv.reader(Path(name).read_text().splitlines())
        designs = [row[header.index("design")] for row in rows]
        assert all(design.startswith("'") for design in designs)
        for row, design in zip(rows, designs, strict=True):
            row[header.index("score")] = score(design)
        with Path(name).open("w", newline="") as file:
            csv.writer(file).writerows([header, *rows])
        return [design[1:] for design in designs]
    book = openpyxl.load_workbook(name)
    columns = {cells[0].value: cells[1:] for cells in book.active.columns}
    for design, cell in zip(columns["design"], columns["score"], strict=True):
        assert (design.data_type, design.number_format) == ("s", "@")
        cell.value = score(design.value)
    book.save(name)
    return [cell.value for cell in columns["design"]]


def score(design):
    return sum(map(ord, design.lstrip("'"))) / 2


@pytest.mark.parametrize("kind", ["csv", "xlsx"])
def test_a_design_stays_text_through_ask_top_and_add(asked, kind, cli):
    cli(f"ask run --out plate.{kind}")
    assert fill_in(f"plate.{kind}", score) == list(asked.values())
    cli(f"tell run plate.{kind}")
    assert "is in this run already" in cli(f"add run plate.{kind}", 2).err
    cli(f"top run --proposed -k 2 --out new.{kind}")
    new = fill_in(f"new.{kind}", score)
    assert "exists, and is left as it is" in cli(f"top run --out new.{kind}", 2).err
    assert cli(f"add run new.{kind}").out.startswith("2 added.")
    found = {design.episode.text: design.score for design in Trainer.load("run").top()}
    assert found == {text: score(text) for text in (*asked.values(), *new)}
    header, *rows, _ = map(str.split, cli("top run").out.splitlines())
    assert {row[-1]: float(row[header.index("score")]) for row in rows} == found


def test_a_score_beside_another_design_is_refused(asked, cli):
    first, second, *_ = asked
    Path("plate.csv").write_text(f"id,design,score\n{first},{asked[second]},1\n")
    assert f"row 2: {first} is {asked[first]!r}" in cli("tell run plate.csv", 2).err
    assert not Trainer.load("run").ledger.ids("done")
