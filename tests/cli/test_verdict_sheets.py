"""Verdicts typed into a sheet, as words and as numbers."""

from pathlib import Path

import numpy as np
import pytest

from gp_rl import Trainer
from tests.cli.test_main import TRAIN
from tests.cli.test_sheets import filled


@pytest.mark.parametrize(
    ("feedback", "typed", "values"),
    [
        ("pass", ["Pass", " FAIL", "1", "cannot tell"], [1, 0, 1]),
        ("rating", ["5", "1", "3.0", "?"], [5, 1, 3]),
        ("comparison", ["First", "second", "tie", "skip"], [1, 0, 0.5]),
    ],
)
def test_words_are_recorded_with_their_rater_and_the_run_goes_on(cli, feedback, typed, values):
    cli(f"{TRAIN} --reward external --paid 4 --feedback {feedback} --out a")
    filled(cli, "a", *typed)
    assert cli("tell a sheet.csv --rater Ana").out.startswith("4 recorded, 0 still open")
    ledger = Trainer.load("a").ledger
    assert [float(np.sum(ledger.rewards(name))) for name in ledger.revisions()] == values
    assert {ledger.rater(name) for name in ledger.revisions()} == {"Ana"}
    assert "Waiting for 4" in cli("resume a").out


@pytest.mark.parametrize(("feedback", "typed"), [("pass", "failed"), ("comparison", "2")])
def test_an_answer_that_could_mean_two_things_records_nothing(cli, feedback, typed):
    cli(f"{TRAIN} --reward external --feedback {feedback} --out a")
    filled(cli, "a", 1, typed)
    assert "row 3" in cli("tell a sheet.csv", code=2).err
    assert not Trainer.load("a").ledger.revisions() and Path("sheet.csv").exists()
