from contextlib import ExitStack, closing

import pytest

from gp_rl import Trainer
from gp_rl.rating.app import make_app
from gp_rl.rating.desk import open_desk
from gp_rl.rewards.ledger import Ledger
from tests.rating.browsing import CHROMIUM
from tests.rating.rigs import KEY, LAMP, PATIENCE, SMALL, InThread


@pytest.fixture
def run(tmp_path):
    return tmp_path / "run"


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def begin(run, stack):
    """Starts `run`, which then waits for three answers. Returns its ledger."""

    def begin(env=LAMP, **settings):
        with closing(Trainer(env, "external", out=run, **SMALL | settings)) as trainer:
            trainer.ask()
        return stack.enter_context(closing(Ledger.open(run / "ledger.sqlite")))

    return begin


@pytest.fixture
def open_app(run, stack, monkeypatch):
    monkeypatch.setenv("MUJOCO_GL", "glfw")  # the default, or a worker would set it for all tests

    def open_app(env=None):
        return make_app(stack.enter_context(open_desk(run, env, InThread)), KEY)

    return open_app


@pytest.fixture(scope="module")
def browser():
    if not CHROMIUM:
        pytest.skip("needs Chromium on the PATH: apt install chromium-headless-shell")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=["--disable-gpu"])


@pytest.fixture
def page(browser):
    """A test that uses it fails if a script does, or if the page turns to another host."""
    with browser.new_context(viewport={"width": 900, "height": 700}) as context:
        context.set_default_timeout(1000 * PATIENCE)
        page, faults, requests = context.new_page(), [], []
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda line: "Security Policy" in line.text and faults.append(line.text))
        page.on("request", lambda request: requests.append(request.url))
        yield page
    assert not faults
    assert all(url.startswith("http://127.0.0.1:") for url in requests)
