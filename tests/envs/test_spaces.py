import numpy as np
import pytest
from gymnasium import spaces

from gp_rl import UserError
from gp_rl.envs.spaces import ObservationEncoder, actions_of
from tests.toys import AnySpaces, parameters, small_trainer

pytestmark = pytest.mark.brief_fits

BOX = spaces.Box(-1, 1, (2,))
NESTED = spaces.Dict(z=BOX, a=spaces.Dict(mode=spaces.Discrete(3, start=-1)))
ACTIONS = [
    spaces.Box(np.array([0.1, -7.0]), np.array([0.3, -7.0]), dtype=np.float64),
    spaces.Box(-np.inf, np.inf, (2, 2)),
    spaces.Box(5, np.inf, (1,)),
    spaces.Box(np.finfo(np.float32).min, np.finfo(np.float32).max, (1,)),
    spaces.Box(0, 9, (2,), np.int32),
    spaces.Discrete(3, start=-1),
    spaces.Discrete(1),
    spaces.MultiDiscrete([[2, 3], [4, 1]], start=[[0, 5], [-2, 1]]),
    spaces.MultiBinary(3),
    spaces.MultiBinary([2, 2]),
]
OBSERVATIONS = [
    spaces.Box(-1, 1, (), np.float64),
    spaces.Box(0, 255, (4, 4, 3), np.uint8),
    spaces.Discrete(4, start=2),
    NESTED,
]


@pytest.mark.parametrize(
    ("observation_space", "action_space"),
    [*((BOX, space) for space in ACTIONS), *((space, BOX) for space in OBSERVATIONS)],
    ids=str,
)
def test_every_supported_space_trains_and_predicts(observation_space, action_space):
    seen = []

    def reward(episode):
        seen.append(episode)
        return episode.actions.reshape(len(episode), -1).sum(1)

    trainer = small_trainer(lambda: AnySpaces(observation_space, action_space), reward=reward)
    assert parameters(trainer.learn(2)).isfinite().all()
    assert seen[0].actions.shape == (3, *action_space.shape)
    for deterministic in (True, False):
        action, state = trainer.predict(observation_space.sample(), deterministic=deterministic)
        assert action_space.contains(action)
        assert state is None
    assert trainer.predict(seen[0].observations)[0].shape == (4, *action_space.shape)


def test_features_are_gymnasiums_and_ignore_the_order_of_keys():
    observation = {"z": np.array([[0.5, -1]]), "a": {"mode": np.array([1])}}
    expected = [[0, 0, 1, 0.5, -1]]
    for space in (NESTED, spaces.Dict(list(reversed(NESTED.spaces.items())))):
        assert ObservationEncoder(space)(observation).tolist() == expected


def test_the_policys_unit_interval_spans_the_bounds():
    actions = actions_of(spaces.Box(2, 6, (1,)))
    decoded = actions.decode(np.array([[-3.0], [-1], [0], [0.5], [1]]))
    assert decoded[:, 0].tolist() == [2, 2, 4, 5, 6]
    assert actions.features(decoded)[:, 0].tolist() == [-1, -1, 0, 0.5, 1]


@pytest.mark.parametrize(
    ("observation_space", "action_space", "message"),
    [
        (spaces.Text(3), BOX, "Text observations"),
        (spaces.Dict(a=spaces.Sequence(BOX)), BOX, "Sequence observations"),
        (BOX, spaces.Tuple([BOX]), "Tuple actions"),
        (BOX, spaces.Dict(a=BOX), "Dict actions"),
    ],
)
def test_other_spaces_are_refused_at_once(observation_space, action_space, message):
    with pytest.raises(UserError, match=message):
        small_trainer(lambda: AnySpaces(observation_space, action_space))


@pytest.mark.parametrize(
    ("observation", "message"),
    [
        ({"z": [0, 0]}, "lacks the key 'a'"),
        ({"z": [0, 0, 0], "a": {"mode": 0}}, r"\['z'\] has shape \(3,\)"),
        ({"z": [0, np.nan], "a": {"mode": 0}}, "NaN"),
        ({"z": [0, 0], "a": {"mode": -2}}, "outside its space"),
    ],
)
def test_bad_observations_are_named(observation, message):
    with pytest.raises(UserError, match=message):
        small_trainer(lambda: AnySpaces(NESTED, BOX)).predict(observation)
