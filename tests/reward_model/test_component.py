import numpy as np
import pytest
import torch

from gp_rl import Columns, EpisodeGP
from gp_rl.gp.episode.unit import standardise
from gp_rl.reward_model.scored_region import MARGIN, ScoredRegion
from tests.gp.walks import COLUMNS, after, chain_of, walks

SCORES = {
    "sum": lambda e: after(e)[:, 0].sin().sum(),
    "mean": lambda e: after(e)[:, 1].abs().mean(),
    "last": lambda e: -(after(e)[-1, 0] - 0.5).abs(),
    "whole": lambda e: after(e)[:, 1].max() - after(e)[:, 0].std(correction=0),
}


@pytest.fixture(autouse=True)
def no_gradients():
    with torch.no_grad():
        yield


def taught(episodes, scores):
    model = chain_of(episodes)
    for start in range(0, len(episodes), 20):
        part = slice(start, start + 20)
        model.learn(episodes[part], [np.asarray(s) for s in scores[part]], episodes, start)
    return model


def explained(model, episodes, score):
    forecast, truth = model.forecast(episodes), np.array([score(e).item() for e in episodes])
    return 1 - np.mean(np.square(forecast.in_user_unit(forecast.mean) - truth)) / truth.var()


@pytest.mark.parametrize("kind", SCORES)
def test_the_evidence_finds_the_kind_of_score(kind, device):
    score, paid, new = SCORES[kind], walks(60, device=device), walks(100, seed=1, device=device)
    model = taught(paid, [score(e).item() for e in paid])
    assert explained(model, new, score) > 0.95
    design = model.components[""].gp.design
    shares = design.shares(design(new), model.belief.mean)
    assert max(shares, key=shares.get) == kind


def test_the_reward_of_each_step_is_recovered_from_sums_alone():
    paid, new = walks(60), walks(20, seed=1)
    model = taught(paid, [SCORES["sum"](e).item() for e in paid])
    errors = model.unit.scale * model.forecast(new).step_rewards() - torch.cat(new)[:, 3].sin()
    assert errors.abs().mean() < 0.05


@pytest.mark.parametrize("minor", [0.0, 0.3, 2.0])
def test_the_steps_credit_adds_up_to_the_score_whatever_the_weights(minor, monkeypatch):
    monkeypatch.setattr("gp_rl.gp.episode.design.MINOR_SHARE", minor)
    episodes = walks(12)
    for episode in episodes:
        episode[0, :2] = 0  # one start, so that g(s₀) is part of the constant
    parts = EpisodeGP(episodes, COLUMNS).design
    weights = torch.randn(sum(parts.sizes), 3).double()
    credit = parts.credit(episodes, weights, parts(episodes)).split([len(e) for e in episodes])
    gaps = torch.stack([steps.sum(0) for steps in credit]) - parts(episodes) @ weights
    assert gaps.std(0).max() < 1e-4 < 0.1 < (parts(episodes) @ weights).std(0).min()


@pytest.mark.parametrize(("size", "spread_out"), [(1e-3, False), (1e3, True)])
def test_only_a_last_state_part_that_matters_is_paid_along_the_way(size, spread_out):
    episodes = walks(12)
    parts = EpisodeGP(episodes, COLUMNS).design
    summed, last = torch.zeros(2, sum(parts.sizes), 1).double()
    summed[0], last[sum(parts.sizes[:2])] = 1, size
    design = parts(episodes)
    added = parts.credit(episodes, summed + last, design) - parts.credit(episodes, summed, design)
    first = added[: len(episodes[0])].abs()
    assert (first[:-1].max() > 0.01 * first[-1]) == spread_out


def test_intervals_cover_about_nine_in_ten_noisy_scores():
    rng, episodes = np.random.default_rng(0), walks(460)
    scores = [SCORES["sum"](e).item() + rng.normal(0, 0.7) for e in episodes]
    forecast = taught(episodes[:60], scores[:60]).forecast(episodes[60:])
    bounds = np.array([forecast.in_user_unit(forecast.scores([i], rng)[0]) for i in range(400)])
    assert 0.84 < np.mean((bounds[:, 1] < scores[60:]) & (scores[60:] < bounds[:, 2])) < 0.97


@pytest.mark.parametrize("wild", [30.0, -3000.0, -1e9, 1e300])
@pytest.mark.parametrize("by_step", [False, True])
def test_one_wild_score_leaves_the_predictions_sound(wild, by_step):
    paid = walks(40)
    rewards = [after(e)[:, 0].sin().numpy() for e in paid]
    rewards[25][0] += wild
    model = taught(paid, rewards if by_step else [r.sum() for r in rewards])
    assert explained(model, walks(100, seed=1), SCORES["sum"]) > 0.97


@pytest.mark.parametrize(
    ("totals", "wild"),
    [
        ([1, 2, 3, 4, 5, 1e6], [5]),
        ([1, 2, 3, 4, 5, 1e3], []),
        ([1, 2, 3, 4, 5, 1e6, 9e5], []),  # a second success bears the first out
        ([0, 0, 0, 0, 0, 1], []),
        ([*range(30), -1e9, -1e9], [30, 31]),
        ([1, 2, 1e6], []),
    ],
)
def test_which_scores_are_wild(totals, wild):
    *_, found = standardise([np.array([total], float) for total in totals])
    assert np.flatnonzero(found).tolist() == wild


def test_a_first_success_among_flat_failures_is_believed():
    episodes = walks(200)
    order = np.argsort([after(e)[-1, 0].item() for e in episodes])
    paid = [episodes[index] for index in [*order[40:110:10], order[-1]]]
    model = taught(paid, [*np.random.default_rng(0).normal(-40, 1, 7), 40])
    forecast = model.forecast(paid)
    assert forecast.in_user_unit(forecast.mean)[-1] > 0
    assert model.distance(paid[-1:]).max() < MARGIN


def test_the_scored_region_has_an_edge_and_a_hole():
    angles = torch.rand(3000, 1) * 2 * torch.pi
    ring = torch.cat([angles.cos(), angles.sin()], 1) * (1 + 0.3 * torch.rand(3000, 1))
    steps = torch.cat([ring, torch.rand(3000, 1), ring], 1)
    support = ScoredRegion(steps[:2000].split(100), COLUMNS, 0)
    assert support.distance(steps[2000:]).max() < MARGIN
    strays = torch.tensor([[0, 0, 0.5, 0, 0], [0, 0, 0.5, 2.5, 0], [1, 0, 1.5, 1, 0]])
    assert (support.distance(strays) > 0.8).all()


def test_an_unseen_category_is_outside_but_not_far_off():
    states = torch.eye(4)[[0] * 500 + [1] * 5 + [2, 3]]
    steps = torch.cat([states, torch.zeros(len(states), 1), states], 1)
    support = ScoredRegion([steps[:-1]], Columns(range(4), range(4, 5), range(5, 9)), 0)
    assert support.distance(steps[-3:]).tolist() == pytest.approx([0, 0, 2**0.5], abs=1e-3)


@pytest.mark.parametrize("states", [200, 3000])
def test_wide_states_do_not_multiply_the_features(states):
    columns = Columns(range(states), range(states, states + 1), range(states + 1, 2 * states + 1))
    episodes = list(torch.randn(6, 4, len(columns)))
    model = chain_of(episodes, columns=columns, rank=128)
    model.learn(episodes, [e[:, states].sum().numpy() for e in episodes], episodes, 0)
    assert model.components[""].gp.features.shape[1] < 5000
    assert model.forecast(episodes).step_rewards().isfinite().all()
