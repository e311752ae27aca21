"""A larger budget, or further rounds, for a run that has begun."""

import shutil

import numpy as np
import pytest

from gp_rl import Trainer, UserError
from tests.runs.test_released_folders import STORED, height
from tests.toys import Slider, position, slider_trainer

pytestmark = [pytest.mark.brief_fits, pytest.mark.filterwarnings("ignore::gp_rl.errors.Caution")]


def payments(trainer):
    return np.diff([0, *(row["paid_episodes"] for row in trainer.metrics)]).tolist()


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    run, plan = tmp_path_factory.mktemp("run"), {"budget": 8, "rounds": 2, "selector": "variance"}
    slider_trainer(position, out=run, **plan).learn(4).close()
    return run


@pytest.mark.parametrize(
    ("totals", "further"),
    [
        ({"budget": 14, "rounds": 3}, [6, 0]),
        ({"budget": 16}, [4, 0, 4, 0]),
        ({"budget": 22, "rounds": 3, "planned_iterations": 5}, [14]),  # more than a batch had
    ],
)
def test_further_rounds_go_on_from_the_trained_policy(finished, totals, further, tmp_path):
    old, run = Trainer.load(finished), shutil.copytree(finished, tmp_path / "run")
    trainer = Trainer.load(run, Slider, position, **totals)
    assert trainer.predict([0.3])[0] == old.predict([0.3])[0]
    trainer.learn(1).close()
    trainer = Trainer.load(run, Slider, position).resume()  # the folder has kept the new plan
    assert payments(trainer) == [4, 0, 4, 0, *further]
    assert trainer.metrics[:4] == old.metrics


@pytest.mark.parametrize(
    ("totals", "message"),
    [
        ({"budget": 6}, "8 are spent; give a budget above that"),
        ({"rounds": 3}, "8 are spent"),
        ({"budget": 12, "rounds": 2}, "2 have begun"),
        ({"budget": 9, "rounds": 5}, "need a budget of at least 11"),
        ({"budget": 12, "planned_iterations": 3}, "4 have begun"),
    ],
)
def test_totals_that_buy_nothing_are_refused(finished, totals, message):
    before = (finished / "config.json").read_bytes()
    with pytest.raises(UserError, match=message):
        Trainer.load(finished, Slider, position, **totals)
    assert (finished / "config.json").read_bytes() == before


def test_a_round_that_is_out_stays_as_it_was_asked(tmp_path):
    plan = {"budget": 8, "rounds": 2, "planned_iterations": 2, "selector": "variance"}
    first = [one.id for one in slider_trainer("external", out=tmp_path, **plan).ask()]
    trainer, rounds = Trainer.load(tmp_path, Slider, budget=16, rounds=3), []
    while episodes := trainer.ask():
        rounds.append([trainer.tell(one.id, position(one)) or one.id for one in episodes])
    assert (rounds[0], list(map(len, rounds))) == (first, [4, 6, 6])


def test_a_folder_of_an_earlier_release_can_buy_more(tmp_path):
    trainer = Trainer.load(shutil.copytree(STORED / "posterior", tmp_path / "run"), budget=15)
    while episodes := trainer.ask():
        for episode in episodes:
            trainer.tell(episode.id, height(episode))
    assert payments(trainer) == [3] * 5
