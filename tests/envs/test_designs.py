"""The two ready environments, and designs as text."""

from itertools import product

import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from gp_rl import Episode, ScheduleEnv, SequenceEnv, Trainer, UserError
from gp_rl.envs.text import numbers_in
from tests.toys import Slider, small_trainer


def text_of(env, actions):
    return env.to_text(Episode("a", None, np.array(actions), True))


@pytest.mark.filterwarnings("ignore:.*symmetric and normalized")
@pytest.mark.parametrize("env", [SequenceEnv("ACGU", 3), ScheduleEnv(3, [20, -1], [90, 0])])
def test_gymnasium_accepts_it(env):
    check_env(env, skip_render_check=True)


def test_the_masks_leave_just_the_sequences_without_a_forbidden_stretch():
    env, forbidden, reached = SequenceEnv("ABC", 4, ["AA", "BCB"]), ("AA", "BCB"), set()
    for actions in product(range(3), repeat=4):
        env.reset()
        if all(env.action_masks()[action] and env.step(action) for action in actions):
            reached.add(text_of(env, actions))
    words = map("".join, product("ABC", repeat=4))
    assert reached == {word for word in words if not any(bad in word for bad in forbidden)}


@pytest.mark.parametrize(
    ("env", "actions", "text", "typed"),
    [
        (SequenceEnv("ACGU", 3), [2, 0, 3], "GAU", " ga u"),
        (SequenceEnv("aA", 2), [1, 0], "Aa", "A a"),
        (SequenceEnv(["Ala", "Gly"], 2), [1, 0], "Gly Ala", "GLY  ala"),
        (ScheduleEnv(2, -5, 5), [[-1.5], [2]], "[-1.5, 2]", "−1,5; 2"),
        (ScheduleEnv(2, 0, [9, 9]), [[1, 2], [3, 4]], "[[1, 2], [3, 4]]", "1 2 3 4"),
    ],
)
def test_a_design_reads_as_text_and_back(env, actions, text, typed):
    assert text_of(env, actions) == text
    assert env.from_text(text).tolist() == env.from_text(typed).tolist() == actions


def test_numbers_with_both_decimal_marks_are_not_guessed():
    for text in "1.234,5; 2", "1,5 2,5":
        with pytest.raises(UserError):
            ScheduleEnv(2, 0, 9999).from_text(text)
    assert numbers_in("1.5; 2").tolist() == [1.5, 2]


@pytest.mark.parametrize(
    ("env", "options", "message"),
    [
        ("sequence", {"alphabet": "AA", "length": 3}, "two or more different symbols"),
        ("sequence", {"alphabet": "AB"}, "needs length"),
        ("sequence", {"alphabet": "AB", "lenght": 3}, "the nearest is 'length'"),
        ("sequence", {"alphabet": "AB", "length": 3, "forbidden": ["X"]}, "'X', which is not in"),
        ("schedule", {"steps": 2, "low": 1, "high": 1}, "low below"),
        ("schedule", {"steps": 2, "low": [0, 0], "high": [1, 1, 1]}, "equal length"),
        ("schedule", {"steps": 0, "low": 0, "high": 1}, "steps must be a whole number"),
    ],
)
def test_bad_options_are_named(env, options, message):
    with pytest.raises(UserError, match=message):
        Trainer(env, "external", env_options=options)


def test_an_environment_of_the_users_gives_its_text_to_the_scorer_and_the_ledger():
    class Told(Slider):
        def to_text(self, episode):
            return f"ends at {episode.observations[-1, 0]}"

    trainer = small_trainer(Told, reward=lambda e: e.text.split()[-1], horizon=3).learn(1)
    for name in trainer.ledger.requested():
        end = trainer.ledger.episode(name).observations[-1, 0]
        assert trainer.ledger.episode(name).text == f"ends at {end}"
        assert trainer.ledger.rewards(name) == end
    with pytest.raises(UserError, match="no from_text"):
        trainer.add("ends at 1", 1.0)
