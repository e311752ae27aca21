"""Results that nobody asked for."""

from dataclasses import replace

import numpy as np
import pytest

from gp_rl import Trainer, UserError
from tests.toys import count_of_g, position, slider_trainer, small_trainer, strand_trainer


def strands(count, seed=0):
    letters = np.random.default_rng(seed).choice(list("ACGU"), (count, 6))
    return list(dict.fromkeys(map("".join, letters)))


def held(trainer):
    ledger = trainer.ledger
    return [(ledger.episode(name).text, ledger.rewards(name)) for name in ledger.ids("done")]


def test_they_cost_no_budget_outlast_the_process_and_shape_the_first_round(tmp_path):
    means = []
    for sign in (1, -1):
        run, plan = tmp_path / str(sign), {"budget": 8, "rounds": 2, "planned_iterations": 2}
        trainer = strand_trainer(out=run, **plan)
        for text in strands(30):
            trainer.add(text, sign * text.count("G"))
        trainer.close()
        asked = (trainer := Trainer.load(run)).ask()
        assert len(asked) == trainer.ledger.spent() == 4
        means.append(np.mean(list(map(count_of_g, asked))))
    assert means[0] > 3 and means[1] < 1  # 1.5 by chance


def test_a_design_is_its_text_its_actions_or_its_episode():
    trainer = strand_trainer()
    first = trainer.ledger.episode(trainer.add("GAUCCG", 1))
    names = trainer.add([2, 0, 3, 1, 1, 2], 2), trainer.add(first, 3)
    assert held(trainer) == [("GAUCCG", 1), ("GAUCCG", 2), ("GAUCCG", 3)]
    for name in names:
        np.testing.assert_array_equal(trainer.ledger.episode(name).observations, first.observations)
    with pytest.raises(UserError, match="other observations"):
        trainer.add(replace(first, actions=first.actions[::-1]), 4)


@pytest.mark.parametrize(
    ("design", "score", "message"),
    [
        ("GAUCC", 1, "has 5 symbols, not 6"),
        ("GAUCCT", 1, "has 'T'"),
        ("GAUGGG", 1, "contains 'GGG'"),
        ([0, 0, 0, 2, 2, 2], 1, "forbids 2 at step 6"),
        ([0, 1, 4, 0, 1, 0], 1, "step 3 has 4"),
        ([0, 1, 0.5, 0, 1, 0], 1, "step 3 has 0.5"),
        ([0, 1], 1, "the episode goes on"),
        ([0] * 7, 1, "the episode ends at 6"),
        ("GAUCCG", "high", "not all numbers"),
    ],
)
def test_what_the_environment_cannot_produce_is_refused(design, score, message):
    trainer = strand_trainer(forbidden=["GGG"])
    with pytest.raises(UserError, match=message):
        trainer.add(design, score)
    assert not trainer.ledger.requested()


def test_a_random_environment_takes_a_whole_episode_and_warns_of_a_replay():
    episode = slider_trainer(position).learn(1).last_episodes[0]
    trainer = slider_trainer("external")
    kept = trainer.ledger.episode(trainer.add(episode, 1.0))
    np.testing.assert_array_equal(kept.observations, episode.observations)
    with pytest.warns(UserWarning, match="the environment is random"):
        trainer.add(episode.actions, 1.0)
    with pytest.raises(UserError, match="only 'posterior'"):
        small_trainer(method="full").add(episode, 1.0)


def test_verdicts_can_be_added():
    trainer = strand_trainer(feedback="comparison")
    pair = trainer.ledger.subject(trainer.add(("GGGAAA", "AAAAAA"), 1, rater="Ann"))
    assert [side.text for side in pair] == ["GGGAAA", "AAAAAA"]
    assert trainer.ledger.rater(pair.id) == "Ann"
    assert trainer.ledger.kind(trainer.add("GGGAAA", True, feedback="pass")) == "pass"
    assert trainer.top(1)[0].episode.text == "GGGAAA"


def test_a_sheet_goes_in_whole_or_not_at_all_and_only_once(tmp_path):
    trainer, sheet = strand_trainer(), tmp_path / "old.csv"
    rows = "Design;Score;Note\nGAUCCG;1,5;\nGAUCCG;1,5;again\nAAAAAA;failed;\nCCCCCC;;\n"
    sheet.write_text(f"{rows}GAUXCG;2;\n")
    with pytest.raises(UserError, match=r"old.csv, row 6: .*'X'.*Nothing was recorded"):
        trainer.add_sheet(sheet)
    assert not trainer.ledger.requested()
    sheet.write_text(f"{rows}Mean;1,5;\n")
    assert [len(trainer.add_sheet(sheet).new) for _ in range(2)] == [3, 0]
    assert held(trainer) == [("GAUCCG", 1.5)] * 2
    assert (len(trainer.ledger.ids("failed")), trainer.ledger.spent()) == (1, 0)
