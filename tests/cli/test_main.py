import json
import re
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

from gp_rl import BatchREPS, OnlineREPS, Trainer
from gp_rl.cli.arguments import make_parser
from gp_rl.pg.methods import METHODS
from gp_rl.quadrature import SELECTORS
from gp_rl.seeds import Stream, derive_seeds

pytestmark = pytest.mark.brief_fits

TRAIN = "train Pendulum-v1 --episodes 6 --paid 2 --iterations 2 --horizon 5"


def test_train_eval_and_plot(cli):
    lines = cli(f"{TRAIN} --out a").out.splitlines()
    assert re.fullmatch(r"iteration 2/2  return -[\d.]+  paid 4  left 0:00:00", lines[1])
    expected = Trainer.load("a").evaluate(3).mean()
    assert f"return {expected:.6g} " in cli("eval a --episodes 3").out
    cli(f"{TRAIN} --out b --seed 1")
    cli("plot a b")
    for plot in ("a/plot.png", "plot.png"):
        assert Path(plot).read_bytes().startswith(b"\x89PNG")


def test_a_run_on_scores_reports_its_best_policy_and_its_predictions(cli):
    printed = cli(f"{TRAIN} --paid auto --budget 5 --iterations 6 --feedback episode --out a").out
    trainer = Trainer.load("a")
    assert (
        f"iteration {trainer.best.iteration}, estimated return {trainer.best.estimate:.6g}"
        in printed
    )
    assert re.search(r"\d+% of 2 scores fell in the 90% interval", printed)
    assert Path("a/plot-predictions.png").read_bytes().startswith(b"\x89PNG")
    best, last = (trainer.evaluate(best=best).mean() for best in (True, False))
    assert best != last
    assert f"return {best:.6g} " in cli("eval a --best").out


def test_eval_agrees_with_a_plain_gymnasium_loop(cli):
    cli("train CartPole-v1 --episodes 4 --iterations 1 --out a")
    trainer, env, total, ended = Trainer.load("a"), gym.make("CartPole-v1"), 0, False
    observation, _ = env.reset(seed=derive_seeds(0, Stream.EVALUATE, count=2)[1])
    while not ended:
        observation, reward, *ends, _ = env.step(trainer.predict(observation)[0])
        total, ended = total + reward, np.any(ends)
    assert cli("eval a --episodes 1").out.startswith(f"return {total:g} ")


def test_a_terminal_gets_a_bar(cli, monkeypatch):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    assert re.search(r"━.*2/2.*return .* paid 4  left", cli(TRAIN).out)


def test_a_users_reward_is_paid_by_eval_only_on_request(cli):
    assert "estimated return" in cli(f"{TRAIN} --reward my_rewards:calm --out a").out
    calls = sys.modules["my_rewards"].calls
    predicted = Trainer.load("a").evaluate().mean()
    assert cli("eval a").out.startswith(f"predicted return {predicted:.6g} ")
    own = Trainer.load("a").evaluate(reward="environment").mean()
    assert cli("eval a --reward environment").out.startswith(f"return {own:.6g} ")
    assert len(calls) == 4
    cli("eval a --episodes 3 --reward my_rewards:calm")
    assert len(calls) == 7


def test_each_run_gets_a_new_folder_by_default(cli):
    cli(TRAIN)
    cli(TRAIN)
    assert len(list(Path("runs").glob("Pendulum-v1-posterior-ppo-seed0*/config.json"))) == 2


def test_flags_go_on_top_of_the_preset(cli):
    cli(f"{TRAIN} --preset paper --algo vpg --hidden 8,4 --no-tanh-mean --log-std -2 --out a")
    settings = json.loads(Path("a/config.json").read_text())["settings"]
    names = "gamma", "policy_epochs", "hidden", "tanh_mean", "log_std"
    assert [settings[name] for name in names] == [0.995, 1, [8, 4], False, -2]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("", "required: COMMAND"),
        ("train Hoper-v5", "Hoper"),
        ("train Hopper-v4 --paid 65", "65 of 64"),
        (f"{TRAIN} --episodes many", "invalid int"),
        (f"{TRAIN} --iterations 0", "iterations must be"),
        (f"{TRAIN} --paid few", "invalid count_or_auto"),
        (f"{TRAIN} --method kq-return --feedback episode", "needs a reward for each step"),
        (f"{TRAIN} --method best", "unknown method"),
        (f"{TRAIN} --reward calm", "MODULE:FUNCTION"),
        (f"{TRAIN} --reward nowhere:calm", "No module named"),
        (f"{TRAIN} --reward my_rewards:missing", "no attribute"),
        (f"{TRAIN} --reward my_rewards:calls", "not a function"),
        (f"{TRAIN} --reward my_rewards:short", r"episode s0-i1-e\d needs one score, or one reward"),
        (
            f"{TRAIN} --reward my_rewards:broken",
            r"s0-i1-e\d: RuntimeError: two lines \(my_rewards.py",
        ),
        (f"{TRAIN} --out .", "already exists"),
        (f"{TRAIN} --out my_rewards.py/run", "cannot write"),
        ("reps CartPole-v1", "needs Box actions"),
        ("reps toy --rollouts 0", "rollouts must be"),
        ("reps toy --mode offline", "invalid choice"),
        ("reps toy --out .", "already exists"),
        ("eval nowhere", "cannot read config.json"),
        ("plot nowhere", "cannot read config.json"),
    ],
)
def test_a_user_error_is_one_line_and_exit_code_2(cli, command, message):
    failed_calls = "(gp-rl: warning: recorded as failed: .*\n)*"
    assert re.fullmatch(f"{failed_calls}gp-rl: error: .*{message}.*\n", cli(command, code=2).err)


def test_the_help_names_every_method_and_selector(capsys):
    with pytest.raises(SystemExit):
        make_parser().parse_args(["train", "--help"])
    text = capsys.readouterr().out
    assert all(name in text for name in (*METHODS, *SELECTORS))


@pytest.mark.parametrize(
    ("task", "mode", "learner"),
    [("toy", "online", OnlineREPS), ("Pendulum-v1", "batch", BatchREPS)],
)
def test_reps_eval_and_plot(cli, task, mode, learner):
    flags = "--rollouts 12 --horizon 20 --no-images --epsilon 0.7 --seed 3"
    lines = cli(f"reps {task} --mode {mode} {flags}").out.splitlines()
    run = f"runs/{task}-reps-{mode}-seed3"
    assert lines[12:] == [f"Run folder: {run}", f"Plot: {run}/plot.png"]
    same = learner(task, seed=3, horizon=20, epsilon=0.7).learn(12)
    logged = map(json.loads, Path(run, "metrics.jsonl").read_text().splitlines())
    assert [(row["rollout"], row["mean_reward"]) for row in logged] == [
        (number, row["return"] / 20) for number, row in enumerate(same.metrics, 1)
    ]
    assert f"return {same.evaluate(3).mean():.6g} " in cli(f"eval {run} --episodes 3").out
    assert "leave out --best" in cli(f"eval {run} --best", code=2).err
    cli(f"{TRAIN} --out a")
    assert "nothing is learnt yet" in cli(f"reps {task} --rollouts 2 --no-refresh --out b").out
    cli(f"plot a b {run} --out all.svg")
    assert all(word in Path("all.svg").read_text() for word in ("roll-out", "paid episodes", mode))
