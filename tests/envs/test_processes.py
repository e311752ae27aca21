import multiprocessing
import os
from contextlib import closing

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

import gp_rl
from gp_rl.envs.making import make_simulator
from gp_rl.envs.rollout import roll_out


def ragged(fault=None):
    """A function, and a class inside it, so that a process need not import this file or torch."""

    class Ragged(gym.Env):
        observation_space = spaces.Dict(at=spaces.Box(-99, 99, (2,)), left=spaces.Discrete(9))
        action_space = spaces.Discrete(3)

        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            self.at, self.left = self.np_random.normal(size=2), int(self.np_random.integers(1, 9))
            return self._seen()

        def _seen(self):
            mask = np.arange(3) != self.left % 3
            return {"at": self.at, "left": self.left}, {"action_mask": mask}

        def step(self, action):
            if fault and action == 2:
                fault()
            self.at, self.left = self.at + action * self.np_random.normal(size=2), self.left - 1
            seen, info = self._seen()
            return seen, self.at[0], self.left == 0, abs(self.at[1]) > 2, info

    return Ragged


def test_a_run_is_the_same_on_several_processes_and_leaves_none_behind():
    found, before = [], set(multiprocessing.active_children())
    for count in (1, 2):
        trainer = gp_rl.Trainer(ragged(), method="full", episodes=7, env_processes=count).learn(2)
        assert len(set(multiprocessing.active_children()) - before) == 2 * (count - 1)
        found.append([vars(trainer.last_episodes), trainer.metrics[-1]["true_return"]])
        trainer.close()
    np.testing.assert_equal(*found)
    assert set(multiprocessing.active_children()) <= before


@pytest.mark.parametrize(
    ("fault", "message"),
    [(lambda: 1 / 0, "step failed: ZeroDivisionError"), (lambda: os._exit(1), "process died")],
)
def test_a_fault_is_named_and_the_next_roll_out_is_whole(fault, message):
    def episodes(simulator, action):
        def act(seen, masks):
            return (np.full(len(masks), action),) * 2

        return vars(roll_out(simulator, act, list("abc"), [1, 2, 3], None)[0])

    with closing(make_simulator(ragged(fault), 3, processes=2)) as simulator:
        with pytest.raises(gp_rl.UserError, match=message):
            episodes(simulator, 2)
        np.testing.assert_equal(episodes(simulator, 1), episodes(make_simulator(ragged(), 3), 1))


def test_a_vector_env_is_refused():
    with pytest.raises(gp_rl.UserError, match="shares out its own work"):
        gp_rl.Trainer(lambda: gym.make_vec("CartPole-v1", 2), env_processes=2)
