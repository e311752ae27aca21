"""The page in Chromium."""

import signal
import subprocess
import sys
import threading
from contextlib import closing
from pathlib import Path

import psutil
import pytest
from werkzeug.serving import make_server

from gp_rl import Trainer
from gp_rl.rewards.ledger import Ledger
from tests.rating.browsing import ball_to_flag, has_question, of_videos, press, shown, sign_in
from tests.rating.rigs import BLIND, KEY, MARKUP, PATIENCE, WORDY, Lamp, until


@pytest.fixture
def visit(page, open_app, stack):
    def visit(name="Ada"):
        server = make_server("127.0.0.1", 0, open_app(), threaded=True)
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        stack.callback(server.shutdown)
        sign_in(page, f"http://127.0.0.1:{server.port}/?key={KEY}", name)

    return visit


def fits_a_phone(page):
    page.set_viewport_size({"width": 320, "height": 640})
    return page.evaluate("document.documentElement.scrollWidth") <= 320


def test_comparing_by_keyboard_alone(page, begin, visit):
    ledger = begin(feedback="comparison", horizon=30, paid=4, budget=8)
    visit()
    first = shown(page)
    assert page.inner_text("#budget") == "8 of 8 left"

    page.keyboard.press("s")
    assert of_videos(page, "playbackRate") == [2, 2]
    until(lambda: min(of_videos(page, "currentTime")) > 0)
    page.keyboard.press("Space")
    assert of_videos(page, "paused") == [True, True]
    page.evaluate("videos = [...document.querySelectorAll('#stage video')]")
    page.evaluate("videos[0].currentTime = 3; videos[1].currentTime = 5")
    until(lambda: of_videos(page, "currentTime") == [3, 3])  # it is brought back in step
    # Noted within the key's own event, since the videos then run on.
    page.evaluate("onkeydown = () => { noted = videos.map(v => [v.currentTime, v.paused]) }; 0")
    page.keyboard.press("r")
    assert page.evaluate("noted") == [[0, False]] * 2

    page.keyboard.down("l")
    until(lambda: shown(page) != first)
    page.keyboard.down("l")  # still held
    page.keyboard.up("l")
    second = press(page, "c")
    assert (ledger.rewards(first), ledger.reason(second)) == (0.5, "cannot tell")

    page.reload()
    third = press(page, "u")
    assert (shown(page), page.inner_text("#given")) == (second, "Cannot tell")
    press(page, "u")
    assert (shown(page), page.inner_text("#given")) == (first, "Level")
    press(page, "ArrowLeft")
    assert ledger.rewards(first) in (0, 1)
    press(page, "u")
    press(page, "Escape")
    assert (shown(page), page.inner_text("#budget")) == (third, "6 of 8 left")
    assert fits_a_phone(page)


def test_a_double_click_and_a_second_tab_count_once(page, begin, visit):
    ledger = begin(feedback="rating")
    visit()
    sign_in(tab := page.context.new_page(), page.url, "Ada")
    first = shown(page)
    assert shown(tab) == first
    page.get_by_label("4 of 5 stars").click()
    until(lambda: shown(page) != first)
    page.mouse.down(click_count=2)  # the second half of a slow double click
    page.mouse.up(click_count=2)
    press(tab, "1")
    assert "your first answer stands" in tab.inner_text("#notice")
    assert (ledger.ids("done"), ledger.rewards(first)) == ([first], 4)
    assert fits_a_phone(page)


def test_users_text_stays_text(page, begin, visit):
    ledger = begin(WORDY, feedback="pass", instructions=MARKUP)
    visit(MARKUP)
    name = press(page, "p")
    assert (ledger.rewards(name), ledger.rater(name)) == (1, MARKUP)
    shown(page)
    for place in "#rater", "#instructions":
        assert page.text_content(place) == MARKUP
    assert page.text_content("#stage pre") == f"{MARKUP} in 4 steps"
    assert not page.locator("img").count()
    assert fits_a_phone(page)


@pytest.mark.filterwarnings("ignore:there is no video")
def test_a_number_for_a_plot_and_an_answer_that_cannot_be_written(page, begin, visit, monkeypatch):
    def full(*arguments, **more):
        raise OSError("the disk is full")

    ledger = begin(BLIND)
    visit()
    name = shown(page)
    assert page.eval_on_selector("#stage img", "image => image.naturalWidth")
    assert "cannot draw" in page.text_content("#why-no-video")
    page.keyboard.type("2,5c\n")
    page.wait_for_selector("#notice:has-text('is not a number')")
    page.keyboard.press("Backspace")
    with monkeypatch.context() as patch:
        patch.setattr(Ledger, "_add_event", full)
        page.keyboard.press("Enter")
        page.wait_for_selector("#notice:has-text('Not confirmed: the disk is full')")
    assert press(page, "Enter") == name
    assert (ledger.rewards(name), page.inner_text("#notice")) == (2.5, "Saved: 2,5")


@pytest.mark.filterwarnings("ignore:the trainer has stopped")
def test_the_page_waits_for_the_trainer_and_says_why_it_stopped(page, begin, visit, monkeypatch):
    def break_down(self, action):
        if not self.render_mode:
            released.wait(PATIENCE)
            raise RuntimeError(MARKUP)
        return step(self, action)

    released, step = threading.Event(), Lamp.step
    begin(feedback="pass")
    visit()
    with monkeypatch.context() as patch:
        patch.setattr(Lamp, "step", break_down)
        for key in "pfp":
            press(page, key)
        assert page.inner_text("#headline") == "Learning from the answers"
        released.set()
        assert MARKUP in page.wait_for_selector("#failure:visible").text_content()
    page.click("#try-again")
    assert shown(page).startswith("s0-i2")
    assert page.is_hidden("#failure")


def start_server(run, stack):
    script = "import sys; from gp_rl.cli.main import main; sys.exit(main())"
    command, root = [sys.executable, "-c", script, "rate", run], Path(__file__).parents[2]
    server = stack.enter_context(
        subprocess.Popen(command, stdout=subprocess.PIPE, text=True, cwd=root)
    )
    stack.callback(server.kill)
    return server, server.stdout.readline().strip()


def rate_by_eye(page):
    """A scripted rater, who knows only the videos."""
    a, b = (ball_to_flag(page, video) for video in of_videos(page, "src"))
    return press(page, "a" if a < b else "b")


def have_ended(processes):
    return not any(one.is_running() and one.status() != "zombie" for one in processes)


def test_a_scripted_rater_teaches_a_policy_through_a_kill_of_the_server(page, run, begin, stack):
    settings = {"episodes": 64, "horizon": 15, "paid": 4, "budget": 20, "planned_iterations": 5}
    ledger = begin("toy", feedback="comparison", **settings)
    server, address = start_server(run, stack)
    assert address.startswith("http://127.0.0.1:")
    sign_in(page, address, "script")
    shown(page)
    confirmed, workers = rate_by_eye(page), psutil.Process(server.pid).children()
    unconfirmed = shown(page)
    server.kill()
    server.wait()
    page.keyboard.press("a")
    page.wait_for_selector("#notice:has-text('Not confirmed')")
    assert page.is_visible("#offline")
    assert ledger.ids("done") == [confirmed]
    until(lambda: have_ended(workers))

    server, new_address = start_server(run, stack)
    assert new_address.split("key=")[1] != address.split("key=")[1]
    sign_in(page, new_address, "script")
    assert shown(page) == unconfirmed
    while has_question(page):
        rate_by_eye(page)
    assert [ledger.rater(name) for name in ledger.requested()] == ["script"] * 20

    # The first policy stays at 0, which is 3 from the flag, or 160 pixels.
    with closing(Trainer.load(run)) as trainer:
        distance = trainer.evaluate(1, lambda e: abs(e.observations - 3).mean(), best=True)
        iteration = trainer.metrics[-1]["best_iteration"]
    assert distance < 2
    page.wait_for_selector(f"#best-caption:has-text('iteration {iteration},')")
    best = page.eval_on_selector("#best video", "video => video.src")
    assert ball_to_flag(page, best) == pytest.approx(distance[0] * 160 / 3, abs=8)

    workers = psutil.Process(server.pid).children()
    server.send_signal(signal.SIGINT)
    assert server.wait(PATIENCE) == 0
    assert "20 of 20 spent: 20 answered" in server.stdout.read()
    until(lambda: have_ended(workers))
