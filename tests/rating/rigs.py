"""Small environments, runs that wait for answers, and a scripted rater's eyes."""

import os
import time
from contextlib import closing
from tempfile import NamedTemporaryFile

import gymnasium as gym
import imageio_ffmpeg
import numpy as np

from gp_rl.rewards.workers import Workers

LAMP, BLIND, WORDY = (f"{__name__}:{name}" for name in ("Lamp", "Blind", "Wordy"))
KEY = "the-key"
SMALL = {"episodes": 8, "horizon": 4, "paid": 3, "budget": 6, "planned_iterations": 2}
MARKUP = '<img src=x onerror="window.broken = 1"> & {{ 7 * 7 }}'
PATIENCE = 120  # seconds, after which a test is taken to hang


class Blind(gym.Env):
    observation_space = action_space = gym.spaces.Box(-1, 1, (1,), np.float64)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.level = self.np_random.uniform(-1, 1, 1)
        return self.level, {}

    def step(self, action):
        self.level = np.array(action, float)
        return self.level, 0.0, False, False, {}


class Wordy(Blind):
    def to_text(self, episode):
        return f"{MARKUP} in {len(episode)} steps"


class Lamp(Blind):
    """As bright as its observation, in a picture whose sides are odd."""

    metadata = {"render_fps": 5}  # noqa: RUF012

    def __init__(self, render_mode=None):
        self.render_mode = render_mode

    def render(self):
        return np.full((3, 241, 3), round(127 + 127 * self.level[0]), np.uint8)


class Crashing(Lamp):
    def render(self):
        os._exit(1)


class InThread(Workers):
    """Spares each test a new process, and lets it replace what the worker calls."""

    def _call(self, function, *arguments):
        return function(*arguments)


def until(condition):
    deadline = time.monotonic() + PATIENCE
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.03)
    return found


def frames_in(video):
    with NamedTemporaryFile(suffix=".mp4") as file:
        file.write(video)
        file.flush()
        with closing(imageio_ffmpeg.read_frames(file.name)) as reader:
            width, height = next(reader)["size"]
            return np.array([np.frombuffer(f, np.uint8).reshape(height, width, 3) for f in reader])


def levels_in(video):
    """A `Lamp`'s observations, as its video shows them."""
    return frames_in(video).mean((1, 2, 3)) / 127 - 1
