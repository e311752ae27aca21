import json
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest

from gp_rl import Trainer, UserError
from gp_rl.runs.folder import RunFolder
from tests.toys import Homing, small_trainer

pytestmark = pytest.mark.brief_fits

ROOT = Path(__file__).parents[2]


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.fixture
def run(tmp_path):
    small_trainer("Pendulum-v1", horizon=5, out=tmp_path).learn(2)
    return tmp_path


def test_a_new_process_gives_the_same_actions_for_observations_near_1000(tmp_path, device):
    trainer = small_trainer(partial(Homing, offset=1000), out=tmp_path, device=device).learn(3)
    probes = [[1000.5, 999.5], [999.2, 1000.1]]
    expected = trainer.predict(np.array(probes))[0]
    assert np.abs(expected[0] - expected[1]).max() > 1e-3
    np.testing.assert_array_equal(trainer.predict(np.array(probes))[0], expected)
    script = (
        "import sys, gp_rl;"
        "trainer = gp_rl.Trainer.load(sys.argv[1], device='cpu');"
        f"print(trainer.predict({probes})[0].tolist())"
    )
    printed = subprocess.check_output([sys.executable, "-c", script, tmp_path], cwd=ROOT)
    np.testing.assert_allclose(json.loads(printed), expected, atol=1e-6)
    with pytest.raises(UserError, match="pass it as env"):
        Trainer.load(tmp_path).evaluate()


def test_the_folder_holds_the_config_the_log_and_the_policy(run):
    assert set(contents(run)) == {
        "config.json",
        "metrics.jsonl",
        "policy.safetensors",
        "best.safetensors",
        "checkpoint.safetensors",
        "proposal.safetensors",
        "ledger.sqlite",
        "trainer.lock",
    }
    loaded = Trainer.load(run)
    assert [m["paid_episodes"] for m in loaded.metrics] == [4, 8]
    assert (loaded.plan.horizon, loaded.learning.policy_epochs) == (5, 2)


def test_a_run_is_never_overwritten(run):
    before = contents(run)
    for out in (run, run / "config.json"):
        with pytest.raises(UserError, match="already exists"):
            small_trainer(out=out)
    Trainer.load(run).evaluate(1)
    assert contents(run) == before


def test_of_two_trainers_on_one_folder_the_second_pays_nothing(tmp_path):
    first, second = (small_trainer(out=tmp_path) for _ in "12")
    first.learn(1)
    with pytest.raises(UserError, match="already exists"):
        second.learn(1)
    assert len(second.ledger) == 0


def test_a_half_written_last_line_is_passed_over(run):
    with (run / "metrics.jsonl").open("a") as file:
        file.write('{"iteration": 3, "env_')
    assert len(RunFolder(run).metrics()) == 2


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("config.json", "{", "config.json is damaged"),
        ("config.json", '{"format_version": 3}', "format version 3"),
        ("config.json", '{"format_version": 1}', "its command is 'None'"),
        ("config.json", '{"format_version": 1, "command": "train"}', "no settings"),
        ("metrics.jsonl", "{}\nnonsense\n", "line 2 is damaged"),
        ("policy.safetensors", "nonsense", "policy.safetensors is damaged"),
    ],
)
def test_damage_is_named(run, name, content, message):
    (run / name).write_text(content)
    with pytest.raises(UserError, match=message):
        Trainer.load(run)


def test_another_environment_is_refused(run):
    with pytest.raises(UserError, match="does not fit"):
        Trainer.load(run, env="CartPole-v1")
