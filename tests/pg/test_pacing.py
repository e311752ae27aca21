import numpy as np
import pytest

from gp_rl.pg.methods.pacing import Allowance, Pacer


def payments(budget, doubts, alarms=()):
    pacer, counts = Pacer(), []
    for index, doubt in enumerate(doubts):
        left = budget - sum(counts)
        allowance = Allowance(min(64, left), True, left, len(doubts) - index)
        counts.append(
            pacer.next(allowance, doubt, index in alarms) if index else pacer.first(allowance)
        )
    return np.array(counts)


@pytest.mark.parametrize("seed", range(20))
def test_it_starts_at_once_and_never_passes_the_budget(seed):
    rng = np.random.default_rng(seed)
    budget, iterations = int(rng.integers(1, 200)), rng.integers(1, 150)
    counts = payments(budget, rng.random(iterations) ** 4, rng.integers(iterations, size=20))
    assert counts[0] >= 1 and counts.min() >= 0 and counts.sum() <= budget


def test_even_great_doubt_leaves_payments_for_late_in_the_run():
    counts = payments(100, np.ones(120))
    assert counts.sum() >= 99 and counts[80:].sum() >= 8


def test_it_pays_more_in_doubt_or_alarm_and_only_audits_when_sure():
    sure, mild, unsure = (payments(100, np.full(120, doubt)) for doubt in (0, 0.01, 0.5))
    assert sure[1:].tolist() == ([0] * 9 + [1]) * 11 + [0] * 9
    assert sure[:40].sum() < mild[:40].sum() < unsure[:40].sum()
    assert payments(100, np.zeros(120), alarms=[5])[5] > 0


def test_a_plan_of_one_iteration_does_not_burn_the_budget():
    assert payments(1000, [1.0]).tolist() == [8]


def sittings(budget, iterations, size):
    pacer, counts = Pacer(), []
    for done in range(iterations):
        left = budget - sum(counts)
        allowance = Allowance(min(64, left), True, left, iterations - done)
        later = pacer.next_sitting(allowance, done + 1, size) if done else None
        counts.append(pacer.first(allowance, True) if later is None else later)
    return np.array(counts)


def test_each_doubling_of_the_iterations_gets_as_many_verdicts():
    counts = sittings(24 + 7 * 20, 128, 4)
    shares = [counts[2**k : 2 ** (k + 1)].sum() for k in range(7)]
    np.testing.assert_allclose(shares, 20, atol=4)


@pytest.mark.parametrize("seed", range(20))
def test_sittings_are_whole_but_for_the_last_and_spend_the_budget(seed):
    rng = np.random.default_rng(seed)
    budget, size = int(rng.integers(1, 200)), rng.choice([4, 12])
    counts = sittings(budget, int(rng.integers(20, 150)), size)
    assert counts.sum() == budget and np.all(counts[counts > 0][1:-1] >= size)
