"""Small environments and kernels whose right answers are known."""

import gpytorch
import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces

import gp_rl


class Counting(gym.Env):
    """Observes its step count and earns it too. Ends after `length` steps."""

    observation_space = spaces.Box(0, np.inf, (1,), np.float64)
    action_space = spaces.Discrete(2)

    def __init__(self, length, terminates=True):
        self.length, self.terminates = length, terminates

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.buffer = np.zeros(1)
        return self.buffer, {}

    def step(self, action):
        assert self.buffer[0] < self.length, "stepped after the end"
        self.buffer += 1  # in place, as some real environments do
        ended = bool(self.buffer[0] == self.length)
        terminated = ended and self.terminates
        return self.buffer, self.buffer[0], terminated, ended and not terminated, {}


class Homing(gym.Env):
    """Steer a point to the origin. Episodes have ragged lengths and end in both ways."""

    observation_space = spaces.Box(-np.inf, np.inf, (2,), np.float64)
    action_space = spaces.Box(-1, 1, (2,), np.float64)

    def __init__(self, offset=0.0, reward_scale=1.0):
        self.offset, self.reward_scale = offset, reward_scale

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position = self.np_random.uniform(-1, 1, 2)
        self.left, self.terminates = self.np_random.integers(6, 13), self.np_random.random() < 0.5
        return self.position + self.offset, {}

    def step(self, action):
        self.position = self.position + 0.3 * action
        self.left -= 1
        terminated = bool(self.left == 0 and self.terminates)
        truncated = bool(self.left == 0 and not self.terminates)
        reward = -self.reward_scale * np.square(self.position).sum()
        return self.position + self.offset, reward, terminated, truncated, {}


def homing_reward(episode):
    return -np.square(episode.observations[1:]).sum(1)


class Slider(gym.Env):
    """That of the manual. Its own reward is 0, and it never ends."""

    observation_space = spaces.Box(-np.inf, np.inf, (1,), np.float64)
    action_space = spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position = self.np_random.normal(size=1)
        return self.position, {}

    def step(self, action):
        self.position = self.position + 0.3 * action
        return self.position, 0.0, False, False, {}


class Counted:
    """A scorer that keeps the id of each call. Its `function` can be mended."""

    def __init__(self, function):
        self.function, self.calls = function, []

    def __call__(self, episode):
        self.calls.append(episode.id)
        return self.function(episode)


def position(episode):
    return episode.observations[-1, 0]


def slider_trainer(reward, **settings):
    return small_trainer(Slider, reward=reward, horizon=10, **settings)


class AnySpaces(gym.Env):
    """Random observations. Insists on valid actions, and rewards large ones."""

    def __init__(self, observation_space, action_space, length=3):
        self.observation_space, self.action_space = observation_space, action_space
        self.length = length

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(seed)
        self.steps = 0
        return self.observation_space.sample(), {}

    def step(self, action):
        assert self.action_space.contains(action), action
        self.steps += 1
        reward = float(np.sum(action))
        return self.observation_space.sample(), reward, self.steps == self.length, False, {}


class Cauchy(gpytorch.kernels.Kernel):
    """A user's kernel that ignores `diag`, and counts the pairs that it is asked for."""

    has_lengthscale = True
    pairs = 0
    largest = 0

    def forward(self, x1, x2, diag=False, **params):
        self.pairs += len(x1) * len(x2)
        self.largest = max(self.largest, len(x1) * len(x2))
        return 1 / (1 + ((x1[:, None] - x2[None]) / self.lengthscale).square().sum(-1))


def small_trainer(env=Homing, **settings):
    quick = {"episodes": 12, "policy_epochs": 2, "critic_epochs": 2, "device": "cpu"}
    if settings.get("method") != "full":
        quick["paid"] = 4
    return gp_rl.Trainer(env, **{**quick, **settings})


def strand_trainer(reward="external", length=6, forbidden=(), **settings):
    options = {"alphabet": "ACGU", "length": length, "forbidden": forbidden}
    return small_trainer("sequence", reward=reward, env_options=options, **settings)


def count_of_g(episode):
    return episode.text.count("G")


def plain_gp(trainer):
    return trainer.estimator.reward_model.chain.components[""].gp


def parameters(trainer):
    modules = [trainer.policy, trainer.agent.critic]
    return torch.cat([t.flatten().double() for m in modules for t in m.state_dict().values()])


class Cliff(gym.Env):
    """Walk along a line. Each step earns its position, but past the edge it costs dearly.

    A random walk stays far from the edge, so early scores show a perfect straight line.
    """

    observation_space = spaces.Box(-np.inf, np.inf, (1,), np.float64)
    action_space = spaces.Box(-1, 1, (1,), np.float64)
    EDGE = 3.0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position, self.left = self.np_random.uniform(-0.1, 0.1, 1), 20
        return self.position, {}

    def step(self, action):
        self.position, self.left = self.position + 0.25 * action, self.left - 1
        reward = self.position[0] if self.position[0] < self.EDGE else -10.0
        return self.position, reward, False, self.left == 0, {}


def logged(count=30, seed=0):
    """Episodes for an `OfflineStudy`, far from the origin."""
    rng = np.random.default_rng(seed)
    lengths = rng.integers(1, 9, count)
    return [(1e6 + rng.normal(size=(t + 1, 2)), rng.normal(size=t)) for t in lengths]
