"""Users' own networks, and the default one for images."""

from functools import partial

import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch import nn

from gp_rl import Trainer, UserError
from gp_rl.envs.spaces import ObservationEncoder, actions_of
from gp_rl.pg.agent.batch import make_batch
from gp_rl.pg.agent.critic import critic_for
from gp_rl.pg.agent.gradients import sketched_scores
from gp_rl.pg.agent.policy import Policy
from gp_rl.pg.config import Learning
from tests.runs.test_export import assert_exported
from tests.toys import AnySpaces, Counted, Homing, homing_reward, parameters, small_trainer

pytestmark = pytest.mark.brief_fits

BOX = spaces.Box(-1, 1, (2,))
PICTURE = spaces.Box(0, 255, (16, 20, 3), np.uint8)


def gelu(space, outputs):
    return nn.Sequential(nn.Linear(space.shape[0], 16), nn.GELU(), nn.Linear(16, outputs))


class Awkward(nn.Module):
    """Most of what could go wrong, at once."""

    def __init__(self, space, outputs):
        super().__init__()
        self.frozen = nn.Linear(2, 4).requires_grad_(False)
        self.unused, self.first, self.tied = (nn.Linear(4, 4) for _ in range(3))
        self.tied.weight = self.first.weight
        self.turned = nn.Parameter(torch.randn(4, 4).mT)
        self.recurrent = nn.LSTM(4, 4, batch_first=True)
        self.rest = nn.Sequential(
            nn.LazyBatchNorm1d(), nn.Dropout(0.5), nn.ELU(inplace=True), nn.LazyLinear(outputs)
        )

    def forward(self, observations):
        observations *= 0.5
        hidden = self.tied(self.first(self.frozen(observations)).tanh()) @ self.turned
        return self.rest(self.recurrent(hidden[:, None])[0][:, 0] + hidden)


TRUNK = nn.Linear(2, 8)
FACTORIES = {
    "awkward": Awkward,
    "lazy": lambda space, outputs: nn.LazyLinear(outputs),
    "float64": lambda space, outputs: gelu(space, outputs).double(),
    "shared": lambda space, outputs: nn.Sequential(TRUNK, nn.Tanh(), nn.Linear(8, outputs)),
}


def policy_for(space, factory=None, **settings):
    return Policy(ObservationEncoder(space), actions_of(BOX), Learning(**settings), factory)


def assert_resumes_and_exports(env, tmp_path, policy=None, **settings):
    settings |= {"policy": policy, "planned_iterations": 2}
    whole = small_trainer(env, **settings).learn(2)
    small_trainer(env, out=tmp_path / "run", **settings).learn(1)
    resumed = Trainer.load(tmp_path / "run", env, policy=policy, device="cpu").resume()
    assert parameters(resumed).equal(parameters(whole))
    assert_exported(resumed, whole.policy.encoder.space, tmp_path / "policy.pt2")


@pytest.mark.parametrize("name", FACTORIES)
def test_a_users_network_resumes_as_if_unbroken_and_exports(name, tmp_path):
    trunk = TRUNK.weight.clone()
    assert_resumes_and_exports(Homing, tmp_path, FACTORIES[name])
    assert TRUNK.weight.equal(trunk)


def test_a_named_factory_is_found_again_and_another_must_be_passed(tmp_path):
    trainer = small_trainer(policy=f"{__name__}:gelu", out=tmp_path / "named").learn(1)
    for best in (False, True):
        found = Trainer.load(tmp_path / "named").predict(np.eye(2), best=best)[0]
        np.testing.assert_array_equal(found, trainer.predict(np.eye(2), best=best)[0])
    small_trainer(policy=gelu, out=tmp_path / "given").learn(1)
    with pytest.raises(UserError, match="gelu"):
        Trainer.load(tmp_path / "given").predict(np.eye(2))
    with pytest.raises(UserError, match=r"gelu, not .*Awkward"):
        Trainer.load(tmp_path / "given", policy=Awkward)
    with pytest.raises(UserError, match="does not fit"):
        Trainer.load(tmp_path / "given", policy=Awkward, moved=True)


@pytest.mark.parametrize("unit", [1e-6, 1e6])
def test_it_learns_in_any_unit_of_reward(unit):
    env = partial(Homing, 50.0, unit)
    trainer = small_trainer(env, policy=gelu, method="full", policy_rate=0.02).learn(12)
    assert trainer.metrics[-1]["true_return"] > trainer.metrics[0]["true_return"] / 2


def test_the_first_batch_comes_from_the_policy_that_learns_from_it():
    trainer = small_trainer(partial(Homing, 50.0), policy=Awkward, log_std=-20.0, reward="external")
    episode = trainer.ask()[0]
    np.testing.assert_allclose(
        trainer.predict(episode.observations[:-1])[0], episode.actions, 0, 1e-5
    )


def test_frozen_layers_and_running_statistics_stay():
    trainer = small_trainer(policy=Awkward, method="full")
    before = trainer.policy.network.module.state_dict()
    before = {name: value.clone() for name, value in before.items()}
    after = trainer.learn(1).policy.network.module.state_dict()
    changed = {name for name in before if not before[name].equal(after[name])}
    assert {"first.weight", "rest.0.weight"} <= changed
    assert not changed & {"frozen.weight", "unused.weight", "rest.0.running_mean"}


def test_a_module_gets_observations_in_the_spaces_own_shape(tmp_path):
    choices = spaces.Discrete(4, start=7), spaces.MultiDiscrete([[2, 4]], start=[[1, -1]])
    space = spaces.Dict(
        a=spaces.Box(5, 9, (2, 3)), z=spaces.Tuple([*choices, spaces.MultiBinary(2)])
    )
    seen = []

    class Embedded(nn.Module):
        def __init__(self, _, outputs):
            super().__init__()
            self.embedding, self.last = nn.Embedding(4, 2), nn.LazyLinear(outputs)

        def forward(self, observations):
            seen.append(observations)
            one, many, bits = observations["z"]
            parts = self.embedding(one), self.embedding(many), bits, observations["a"]
            return self.last(torch.cat([part.flatten(1) for part in parts], 1))

    trainer = small_trainer(lambda: AnySpaces(space, BOX), policy=Embedded, method="full").learn(1)
    trainer.predict(given := trainer.last_episodes.observations)
    (one, many, bits), box = seen[-1]["z"], seen[-1]["a"]
    assert [x.dtype for x in (one, many, bits, box)] == [torch.int64] * 2 + [torch.float32] * 2
    np.testing.assert_equal(
        [one.numpy() + 7, np.add(many.numpy(), [1, -1]), bits.numpy()], given["z"]
    )
    assert box.shape == (48, 2, 3) and box.mean(0).abs().max() < 0.6 < box.std(0).min()
    assert_exported(trainer, space, tmp_path / "policy.pt2")


def test_without_scaling_it_gets_the_values_themselves():
    pixels = np.random.default_rng(0).integers(256, size=(2, *PICTURE.shape))
    policy = policy_for(
        PICTURE, Wrapped.of(lambda f, x: f(x[:, 0, 0, :2])), scale_observations=False
    )
    policy.scaler.observe(rows := policy.flatten(pixels))
    assert policy.scaler(rows).equal(rows.float())


class Wrapped(nn.Module):
    def __init__(self, function, space, outputs):
        super().__init__()
        self.function, self.layer = function, nn.Linear(2, outputs)

    def forward(self, observations):
        return self.function(self.layer, observations)

    @classmethod
    def of(cls, function):
        return partial(cls, function)


@pytest.mark.parametrize(
    ("factory", "message"),
    [
        (nn.Linear(2, 2), "not a Linear"),
        (lambda space, outputs: 1 / 0, "factory.*ZeroDivisionError"),
        (lambda space: None, r"called with \(observation_space, outputs\)"),
        (lambda space, outputs: None, "gave NoneType"),
        (lambda space, outputs: nn.Linear(2, 2), r"here \(5, 1\), not \(5, 2\)"),
        (lambda space, outputs: nn.Linear(3, outputs), "shapes cannot be multiplied"),
        (lambda space, outputs: gelu(space, outputs).half(), "float16"),
        (lambda space, outputs: gelu(space, outputs).requires_grad_(False), "no trainable"),
        (Wrapped.of(lambda f, x: f(x).squeeze(0)), r"here \(1, 2\), not \(2,\)"),
        (Wrapped.of(lambda f, x: (f(x), None)), "not tuple"),
        (Wrapped.of(lambda f, x: f(x) / 0), "NaN"),
        (Wrapped.of(lambda f, x: nn.functional.dropout(f(x))), "random numbers"),
        (Wrapped.of(lambda f, x: f(x - x.mean(0))), "statistics of the batch"),
        (Wrapped.of(lambda f, x: f(TRUNK(x)[:, :2])), "not among its own"),
        (Wrapped.of(lambda f, x: f(x).exp().mul_(2)), "inplace operation"),
    ],
)
def test_an_unfit_network_is_refused_before_any_payment(factory, message):
    scorer = Counted(homing_reward)
    with pytest.raises(UserError, match=message):
        small_trainer(policy=factory, reward=scorer).learn(1)
    assert not scorer.calls


@pytest.mark.parametrize(("space", "factory"), [(BOX, Awkward), (PICTURE, None)])
@torch.no_grad()
def test_the_critic_sees_its_clock_and_a_new_unit_leaves_it_alone(space, factory):
    critic = critic_for(policy := policy_for(space, factory), Learning(), clocks=1)
    points, weights = torch.randn(20, policy.encoder.size + 1), torch.ones(20).double()
    assert not critic(points).any()
    critic.prepare_fit(points, torch.randn(20).double(), weights)
    critic.network[-1].weight.normal_()
    before = critic(points)
    critic.prepare_fit(points, 7 + 100 * torch.randn(20).double(), weights)
    torch.testing.assert_close(critic(points), before, rtol=0, atol=1e-4)
    points[:, -1] += 1
    assert not critic(points).allclose(before, atol=1e-3)


def in_place_relu(space, outputs):
    return nn.Sequential(nn.Linear(2, 8), nn.ReLU(inplace=True), nn.Linear(8, outputs))


@pytest.mark.parametrize("factory", [Awkward, in_place_relu])
def test_the_sketch_has_the_inner_products_of_any_networks_scores(factory):
    settings = {"policy": factory, "gradient_aware": True, "episodes": 4}
    trainer = small_trainer(**settings).learn(1)
    policy, batch = trainer.policy, make_batch(trainer.last_episodes, trainer.policy)
    trained = [parameter for parameter in policy.parameters() if parameter.requires_grad]
    log_probs = policy.distribution.log_prob(policy.network(batch.states), batch.samples)
    gradient = partial(torch.autograd.grad, retain_graph=True, materialize_grads=True)
    exact = torch.stack([torch.cat([g.flatten() for g in gradient(x, trained)]) for x in log_probs])
    sketch, gram = sketched_scores(policy, batch, 1500, 0), exact @ exact.mT
    assert (sketch @ sketch.mT - gram).norm() < 0.12 * gram.norm()


@pytest.mark.parametrize(
    ("space", "is_image"),
    [
        (PICTURE, True),
        (spaces.Box(0, 1, (4, 16, 16)), True),
        (spaces.Box(-1, 1, (16, 30)), True),
        (spaces.Box(-1, 1, (5, 30)), False),
        (spaces.Box(-np.inf, np.inf, (20, 20)), False),
        (spaces.Box(0, np.arange(1, 401, dtype=np.float32).reshape(20, 20)), False),
        (spaces.Box(0, 1, (16, 16, 16)), False),
    ],
)
def test_what_counts_as_an_image(space, is_image):
    for flag in (True, False):
        modules = policy_for(space, convolutions=flag).modules()
        assert any(isinstance(module, nn.Conv2d) for module in modules) == (flag and is_image)


@pytest.mark.parametrize("first", [False, True])
def test_pixels_of_a_channel_are_scaled_alike_and_rare_ones_keep_their_shade(first):
    pixels = np.zeros((50, *PICTURE.shape))
    pixels[..., 0] = np.random.default_rng(0).integers(256, size=(50, 16, 20))
    pixels[0, 3, 4:6, 1] = 100, 255
    axis = 1 if first else 3
    pixels = np.moveaxis(pixels, 3, axis)
    policy = policy_for(spaces.Box(0, 255, pixels.shape[1:], np.uint8))
    policy.scaler.observe(rows := policy.flatten(pixels))
    np.testing.assert_allclose(policy.scaler.on_arrays()(rows.numpy()), policy.scaler(rows), 1e-6)
    noise, dots, dark = policy.scaler(rows).view(pixels.shape).movedim(axis, 0)
    assert [noise.mean(), noise.std()] == pytest.approx([0, 1], abs=1e-3)
    assert dots.unique().tolist() == pytest.approx([0, 100 / 25.5, 10], abs=1e-2)
    assert not dark.any()


@pytest.mark.parametrize("scaled", [True, False])
def test_images_beside_vectors_resume_and_export(scaled, tmp_path):
    space = spaces.Dict(
        a=BOX, b=spaces.Tuple([PICTURE, spaces.Discrete(3)]), c=spaces.Box(0, 1, (16, 16))
    )
    env = partial(AnySpaces, space, BOX)
    assert_resumes_and_exports(env, tmp_path, method="full", scale_observations=scaled)
