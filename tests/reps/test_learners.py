import gymnasium as gym
import numpy as np
import pytest
import torch
from gpytorch.kernels import LinearKernel, MaternKernel, RBFKernel, RFFKernel, ScaleKernel
from gymnasium import spaces
from threadpoolctl import threadpool_info

from gp_rl import BatchREPS, Columns, DeepKernel, OnlineREPS, UserError
from gp_rl.reps.config import Search
from gp_rl.reps.kernels import TrainableKernel, matern
from tests.reps.loops import assert_same, snapshot
from tests.toys import AnySpaces, Cauchy, Homing

BOTH = pytest.mark.parametrize("learner", [OnlineREPS, BatchREPS])
PLANE = spaces.Box(-1, 1, (2,))


def rewards(agent):
    return np.array([row["mean_reward"] for row in agent.metrics])


@BOTH
@pytest.mark.parametrize(
    ("task", "least"),
    [("toy", 0.8), ("mountain-car", 0.2), ("swing-up", -30), ("pixel-swing-up", -35)],
)
def test_the_defaults_learn_each_task(learner, task, least):
    agent = learner(task, seed=100).learn(60)
    assert rewards(agent)[-10:].mean() > least
    assert agent.metrics[-1]["divergence"] == pytest.approx(Search.epsilon)
    fitted = ["divergence" in row for row in agent.metrics]
    assert fitted.index(True) + 1 == (18 if "swing" in task else 9)


@BOTH
def test_one_seed_fixes_a_run_whatever_is_asked_in_between(learner):
    whole, split = learner(Homing, seed=1).learn(30), learner(Homing, seed=1).learn(12)
    split.predict([0, 0], deterministic=False)
    split.evaluate(2, deterministic=False)
    assert rewards(split.learn(18)).tolist() == rewards(whole).tolist()
    assert rewards(learner(Homing, seed=2).learn(1))[0] != rewards(whole)[0]


def test_learning_leaves_global_state_alone():
    def state():
        return torch.get_rng_state().tolist(), torch.get_num_threads(), threadpool_info()

    agent, before = OnlineREPS(Homing, kernel=lambda c: DeepKernel(len(c))), state()
    agent.learn(10)
    assert state() == before


@pytest.mark.parametrize("change", [{"offset": 1000.0}, {"reward_scale": 1e6}])
def test_the_units_of_observations_and_rewards_do_not_matter(change):
    plain, changed = (OnlineREPS(Homing(**c)).learn(25) for c in ({}, change))
    observations = np.random.default_rng(0).uniform(-1, 1, (5, 2))
    actions = changed.predict(observations + change.get("offset", 0))[0]
    np.testing.assert_allclose(actions, plain.predict(observations)[0], atol=1e-4)


@BOTH
@pytest.mark.parametrize(
    "action_space",
    [
        spaces.Box(np.array([10, -3, 5.0]), np.array([20, -1, 5.0]), dtype=np.float64),
        spaces.Box(-np.inf, np.inf, (2,)),
        spaces.Box(3, np.inf, (1,)),
        spaces.Box(0, 1, (2, 2)),
        spaces.Box(-2, 2, ()),
        spaces.Box(0, 9, (1,), np.int64),
    ],
    ids=str,
)
def test_any_box_of_actions_is_kept_to_and_learnt(learner, action_space):
    agent = learner(AnySpaces(PLANE, action_space, length=20))  # which rewards large actions
    centre = agent.predict([0, 0])[0]
    action = agent.learn(60).predict([0, 0])[0]
    assert action_space.contains(np.asarray(action))
    assert (action > centre)[action_space.high > action_space.low].all()
    assert agent.predict(np.zeros((4, 2)))[0].shape == (4, *action_space.shape)


@pytest.mark.parametrize(
    "space",
    [
        spaces.Dict(b=spaces.Discrete(3), a=PLANE),
        spaces.Discrete(4),
        spaces.Box(0, 255, (6, 6, 3), np.uint8),
        spaces.Box(7, 7, (2,)),
    ],
    ids=str,
)
def test_other_observations_and_episodes_of_one_step(space):
    agent = OnlineREPS(AnySpaces(space, PLANE, length=1)).learn(300)
    assert agent.search.images == (space.dtype == np.uint8)
    assert rewards(agent)[-50:].mean() > 1


KERNELS = {
    "custom": lambda c: Cauchy(),
    "product": lambda c: ScaleKernel(
        MaternKernel(active_dims=c.state) * RBFKernel(active_dims=c.action)
    ),
    "sum": lambda c: RBFKernel() + LinearKernel(),
    "random features": lambda c: RFFKernel(50),
    "deep": lambda c: DeepKernel(len(c)) * MaternKernel(),
}


@pytest.mark.parametrize("fit_kernels", [False, True])
@pytest.mark.parametrize("name", KERNELS)
def test_any_kernel_learns_and_is_stored(name, fit_kernels, tmp_path):
    agent = OnlineREPS(Homing, kernel=KERNELS[name], fit_kernels=fit_kernels)
    before = agent.evaluate(20).mean()
    assert agent.learn(45).evaluate(20).mean() > 0.5 * before
    agent.save(tmp_path)
    loaded = OnlineREPS.load(tmp_path, Homing, KERNELS[name])
    assert_same(loaded.learn(15), snapshot(agent.learn(15)))


def test_the_factory_is_told_each_parts_columns_and_its_amplitude_does_not_matter():
    seen = []

    def loud(columns):
        seen.append(columns)
        kernel = ScaleKernel(matern(columns))
        kernel.outputscale = 1e4
        return kernel

    plain, scaled = (OnlineREPS(Homing, kernel=kernel).learn(12) for kernel in (None, loud))
    assert seen == [Columns(range(2), range(0)), Columns(range(2), range(2, 4))]
    np.testing.assert_allclose(rewards(scaled), rewards(plain), rtol=1e-5)


def test_marginal_likelihood_finds_the_input_that_matters_and_trains_networks():
    rng, search = np.random.default_rng(0), Search(kernel_rate=0.05)
    inputs, columns = rng.normal(size=(300, 2)), Columns(range(2), range(0))
    targets = np.c_[np.sin(4 * inputs[:, 0]), np.cos(5 * inputs[:, 0])]
    fresh = TrainableKernel.make(None, columns)
    fast, idle = fresh.trained(inputs, targets, 100, search, rng).frozen.kernel.lengthscale[0]
    assert idle > 4 * fast
    np.testing.assert_allclose(fresh.gp.covar_module.base_kernel.lengthscale.detach(), 1, 1e-6)

    deep = TrainableKernel.make(lambda c: DeepKernel(2), columns)
    before, after = deep.state(), deep.trained(inputs, targets, 1, search, rng).state()
    moved = {
        name: np.abs(after[name] - before[name]).max() for name in before if "bound" not in name
    }
    assert moved["covar_module.base_kernel.network.4.weight"] == pytest.approx(3e-4, rel=0.01)
    assert moved["covar_module.raw_outputscale"] == pytest.approx(0.05, rel=0.01)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"env": "CartPole-v1"}, r"needs Box actions, not Discrete\(2\)"),
        ({"env": AnySpaces(PLANE, spaces.Dict(a=PLANE))}, "needs Box actions"),
        ({"env": AnySpaces(spaces.Text(3), PLANE)}, "Text observations are not supported"),
        ({"env": AnySpaces(spaces.Box(0, 1, (200, 200)), PLANE)}, "shrink them"),
        ({"env": lambda: gym.make_vec("Pendulum-v1", 2)}, "cannot use a VectorEnv"),
        ({"env": "swingup"}, "cannot make the environment"),
        ({"env": 3}, "env must be"),
        ({"kernel": RBFKernel()}, "kernel must be a function"),
        ({"kernel": lambda c: RBFKernel(ard_num_dims=2)}, "ard_num_dims"),
        ({"gamma": 1}, "gamma must be at least 0 and below 1"),
        ({"epsilon": np.nan}, "epsilon must be above 0"),
        ({"episodes": 3}, "unknown setting 'episodes'"),
        ({"max_window": 100}, "min_window 480 is above"),
        ({"max_window": 10_001}, "at most 10,000"),
        ({"state_points": 2001}, "at most 2,000"),
        ({"refresh": False}, "only the online learner"),
        ({"planning": True}, "only the online learner can plan"),
    ],
)
def test_what_cannot_work_is_refused_at_once(arguments, message, tmp_path):
    with pytest.raises(UserError, match=message):
        BatchREPS(**{"env": Homing, **arguments}, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_a_failing_environment_is_named_and_learning_goes_on_afterwards():
    env = Homing()
    agent = OnlineREPS(env).learn(10)
    env.reward_scale, steps = np.nan, agent.clock.steps
    with pytest.raises(UserError, match="reward contains NaN"):
        agent.learn(1)
    env.reward_scale = "broken"
    with pytest.raises(UserError, match="step failed: TypeError"):
        agent.learn(1)
    assert agent.clock.steps == steps
    env.reward_scale = 1.0
    assert np.isfinite(rewards(agent.learn(20))).sum() == 30


def test_an_episode_that_never_ends_needs_a_horizon(monkeypatch):
    monkeypatch.setattr("gp_rl.envs.rollout.STEP_CAP", 50)
    with pytest.raises(UserError, match="give a horizon"):
        OnlineREPS(AnySpaces(PLANE, PLANE, length=-1)).learn(1)
    assert OnlineREPS(AnySpaces(PLANE, PLANE, length=-1), horizon=70).learn(2).clock.steps == 140
