"""An episode as an animated GIF, drawn by running its actions again."""

import io
import math

import numpy as np
from PIL import Image

from gp_rl.envs.making import make_named
from gp_rl.envs.spaces import ObservationEncoder
from gp_rl.episodes import Episode
from gp_rl.errors import UserError, blame

MAX_RATE, MAX_FRAMES = 25, 500  # browsers slow faster GIFs down


def film(env_id: str, episode: Episode, seed: int) -> bytes:
    """`seed` is that of the episode's reset. A replay that goes another way is an error."""
    with (
        blame(f"cannot draw {env_id}"),
        make_named(env_id, render_mode="rgb_array") as env,
    ):
        encoder, rate = (
            ObservationEncoder(env.observation_space),
            env.metadata.get("render_fps", 25),
        )
        stride = math.ceil(max(rate / MAX_RATE, len(episode) / MAX_FRAMES))
        frames = []
        for step, expected in enumerate(encoder(episode.observations)):
            seen = env.step(episode.actions[step - 1].copy()) if step else env.reset(seed=seed)
            if not np.allclose(encoder.one(seen[0]), expected, rtol=1e-4, atol=1e-6):
                raise UserError(
                    f"{episode.id} goes another way at step {step} when it is run again, so a "
                    "video would mislead; the environment must take its chances from its seed"
                )
            if step % stride == 0 or step == len(episode):
                frames.append(Image.fromarray(np.asarray(env.render())).quantize())
    file = io.BytesIO()
    frames[0].save(
        file, "GIF", save_all=True, append_images=frames[1:], duration=1000 * stride / rate, loop=0
    )
    return file.getvalue()
