"""An episode as frames or as an animated GIF, drawn by running its actions again."""

import io
import math
import re
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
from PIL import Image

from gp_rl.envs.making import make_named
from gp_rl.envs.spaces import ObservationEncoder
from gp_rl.episodes import Episode, Pair, Subject, episodes_in
from gp_rl.errors import UserError, blame

MAX_RATE, MAX_FRAMES = 25, 500  # browsers slow faster GIFs down
NO_OPENGL = (
    "MuJoCo found no OpenGL to draw with. Without a screen, install EGL (on Debian or Ubuntu: "
    "apt install libegl1 libgl1-mesa-dri) and set MUJOCO_GL=egl"
)


class Reel(NamedTuple):
    frames: list[np.ndarray]
    seconds: float  # of each frame


def reels_of(env_id: str, subject: Subject, start_of: Callable[[str], int | None]) -> list[Reel]:
    """One for an episode, or two at one rate for a pair. `start_of` gives an episode's seed."""
    pair = subject if isinstance(subject, Pair) else Pair("", (subject, subject))
    longest, reels = max(map(len, pair)), []
    for shown, whole, offset in zip(episodes_in(subject), pair.wholes, pair.offsets, strict=False):
        steps = range(offset, offset + len(shown) + 1)
        with _opengl_advice():
            reels.append(draw(env_id, whole, start_of(whole.id) or 0, steps, longest))
    return reels


def film(env_id: str, subject: Subject, start_of: Callable[[str], int | None]) -> bytes:
    """A pair is shown side by side, the first on the left."""
    reels, (seconds, *_) = zip(*reels_of(env_id, subject, start_of), strict=True)
    images = [
        Image.fromarray(np.hstack([reel[min(at, len(reel) - 1)] for reel in reels])).quantize()
        for at in range(max(map(len, reels)))
    ]
    file = io.BytesIO()
    images[0].save(
        file, "GIF", save_all=True, append_images=images[1:], duration=1000 * seconds, loop=0
    )
    return file.getvalue()


def draw(env_id: str, episode: Episode, seed: int, steps: range, longest: int) -> Reel:
    """Frames of those `steps`, at a rate that suits `longest` steps.

    A replay that goes another way is an error.
    """
    with blame(f"cannot draw {env_id}"), make_named(env_id, render_mode="rgb_array") as env:
        encoder, rate = (
            ObservationEncoder(env.observation_space),
            env.metadata.get("render_fps", 25),
        )
        stride, frames = math.ceil(max(rate / MAX_RATE, longest / MAX_FRAMES)), []
        for step, expected in enumerate(encoder(episode.observations)[: steps.stop]):
            seen = env.step(episode.actions[step - 1].copy()) if step else env.reset(seed=seed)
            if not np.allclose(encoder.one(seen[0]), expected, rtol=1e-4, atol=1e-6):
                raise UserError(
                    f"{episode.id} goes another way at step {step} when it is run again, so a "
                    "video would mislead; the environment must take its chances from its seed"
                )
            if step in steps[::stride] or step == steps[-1]:
                frames.append(_checked_frame(env_id, env.render()))
    return Reel(frames, stride / rate)


def _checked_frame(env_id: str, rendered: object) -> np.ndarray:
    frame = np.array(rendered)
    if frame.dtype != np.uint8 or frame.ndim not in (2, 3):
        raise UserError(f"cannot draw {env_id}: its `render` gives no image of uint8")
    return frame


@contextmanager
def _opengl_advice() -> Iterator[None]:
    """Each backend fails in its own way, so this goes by where the error comes from."""
    try:
        yield
    except UserError as error:
        if re.search(r"mujoco\W+(mujoco_)?(rendering|gl_context)", traceback.format_exc()):
            raise UserError(f"{NO_OPENGL}. The cause: {error}") from error
        raise
