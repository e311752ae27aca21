"""Runs that learn from passes, ratings, comparisons, failures and limits."""

import itertools
import multiprocessing
import os
import signal

import numpy as np
import pytest

from gp_rl import OfflineStudy, Pair, RewardModel, Trainer, UserError
from gp_rl.pg.cautions import cautions
from gp_rl.rewards.combining import Combiner
from tests.toys import Counted, Slider, parameters, position, slider_trainer

pytestmark = pytest.mark.filterwarnings("ignore::gp_rl.errors.Caution", "error:the kernel keeps")


def miss(episode):
    return abs(position(episode) - 1)


def near(episode):
    return bool(miss(episode) < 0.5)


def stars(episode):
    return int(5 - min(4, 2 * miss(episode)))


def closer(first, second):
    return 0.5 if abs(miss(first) - miss(second)) < 0.05 else float(miss(first) < miss(second))


def diverges_above_2(episode):
    if position(episode) > 2:
        raise RuntimeError("diverged")
    return position(episode)


def effort(episode):
    return float(np.square(episode.actions).sum())


def with_effort(episode):
    return {"position": position(episode), "effort": effort(episode)}


JUDGES = {"pass": near, "rating": stars, "comparison": closer}


def trained(reward, iterations=20, **settings):
    return Trainer(Slider, reward, horizon=10, device="cpu", **settings).learn(iterations)


def answer(judge, subject):
    return judge(*subject) if isinstance(subject, Pair) else judge(subject)


@pytest.mark.parametrize(("feedback", "judge"), [("step", near), *list(JUDGES.items())[1:]])
def test_verdicts_teach_the_slider_to_stop_at_1(feedback, judge):
    trainer = trained(judge, feedback=feedback, budget=40)
    success = trainer.evaluate(200, near, best=True).mean()
    assert success > 0.8  # a fifth of the first policy's episodes do
    if judge is stars:  # it asks only about episodes whose marks are open
        episodes = list(trainer.last_episodes)
        marks = trainer.reward_model.predict(episodes).mean.round()
        assert np.mean(marks == list(map(stars, episodes))) > 0.9
    else:
        assert trainer.metrics[-1]["foreseen"] > 0.5
    if judge is near:
        assert 0.6 < trainer.best.low < trainer.best.estimate < trainer.best.high <= 1


def test_the_policy_and_the_payments_keep_off_an_edge_past_which_the_scorer_fails():
    trainer = trained(diverges_above_2, 30, budget=60)
    last, ends = trainer.metrics[-1], trainer.evaluate(400, position, best=True)
    assert 0 < last["failed_episodes"] < 0.2 * last["paid_episodes"]
    assert (ends > 2).mean() < 0.1 and ends.mean() > 1.4
    assert 0 < trainer.best.failure_rate < 0.25


def test_failures_by_chance_do_not_mislead():
    rng = np.random.default_rng(0)
    trainer = trained(lambda e: None if rng.random() < 0.1 else -miss(e), budget=40, paid=2)
    assert trainer.evaluate(200, near, best=True).mean() > 0.9
    share = trainer.metrics[-1]["failed_episodes"] / trainer.metrics[-1]["paid_episodes"]
    assert share > 0 and trainer.best.failure_rate == pytest.approx(share, abs=0.05)


def test_a_limit_is_kept_and_used():
    settings = {"combine": {"position": 1}, "limits": {"effort": (None, 3)}}
    trainer = trained(with_effort, 30, budget=40, **settings)
    kept = np.mean(trainer.evaluate(200, effort, best=True) <= 3)
    assert kept > 0.9 and trainer.best.within_limits > 0.8
    # Ten equal steps get to 0.3 × √30 = 1.64 from the mean start, and to 3 without the limit.
    assert trainer.evaluate(400, position, best=True).mean() > 1.2


@pytest.mark.brief_fits
@pytest.mark.parametrize("feedback", JUDGES)
def test_ask_and_tell_with_a_new_process_each_time_give_the_run_of_a_function(feedback, tmp_path):
    settings = {"feedback": feedback, "budget": 12, "planned_iterations": 3}
    direct = slider_trainer(JUDGES[feedback], **settings).resume()
    trainer = slider_trainer("external", out=tmp_path, **settings)
    while waiting := trainer.ask():
        for subject in waiting:
            Trainer.load(tmp_path).tell(subject.id, answer(JUDGES[feedback], subject))
        trainer = Trainer.load(tmp_path, Slider)
    assert parameters(trainer).equal(parameters(direct))
    stored, own = (
        model.predict(direct.last_episodes)
        for model in (RewardModel.load(tmp_path), direct.reward_model)
    )
    np.testing.assert_allclose(stored, own, atol=1e-6)


def killed_while_judging(run):
    calls = itertools.count(1)

    def judge(first, second):
        if next(calls) == 7:
            os.kill(os.getpid(), signal.SIGKILL)
        return closer(first, second)

    slider_trainer(judge, feedback="comparison", out=run).learn(3)


def test_a_kill_in_the_middle_of_a_round_of_comparisons_changes_nothing(tmp_path):
    child = multiprocessing.get_context("spawn").Process(
        target=killed_while_judging, args=[tmp_path]
    )
    child.start()
    child.join()
    assert child.exitcode == -signal.SIGKILL
    resumed = Trainer.load(tmp_path, Slider, closer, moved=True).resume()
    unbroken = slider_trainer(closer, feedback="comparison").learn(3)
    assert parameters(resumed).equal(parameters(unbroken)) and resumed.ledger.spent() == 12


@pytest.mark.brief_fits
def test_failures_and_limits_are_known_again_after_loading(tmp_path):
    def scorer(episode):
        return None if position(episode) > 0.3 else with_effort(episode)

    settings = {"limits": "effort<=3", "planned_iterations": 3, "paid": 8}
    with pytest.warns(UserWarning, match="recorded as failed"):
        unbroken = slider_trainer(scorer, **settings).resume()
        slider_trainer(scorer, out=tmp_path, **settings).learn(2)
        resumed = Trainer.load(tmp_path, Slider, scorer).resume()
    assert parameters(resumed).equal(parameters(unbroken))
    assert vars(resumed.best) == vars(unbroken.best) and resumed.best.failure_rate > 0


def test_clips_are_cut_from_their_episodes():
    trainer = slider_trainer("external", feedback="comparison", clip_steps=4)
    pairs = trainer.ask()
    for pair in pairs:
        for clip, whole, offset in zip(pair, pair.wholes, pair.offsets, strict=True):
            np.testing.assert_array_equal(clip.actions, whole.actions[offset : offset + 4])
            np.testing.assert_array_equal(clip.observations, whole.observations[offset:][:5])
    assert len({offset for pair in pairs for offset in pair.offsets}) > 1


def test_a_judge_who_cannot_tell_does_not_stop_the_run():
    trainer = slider_trainer(lambda *_: None, feedback="comparison", budget=40).learn(4)
    assert trainer.ledger.spent() == 16 and trainer.best is None


@pytest.mark.parametrize(("feedback", "told"), [("pass", 2), ("rating", 2.5), ("comparison", 0.7)])
def test_an_answer_of_another_kind_is_refused(feedback, told):
    trainer = slider_trainer("external", feedback=feedback)
    waiting = trainer.ask()
    with pytest.raises(UserError, match=f"needs a {feedback}.*not {told}"):
        trainer.tell(waiting[0].id, told)
    assert len(trainer.ask()) == len(waiting)


def test_a_scorer_that_has_broken_down_stops_the_run():
    scorer = Counted(position)
    trainer = slider_trainer(scorer, budget=100).learn(2)
    scorer.function = lambda _: 1 / 0
    with pytest.raises(UserError, match="ZeroDivisionError"):
        trainer.learn(10)
    assert len(scorer.calls) <= 8 + 6


def walks(count=120):
    rng = np.random.default_rng(0)
    actions = rng.uniform(-1, 1, (count, 6, 1))
    places = np.concatenate([rng.normal(size=(count, 1, 1)), 0.3 * actions], 1).cumsum(1)
    return list(zip(places, actions, strict=True))


def agreement(study):
    truth = list(map(position, study.episodes))
    return np.corrcoef(study.predict(steps=False).scores.mean, truth)[0, 1]


@pytest.mark.parametrize(
    ("feedback", "judge"),
    [
        ("pass", lambda e: position(e) > 0),
        ("rating", lambda e: round(np.clip(position(e), -2, 2))),
        ("comparison", lambda a, b: position(a) > position(b)),
    ],
)
def test_a_study_ranks_episodes_from_verdicts(feedback, judge, tmp_path):
    study = OfflineStudy(walks(), 24, feedback=feedback, out=tmp_path / "a")
    for _ in range(2):
        for subject in study.ask(12):
            study.tell(subject.id, answer(judge, subject))
    again = OfflineStudy(walks(), 24, feedback=feedback, out=tmp_path / "a")
    assert agreement(again) > 0.8 and not again.ask()


def test_a_strict_rater_does_not_make_her_episodes_look_bad():
    """The strict one sees the higher half, and the two share only eight episodes."""
    study = OfflineStudy(walks(48), 60, feedback="rating")
    for number, episode in enumerate(study.ask(48)):
        value = position(episode)
        for rater, lead, sees in (("strict", -1.5, value > 0), ("mild", 1.5, value <= 0)):
            if sees or number < 8:
                study.tell(episode.id, round(2 * (value + lead)), rater=rater)
    assert len(study.ledger.raters()) == 56 and agreement(study) > 0.9


def test_a_rater_whose_standard_follows_the_episodes_is_understood():
    """They come in rising order, each dozen shuffled, and get their rank among the last eight."""
    rising, rng = sorted(walks(60), key=lambda walk: walk[0][-1, 0]), np.random.default_rng(0)
    order, seen = rng.permuted(np.arange(60).reshape(-1, 12), axis=1).flat, []
    study = OfflineStudy([rising[place] for place in order], 60, feedback="rating")
    for episode in study.ask(60):
        seen.append(value := position(episode))
        study.tell(episode.id, int(sum(other < value for other in seen[-8:])) // 2)
    assert agreement(study) > 0.9


def test_a_study_learns_where_its_scorer_fails_and_what_keeps_a_limit():
    def scorer(episode):
        return None if position(episode) > 0.5 else with_effort(episode)

    study = OfflineStudy(walks(), 50, limits="effort<=2")
    study.ask(50)
    with pytest.warns(UserWarning, match="recorded as failed"):
        study.score(scorer)
    chances = study.reward_model.chances(study.episodes)
    fails, kept = np.array([(position(e) > 0.5, effort(e) <= 2) for e in study.episodes]).T
    assert np.mean((chances.failure > 0.5) == fails) > 0.85
    assert np.mean((chances.within_limits > 0.5) == kept) > 0.9


def test_scores_ratings_and_comparisons_mix_in_one_model():
    """The scores give the unit, and are all near 0. Only the verdicts tell of the rest."""
    study = OfflineStudy(walks(), 1)
    episodes, ledger = sorted(study.episodes, key=lambda e: abs(position(e))), study.ledger
    pairs = [Pair(f"p{k}", (episodes[-k], episodes[-k - 30])) for k in range(1, 13)]
    for kind, subjects, judge in (
        ("score", episodes[:40:8], position),
        ("rating", episodes[50:62], lambda e: round(2 * position(e))),
        ("comparison", pairs, lambda pair: position(pair.first) > position(pair.second)),
    ):
        ledger.request(subjects, 1, kind)
        for subject in subjects:
            study.tell(subject.id, judge(subject))
    scores, truth = study.predict().scores, np.array(list(map(position, study.episodes)))
    assert agreement(study) > 0.95
    assert np.mean((scores.low <= truth) & (truth <= scores.high)) > 0.8


@pytest.mark.brief_fits
def test_a_narrow_interval_needs_no_caution_whether_or_not_scores_have_components():
    trainer = slider_trainer(with_effort).learn(2)
    narrow = {"doubt": 0.9, "best_low": 0.0, "best_high": 1e-3}
    rest = trainer.predictions, trainer.ledger, Combiner(), False
    assert not cautions(narrow, *rest)
    assert "doubt 0.90" in cautions(narrow | {"best_high": 9.0}, *rest)[0]
