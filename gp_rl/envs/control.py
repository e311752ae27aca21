"""The four tasks of Chen, Poupart and Geng 2016, section 4. docs/reps.md says where they differ."""

import math
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box
from PIL import Image, ImageDraw

from gp_rl.errors import UserError

SUBSTEPS = 5
PAPER, GROUND, INK, BODY, FLAG = "#f7f5f0", "#dcd8cc", "#3b4048", "#2563c9", "#d9822b"


class Canvas:
    """A picture of 4 : 3, with y upwards. It is drawn large and then shrunk, for smooth edges."""

    WIDTH, HEIGHT, SHRINK = 960, 720, 2

    def __init__(self, centre: tuple[float, float], width: float) -> None:
        self._image = Image.new("RGB", (self.WIDTH, self.HEIGHT), PAPER)
        self._pen, self._centre = ImageDraw.Draw(self._image), centre
        self._scale = self.WIDTH / width

    def _pixels(self, *points: Any) -> list[float]:
        offsets = (np.array(points) - self._centre) * (self._scale, -self._scale)
        return np.add(offsets, (self.WIDTH / 2, self.HEIGHT / 2)).ravel().tolist()

    def line(self, start: Any, end: Any, colour: str, pixels: int) -> None:
        self._pen.line(self._pixels(start, end), colour, pixels)

    def area(self, corners: Any, colour: str) -> None:
        self._pen.polygon(self._pixels(*corners), colour)

    def disc(self, centre: Any, radius: float, colour: str) -> None:
        corners = np.add(centre, (-radius, radius)), np.add(centre, (radius, -radius))
        self._pen.ellipse(self._pixels(*corners), colour)

    def flag(self, x: float, y: float, height: float) -> None:
        self.area(np.add((x, y), height * np.array([(0, 1), (0.4, 0.85), (0, 0.7)])), FLAG)
        self.line((x, y), (x, y + height), INK, 6)

    def frame(self) -> np.ndarray:
        return np.array(self._image.reduce(self.SHRINK))


class ControlTask(gym.Env[np.ndarray, np.ndarray]):
    """A fixed start, one action in [−1, 1], and a reward on the state before the step.

    `reward` and `move` also take arrays of states, for dynamic programming.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012 (as in Gymnasium)
    start: tuple[float, ...]
    noise: tuple[float, ...]  # the deviation of each disturbance that `move` takes

    def __init__(self, low: Any, high: Any, render_mode: str | None) -> None:
        self.render_mode = render_mode
        self.observation_space = Box(np.float32(low), np.float32(high))
        self.action_space = Box(-1.0, 1.0, (1,))
        self.state = self.previous = self.start

    def reward(self, state: Any, action: Any) -> Any:
        raise NotImplementedError

    def move(self, state: Any, action: Any, noise: Any) -> Any:
        raise NotImplementedError

    def picture(self) -> Canvas:
        raise NotImplementedError

    def render(self) -> Any:
        return self.picture().frame() if self.render_mode == "rgb_array" else None

    def observe(self) -> np.ndarray:
        return np.array(self.state, np.float32)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self.state = self.previous = self.start
        return self.observe(), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        if np.size(action) != 1 or not math.isfinite(push := np.asarray(action).item()):
            raise UserError(f"the action must be one finite number, not {action!r}")
        push = min(max(push, -1.0), 1.0)
        noise = self.noise * self.np_random.standard_normal(len(self.noise))
        self.previous, self.state = self.state, self.move(self.state, push, noise)
        return self.observe(), float(self.reward(self.previous, push)), False, False, {}


def _clip(value: Any, low: float, high: float) -> Any:
    return np.minimum(np.maximum(value, low), high)  # on one number, thrice as fast as np.clip


class Toy(ControlTask):
    """Walk to 3 and stay. Leaving [−4, 4] leads back to 0."""

    start, noise = (0.0,), (0.001,)

    def __init__(self, render_mode: str | None = None) -> None:
        super().__init__([-4], [4], render_mode)

    def reward(self, state: Any, action: Any) -> Any:
        return np.exp(-abs(state[0] - 3))

    def move(self, state: Any, action: Any, noise: Any) -> Any:
        position = state[0] + action + noise[0]
        return (position * (abs(position) <= 4),)

    def picture(self) -> Canvas:
        canvas = Canvas((0, 1), 9)
        canvas.area([(-4, 0), (4, 0), (4, -3), (-4, -3)], GROUND)
        for mark in range(-4, 5):
            canvas.line((mark, 0), (mark, -0.2 if mark else -0.5), INK, 4)
        canvas.flag(3, 0, 1.8)
        canvas.disc((self.state[0], 0.35), 0.35, BODY)
        return canvas


class MountainCar(ControlTask):
    """Rock a weak car out of a valley, and hold it near 0.6."""

    start, noise = (-0.5, 0.0), (0.02, 0.002)
    LEFT, RIGHT, TOP_SPEED = -1.2, 0.7, 0.07

    def __init__(self, render_mode: str | None = None) -> None:
        super().__init__([self.LEFT, -self.TOP_SPEED], [self.RIGHT, self.TOP_SPEED], render_mode)

    def reward(self, state: Any, action: Any) -> Any:
        return np.exp(-8 * (state[0] - 0.6) ** 2)

    def move(self, state: Any, action: Any, noise: Any) -> Any:
        position, speed = state
        for _ in range(SUBSTEPS):
            push = 0.001 * action - 0.0025 * np.cos(3 * position)
            position, speed = self._confine(position + speed, speed + push)
        return self._confine(position + noise[0], speed + noise[1])

    def _confine(self, position: Any, speed: Any) -> Any:
        inside = _clip(position, self.LEFT, self.RIGHT)
        free = (position - inside) * speed <= 0  # a wall stops only motion into it
        return inside, _clip(speed, -self.TOP_SPEED, self.TOP_SPEED) * free

    def picture(self) -> Canvas:
        def road(x: Any) -> np.ndarray:
            return np.stack([x, 0.35 * np.sin(3 * x)], axis=-1)

        canvas, position = Canvas((-0.25, 0.1), 2.2), self.state[0]
        hills = road(np.linspace(self.LEFT - 0.08, self.RIGHT + 0.08, 80))
        canvas.area([*hills, (hills[-1, 0], -1), (hills[0, 0], -1)], GROUND)
        canvas.flag(0.6, road(0.6)[1], 0.3)
        tilt = math.atan(1.05 * math.cos(3 * position))
        axes = np.array([[math.cos(tilt), math.sin(tilt)], [-math.sin(tilt), math.cos(tilt)]])
        outline = [(-10, 3), (10, 3), (10, 8), (5, 9), (3, 14), (-6, 14), (-10, 8)]
        canvas.area(road(position) + np.divide(outline, 100) @ axes, BODY)
        for wheel in (-0.055, 0.03), (0.055, 0.03):
            canvas.disc(road(position) + np.array(wheel) @ axes, 0.03, INK)
        return canvas


class SwingUp(ControlTask):
    """Raise a pendulum and balance it. `mass` and `torque` may be changed in mid-run."""

    metadata = {**ControlTask.metadata, "render_fps": 20, "random_rollouts": 18}  # noqa: RUF012
    start, noise = (math.pi, 0.0), (1.0,)
    GRAVITY, FRICTION, TOP_SPEED, SECONDS = 9.81, 0.05, 16.0, 0.05

    def __init__(
        self, mass: float = 1.0, torque: float = 20.0, render_mode: str | None = None
    ) -> None:
        super().__init__([-1, -1, -self.TOP_SPEED / 4], [1, 1, self.TOP_SPEED / 4], render_mode)
        self.mass, self.torque = mass, torque

    def reward(self, state: Any, action: Any) -> Any:
        angle, speed = state
        return -10 * angle**2 - 0.1 * speed**2 - 1e-3 * (self.torque * action) ** 2

    def move(self, state: Any, action: Any, noise: Any) -> Any:
        (angle, speed), torque = state, self.torque * action + noise[0]
        tick = self.SECONDS / SUBSTEPS
        for _ in range(SUBSTEPS):
            push = self.GRAVITY * np.sin(angle) + (torque - self.FRICTION * speed) / self.mass
            speed = _clip(speed + tick * push, -self.TOP_SPEED, self.TOP_SPEED)
            angle = angle + tick * speed
        return (angle + math.pi / 2) % math.tau - math.pi / 2, speed

    def observe(self) -> np.ndarray:
        angle, speed = self.state
        return np.array([math.cos(angle), math.sin(angle), speed / 4], np.float32)

    def picture(self) -> Canvas:
        canvas, tip = Canvas((0, 0), 3.4), (math.sin(self.state[0]), math.cos(self.state[0]))
        canvas.disc((0, 1), 0.2, GROUND)
        canvas.line((0, 0), tip, INK, 14)
        canvas.disc((0, 0), 0.06, INK)
        canvas.disc(tip, 0.14, BODY)
        return canvas


class PixelSwingUp(SwingUp):
    """The pendulum as two 20 × 20 images: a blob at its tip, and the blob's last change."""

    metadata = {**SwingUp.metadata, "images": True}  # noqa: RUF012
    PIXELS, BLUR, PEAK, CHANGE_GAIN = np.linspace(-1.3, 1.3, 20), 0.4, 1 / 5.2, 3

    def __init__(
        self, mass: float = 1.0, torque: float = 20.0, render_mode: str | None = None
    ) -> None:
        super().__init__(mass, torque, render_mode)
        self.observation_space = Box(-1.0, 1.0, (2, len(self.PIXELS), len(self.PIXELS)))

    def _frame(self, angle: float) -> np.ndarray:
        offsets = np.array([math.cos(angle) + self.PIXELS, math.sin(angle) - self.PIXELS])
        return self.PEAK * np.outer(*np.exp(-0.5 * (offsets / self.BLUR) ** 2))

    def observe(self) -> np.ndarray:
        now, before = self._frame(self.state[0]), self._frame(self.previous[0])
        return np.array([now, self.CHANGE_GAIN * (now - before)], np.float32)
