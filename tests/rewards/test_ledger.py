from decimal import Decimal

import numpy as np
import pytest
import torch

from gp_rl import Episode, UserError
from gp_rl.rewards.ledger import Ledger


@pytest.fixture
def ledger():
    ledger = Ledger.in_memory()
    ledger.request([Episode("s0-i1-e7", np.zeros((4, 2)), np.zeros(3), False)], 1)
    return ledger


@pytest.mark.parametrize(
    "result",
    [
        [1, 0, 1],
        (True, False, True),
        ["1", Decimal(0), torch.ones((), requires_grad=True)],
        np.array([[1], [0], [1]]),
        torch.tensor([1.0, 0, 1]).requires_grad_(),
    ],
)
def test_the_usual_forms_of_step_rewards(ledger, result):
    ledger.tell("s0-i1-e7", result)
    assert ledger.rewards("s0-i1-e7").tolist() == [1, 0, 1]
    assert (len(ledger), ledger.open_requests()) == (1, [])


@pytest.mark.parametrize(
    ("result", "message"),
    [
        ([1, 2, 3, 4], "its 3 steps, but got 4"),
        ([], "but got 0"),
        (np.ones((3, 2)), r"shape \(3, 2\)"),
        (np.nan, "the score nan"),
        (np.inf, "the score inf"),
        ("1,5", "not all numbers"),
        (1 + 2j, "not all numbers"),
        (torch.tensor(1j), "not all numbers"),
        (10**400, "not all numbers"),
        ("\n", "the score nan"),
        (None, "the score None"),
        ([1, None, 3], "not all numbers"),
        (["1", "2", "x"], "not all numbers"),
        ([1, [2, 3], 4], "3 steps"),
        ({"speed": {"x": 1}}, "dict"),
        ([1, np.nan, 3], "nan at step 1"),
        ([1, 2, -np.inf], "-inf at step 2"),
        (np.ma.array([1, 2, 3], mask=[0, 1, 0]), "masked"),
    ],
)
def test_a_bad_result_names_the_episode_and_leaves_it_open(ledger, result, message):
    with pytest.raises(UserError, match=f"episode s0-i1-e7.*{message}"):
        ledger.tell("s0-i1-e7", result)
    assert len(ledger.open_requests()) == 1


@pytest.mark.parametrize("result", [-1, -1.0, np.float32(-1), [-1], torch.tensor([[-1.0]])])
def test_the_usual_forms_of_a_score(ledger, result):
    ledger.tell("s0-i1-e7", result)
    ledger.tell("s0-i1-e7", -1)
    assert ledger.rewards("s0-i1-e7").tolist() == -1
    with pytest.raises(UserError, match="already has other rewards"):
        ledger.tell("s0-i1-e7", [-1, -1, -1])


def test_telling_again(ledger):
    rewards = np.ones(3)
    ledger.tell("s0-i1-e7", rewards)
    ledger.tell("s0-i1-e7", rewards)
    rewards += 1
    with pytest.raises(UserError, match="already has other rewards"):
        ledger.tell("s0-i1-e7", rewards)
    with pytest.raises(UserError, match="not asked for"):
        ledger.tell("s0-i1-e8", rewards)
    assert (len(ledger), ledger.rewards("s0-i1-e7").tolist()) == (1, [1, 1, 1])


def test_components_are_kept_joined_corrected_and_never_mixed_with_plain_results():
    ledger = Ledger.in_memory()
    ledger.request([Episode(name, np.zeros(3), np.zeros(2), False) for name in "ab"], 1)

    def held():
        return {n: v if v is None else v.tolist() for n, v in ledger.rewards("a").items()}

    assert ledger.tell("a", {"speed": [1, 2], "x'); --": np.nan})
    assert not ledger.tell("a", {"speed": [1, 2]})
    assert not ledger.tell("a", {"speed": None})
    assert ledger.tell("a", {"x'); --": -4})
    assert held() == {"speed": [1, 2], "x'); --": -4}
    with pytest.raises(UserError, match="already has other rewards"):
        ledger.tell("a", {"speed": 3, "new": 1})
    assert ledger.tell("a", {"speed": None, "new": 1}, correct=True)
    assert held() == {"new": 1, "speed": None, "x'); --": -4}
    assert sorted(ledger.component_names()) == list(held())
    for result, message in ((1.0, "named components"), ({}, "no component"), ({3: 1}, "name")):
        with pytest.raises(UserError, match=message):
            ledger.tell("b", result)
    assert ledger.state("b") == "open"
