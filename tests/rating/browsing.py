"""What a scripted rater does in Chromium."""

import shutil

import numpy as np

from tests.rating.rigs import frames_in

BROWSERS = "chromium-headless-shell", "chromium", "chromium-browser", "google-chrome"
CHROMIUM = next(filter(None, map(shutil.which, BROWSERS)), None)
READY = "#question:visible .answer[aria-disabled=false]"
OVER = "#headline:has-text('That was all'):visible"


def sign_in(page, address, name):
    page.goto(address)
    page.keyboard.insert_text(name)
    page.keyboard.press("Enter")


def shown(page):
    page.wait_for_selector(READY)
    return page.get_attribute("#question", "data-id")


def press(page, key):
    """Returns the question that it was pressed on, once the page has dealt with it."""
    name = shown(page)
    page.keyboard.press(key)
    page.wait_for_selector(f"#question:not([data-id='{name}'])", state="attached")
    return name


def of_videos(page, field):
    return page.eval_on_selector_all("#stage video", f"all => all.map(one => one.{field})")


def has_question(page):
    """Waits for one, or for the run's end."""
    return page.wait_for_selector(f"{READY}, {OVER}").get_attribute("id") != "headline"


def ball_to_flag(page, video):
    """The mean distance in pixels, by the colours in a clip of the toy task."""
    frames = frames_in(page.request.get(video).body())[:, ::4, ::4].astype(int)
    blueness = frames[..., 2] - frames[..., 0]
    flag = (blueness < -100).nonzero()[2].min()
    return 4 * np.mean([abs((frame > 100).nonzero()[1].mean() - flag) for frame in blueness])
