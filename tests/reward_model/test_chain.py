import numpy as np
import pytest
import torch

from tests.gp.walks import after, chain_of, walks

pytestmark = pytest.mark.usefixtures("no_gradients")


@pytest.fixture
def no_gradients():
    with torch.no_grad():
        yield


def wavy(episode):
    return (2 * after(episode)[:, 0]).sin().numpy() + after(episode)[:, 1].abs().numpy()


def effort(episode):
    return episode[:, 2].double().square().numpy()


def learnt(results, combine, episodes):
    model = chain_of(episodes, combine)
    model.learn(episodes[: len(results)], results, episodes, 0)
    return model


def predicted(forecast):
    return np.array(forecast.in_user_unit(forecast.mean))


def inside(forecast, totals):
    rng = np.random.default_rng(0)
    _, low, high = np.array(
        [forecast.in_user_unit(forecast.scores([i], rng)[0]) for i in range(len(totals))]
    ).T
    return (low < totals) & (totals < high)


def test_a_rare_component_borrows_from_a_related_one_and_not_from_an_unrelated_one():
    episodes, unseen = walks(60), walks(100, seed=1)
    truth = np.array([5 - 300 * wavy(episode).sum() for episode in unseen])
    errors = {}
    for other in (wavy, effort, None):
        results = [
            {"rare": np.array(5 - 300 * wavy(e).sum()) if i < 6 else None}
            | ({"common": np.array(other(e).sum())} if other else {})
            for i, e in enumerate(episodes[: 60 if other else 6])
        ]
        forecast = learnt(results, {"rare": 1, "common": 0}, episodes).forecast(unseen)
        errors[other] = np.std(predicted(forecast) - truth) / truth.std()
    assert errors[wavy] < errors[None] / 3
    assert errors[effort] < 1.5 * errors[None]


@pytest.mark.parametrize("by_step", [False, True])
def test_a_product_of_components_is_predicted_and_shared_out_whole(by_step):
    episodes, unseen = walks(50), walks(40, seed=1)

    def components(episode):
        steps = {"a": wavy(episode), "b": effort(episode)}
        return steps if by_step else {name: np.array(v.sum()) for name, v in steps.items()}

    def product(parts):
        return parts["a"] * parts["b"]

    forecast = learnt(list(map(components, episodes)), product, episodes).forecast(unseen)
    truth = [product(components(episode)) for episode in unseen]
    totals = np.array([value.sum() for value in truth])
    assert np.std(predicted(forecast) - totals) < 0.15 * totals.std()
    assert inside(forecast, totals).mean() >= 0.8  # of 40, so 0.9 less two deviations
    assert torch.cat(list(forecast.step_draws()), 1).shape == (sum(map(len, unseen)), 256)
    # But for a constant, and for what the first state alone decides.
    shared = forecast.totals(forecast.step_rewards()) - forecast.mean
    assert shared.std() < 0.1 * forecast.mean.std()
    if by_step:
        rewards = forecast.unit.scale * forecast.step_rewards()
        assert np.std(rewards.numpy() - np.hstack(truth)) < 0.1 * np.hstack(truth).std()


@pytest.mark.parametrize("noise", [0, 1])
@pytest.mark.parametrize(
    "function", [lambda c: c["a"] * c["b"], lambda c: c["a"].max()], ids=["product", "peak"]
)
def test_intervals_hold_when_noise_on_each_step_passes_through_a_function(function, noise):
    held, means_held = [], []
    for seed in range(3):
        episodes, unseen = walks(50, seed=2 * seed), walks(60, seed=2 * seed + 1)
        rng = np.random.default_rng(seed)
        told, truth = (
            [
                {n: f(e) + noise * rng.normal(size=len(e)) for n, f in (("a", wavy), ("b", effort))}
                for e in some
            ]
            for some in (episodes, unseen)
        )
        forecast = learnt(told, function, episodes).forecast(unseen)
        totals = np.array([function(components).sum() for components in truth])
        held += inside(forecast, totals).tolist()
        _, low, high = forecast.in_user_unit(forecast.mean_score(rng))
        means_held.append(low < totals.mean() < high)
    assert 0.85 <= np.mean(held) <= 0.98
    assert all(means_held)
