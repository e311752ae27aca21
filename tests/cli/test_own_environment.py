"""A first environment as people write it, and as they get it wrong."""

import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

from gp_rl import OnlineREPS, Trainer, UserError

TASK = """
import gymnasium as gym
import numpy as np

class Pendulum(gym.Env):
    observation_space = action_space = gym.spaces.Box(-1, 1, (1,), np.float64)

    def __init__(self, render_mode=None):
        self.render_mode = render_mode

    def reset(self, *, seed=None, options=None):
        return np.zeros(1), {}

    def step(self, action):
        return np.array(action), 1.0, False, False, {}

    def render(self):
        return np.zeros((4, 4, 3), np.uint8)

class Limited(Pendulum):
    pass

gym.register("Limited-v0", Limited, max_episode_steps=3)

def launch():
    raise SystemExit("a name in a run folder is no licence to call any function")
"""


@pytest.fixture(autouse=True)
def own_module(cli):
    Path("my_task.py").write_text(TASK)
    yield
    sys.modules.pop("my_task", None)
    gym.registry.pop("Limited-v0", None)


@pytest.mark.parametrize(
    "command", ["train {} --episodes 4 --iterations 1", "reps {} --rollouts 2"]
)
@pytest.mark.parametrize(("name", "steps"), [("Pendulum", 5), ("Limited", 3)])
def test_a_class_is_named_without_registration_but_the_users_own_id_wins(cli, command, name, steps):
    cli(command.format(f"my_task:{name}") + " --horizon 5 --out run")
    cli("resume run --more 1")
    assert cli("eval run").out.startswith(f"return {steps} ")


def test_a_named_class_is_filmed(cli):
    cli("train my_task:Pendulum --reward external --episodes 4 --paid 2 --horizon 5 --out run")
    cli("ask run --video")
    assert len(list(Path("run", "episodes").glob("*.gif"))) == 2


def test_a_named_function_is_not_called(cli):
    assert "`launch` doesn't exist" in cli("train my_task:launch", 2).err


class Sound(gym.Env):
    observation_space = action_space = gym.spaces.Box(-1, 1, (2,), np.float64)

    def reset(self, *, seed=None, options=None):
        return np.zeros(2), {}

    def step(self, action):
        return np.zeros(2), 0.0, False, False, {}


@pytest.mark.parametrize("learner", [Trainer, OnlineREPS])
@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"reset": lambda self, seed: np.zeros(2)}, r"reset must return \(observation, info\)"),
        ({"step": lambda self, action: (action, 0.0, False, {})}, "terminated, truncated, info"),
        ({"observation_space": None}, "Mine needs `observation_space`"),
        ({"action_space": (2,)}, "Mine needs `action_space`"),
    ],
)
def test_a_mistake_in_an_environment_is_named(learner, change, message):
    with pytest.raises(UserError, match=message):
        learner(type("Mine", (Sound,), change), horizon=3).learn(1)
