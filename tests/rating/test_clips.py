import io
import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from gp_rl import Episode, Pair
from gp_rl.rating.clips import clips_of
from gp_rl.rating.plots import plots_of
from gp_rl.rating.studio import Studio
from gp_rl.rewards.workers import LocalWorkers
from tests.rating.rigs import BLIND, LAMP, MARKUP, WORDY, Lamp, levels_in

STARTS = {"a": 1, "b": 2}


def lit(name, levels):
    actions = np.reshape(levels, (-1, 1))
    return Episode(name, np.vstack([Lamp().reset(seed=STARTS[name])[0], actions]), actions, False)


A, B = lit("a", [-0.8, 0.0, 0.8, 0.4]), lit("b", [0.6, -0.6, 0.2])


def test_the_videos_of_a_pair_show_its_very_steps():
    made = clips_of(LAMP, Pair("p", (A, B), (1, 2), 2), STARTS)
    assert made.form == "video"
    np.testing.assert_allclose(levels_in(made.contents[0]), [-0.8, 0, 0.8], atol=0.04)
    np.testing.assert_allclose(levels_in(made.contents[1]), [-0.6, 0.2], atol=0.04)


@pytest.mark.parametrize(
    ("env", "starts", "why"),
    [(BLIND, STARTS, "cannot draw"), (LAMP, {"a": 5}, "goes another way"), (None, {}, "--env")],
)
def test_without_a_true_video_there_is_a_plot_and_the_reason(env, starts, why):
    made = clips_of(env, A, starts)
    assert (made.form, Image.open(io.BytesIO(made.contents[0])).format) == ("plot", "PNG")
    assert why in made.why_no_video


def test_text_comes_after_video_and_before_a_plot():
    a, b = (replace(one, text=f"{one.id} é") for one in (A, B))
    for env in BLIND, None:
        assert clips_of(env, Pair("p", (a, b)), STARTS) == (
            "text",
            [b"a \xc3\xa9", b"b \xc3\xa9"],
            None,
        )
    assert clips_of(LAMP, a, STARTS).form == "video"
    stretches = clips_of(WORDY, Pair("p", (a, b), (1, 2), 2), STARTS).contents
    assert stretches == [f"{MARKUP} in {steps} steps".encode() for steps in (2, 1)]


def test_two_plots_share_their_scale():
    def height_of_line(png):
        pixels = np.array(Image.open(io.BytesIO(png)).convert("RGB"), int)
        return np.ptp((pixels[..., 2] - pixels[..., 0] > 100).nonzero()[0])

    small = Episode("small", A.observations / 10, A.actions / 10, False)
    large, small = map(height_of_line, plots_of([A, small]))
    assert large > 4 * small


def test_nested_observations_with_many_columns_and_any_keys_are_plotted():
    observations = {"$\\no{$": np.arange(3), "parts": (np.ones((3, 2)),)}
    wide = Episode("wide", observations, np.arange(60).reshape(2, 5, 6), False)
    assert plots_of([wide])[0].startswith(b"\x89PNG")


def test_a_renderer_that_takes_its_process_down_leaves_a_plot(run, begin):
    ledger = begin()
    studio = Studio(LocalWorkers, run, ledger, "tests.rating.rigs:Crashing")
    with pytest.warns(UserWarning, match="no video: drawing failed.*died"):
        studio.step()
    assert studio.exhibit(ledger.ids("open")[0]).clips.form == "plot"


def test_without_opengl_mujocos_message_says_what_to_install():
    script = """
import gymnasium, numpy
from gp_rl.envs.video import film
from gp_rl.episodes import Episode
start, _ = gymnasium.make("InvertedPendulum-v5").reset(seed=0)
film("InvertedPendulum-v5", Episode("a", start[None], numpy.zeros((0, 1)), False), lambda _: 0)
"""
    env = os.environ | {"MUJOCO_GL": "disable"}
    result = subprocess.run([sys.executable, "-c", script], env=env, capture_output=True, text=True)
    assert "UserError: MuJoCo found no OpenGL" in result.stderr
    assert "apt install libegl1" in result.stderr
