import json
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
from gpytorch.kernels import RBFKernel, ScaleKernel
from gymnasium import spaces
from gymnasium.vector.utils import batch_space

from gp_rl import BatchREPS, OnlineREPS, UserError, image_kernel
from gp_rl.cli.main import main
from gp_rl.episodes import map_observations
from tests.toys import AnySpaces, Cauchy, small_trainer

BOX = spaces.Box(990, 1010, (2, 2))
NESTED = spaces.Dict({"b": spaces.Discrete(3, start=1), "a": spaces.Dict({"x": BOX})})


def assert_exported(agent, space, path):
    agent.export(path)
    policy = torch.export.load(path).module()
    for count in (1, 30):
        observations = batch_space(space, count).sample()
        expected = agent.predict(observations)[0]
        found = policy(map_observations(torch.from_numpy, observations)).numpy()
        assert found.dtype == expected.dtype
        np.testing.assert_allclose(found, expected, atol=1e-5)
    assert np.ptp(expected) > 0


@pytest.mark.parametrize(
    ("observations", "actions"),
    [
        (BOX, spaces.Box(np.float32([0, -1]), np.float32([5, np.inf]))),
        (NESTED, spaces.MultiDiscrete([2, 3], start=[4, -1])),
        (spaces.Discrete(5), spaces.Discrete(4)),
        (spaces.Box(0, 255, (3,), np.uint8), spaces.Box(-90, 90, (1,), np.int16)),
    ],
)
def test_an_exported_policy_acts_as_predict_does(observations, actions, tmp_path):
    trainer = small_trainer(lambda: AnySpaces(observations, actions), method="full").learn(1)
    with torch.no_grad():
        trainer.policy.network[-1].weight.normal_()
    assert_exported(trainer, observations, tmp_path / "policy.pt2")


@pytest.mark.parametrize(
    ("learner", "task", "kernel"),
    [
        (OnlineREPS, "swing-up", None),
        (BatchREPS, "toy", lambda columns: ScaleKernel(RBFKernel())),
        (OnlineREPS, "pixel-swing-up", image_kernel),
    ],
)
def test_so_does_that_of_reps(learner, task, kernel, tmp_path):
    agent = learner(task, kernel=kernel, random_rollouts=2).learn(3)
    assert_exported(agent, agent.env.observation_space, tmp_path / "policy.pt2")


def test_the_file_needs_no_gp_rl_and_holds_no_pickle_and_no_path(tmp_path):
    trainer = small_trainer("Pendulum-v1", horizon=5, out=tmp_path / "run").learn(2)
    file = tmp_path / "p.pt2"
    assert main(["export", str(tmp_path / "run"), str(file), "--best"]) == 0
    script = (
        "import sys, torch; sys.modules['gp_rl'] = sys.modules['gymnasium'] = None;"
        "print(torch.export.load('p.pt2').module()(torch.eye(3).double()).tolist())"
    )
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path)
    np.testing.assert_allclose(json.loads(printed), trainer.predict(np.eye(3), best=True)[0], 1e-4)
    with zipfile.ZipFile(file) as archive:
        content = b"".join(map(archive.read, archive.namelist()))
    assert b"data.pkl" not in content and bytes(Path(__file__).parents[2]) not in content


def test_what_cannot_be_exported_is_named(tmp_path):
    agent = OnlineREPS("toy", kernel=Cauchy)
    with pytest.raises(UserError, match="nothing is learnt"):
        agent.export(tmp_path / "p.pt2")
    with pytest.raises(UserError, match="has a Cauchy"):
        agent.learn(9).export(tmp_path / "p.pt2")
    with pytest.raises(UserError, match=r"must end in \.pt2"):
        small_trainer().export(tmp_path / "policy.safetensors")
    assert not list(tmp_path.iterdir())
