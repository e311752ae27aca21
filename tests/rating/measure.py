"""The figures of docs/rating-page.md. It is no test: `python -m tests.rating.measure [SEED ...]`.

For each seed a scripted rater answers `make rate` in Chromium, and one time in ten at random.
"""

import os
import signal
import subprocess
import sys
import time
from contextlib import closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from playwright.sync_api import sync_playwright

from gp_rl import Trainer
from gp_rl.rewards.ledger import Ledger
from tests.rating.browsing import CHROMIUM, ball_to_flag, has_question, of_videos, press, sign_in
from tests.rating.rigs import PATIENCE

SLIPS, LEVEL, WATCHING = 0.1, 1, 1  # a share of the answers; pixels; seconds
# From a key to the next question's first painted frames.
STOPWATCH = """() => {
  let pressed;
  window.times = [];
  document.addEventListener("keydown", () => (pressed = performance.now()), true);
  const loaded = (video) => video.readyState >= 2 || new Promise((go) => (video.onloadeddata = go));
  new MutationObserver(async () => {
    const [since, videos] = [pressed, [...document.querySelectorAll("#stage video")]];
    if (!(since && videos.length)) return;
    await Promise.all(videos.map(loaded));
    await new Promise(requestAnimationFrame);
    times.push((performance.now() - since) / 1000);
  }).observe(document.getElementById("stage"), { childList: true });
}"""


@contextmanager
def demo(run, seed):
    command = ["make", "-s", "rate", f"RATED={run}", f"SEED={seed}"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, process_group=0) as make:
        try:
            yield next(line.strip() for line in make.stdout if line.startswith("http://"))
        finally:
            os.killpg(make.pid, signal.SIGINT)
            make.communicate()


def rate(page, ledger, rng):
    """The seconds to each next question, and whether that was of the same round."""
    same_round = []
    page.evaluate(STOPWATCH)
    while has_question(page):
        a, b = (ball_to_flag(page, video) for video in of_videos(page, "src"))
        key = "l" if abs(a - b) < LEVEL else "a" if a < b else "b"
        time.sleep(WATCHING)
        same_round.append(len(ledger.ids("open")) > 1)
        press(page, str(rng.choice(["a", "b"])) if rng.random() < SLIPS else key)
    return list(zip(page.evaluate("times"), same_round[:-1], strict=True))


def main(seeds):
    times = []
    with sync_playwright() as playwright, TemporaryDirectory() as folder:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=["--disable-gpu"])
        for seed in seeds:
            with demo(run := Path(folder, str(seed)), seed) as address, browser.new_page() as page:
                page.set_default_timeout(1000 * PATIENCE)
                sign_in(page, address, "script")
                with closing(Ledger.open(run / "ledger.sqlite")) as ledger:
                    times += rate(page, ledger, np.random.default_rng(seed))
            with closing(Trainer.load(run)) as trainer:
                distances = trainer.evaluate(5, lambda e: abs(e.observations - 3).mean(), best=True)
            print(f"seed {seed}: {distances.mean():.2f} from the flag", flush=True)
    for name, same in ("within a round", True), ("between rounds", False):
        seconds = [taken for taken, same_round in times if same_round == same]
        figures = np.percentile(seconds, [50, 95, 100]).round(2)
        print(f"{name}: {len(seconds)} questions; median, 95% and most seconds {figures}")


if __name__ == "__main__":
    main(list(map(int, sys.argv[1:])) or range(5))
