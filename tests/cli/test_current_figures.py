"""What a command shows is for the scores, the goal and the scorer as they are now."""

import json
import re
import shutil
import sys
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pytest

from gp_rl import OfflineStudy, OnlineREPS, Trainer, UserError
from gp_rl.runs.plots import group_runs
from tests.toys import Counted, Slider, logged, parameters, position, slider_trainer

pytestmark = pytest.mark.brief_fits

TRAIN = "train tests.toys:Slider --horizon 10 --episodes 12 --paid 4 --iterations 3 --out run"
SCORERS = """
import numpy as np

def parts(episode):
    return {"a": 10 + episode.observations[-1, 0], "b": -np.abs(episode.actions).mean()}

def last(episode):
    return episode.observations[-1, 0]

renamed = lambda episode: last(episode)

def constant(episode):
    return 1

def noise(episode):
    return np.sin(1e6 * episode.actions.sum())

def absent(episode):
    return {"a": last(episode), "wear": None}
"""


@pytest.fixture(autouse=True)
def scorers(cli):
    Path("scorers.py").write_text(SCORERS)
    yield
    sys.modules.pop("scorers", None)


def estimate(printed):
    return float(re.search(r"estimated return (\S+) \(", printed)[1])


def test_new_weights_on_a_finished_run_are_judged_at_once_and_plotted_apart(cli):
    old = estimate(cli(f"{TRAIN} --reward scorers:parts --combine a=1,b=0").out)
    looked_at = Trainer.load("run", combine="a=-1,b=0").best.estimate
    printed = cli("resume run --combine a=-1,b=0").out
    assert estimate(printed) == pytest.approx(-old, abs=0.2) == pytest.approx(looked_at, abs=0.2)
    assert "trained for the earlier `combine`" in printed and "scores fell" not in printed
    assert not Path("run/plot-predictions.png").exists()
    assert Trainer.load("run").metrics[-1]["best_return"] == pytest.approx(looked_at)
    assert estimate(cli("resume run").out) == estimate(printed)

    assert "earlier `combine`" not in cli("resume run --more 2").out
    (lines,) = group_runs([Path("run")]).values()
    signs = {name: np.sign(curve["return"]).tolist() for name, (curve,) in lines.items()}
    np.testing.assert_equal(
        signs,
        {
            "posterior, ppo, combine=a=1,b=0": [1, 1, 1, np.nan, np.nan],
            "posterior, ppo, combine=a=-1,b=0": [np.nan, np.nan, np.nan, -1, -1],
        },
    )


def test_so_is_a_function_that_has_changed_under_its_old_name(tmp_path):
    def parts(episode):
        return {"a": 10 + position(episode)}

    old = slider_trainer(parts, combine=lambda c: c["a"], out=tmp_path / "a").learn(2).best
    new = Trainer.load(tmp_path / "a", reward=parts, combine=lambda c: -c["a"])
    assert new.best.estimate == pytest.approx(-old.estimate, abs=0.2)
    assert Trainer.load(tmp_path / "a").best == old
    assert new.resume().best == Trainer.load(tmp_path / "a").best != old
    (lines,) = group_runs([tmp_path / "a"]).values()
    assert len(lines) == 2


def test_new_weights_that_come_while_the_run_waits_are_not_forgotten(tmp_path):
    trainer = slider_trainer("external", combine="a=1", out=tmp_path / "a", planned_iterations=3)
    for episode in trainer.ask():
        trainer.tell(episode.id, {"a": 10 + position(episode)})
    trainer.ask()
    Trainer.load(tmp_path / "a", combine="a=-1").resume()
    assert Trainer.load(tmp_path / "a").best.high < -5


def test_corrected_and_withdrawn_scores_are_judged_at_once(cli):
    old = estimate(cli(f"{TRAIN} --reward scorers:last").out)
    ledger = Trainer.load("run").ledger
    rows = [f"{name},{ledger.rewards(name) + 100}" for name in ledger.ids("done")]
    Path("sheet.csv").write_text("\n".join(["id,score", *rows]))
    cli("tell run sheet.csv --correct")
    assert Trainer.load("run").best.estimate == pytest.approx(old + 100, abs=0.2)
    assert float(cli("eval run").out.split()[2]) > 90
    printed = cli("resume run").out
    assert estimate(printed) == pytest.approx(old + 100, abs=0.2) and "scores fell" not in printed
    assert "scores have changed since" in next(iter(group_runs([Path("run")])))

    trainer = Trainer.load("run")
    list(map(trainer.withdraw, ledger.ids("done")))
    assert trainer.best is None
    assert "no estimate" in cli("resume run").out


@pytest.mark.parametrize("stored", [False, True])
def test_looking_at_the_new_figure_changes_nothing_that_is_learnt(stored, tmp_path):
    def run(look):
        trainer = slider_trainer(position, out=tmp_path / str(look) if stored else None).learn(2)
        before = trainer.best
        trainer.tell(trainer.ledger.ids("done")[0], 0.5, correct=True)
        assert not look or (trainer.best != before and trainer.evaluate(2).shape == (2,))
        return parameters(trainer.learn(2))

    assert run(True).equal(run(False))


def test_another_scorer_is_refused_unless_it_is_the_same_one_moved(cli):
    cli(f"{TRAIN} --reward scorers:last")
    for other in ("scorers:renamed", "external"):
        assert "--moved" in cli(f"resume run --more 1 --reward {other}", 2).err
    with pytest.raises(UserError, match="used the reward scorers:last, not"):
        Trainer.load("run", reward=position).learn(1)
    assert len(Trainer.load("run", reward=sys.modules["scorers"].last).learn(1).ledger) == 16
    cli("resume run --reward scorers:renamed --moved")
    assert json.loads(Path("run/config.json").read_text())["reward_id"] == "scorers:renamed"
    assert "iteration 5/5" in cli("resume run --more 1").out


def test_so_is_the_same_function_with_other_settings(tmp_path):
    def scaled(episode, factor):
        return factor * position(episode)

    slider_trainer(partial(scaled, factor=1), out=tmp_path / "a").learn(1)
    Trainer.load(tmp_path / "a", Slider, partial(scaled, factor=1)).learn(1)
    with pytest.raises(UserError, match=r"factor=1\), not .*factor=100"):
        Trainer.load(tmp_path / "a", Slider, partial(scaled, factor=100)).learn(1)


def test_an_older_folder_whose_weights_changed_after_its_last_iteration(tmp_path):
    stored = Path(__file__).parents[1] / "runs" / "format_1" / "fbdb365" / "components"
    old = Trainer.load(run := shutil.copytree(stored, tmp_path / "a"))
    assert old.best.estimate == old.metrics[-1]["best_return"]
    config = json.loads((run / "config.json").read_text())
    config["combine_id"] = {name: -weight for name, weight in config["combine_id"].items()}
    (run / "config.json").write_text(json.dumps(config))
    assert Trainer.load(run).best.estimate == pytest.approx(-old.best.estimate, abs=0.3)


def test_so_is_that_of_a_study(tmp_path):
    OfflineStudy(logged(), 4, out=tmp_path / "a").score(position)
    with pytest.raises(UserError, match="moved=True"):
        OfflineStudy(logged(), 8, out=tmp_path / "a").score(len)
    moved = OfflineStudy(logged(), 8, out=tmp_path / "a").score(Counted(position), moved=True)
    assert len(moved.ledger.ids("done")) == 8


def test_a_scorer_that_never_gave_a_score_may_be_replaced(cli):
    cli(f"{TRAIN} --reward my_rewards:short", 2)
    assert "Best policy" in cli("resume run --reward scorers:last").out


def test_evaluate_predicts_the_runs_own_scores_and_calls_nothing(tmp_path):
    scorer = Counted(lambda episode: 5 + position(episode))
    trainer = slider_trainer(scorer, out=tmp_path / "a").learn(3)
    predicted = trainer.evaluate(20)
    np.testing.assert_allclose(Trainer.load(tmp_path / "a", Slider).evaluate(20), predicted)
    assert len(scorer.calls) == 12
    np.testing.assert_allclose(predicted, trainer.evaluate(20, scorer), rtol=0.05)


@pytest.mark.parametrize("method", ["full", "kq-return", "kq-reward"])
def test_a_method_without_a_model_asks_for_a_scorer(cli, method):
    reward = "--reward tests.toys:homing_reward"
    cli(f"train toy --episodes 12 --iterations 1 --method {method} {reward} --out run")
    assert "Pass the scorer" in cli("eval run", 2).err


def test_a_constant_score_is_named_early_and_in_place_of_a_best_policy(cli):
    printed = cli(f"{TRAIN} --reward scorers:constant")
    assert "no signal: all 8 scores are 1" in printed.err
    assert "no signal: all 12 scores are 1" in printed.out and "Best policy" not in printed.out
    assert "no signal" in cli("reps tests.toys:Slider --horizon 10 --rollouts 11").out


@pytest.mark.parametrize(
    "run",
    [
        lambda: slider_trainer(None, method="full").learn(1),
        lambda: slider_trainer(lambda e: {"a": 1, "b": position(e)}, combine="a=1,b=0").learn(2),
        lambda: OfflineStudy(logged(), 12).score(lambda episode: 1),
        lambda: OnlineREPS(Slider, horizon=10).learn(10),
    ],
)
def test_every_learner_says_when_there_is_no_signal(run):
    with pytest.warns(UserWarning, match="no signal"):
        run()


@pytest.mark.full_fits
def test_a_doubtful_run_says_so_with_what_to_do_and_a_sound_one_does_not(cli):
    printed = cli(f"{TRAIN} --reward scorers:noise").out
    assert re.search(r"Caution: do not rely on the estimate.*Pay for more scores", printed)
    with pytest.warns(UserWarning, match="do not rely"):
        assert Trainer.load("run").best
    assert "Caution" not in cli(f"{TRAIN}2 --reward scorers:last").out
    with warnings.catch_warnings(action="error"):
        assert Trainer.load("run2").best


def test_the_command_line_shows_no_estimate_without_a_component(cli):
    printed = cli(f"{TRAIN} --reward scorers:absent").out
    assert "estimated return" not in printed and re.search("no estimate.*'wear'", printed)
