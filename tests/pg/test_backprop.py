"""The updates by hand and by CUDA graph, held to autograd and torch's Adam."""

from copy import deepcopy
from dataclasses import replace

import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch import nn

from gp_rl import BatchREPS, Trainer
from gp_rl.compute.devices import SWITCH, resolve_device
from gp_rl.pg.agent.acting import Actor
from gp_rl.pg.agent.losses import ALGORITHMS, Objective, policy_loss
from gp_rl.pg.agent.update import Agent
from gp_rl.pg.agent.user_network import plain_network
from tests.conftest import NO_GPU
from tests.toys import AnySpaces, Homing, parameters, small_trainer

SPACES = [spaces.Box(-1, 1, (2,)), spaces.Discrete(3), spaces.MultiDiscrete([2, 1, 4])]
SHAPES = [{}, {"activation": "relu", "tanh_mean": True, "entropy": 0.1}, {"hidden": ()}]


def setting_out(space, **settings):
    trainer = small_trainer(
        lambda: AnySpaces(spaces.Box(-1, 1, (3,)), space, 9), method="full", **settings
    )
    trainer.learn(1)._loop.propose()
    batch = trainer._loop.open.batch
    advantages, weights = torch.randn(2, len(batch.states), 2).double().to(trainer.device)
    values = batch.states, 5 + advantages[:, 0], weights[:, 0].abs()
    return trainer, Objective(batch.states, batch.samples, advantages, weights.abs(), *values)


@pytest.mark.parametrize("space", SPACES)
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("algo", ALGORITHMS)
def test_the_quick_update_is_the_plain_one(space, shape, algo, device, monkeypatch):
    settings = {"policy_epochs": 5, "policy_rate": 0.01, "clip": 0.05, "max_gradient_norm": 0.3}
    trainer, objective = setting_out(
        space, algo=algo, minibatch_size=25, device=device, **settings, **shape
    )
    assert_the_update_is_autograds(trainer, objective, monkeypatch)


def assert_the_update_is_autograds(trainer, objective, monkeypatch):
    results = []
    for quick in (True, False):
        monkeypatch.setenv(SWITCH, str(int(quick)))
        monkeypatch.setattr("gp_rl.nets.descent.BY_HAND_WORK", 2**25 * quick)
        agent = deepcopy(trainer.agent)
        losses = agent.update(objective, 0.5, np.random.default_rng(0))
        states = (d.snapshot() for d in (agent.policy_descent, agent.critic_descent))
        results.append([losses, *([s["module"], s["optimizer"]["state"]] for s in states)])
    before, after = (list(p.network.parameters())[-1] for p in (trainer.policy, agent.policy))
    assert not after.allclose(before)
    torch.testing.assert_close(*results, rtol=2e-3, atol=2e-5)


def layers(first, second=None, bias=True, change=lambda network: None, kind=nn.Sequential):
    def factory(space, outputs):
        hidden = nn.Linear(3, 3, bias), first(), nn.Linear(3, 3), (second or first)()
        change(network := kind(*hidden, nn.Linear(3, outputs)))
        return network

    return factory


class Doubled(nn.Sequential):
    def forward(self, observations):
        return 2 * super().forward(observations)


PLAIN = {
    "lazy": layers(nn.Tanh, change=lambda n: n.__setitem__(0, nn.LazyLinear(3))),
    "tanh": layers(nn.Tanh),
    "relu in place": layers(lambda: nn.ReLU(inplace=True)),
}
OTHERS = {
    "gelu": layers(nn.GELU),
    "leaky": layers(lambda: nn.LeakyReLU(0.3)),
    "mixed": layers(nn.Tanh, nn.ReLU),
    "no bias": layers(nn.Tanh, bias=False),
    "frozen": layers(nn.Tanh, change=lambda n: n[0].requires_grad_(False)),
    "tied": layers(nn.Tanh, change=lambda n: setattr(n[2], "weight", n[0].weight)),
    "layer twice": layers(nn.Tanh, change=lambda n: n.__setitem__(2, n[0])),
    "hook": layers(nn.Tanh, change=lambda n: n[0].register_forward_hook(lambda *a: -a[2])),
    "last activation": layers(nn.Tanh, change=lambda n: n.append(nn.Tanh())),
    "float64": layers(nn.Tanh, change=nn.Module.double),
    "subclass": layers(nn.Tanh, kind=Doubled),
}


@pytest.mark.parametrize("name", [*PLAIN, *OTHERS])
def test_a_users_network_gives_torchs_result_and_only_a_plain_one_runs_by_hand(name, monkeypatch):
    factory = (PLAIN | OTHERS)[name]
    trainer, objective = setting_out(SPACES[0], policy=factory, minibatch_size=25)
    assert bool(plain_network(trainer.policy.network)) == (name in PLAIN)
    assert_the_update_is_autograds(trainer, objective, monkeypatch)
    observations = np.random.default_rng(0).normal(size=(40, 3))
    expected = trainer.policy(torch.tensor(observations)).tolist()
    np.testing.assert_allclose(Actor(trainer.policy)(observations, None)[0], expected, atol=1e-6)


def test_so_does_a_users_critic_with_a_clock(monkeypatch):
    trainer, objective = setting_out(SPACES[0], policy=PLAIN["tanh"], minibatch_size=25)
    agent = Agent(trainer.policy, ALGORITHMS["ppo"], trainer.learning, clocks=2)
    trainer._loop.learner = trainer._loop.learner._replace(agent=agent)
    inputs = torch.cat([objective.states, torch.rand(len(objective.states), 2)], 1)
    loss = deepcopy(trainer.agent.critic).prepare_fit(inputs, *[objective.value_weights] * 2)
    assert trainer.agent.critic_descent.works_by_hand(loss, [torch.arange(25)])
    assert_the_update_is_autograds(trainer, replace(objective, value_inputs=inputs), monkeypatch)


@pytest.mark.parametrize("space", SPACES)
def test_a_minibatch_reads_no_value_back_from_its_device(space):
    """A tensor on the meta device has no values, so reading one would raise."""
    trainer, objective = setting_out(space, entropy=0.1)
    objective = replace(
        objective,
        **{name: x.to("meta") for name, x in vars(objective).items() if torch.is_tensor(x)},
    )
    policy, critic, rows = (
        trainer.policy.to("meta"),
        trainer.agent.critic.to("meta"),
        torch.arange(5, device="meta"),
    )
    critic.rescale = False
    values = objective.value_inputs, objective.value_targets, objective.value_weights
    losses = (
        policy_loss(policy, objective, ALGORITHMS["ppo"], trainer.learning),
        critic.prepare_fit(*values),
    )
    sum(loss(rows) for loss in losses).backward()
    assert torch.nn.utils.clip_grad_norm_([*policy.parameters(), *critic.parameters()], 1.0).is_meta


@pytest.mark.parametrize("shape", SHAPES)
def test_the_actor_is_the_policy(shape, device):
    policy = setting_out(SPACES[0], device=device, **shape)[0].policy
    observations = np.random.default_rng(0).normal(size=(40, 3)) * [1, 1, 100]
    expected = policy.distribution.mode(policy.network(policy.scaler(policy.flatten(observations))))
    np.testing.assert_allclose(Actor(policy)(observations, None)[0], expected.tolist(), atol=1e-6)


def test_auto_takes_a_gpu_only_for_a_large_policy(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    assert small_trainer(device="auto").device.type == "cpu"
    assert resolve_device("auto", 10**6).type == "cuda"


@NO_GPU
@pytest.mark.parametrize("method", ["posterior", "kq-reward"])
def test_a_checkpoint_moves_between_cpu_and_cuda(method, tmp_path, monkeypatch):
    monkeypatch.setenv(SWITCH, "1")
    trainer = small_trainer(method=method, out=tmp_path, planned_iterations=4, device="cuda").learn(
        1
    )
    for device in ("cpu", "cuda", "cpu"):
        probes, loaded = np.eye(2), Trainer.load(tmp_path, Homing, device=device)
        np.testing.assert_array_equal(loaded.predict(probes)[0], trainer.predict(probes)[0])
        trainer = loaded.learn(1)
    assert len(trainer.metrics) == 4 and parameters(trainer).isfinite().all()


@NO_GPU
def test_batch_reps_on_cuda_is_the_cpus(tmp_path):
    agents = [BatchREPS("toy", device=d, fit_kernels=True).learn(9) for d in ("cpu", "cuda")]
    agents[1].save(tmp_path)
    probes = np.c_[-1.0:4:0.5]
    for agent in (agents[1], BatchREPS.load(tmp_path)):
        np.testing.assert_allclose(
            agent.predict(probes)[0], agents[0].predict(probes)[0], atol=1e-3
        )
