"""An episode as an animated GIF, drawn by running its actions again."""

import io
import math
from collections.abc import Callable

import numpy as np
from PIL import Image

from gp_rl.envs.making import make_named
from gp_rl.envs.spaces import ObservationEncoder
from gp_rl.episodes import Episode, Pair, Subject, episodes_in
from gp_rl.errors import UserError, blame

MAX_RATE, MAX_FRAMES = 25, 500  # browsers slow faster GIFs down


def film(env_id: str, subject: Subject, start_of: Callable[[str], int | None]) -> bytes:
    """A pair is shown side by side, the first on the left. `start_of` gives an episode's seed."""
    pair = subject if isinstance(subject, Pair) else Pair("", (subject, subject))
    longest, reels = max(map(len, pair)), []
    for shown, whole, offset in zip(episodes_in(subject), pair.wholes, pair.offsets, strict=False):
        steps = range(offset, offset + len(shown) + 1)
        frames, seconds = draw(env_id, whole, start_of(whole.id) or 0, steps, longest)
        reels.append(frames)
    images = [
        Image.fromarray(np.hstack([reel[min(at, len(reel) - 1)] for reel in reels])).quantize()
        for at in range(max(map(len, reels)))
    ]
    file = io.BytesIO()
    images[0].save(
        file, "GIF", save_all=True, append_images=images[1:], duration=1000 * seconds, loop=0
    )
    return file.getvalue()


def draw(
    env_id: str, episode: Episode, seed: int, steps: range, longest: int
) -> tuple[list[np.ndarray], float]:
    """Frames of those `steps`, and the seconds of each, at a rate that suits `longest` steps.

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
                frames.append(np.array(env.render()))
    return frames, stride / rate
