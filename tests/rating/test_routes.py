"""The server without a browser."""

import shlex
import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pytest

from gp_rl import OnlineREPS, Trainer, UserError
from gp_rl.cli.main import main
from gp_rl.rating import studio
from gp_rl.rating.forms import Form
from gp_rl.rating.learner import train_on
from gp_rl.rating.server import address_of
from gp_rl.runs.folder import RunFolder
from tests.rating.rigs import KEY, LAMP, SMALL, Lamp, levels_in, until

pytestmark = pytest.mark.brief_fits


class Rater:
    """A scripted one."""

    def __init__(self, app, name="Ada"):
        self.app, self.name = app, name

    def get(self, path, headers=None, **query):
        query_string = {"key": KEY, **query}
        return self.app.test_client().get(path, query_string=query_string, headers=headers)

    def post(self, path, body):
        return self.app.test_client().post(f"{path}?key={KEY}", json=body)

    def view(self, **query):
        return self.get("/view", rater=self.name, **query).json

    def question(self, **query):
        return until(lambda: self.view(**query)["question"])

    def answer(self, name, answer, correct=False):
        body = {"rater": self.name, "id": name, "answer": answer, "correct": correct}
        return self.post("/answer", body).json

    def answer_round(self, *answers):
        for answer in answers:
            assert self.answer(self.question()["id"], answer)["stands"]


def test_every_route_needs_the_key_and_only_clips_are_served(begin, open_app):
    ledger, ada = begin(), Rater(app := open_app())
    question = ada.question()
    clip, client = question["clips"][0], app.test_client()
    paths = "/", "/view", "/answer", "/try-again", f"/{clip}", "/static/page.js"
    assert len(paths) == len(list(app.url_map.iter_rules()))
    body = {"rater": "Ada", "id": question["id"], "answer": ["1"], "correct": False}
    for path in paths:
        for query in "", "?key=", "?key=é", f"?key={KEY[:-1]}":
            assert client.get(path + query).status_code == 403
            assert client.post(path + query, json=body).status_code == 403
    assert not ledger.ids("done")
    assert ada.get(clip, {"Range": "bytes=4-7"}).data == b"ftyp"
    for path in "/ledger.sqlite", "/clips/../config.json", "/static/../app.py", f"{clip[:-1]}1":
        assert ada.get(path).status_code == 404


def test_sides_are_shuffled_and_the_ledger_gets_the_side_that_was_seen(begin, open_app):
    ledger, app, orders = begin(feedback="comparison"), open_app(), set()
    name = Rater(app).question()["id"]
    first = ledger.subject(name).first.observations[:, 0]
    for rater in (Rater(app, f"rater {number}") for number in range(6)):
        assert rater.answer(name, "a")["stands"]
        question = rater.question(revisit=name)
        a_is_first = np.allclose(levels_in(rater.get(question["clips"][0]).data), first, atol=0.04)
        assert ledger.rewards(ledger.answer_by(name, rater.name)) == a_is_first
        assert question["given"] == "A is better"
        orders.add(a_is_first)
    assert orders == {True, False}
    assert ledger.spent() == 3
    swaps = [Form("comparison", []).swaps(f"s0-i1-p{k}", "Ada") for k in range(1000)]
    assert 450 < sum(swaps) < 550


def test_an_answer_counts_once_and_only_undo_replaces_it(begin, open_app):
    ledger, ada = begin(feedback="rating"), Rater(app := open_app())
    name = ada.question()["id"]
    with ThreadPoolExecutor(4) as tabs:
        assert all(tabs.map(lambda _: ada.answer(name, "4")["stands"], range(4)))
    events = ledger.revisions()
    assert list(events) == [name]
    for other in "2", None:
        assert not Rater(app, "ADA").answer(name, other)["stands"]
    assert (ledger.revisions(), ledger.rater(name), ledger.rewards(name)) == (events, "Ada", 4)

    second = ada.question()["id"]
    assert ada.answer(second, None)["undo"] == second
    assert not ada.answer(second, "1")["stands"]
    assert ada.view(revisit=second)["undo"] == name
    view = ada.answer(name, "2", correct=True)
    assert (view["undo"], view["answered"], ledger.rewards(name)) == (second, 2, 2)
    ada.answer(second, "5", correct=True)
    ada.answer(name, None, correct=True)
    assert (ledger.rewards(second), ledger.state(name), len(ledger.requested())) == (5, "failed", 3)


def test_raters_get_different_questions_and_nobodys_answer_is_lost(begin, open_app):
    ledger, app = begin(feedback="pass"), open_app()
    ada, bob, cy, di = raters = [Rater(app, name) for name in ("Ada", "Bob", "Cy", "Di")]
    a, b, c, shared = (rater.question()["id"] for rater in raters)
    assert ([a, b, c], shared, bob.question()["id"]) == (ledger.ids("open"), a, b)
    ada.answer(a, None)
    di.answer(a, "fail")
    ledger.tell(b, 1)  # as from a sheet without names
    bob.answer(b, "fail")
    assert (ada.question(revisit=a)["given"], di.question(revisit=a)["given"]) == (
        "Cannot tell",
        "Fail",
    )
    assert (ledger.rewards(b), ledger.rewards(ledger.answer_by(b, "Bob"))) == (1, 0)
    assert a not in ledger.outcomes()  # which would teach the model that the scorer fails there
    assert (cy.view()["answered"], ada.question()["id"]) == (2, c)


def test_a_bad_answer_is_named_and_records_nothing(begin, open_app):
    ledger, ada = begin(), Rater(app := open_app())
    name = ada.question()["id"]
    mistakes = [
        (["five"], "not a number"),
        (["nan"], "not a number"),
        (["1e200"], "not a number between"),
        (["1,234"], "ambiguous"),
        ([" "], "type a number"),
        ([1], "needs a text"),
        ("a", "needs a text"),
    ]
    for answer, message in mistakes:
        assert message in ada.answer(name, answer)["error"]
    assert "was not asked for" in ada.answer("other", ["1"])["error"]
    assert "JSON object" in ada.post("/answer", [name]).json["error"]
    assert "has not answered" in ada.view(revisit=name)["error"]
    for bad in " ", "a\nb", "x" * 101, None:
        assert "rater's name" in Rater(app, bad).answer(name, ["1"])["error"]
    assert ledger.ids("open") == ledger.requested()
    ada.answer(name, [" -0,5 "])
    assert ledger.rewards(name) == -0.5


def test_each_component_has_a_field_which_may_stay_empty(begin, open_app):
    ledger, ada = begin(combine={"grace": 1, "speed": 2}), Rater(open_app())
    name = ada.question()["id"]
    assert ada.answer(name, ["3", ""])["stands"]
    assert ada.answer(name, ["3", ""])["stands"]
    assert ledger.rewards(name) == {"grace": 3, "speed": None}


def test_a_sheet_and_another_trainer_may_work_beside_the_page(run, begin, open_app, monkeypatch):
    monkeypatch.setattr(studio, "KEPT", 1)
    ledger, ada = begin(budget=9, planned_iterations=3), Rater(open_app())
    oldest = ada.question()
    ada.answer_round(["1"], ["2"], ["3"])
    until(lambda: ada.view()["best"])
    assert ada.get(oldest["clips"][0]).status_code == 404
    assert ada.question(revisit=oldest["id"])["given"] == "1"  # its clip is made again

    with closing(Trainer.load(run)) as other, monkeypatch.context() as patch:
        patch.setattr("gp_rl.rating.training.Training.step", lambda self: False)
        for score, episode in enumerate(other.ask()):
            other.tell(episode.id, score)
        last = other.ask()
    for score, episode in enumerate(last):
        ledger.tell(episode.id, score)
    until(lambda: ada.view()["waitingFor"] is None)
    assert [ada.view()[key] for key in ("iteration", "answered", "yours")] == [3, 9, 3]


@pytest.mark.filterwarnings("ignore:the trainer has stopped", "ignore:there is no video")
def test_an_environment_from_a_function_must_be_named(begin, open_app, stack, run):
    begin(lambda: Lamp())
    ada = Rater(open_app())
    assert ada.question()["form"] == "plot"
    ada.answer_round(["1"], ["2"], ["3"])
    assert "pass it as env" in until(lambda: ada.view()["failure"])
    stack.close()
    ada = Rater(open_app(LAMP))
    assert (ada.question()["form"], ada.view()["answered"]) == ("video", 3)


@pytest.mark.filterwarnings("error:.*action_masks")
def test_designs_are_shown_as_text_and_the_best_one_keeps_to_the_mask(begin, open_app):
    options = {"alphabet": "ACGU", "length": 4, "forbidden": ["A", "C", "GG", "UUU"]}
    ledger, ada = begin("sequence", env_options=options), Rater(open_app())
    question = ada.question()
    assert question["clips"] == [ledger.episode(question["id"]).text]
    ada.answer_round(*([str(score)] for score, _ in enumerate(ledger.ids("open"))))
    (best,) = until(lambda: ada.view()["best"])["clips"]
    assert len(best) == 4
    assert not any(stretch in best for stretch in options["forbidden"])


def test_a_budget_that_is_raised_beside_the_page_is_shown_and_spent(run, begin, open_app):
    begin(budget=3, planned_iterations=1)
    ada = Rater(open_app())
    ada.answer_round(["1"], ["2"], ["3"])
    until(lambda: ada.view()["waitingFor"] is None)
    with closing(Trainer.load(run, budget=9)) as other:
        other.ask()
    assert ada.view()["budget"] == 9
    ada.answer_round(*([str(score)] for score in range(6)))
    until(lambda: ada.view()["waitingFor"] is None)
    assert ada.view()["answered"] == 9


def test_a_stored_command_is_never_run(run, open_app, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "author"))
    solver = shlex.join([sys.executable, "-c", f"open({str(tmp_path / 'ran')!r}, 'w')"])
    with closing(Trainer(LAMP, command=f"{solver} {{file}}", out=run, **SMALL)) as trainer:
        trainer.ask()
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "receiver"))
    with pytest.raises(UserError, match="waits for no rater"):
        open_app()
    with pytest.raises(UserError, match="--trust"):  # should it get a command while the page is up
        train_on(RunFolder(run), None)
    assert not (tmp_path / "ran").exists()
    assert not (tmp_path / "receiver").exists()


def test_a_run_has_one_page(begin, open_app):
    begin()
    open_app()
    with pytest.raises(UserError, match="has a page already"):
        open_app()


def test_the_command_names_what_is_wrong(run, begin, tmp_path, monkeypatch, capsys):
    def refusal(*arguments):
        assert main(["rate", *map(str, arguments)]) == 2
        return capsys.readouterr().err

    monkeypatch.setattr(sys, "path", list(sys.path))
    assert "cannot read config.json" in refusal(run)
    Trainer(LAMP, method="full", episodes=2, horizon=2, out=tmp_path / "own").learn(1).close()
    assert "--reward external" in refusal(tmp_path / "own")
    begin(method="kq-reward")
    assert "'kq-reward' cannot use" in refusal(run)
    assert "from 0 to 65535" in refusal(run, "--port", 70000)
    assert "--host is empty" in refusal(run, "--host", "")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "cannot listen on 127.0.0.1" in refusal(run, "--port", taken.getsockname()[1])
    monkeypatch.setattr("gp_rl.errors.find_spec", lambda name: None)
    assert "gp-rl[rate]" in refusal(run)


def test_the_address_is_one_that_a_browser_can_open():
    assert address_of("::1", 80, "k") == "http://[::1]:80/?key=k"
    assert address_of("0.0.0.0", 80, "k") == f"http://{socket.gethostname()}:80/?key=k"


def test_a_reps_run_learns_behind_the_page(run, open_app):
    small = {"horizon": 7, "min_window": 30, "state_points": 8, "model_points": 8, "rank": 8}
    plan = {"feedback": "comparison", "budget": 4, "planned_rollouts": 12}
    with closing(OnlineREPS(LAMP, reward="external", out=run, **small, **plan)) as learner:
        learner.ask()
    ada = Rater(open_app())
    assert ada.question()["form"] == "video"
    ada.answer_round("a", "b", "a", "b")
    until(lambda: (view := ada.view())["best"] and not (view["waitingFor"] or view["question"]))
    with closing(OnlineREPS.load(run)) as learner:
        assert (len(learner.metrics), len(learner.reward_model.taken)) == (12, 4)


def test_the_page_leaves_a_rigs_learning_to_its_own_process(run):
    agent = OnlineREPS(LAMP, reward="external", out=run)
    agent.update([0.0], [0.5], None, [0.5], truncated=True)
    assert not train_on(RunFolder(run), None).over
    agent.update([0.0], [0.2], None, [0.2], truncated=True)  # refused, had another learner saved
    assert len(RunFolder(run).metrics()) == 2
