import math

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from PIL import ImageColor
from scipy.integrate import solve_ivp

from experiments.reps_bounds import BOUNDS, best_reward, random_reward
from gp_rl import Trainer, UserError
from gp_rl.envs import TASK_IDS
from gp_rl.envs.control import BODY, MountainCar, PixelSwingUp, SwingUp, Toy


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", TASK_IDS)
def test_a_task_passes_gymnasiums_checker_and_lasts_40_steps_inside_its_space(name):
    env = gym.make(f"gp_rl.envs:gp_rl/{name}-v0")
    check_env(env.unwrapped)
    env.reset(seed=0)
    steps = [env.step(np.ones(1, np.float32)) for _ in range(40)]
    assert all(env.observation_space.contains(step[0]) for step in steps)
    assert [step[2:4] for step in steps] == [(False, False)] * 39 + [(False, True)]


@pytest.mark.parametrize(
    ("name", "task"), [("toy", Toy()), ("mountain-car", MountainCar()), ("swing-up", SwingUp())]
)
def test_chance_and_dynamic_programming_earn_the_two_ends_of_the_score(name, task):
    found = random_reward(task), best_reward(task)
    assert found == pytest.approx(BOUNDS[name], abs=0.01 * np.ptp(BOUNDS[name]))


def test_the_toy_pays_for_the_state_before_the_step_and_returns_to_zero():
    env = Toy()
    env.reset(seed=0)
    steps = [env.step(np.array([7.0])) for _ in range(3)] + [env.step([0.5]), env.step([1])]
    np.testing.assert_allclose([step[0][0] for step in steps], [1, 2, 3, 3.5, 0], atol=0.01)
    np.testing.assert_allclose([s[1] for s in steps], np.exp([-3, -2, -1, 0, -0.5]), atol=0.01)


def test_a_wall_stops_the_car():
    position, speed = MountainCar().move((0.69, 0.07), 1.0, (0.0, 0.0))
    assert position == 0.7
    assert abs(speed) < 0.003


@pytest.mark.parametrize(("mass", "torque"), [(1, 20), (2, -20)])
def test_the_pendulum_follows_its_differential_equation(mass, torque):
    def slope(_, state):
        return state[1], 9.81 * math.sin(state[0]) + (0.5 * torque - 0.05 * state[1]) / mass

    exact = solve_ivp(slope, (0, 0.05), (1.0, 2.0), rtol=1e-9).y[:, -1]
    np.testing.assert_allclose(SwingUp(mass, torque).move((1.0, 2.0), 0.5, [0]), exact, atol=0.01)


def test_the_images_show_the_tip_and_where_it_is_heading():
    env = PixelSwingUp()
    frame, change = env.reset(seed=0)[0]
    assert frame.sum(1).argmax() == 17  # hanging: y = −1 is near the bottom row
    assert not change.any()
    env.state = (0.0, 5.0)
    frame, change = env.step([0])[0]
    assert frame.sum(1).argmax() == 2
    assert change[:, 10:].sum() > 1 > -1 > change[:, :10].sum()


@pytest.mark.parametrize(
    ("task", "state", "moved", "way"),
    [
        (Toy, (-2.0,), (3.0,), (1, 0)),
        (MountainCar, (-0.5, 0.0), (0.6, 0.0), (1, -1)),
        (SwingUp, (math.pi, 0.0), (0.0, 0.0), (0, -1)),
        (PixelSwingUp, (0.0, 0.0), (math.pi / 2, 0.0), (1, 1)),
    ],
)
def test_a_picture_shows_where_the_body_is(task, state, moved, way):
    def place(env, state):
        env.state = state
        rows, columns = (env.render() == ImageColor.getrgb(BODY)).all(-1).nonzero()
        return np.array([columns.mean(), rows.mean()])

    env = task(render_mode="rgb_array")
    shift = place(env, moved) - place(env, state)
    assert tuple(np.sign(shift) * (abs(shift) > 50)) == way
    assert task().render() is None


@pytest.mark.parametrize("action", [[np.nan], [0.0, 1.0]])
def test_a_bad_action_is_refused(action):
    with pytest.raises(UserError, match="one finite number"):
        Toy().step(action)


def test_the_trainer_takes_a_tasks_name():
    assert Trainer("toy", method="full", episodes=2).learn(1).metrics[0]["env_steps"] == 80
