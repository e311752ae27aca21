"""What a rater sees of an episode: a video, or else its text, or else a plot. It needs no torch."""

import os
import sys
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import imageio_ffmpeg
from PIL import Image

from gp_rl.envs.making import make_named
from gp_rl.envs.text import text_of
from gp_rl.envs.video import Reel, reels_of
from gp_rl.episodes import Episode, Subject, episodes_in
from gp_rl.errors import UserError, blame
from gp_rl.rating.plots import plots_of
from gp_rl.rewards.import_guard import forbid_imports_from

VIDEO, TEXT, PLOT = "video", "text", "plot"
MEDIA_TYPES = {VIDEO: "video/mp4", PLOT: "image/png"}
SMALLEST_SIDE = 240  # pixels; a browser would blur a grid world that it had to enlarge
Starts = dict[str, int | None]  # the seed of each whole episode, by its id


class Clips(NamedTuple):
    """One for an episode, or two of the same form for a pair."""

    form: str
    contents: list[bytes]
    why_no_video: str | None = None


def clips_in_worker(run: Path, env_id: str | None, subject: Subject, starts: Starts) -> Clips:
    """`clips_of`, in a process whose settings are ours to change."""
    forbid_imports_from(run)
    if sys.platform == "linux" and not (os.getenv("DISPLAY") or os.getenv("WAYLAND_DISPLAY")):
        os.environ.setdefault("MUJOCO_GL", "egl")  # its default needs a screen
    with blame(f"cannot show {subject.id}"):
        return clips_of(env_id, subject, starts)


def clips_of(env_id: str | None, subject: Subject, starts: Starts) -> Clips:
    episodes = episodes_in(subject)
    if env_id is None:
        return stills_of(episodes, "the run has no environment by name; see --env")
    try:
        return Clips(VIDEO, [_encoded(reel) for reel in reels_of(env_id, subject, starts.get)])
    except UserError as error:
        return stills_of([_with_text(env_id, one) for one in episodes], str(error))


def stills_of(episodes: list[Episode], why_no_video: str) -> Clips:
    """It runs no code of the user's."""
    texts = [one.text.encode(errors="replace") for one in episodes if one.text]
    if len(texts) == len(episodes):
        return Clips(TEXT, texts)
    return Clips(PLOT, plots_of(episodes), why_no_video)


def _with_text(env_id: str, episode: Episode) -> Episode:
    """A whole episode comes with its text, but a stretch of one does not."""
    if not episode.text:
        with suppress(UserError), blame("no text"), make_named(env_id) as env:
            return replace(episode, text=text_of(env, episode))
    return episode


def _encoded(reel: Reel) -> bytes:
    """As H.264 in MP4, which every browser plays. That needs sides of an even length."""
    height, width = reel.frames[0].shape[:2]
    zoom = max(SMALLEST_SIDE // max(height, width), 1)
    size = f"scale=ceil(iw*{zoom}/2)*2:ceil(ih*{zoom}/2)*2:flags=neighbor"
    options = ["-vf", size, "-preset", "veryfast", "-crf", "22", "-movflags", "+faststart"]
    with blame("cannot encode the video"), TemporaryDirectory() as folder:
        writer = imageio_ffmpeg.write_frames(
            path := Path(folder, "clip.mp4"),
            (width, height),
            fps=1 / reel.seconds,
            codec="libx264",
            quality=None,
            macro_block_size=1,
            ffmpeg_log_level="error",
            output_params=options,
        )
        with closing(writer):
            writer.send(None)
            for frame in reel.frames:
                writer.send(Image.fromarray(frame).convert("RGB").tobytes())
        return path.read_bytes()
