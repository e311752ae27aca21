"""What keeps a run on verdicts from settling for a policy that merely lasts."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch

from gp_rl import Trainer
from gp_rl.pg.methods import standstill
from gp_rl.pg.methods.standstill import Plateau, with_modest_level
from gp_rl.reward_model import recipe
from tests.toys import Slider, parameters, position, slider_trainer

pytestmark = pytest.mark.filterwarnings("ignore::gp_rl.errors.Caution")


@pytest.mark.parametrize(
    ("level", "elapsed", "left"),
    [(20, 0.1, 6), (20, 0.6, 13), (20, 0.8, 20), (20, 0, 20), (5, 0.1, 5), (-20, 0.1, -20)],
)
def test_only_a_high_level_is_held_down_and_only_early_in_a_planned_run(level, elapsed, left):
    wiggle = torch.tensor([2.0, -2.0] * 5)
    torch.testing.assert_close(with_modest_level(level + wiggle, elapsed), left + wiggle)


def restarts(curve, planned):
    """An episode here is its own score."""
    chain = SimpleNamespace(forecast=lambda e: SimpleNamespace(episodes=e, mean=torch.cat(e)))
    plateau, found = Plateau(), []
    for iteration in range(1, planned + 1):
        score = curve(iteration - max(found, default=0))
        forecast = chain.forecast(list(torch.tensor([[score - 9], [score], [score + 9]])))
        if plateau.is_reached(chain, forecast, iteration, iteration / (planned + 1)):
            found.append(iteration)
    return found


def test_a_policy_begins_again_only_if_it_is_stuck_early_in_a_long_run():
    assert restarts(lambda age: min(age, 24.0), 165) == [36]
    assert restarts(lambda age: min(age, 24.0), 100) == []
    assert restarts(lambda age: min(age, 60.0), 165) == []
    assert restarts(np.log, 3000) == []


def test_a_new_policy_is_the_first_one_again_and_survives_a_stop(monkeypatch, tmp_path):
    monkeypatch.setattr(recipe, "SHORT", 0)
    for name, value in {"EARLY": 2, "GAIN": np.inf, "LAST_RESTART": 0.6}.items():
        monkeypatch.setattr(standstill, name, value)

    def judge(first, second):
        return position(first) > position(second)

    settings = {"feedback": "comparison", "budget": 12, "planned_iterations": 5}
    unbroken = slider_trainer(judge, **settings).resume()
    assert [row["iteration"] for row in unbroken.metrics if "restarted" in row] == [3]
    trainer = slider_trainer(judge, out=tmp_path, **settings)
    first = parameters(trainer).clone()
    assert not parameters(trainer.learn(2)).equal(first)
    assert parameters(Trainer.load(tmp_path, Slider, judge).learn(1)).equal(first)
    assert parameters(Trainer.load(tmp_path, Slider, judge).resume()).equal(parameters(unbroken))
