"""Tuple, MultiDiscrete and MultiBinary observations, alone and nested."""

from functools import partial

import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from gymnasium.vector.utils import batch_space, iterate

from gp_rl import OfflineStudy, OnlineREPS, Trainer, UserError
from gp_rl.envs.spaces import ObservationEncoder
from gp_rl.envs.stored_spaces import Spaces
from gp_rl.episodes import Episode, map_observations
from gp_rl.rewards.episode_files import from_bytes, to_bytes
from tests.runs.test_export import assert_exported
from tests.toys import AnySpaces, parameters, small_trainer

BOX = spaces.Box(-1, 1, (2,))
GRID = spaces.MultiDiscrete([[2, 3], [4, 1]], start=[[0, 5], [-2, 1]])
PAIR = spaces.Tuple([spaces.Discrete(3, start=1), BOX])
NESTED = spaces.Tuple([spaces.Dict({"@0": PAIR, "0": GRID}), spaces.MultiBinary([2, 2])])
SPACES = [GRID, spaces.MultiDiscrete([200, 100], np.uint8), spaces.MultiBinary(3), PAIR, NESTED]


def samples(space, count):
    batch = batch_space(space, count)
    batch.seed(0)
    return (drawn := batch.sample()), list(iterate(batch, drawn))


def types(observations):
    return map_observations(type, observations)


@pytest.mark.parametrize("space", SPACES)
def test_rows_are_gymnasiums(space):
    encoder, (batch, singles) = ObservationEncoder(space), samples(space, 20)
    expected = [spaces.flatten(space, one) for one in singles]
    np.testing.assert_array_equal(encoder(batch), expected)
    np.testing.assert_array_equal(list(map(encoder.one, singles)), expected)


@pytest.mark.parametrize("space", SPACES)
def test_spaces_and_episodes_are_stored_whole(space):
    assert Spaces.from_json(Spaces(space, BOX).to_json()).observation == space
    observations = samples(space, 3)[0]
    found = from_bytes("e", to_bytes(Episode("e", observations, np.zeros(2), True))).observations
    np.testing.assert_equal(found, observations)
    assert types(found) == types(observations)


@pytest.mark.parametrize("other", [PAIR[:1], PAIR[::-1], (PAIR[0], spaces.Box(-2, 1, (2,)))])
def test_another_tuple_is_told_apart(other):
    assert Spaces(PAIR, BOX).change_to(Spaces(spaces.Tuple(other), BOX))
    assert not Spaces(NESTED, BOX).change_to(Spaces(NESTED, BOX))


@pytest.mark.parametrize("mode", [None, *AutoresetMode])
def test_a_nested_space_trains_predicts_and_exports(mode, tmp_path):
    env = single = partial(AnySpaces, NESTED, BOX)
    if mode:
        env = partial(SyncVectorEnv, [single] * 5, autoreset_mode=mode)
    trainer = small_trainer(env, method="full").learn(1)
    observations = trainer.last_episodes[0].observations
    assert batch_space(NESTED, 4).contains(observations)
    batch, singles = samples(NESTED, 2)
    actions = [trainer.predict(one)[0] for one in singles]
    np.testing.assert_allclose(trainer.predict(batch)[0], actions, atol=1e-6)
    if not mode:
        assert_exported(trainer, NESTED, tmp_path / "policy.pt2")


def test_blackjack_goes_on_from_its_open_requests(tmp_path):
    def answer(trainer):
        for episode in trainer.ask():
            assert type(episode.observations) is tuple
            trainer.tell(episode.id, -abs(episode.observations[0][-1] - 20.0))
        return trainer

    settings = {"reward": "external", "planned_iterations": 2, "budget": 8}
    whole = answer(answer(answer(small_trainer("Blackjack-v1", **settings))))
    small_trainer("Blackjack-v1", out=tmp_path, **settings).ask()
    for _ in range(3):
        broken = answer(Trainer.load(tmp_path, device="cpu"))
    assert parameters(broken).equal(parameters(whole))
    assert broken.predict((14, 10, 0))[0] in (0, 1)


@pytest.mark.parametrize(
    ("space", "observation", "message"),
    [
        (PAIR, (1,), "a tuple of 2 parts"),
        (PAIR, [(1, [0, 0]), (2, [0, 0])], "a batch a tuple"),
        (PAIR, (0, [0, 0]), r"observation\[0\] lies outside"),
        (GRID, [[0, 5], [2, 1]], "outside its space"),
        (spaces.MultiBinary(2), [0, 2], "outside its space"),
    ],
)
def test_bad_observations_are_named(space, observation, message):
    with pytest.raises(UserError, match=message):
        small_trainer(lambda: AnySpaces(space, BOX)).predict(observation)


def test_numbers_in_a_tuple_are_still_a_box():
    trainer = small_trainer()
    np.testing.assert_array_equal(trainer.predict((0.5, 1.0))[0], trainer.predict([0.5, 1.0])[0])
    for rows in (np.ones((4, 2)), [(1, 1)] * 4):
        study = OfflineStudy([(tuple(rows), np.zeros(3))], 1)
        assert study.episodes[0].observations.shape == (4, 2)


@pytest.mark.parametrize("space", [None, NESTED])
def test_an_offline_study_takes_them(space):
    observations = samples(NESTED, 60)[0]
    logged = [
        (map_observations(lambda x, i=i: x[i : i + 3], observations), np.zeros(2))
        for i in range(0, 60, 3)
    ]
    study = OfflineStudy(logged, 8, observation_space=space)
    found = study.score(lambda episode: float(episode.observations[1].sum())).predict()
    assert types(study.episodes[0].observations) == types(observations)
    assert np.corrcoef(found.scores.mean, [o[1].sum() for o, _ in logged])[0, 1] > 0.5


def test_reps_takes_them(tmp_path):
    env = partial(AnySpaces, NESTED, BOX, 20)
    agent = OnlineREPS(env, random_rollouts=2).learn(3)
    assert_exported(agent, NESTED, tmp_path / "policy.pt2")
