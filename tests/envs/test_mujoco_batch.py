import gymnasium as gym
import numpy as np
import pytest

from gp_rl.envs.making import make_simulator
from gp_rl.envs.mujoco_batch import MujocoBatch
from gp_rl.envs.rollout import roll_out
from gp_rl.envs.simulators import SeparateEnvs

pytestmark = pytest.mark.filterwarnings("ignore:.*is out of date")
TASKS = ["InvertedDoublePendulum", "Hopper", "HalfCheetah", "Walker2d", "Ant", "Swimmer"]


def random_roll_out(simulator, seeds, horizon=None):
    rng = np.random.default_rng(0)

    def act(observations):
        shape = len(observations), *simulator.action_space.shape
        actions = rng.normal(size=shape).clip(-1, 1).astype(np.float32)
        return actions, actions

    return roll_out(simulator, act, [str(seed) for seed in seeds], seeds, horizon)


@pytest.mark.parametrize("version", [4, 5])
@pytest.mark.parametrize("task", TASKS)
def test_it_matches_gymnasium_step_for_step(task, version):
    name = f"{task}-v{version}"
    simulator, env = make_simulator(name, 4), gym.make(name)
    assert isinstance(simulator, MujocoBatch)
    # More episodes than slots, so that used slots are reset and the last wave is partial.
    seeds = range(5 if task in ("HalfCheetah", "Ant", "Swimmer") else 42)
    episodes, rewards = random_roll_out(simulator, seeds)
    for seed in seeds:
        episode = episodes[seed]
        start = env.reset(seed=seed)[0]
        seen, paid, terminated, truncated, _ = zip(*map(env.step, episode.actions), strict=True)
        np.testing.assert_array_equal(episode.observations, [start, *seen])
        np.testing.assert_allclose(rewards[seed], paid, rtol=1e-12, atol=1e-12)
        assert np.flatnonzero(np.logical_or(terminated, truncated)).tolist() == [len(episode) - 1]
        assert episode.terminated == terminated[-1]


@pytest.mark.parametrize("version", [4, 5])
def test_the_pendulums_constraint_forces_match_at_the_end_of_the_rail(version):
    name = f"InvertedDoublePendulum-v{version}"
    simulator, env = make_simulator(name, 3), gym.make(name)
    simulator.reset([0, 1, 2])
    env.reset(seed=1)
    simulator.positions[1, 0] = env.unwrapped.data.qpos[0] = 0.995
    push = np.ones((3, 1), np.float32)
    expected = env.step(push[0])[0]
    assert expected[8] != 0
    np.testing.assert_array_equal(simulator.step(np.arange(3), push).observations[1], expected)


@pytest.mark.parametrize("name", ["Hopper-v4", "Hopper-v5", "Walker2d-v4", "Walker2d-v5"])
def test_ends_match_in_states_that_random_actions_never_reach(name):
    rng, count = np.random.default_rng(0), 400
    simulator, env = make_simulator(name, count), gym.make(name)
    simulator.reset(range(count))
    simulator.positions[:, 1] = rng.uniform(0.5, 2.3, count)
    simulator.positions[:, 2] = rng.normal(size=count) * rng.choice([0.1, 1], count)
    simulator.velocities[:, 0] = rng.normal(scale=50, size=count)
    actions, expected = np.zeros((count, *env.action_space.shape), np.float32), []
    for slot in range(count):
        env.reset(seed=slot)
        env.unwrapped.data.qpos[:] = simulator.positions[slot]
        env.unwrapped.data.qvel[:] = simulator.velocities[slot]
        expected.append(env.step(actions[slot])[:3])
    results = simulator.step(np.arange(count), actions)
    assert 0.2 < results.terminated.mean() < 0.8
    for ours, theirs in zip(results, zip(*expected, strict=True), strict=False):
        np.testing.assert_allclose(ours, theirs, rtol=1e-12)


def test_only_live_episodes_are_stepped():
    simulator = make_simulator("Hopper-v5", 8)
    episodes, _ = random_roll_out(simulator, range(8))
    assert len(set(episodes.lengths)) > 1
    np.testing.assert_allclose(simulator.batch.time, episodes.lengths * simulator.env.dt)


def test_customised_tasks_take_the_general_path(monkeypatch):
    spec = gym.envs.registration.EnvSpec(
        "Heavy-v0", gym.spec("Hopper-v5").entry_point, kwargs={"ctrl_cost_weight": 1.0}
    )
    monkeypatch.setitem(gym.registry, spec.id, spec)
    for source in ("Heavy-v0", lambda: gym.wrappers.ClipAction(gym.make("Hopper-v5"))):
        assert isinstance(make_simulator(source, 2), SeparateEnvs)


@pytest.mark.parametrize("version", [4, 5])
def test_the_ant_ends_and_earns_as_gymnasiums_when_it_is_too_high(version):
    name = f"Ant-v{version}"
    simulator, env = make_simulator(name, 1), gym.make(name)
    simulator.reset([0])
    env.reset(seed=0)
    simulator.positions[0, 2] = env.unwrapped.data.qpos[2] = 1.2
    push = np.full((1, 8), 0.3, np.float32)
    found, expected = simulator.step(np.arange(1), push), env.step(push[0])
    assert found.terminated[0] and expected[2]
    assert found.rewards[0] == pytest.approx(expected[1], rel=1e-12)
