"""Whatever a scorer returns is kept, and nothing is bought twice or beyond the budget."""

import signal
import sqlite3
import sys
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pytest
import torch

from gp_rl import OfflineStudy, OnlineREPS, Trainer, UserError
from tests.toys import Counted, Slider, logged, parameters, position, slider_trainer

pytestmark = [pytest.mark.brief_fits, pytest.mark.filterwarnings("ignore:recorded as failed")]


def stored_text(run):
    with closing(sqlite3.connect(run / "ledger.sqlite")) as ledger:
        return "\n".join(ledger.iterdump())


def broken(episode):
    raise RuntimeError("no licence")


@pytest.mark.parametrize(
    "form",
    [
        lambda x: Decimal(repr(x)),
        lambda x: f"{x!r}\n",
        lambda x: f" {x:.17E}\r\n".encode(),
        Fraction,
        lambda x: torch.tensor(x, dtype=torch.float64, requires_grad=True),
        lambda x: {"only": repr(x)},
        lambda x: map(float, [repr(x)]),
    ],
)
def test_a_number_in_any_form_is_that_number(form):
    trainer = slider_trainer(lambda e: form(float(position(e))), method="full").learn(1)
    expected = np.mean(list(map(position, trainer.last_episodes)))
    assert trainer.metrics[0]["paid_return"] == pytest.approx(expected, rel=1e-12)
    assert trainer.metrics[0]["failed_episodes"] == 0


def test_so_is_a_reward_for_reps():
    agents = [OnlineREPS("toy") for _ in range(3)]
    for agent, reward in zip(
        agents, (0.5, Decimal("0.5"), torch.ones((), requires_grad=True) / 2), strict=True
    ):
        agent.update([0.0], [0.0], reward, [0.0])
        assert agent.memory.latest(1).rewards.tolist() == [0.5]


class Plain:
    def __init__(self, score):
        self.score = score


@dataclass
class Report:
    score: torch.Tensor


VALUE = 0.731234567891


@pytest.mark.parametrize(
    "wrong",
    [
        (VALUE, "ok"),
        {"score": VALUE, "note": "ok"},
        np.full(11, VALUE),
        f"score: {VALUE}",
        Plain(VALUE),
        Report(torch.tensor(VALUE, dtype=torch.float64)),
        {3: VALUE},
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_wrong_form_stops_at_once_is_kept_and_is_not_bought_again(wrong, tmp_path):
    scorer = Counted(lambda episode: wrong)
    with pytest.raises(UserError, match=str(VALUE)):
        slider_trainer(scorer, out=tmp_path, retries=2).learn(2)
    (kept,) = scorer.calls
    assert str(VALUE) in stored_text(tmp_path)

    scorer.function = position
    trainer = Trainer.load(tmp_path, Slider, scorer)
    assert str(VALUE) in trainer.ledger.returned(kept)
    trainer.tell(kept, position(trainer.ledger.episode(kept)))
    assert parameters(trainer.resume()).equal(parameters(slider_trainer(position).learn(2)))
    assert len(scorer.calls) == len(set(scorer.calls)) == 8


@pytest.mark.parametrize("method", ["posterior", "kq-reward"])
def test_a_kept_value_that_is_never_told_is_not_bought_again_either(method):
    scorer = Counted(lambda episode: (1, "ok"))
    trainer = slider_trainer(scorer, method=method, paid=1)
    with pytest.raises(UserError, match="not all numbers"):
        trainer.learn(3)
    scorer.function = lambda episode: episode.observations[1:, 0]
    assert [row["paid_return"] is None for row in trainer.resume().metrics] == [True, False, False]
    assert len(scorer.calls) == len(set(scorer.calls)) == 3


@pytest.mark.parametrize(
    ("results", "settings"),
    [
        ([1.0, {"a": VALUE}], {}),
        ([{"a": 1.0}, VALUE], {}),
        ([VALUE], {"combine": {"a": 1}}),
        ([VALUE], {"method": "kq-return"}),
    ],
)
def test_a_result_of_another_kind_than_the_run_takes_is_kept_too(results, settings, tmp_path):
    scorer = Counted(lambda episode: results[len(scorer.calls) - 1])
    with pytest.raises(UserError, match=str(VALUE)):
        slider_trainer(scorer, out=tmp_path, **settings).learn(1)
    assert len(scorer.calls) == len(results)
    assert str(VALUE) in stored_text(tmp_path)


def test_an_executor_and_a_study_stop_at_the_first_too():
    scorer = Counted(lambda episode: (VALUE, "ok"))
    with ThreadPoolExecutor(1) as pool, pytest.raises(UserError, match=str(VALUE)):
        slider_trainer(scorer, executor=pool).learn(1)
    study = OfflineStudy(logged(), 8)
    with ThreadPoolExecutor(1) as pool, pytest.raises(UserError, match=str(VALUE)):
        study.score(scorer, executor=pool)
    assert len(scorer.calls) == 2
    study.tell(int(scorer.calls[1]), VALUE)
    scorer.function = len
    assert study.score(scorer).predict(steps=False).paid.sum() == len(scorer.calls) - 1 == 8


def test_an_error_in_evaluate_quotes_all_that_was_paid():
    results = iter([0.25, "0.5", (VALUE, "ok")])
    with pytest.raises(UserError, match=rf"{VALUE}.*\[0\.25, 0\.5\]"):
        slider_trainer(position).evaluate(5, lambda episode: next(results))


@pytest.mark.parametrize("retries", [0, 1, 3])
@pytest.mark.parametrize("method", ["posterior", "full", "study"])
def test_a_broken_scorer_never_passes_the_budget_however_often_it_is_resumed(
    method, retries, tmp_path
):
    scorer, size = Counted(broken), {"paid": 8} if method == "posterior" else {}
    for attempt in range(12):
        with suppress(UserError):
            if method == "study":
                OfflineStudy(logged(), 20, out=tmp_path / "a").score(scorer, retries=retries)
            elif attempt:
                Trainer.load(tmp_path, Slider, scorer).resume()
            else:
                settings = {"method": method, "budget": 20, "retries": retries, **size}
                slider_trainer(scorer, out=tmp_path, **settings).learn(9)
    assert len(scorer.calls) == 20
    assert max(Counter(scorer.calls).values()) == max(2, retries + 1)


def test_repeated_calls_show_in_the_log_and_leave_less_for_new_episodes():
    scorer = Counted(lambda e: position(e) if scorer.calls.count(e.id) == 2 else None)
    trainer = slider_trainer(scorer, budget=12, retries=1, paid=2).learn(5)
    assert [row["paid_episodes"] for row in trainer.metrics] == [4, 8, 12, 12, 12]
    assert len(scorer.calls) == 12


def test_a_run_goes_on_with_new_episodes_when_all_its_first_have_failed_twice(tmp_path):
    def run(out):
        scorer = Counted(lambda episode: None if "-i1-" in episode.id else position(episode))
        trainer = slider_trainer(scorer, paid=2, out=out, planned_iterations=4)
        with pytest.raises(UserError, match="open again"):
            trainer.learn(1)
        assert trainer.learn(1).best is None
        return (Trainer.load(out, Slider, scorer) if out else trainer).resume()

    loaded, unbroken = run(tmp_path), run(None)
    assert [row["paid_episodes"] for row in loaded.metrics] == [4, 6, 8, 10]
    assert loaded.metrics[0].keys() == loaded.metrics[1].keys()
    assert loaded.best == unbroken.best and loaded.best.iteration > 1


def test_an_iteration_of_chance_failures_does_not_stop_the_papers_methods():
    def scorer(episode):
        return None if "-i2-" in episode.id else episode.observations[1:, 0]

    trainer = slider_trainer(scorer, method="kq-return", paid=2).learn(3)
    assert [row["failed_episodes"] for row in trainer.metrics] == [0, 2, 2]


def test_a_scorer_that_exits_has_failed_but_a_signal_handler_still_ends_the_program():
    scorer = Counted(lambda episode: sys.exit(0) if len(scorer.calls) == 2 else position(episode))
    assert slider_trainer(scorer).learn(1).metrics[0]["failed_episodes"] == 1
    trainer = slider_trainer(lambda episode: signal.raise_signal(signal.SIGTERM))
    before = signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
    try:
        with pytest.raises(SystemExit):
            trainer.learn(1)
    finally:
        signal.signal(signal.SIGTERM, before)
    assert len(trainer.ledger.ids("open")) == 4


def test_a_score_that_comes_after_the_trainer_was_closed_is_kept(tmp_path):
    release = threading.Event()
    scorer = Counted(lambda episode: 7 * (episode.id != scorer.calls[0] or release.wait(60)))
    with ThreadPoolExecutor(2) as pool:
        slider_trainer(scorer, executor=pool, timeout=0.3, out=tmp_path).learn(1).close()
        release.set()
    assert Trainer.load(tmp_path).ledger.rewards(scorer.calls[0]) == 7


def test_a_component_that_is_told_only_when_it_happens_is_named():
    trainer = slider_trainer("external", paid=8)
    for index, episode in enumerate(trainer.ask()):
        trainer.tell(episode.id, {"a": position(episode)} | ({} if index else {"crash": -10}))
    with pytest.warns(UserWarning, match="'crash' is -10 wherever it was told"):
        trainer.learn(1)
    assert "tell 0" in trainer.cautions[0]


def parts(episode):
    return {"speed": position(episode), "wear": np.abs(episode.actions).sum()}


@pytest.mark.parametrize(
    "combine",
    ["sped=1,wear=-1", "speed=1,wear=-1,sped=1", lambda c: c["sped"] - c["wear"]],
)
def test_a_misspelt_component_costs_one_score_which_is_used(combine, tmp_path):
    scorer = Counted(parts)
    with pytest.raises(UserError, match="sped"):
        slider_trainer(scorer, combine=combine, paid=8, out=tmp_path).learn(1)
    assert len(scorer.calls) == 1
    (row,) = Trainer.load(tmp_path, Slider, scorer, combine="speed=1,wear=-1").resume().metrics
    assert (row["paid_episodes"], row["failed_episodes"], len(scorer.calls)) == (8, 0, 8)


def test_weights_that_do_not_fit_inherited_scores_cost_none(tmp_path):
    slider_trainer(parts, out=tmp_path).learn(1)
    scorer = Counted(parts)
    with pytest.raises(UserError, match="'speed'"):
        slider_trainer(scorer, combine="sped=1,wear=-1", payments_from=tmp_path).learn(1)
    assert not scorer.calls


@pytest.mark.parametrize("first", [True, False])
@pytest.mark.parametrize("learner", ["trainer", "study"])
def test_a_key_that_comes_and_goes_stops_the_run_at_once(first, learner):
    def crashes(episode):
        return {"a": len(episode)} | ({"crash": -10} if (len(scorer.calls) == 3) != first else {})

    scorer = Counted(crashes)
    run = slider_trainer(scorer) if learner == "trainer" else OfflineStudy(logged(), 6)

    def go_on():
        return run.learn(1) if learner == "trainer" else run.score(scorer)

    with pytest.raises(UserError, match=r"'crash'.*0 if it did not happen, None if"):
        go_on()
    assert len(scorer.calls) == len(run.ledger.ids("done")) == 3
    scorer.function = lambda episode: {"a": len(episode), "crash": 0}
    go_on()
    assert len(scorer.calls) == len(set(scorer.calls)) > 3


def test_a_part_that_is_told_late_is_not_expected_of_the_function():
    trainer = slider_trainer(lambda episode: {"a": position(episode)}).learn(1)
    trainer.tell(trainer.ledger.ids("done")[0], {"lab": 1.0})
    assert trainer.learn(1).metrics[-1]["components"]["lab"] == pytest.approx(1, abs=0.5)


def always(value):
    return lambda episode: {"a": episode.actions.sum(), "wear": value}


@pytest.mark.filterwarnings("ignore:no episode has")
@pytest.mark.parametrize("way", ["function", "told", "study", "told study"])
def test_a_component_that_is_always_nan_stops_the_run_early_by_name(way):
    scorer = Counted(always(np.nan))
    reward = "external" if "told" in way else scorer
    run = OfflineStudy(logged(), 30) if "study" in way else slider_trainer(reward, budget=40)
    with pytest.raises(UserError, match="component 'wear' has failed in"):
        if way == "function":
            run.learn(10)
        elif way == "study":
            run.score(scorer)
        while episodes := run.ask():
            for episode in episodes:
                run.tell(episode.id, scorer(episode))
    assert len(scorer.calls) == (8 if "told" in way else 5)


@pytest.mark.filterwarnings("ignore:no episode has")
def test_none_never_stops_a_run_and_no_estimate_omits_a_component_that_counts():
    trainer = slider_trainer(always(None)).learn(3)
    assert trainer.best is None and "'wear'" in trainer.cautions[0]
    assert {row["estimated_return"] for row in trainer.metrics} == {None}
    for estimate in (trainer.evaluate, OfflineStudy(logged(), 6).score(always(None)).predict):
        with pytest.raises(UserError, match=r"no estimate.*'wear'"):
            estimate()
    for name in trainer.ledger.ids("done"):
        trainer.tell(name, {"wear": -100})
    assert trainer.best.estimate == pytest.approx(-100, abs=5)
    assert slider_trainer(always(np.nan), combine="a=1,wear=0").learn(3).best is not None
