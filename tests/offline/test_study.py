import gymnasium as gym
import numpy as np
import pytest

from gp_rl import OfflineStudy, UserError
from tests.toys import logged


def record(env_id, count, folder, **options):
    """By buffers, since Minari's DataCollector needs JAX."""
    minari = pytest.importorskip("minari")
    env, buffers = gym.make(env_id, **options), []
    env.action_space.seed(0)
    for seed in range(count):
        observations, steps = [env.reset(seed=seed)[0]], []
        while not (steps and any(steps[-1][2:])):
            observation, *outcome, _ = env.step(action := env.action_space.sample())
            observations.append(observation)
            steps.append((action, *outcome))
        columns = zip(
            ("actions", "rewards", "terminations", "truncations"),
            zip(*steps, strict=True),
            strict=True,
        )
        arrays = {name: np.array(column) for name, column in columns}
        buffers.append(
            minari.data_collector.EpisodeBuffer(observations=np.array(observations), **arrays)
        )
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MINARI_DATASETS_PATH", str(folder))
        minari.create_dataset_from_buffers("test/random-v0", buffers, env)
        return minari.load_dataset("test/random-v0")


def inside(estimate, truth):
    return (estimate.low <= truth) & (truth <= estimate.high)


@pytest.mark.filterwarnings("ignore:.*is set to None")
def test_a_quarter_of_a_minari_data_set_predicts_the_rest_with_honest_intervals(tmp_path):
    data = record("Pendulum-v1", 120, tmp_path, max_episode_steps=20)
    rewards, calls = {str(episode.id): episode.rewards for episode in data}, []

    def reward(episode):
        calls.append(episode.id)
        return rewards[episode.id].sum()

    found = OfflineStudy(data, budget=30).score(reward).predict()
    assert len(set(calls)) == len(calls) == found.paid.sum() == 30
    steps = np.array([rewards[name] for name in found.ids])
    unpaid, totals = ~found.paid, steps.sum(1)
    assert np.std((found.scores.mean - totals)[unpaid]) < 0.1 * totals.std()
    assert inside(found.scores, totals)[unpaid].mean() > 0.8
    assert np.std([estimate.mean for estimate in found.steps] - steps) < 0.25 * steps.std()
    assert np.mean(list(map(inside, found.steps, steps))) > 0.75
    np.testing.assert_allclose([estimate.mean.sum() for estimate in found.steps], found.scores.mean)


@pytest.mark.filterwarnings("ignore:.*is set to None")
def test_a_data_sets_discrete_spaces_are_categories(tmp_path):
    study = OfflineStudy(record("FrozenLake-v1", 10, tmp_path), 4)
    assert len(study._steps[0][0]) == 16 + 4 + 16
    assert study.episodes[0].terminated and len(study.ask()) == 4


def score(episode):
    return (episode.observations[1:, 0] - 1e6).sum()


@pytest.mark.brief_fits
def test_a_study_goes_on_from_its_ledger_as_if_unbroken_and_refuses_other_data(tmp_path):
    expected = OfflineStudy(logged(), 10).score(score).predict(steps=False)
    while episodes := (study := OfflineStudy(logged(), 10, out=tmp_path / "paid.sqlite")).ask():
        for episode in episodes:
            study.tell(episode.id, score(episode))
    np.testing.assert_array_equal(study.predict(steps=False).scores, expected.scores)
    np.testing.assert_allclose(expected.scores.mean, list(map(score, study.episodes)), atol=0.5)
    with pytest.raises(UserError, match="belongs to other data"):
        OfflineStudy(logged(seed=1), 10, out=tmp_path / "paid.sqlite")


def test_it_pays_for_the_unlike_episodes_among_many_copies():
    data = [logged(1)[0]] * 60 + [(1e6 + s * np.eye(9, 2), np.full(8, s)) for s in (-3, 3)]
    assert {"60", "61"} <= {episode.id for episode in OfflineStudy(data, 4).ask()}


def test_components_failures_and_dict_observations():
    data = [
        {"observations": {"x": o}, "actions": a, "id": f"e{i}"} for i, (o, a) in enumerate(logged())
    ]
    study = OfflineStudy(data, 12, combine={"push": 2, "length": -1})
    first, *others = study.ask(12)
    with pytest.warns(UserWarning, match="recorded as failed"):
        study.tell(first.id, None)
    for index, episode in enumerate(others):
        study.tell(episode.id, {"push": episode.actions, "length": len(episode) if index else None})
    found = study.predict()
    assert study.ask() == [] and found.paid.sum() == 11
    truth = np.hstack([2 * episode.actions - 1 for episode in study.episodes])
    assert np.abs(np.hstack([steps.mean for steps in found.steps]) - truth).mean() < 0.15


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ([], "at least one"),
        ("test/random-v0", "minari.load_dataset"),
        ([np.zeros((3, 2))], "must be a pair"),
        ([(np.zeros((3, 2)), np.zeros(3))], "3 actions need 4 observations"),
        ([*logged(1), (np.zeros((3, 5)), np.zeros(2))], "episode 1: observation has shape"),
        ([(np.zeros((3, 2)), [0, np.nan])], "episode 0: an action"),
        ([(np.zeros((1, 2)), [])], "actions have shape"),
        ([(np.full((2, 2), np.inf), [0])], "NaN or infinity"),
        ([{"observations": np.zeros(2), "actions": [0], "id": 1}] * 2, "same id"),
    ],
)
def test_bad_data_is_named(data, message):
    with pytest.raises(UserError, match=message):
        OfflineStudy(data, 1)
