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
        ("1", "not all numbers"),
        (None, "the score None"),
        ([1, None, 3], "not all numbers"),
        (["1", "2", "3"], "not all numbers"),
        ([1, [2, 3], 4], "3 steps"),
        ({"speed": [1, 2, 3]}, "dict"),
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
