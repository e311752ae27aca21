from functools import partial
from itertools import cycle

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode, SyncVectorEnv

from gp_rl import UserError
from gp_rl.envs.making import make_simulator
from gp_rl.envs.rollout import STEP_CAP, roll_out
from tests.toys import Counting


def run(source, count, horizon=None, width=None):
    def act(observations):
        rows = len(observations["count"] if isinstance(observations, dict) else observations)
        return np.ones((rows, 1)), np.ones(rows, dtype=int)

    ids = [f"e{index}" for index in range(count)]
    return roll_out(make_simulator(source, width or count), act, ids, range(count), horizon)


def assert_counted(result, lengths, terminated):
    episodes, rewards = result
    assert episodes.terminated.tolist() == terminated
    for episode, earned, length in zip(episodes, rewards, lengths, strict=True):
        assert episode.actions.shape == (length,)
        assert episode.observations[:, 0].tolist() == list(range(length + 1))
        assert earned.tolist() == list(range(1, length + 1))


@pytest.mark.parametrize("mode", AutoresetMode)
def test_vector_envs_under_each_autoreset_mode(mode):
    makers = [partial(Counting, 3), partial(Counting, 5, terminates=False)]
    result = run(lambda: SyncVectorEnv(makers, copy=False, autoreset_mode=mode), 5)
    assert_counted(result, [3, 5, 3, 5, 3], [True, False, True, False, True])


@pytest.mark.parametrize("mode", AutoresetMode)
def test_vector_envs_with_dict_observations(mode):
    def make(length):
        space = gym.spaces.Dict(count=Counting.observation_space)
        return gym.wrappers.TransformObservation(Counting(length), lambda o: {"count": o}, space)

    makers = [partial(make, 3), partial(make, 5)]
    episodes, _ = run(lambda: SyncVectorEnv(makers, autoreset_mode=mode), 2)
    assert episodes.observations["count"][:, 0].tolist() == [*range(4), *range(6)]


def test_separate_envs():
    envs = iter([Counting(3), Counting(5, terminates=False)])
    assert_counted(run(lambda: next(envs), 3, width=2), [3, 5, 3], [True, False, True])


@pytest.mark.parametrize("objects", [1, 2, 3])
def test_a_factory_that_hands_out_the_same_objects_again(objects):
    envs = cycle([Counting(3) for _ in range(objects)])
    assert_counted(run(lambda: next(envs), 5), [3] * 5, [True] * 5)


def test_a_natively_vectorised_env():
    episodes, rewards = run(lambda: gym.make_vec("CartPole-v1", 3), 7)
    for episode, earned in zip(episodes, rewards, strict=True):
        fallen = np.abs(episode.observations[:, 2]) > np.radians(12)
        assert np.flatnonzero(fallen).tolist() == [len(episode)] == [earned.sum()]


def test_the_horizon_truncates_but_keeps_an_end_on_its_last_step():
    envs = iter([Counting(3), Counting(4), Counting(5)])
    assert_counted(run(lambda: next(envs), 3, horizon=4), [3, 4, 4], [True, True, False])


def test_the_cap_applies_only_without_a_horizon():
    with pytest.raises(UserError, match=r"e0 passed 10,000 steps.*--horizon"):
        run(partial(Counting, STEP_CAP + 1), 1)
    assert run(partial(Counting, STEP_CAP), 1)[0].lengths == [STEP_CAP]
    assert run(partial(Counting, np.inf), 1, horizon=STEP_CAP + 1)[0].lengths == [STEP_CAP + 1]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("Hoper-v5", "Hoper"),
        ("no_such_module:Thing-v0", "no_such_module"),
        (Counting(3), "function that makes"),
        (lambda: 3, "gave int"),
        (Counting, "missing 1 required"),
    ],
)
def test_bad_sources_are_named(source, message):
    with pytest.raises(UserError, match=message):
        make_simulator(source, 2)
