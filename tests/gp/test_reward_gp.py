from copy import deepcopy

import gpytorch
import numpy as np
import pytest
import torch
from gpytorch.kernels import LCMKernel, MaternKernel, MultitaskKernel, RBFKernel, ScaleKernel
from gpytorch.likelihoods import FixedNoiseGaussianLikelihood, GaussianLikelihood
from gpytorch.means import ZeroMean
from gpytorch.mlls import ExactMarginalLogLikelihood
from scipy import stats

from gp_rl import DeepKernel, RewardGP, UserError, assess, fit
from tests.gp.test_episode_gp import mixed_model
from tests.gp.walks import walks


def evidence(model):
    mll = ExactMarginalLogLikelihood(model.likelihood, model.train())
    return mll(model(*model.train_inputs), model.train_targets) * len(model.train_targets)


def dense_posterior(gram, rows, targets, noise, asked):
    """`rows` and `asked` are the linear maps from all values to those seen and those wanted."""
    seen = rows @ gram @ rows.mT + noise.diag()
    gain = asked @ gram @ rows.mT @ seen.inverse()
    density = stats.multivariate_normal(cov=seen.detach().cpu()).logpdf(targets.cpu())
    return density, gain @ targets, (asked - gain @ rows) @ gram @ asked.mT


def assert_matches(model, inputs, expected, tolerance=1e-7):
    found = evidence(model).item(), (output := model.eval()(inputs)).mean.flatten()
    found = *found, output.covariance_matrix
    torch.testing.assert_close(found, expected, atol=tolerance, rtol=tolerance, check_dtype=False)


@pytest.mark.parametrize("inducing", [False, True])
def test_scores_and_steps_together_match_a_dense_gp(inducing, device):
    episodes = [torch.randn(t, 2).double().to(device) for t in (3, 4, 1, 2, 5)]
    points, kernel = torch.cat(episodes), ScaleKernel(MaternKernel()).double().to(device)
    rewards = [1.5, [0.1, -0.2, 0.3, 0.9], -1.0]
    model = RewardGP(
        episodes[:3], rewards, kernel, ZeroMean(), None, points if inducing else None, 0.9
    )
    model.likelihood.step_noise, model.likelihood.score_noise = 0.2, 0.05

    sums = torch.block_diag(*(0.9 ** torch.arange(len(e)).double() for e in episodes)).to(device)
    rows = torch.cat([sums[:1], torch.eye(15).to(sums)[3:8]])
    noise = 0.2 * rows.square().sum(1) + rows.new_tensor([0.05, 0, 0, 0, 0, 0])
    given = kernel(points).to_dense(), rows, rows.new_tensor(np.hstack(rewards)), noise
    assert_matches(model, episodes[3:], dense_posterior(*given, sums[3:]), 1e-5)
    assert_matches(model, points, dense_posterior(*given, torch.eye(15).to(sums)), 1e-5)
    added = model.likelihood(model(episodes[3:])).variance - model(episodes[3:]).variance
    torch.testing.assert_close(added, 0.2 * sums[3:].square().sum(1) + 0.05)


@pytest.mark.parametrize("count", [800, 801])
def test_the_usual_loop_is_exact_past_gpytorchs_limit(count):
    points, kernel = torch.randn(count, 2).double(), RBFKernel().double()
    model = RewardGP(points, points[:, 0].sin(), kernel, ZeroMean())
    model.likelihood.step_noise = 0.01
    rows, noise = torch.eye(count).double(), torch.full((count,), 0.01).double()
    expected = dense_posterior(kernel(points).to_dense(), rows, points[:, 0].sin(), noise, rows[:5])
    assert_matches(model, points[:5], expected, 1e-6)
    assert model.train()(points).mean.shape == (count,)


def test_the_inducing_point_bound_is_gpytorchs_own():
    points, inducing, kernel = torch.randn(600, 2).double(), torch.randn(9, 2).double(), RBFKernel()
    values, likelihood = points[:, 0].sin(), GaussianLikelihood()
    ours = RewardGP(points, values, kernel, ZeroMean(), likelihood, inducing)

    class Sparse(gpytorch.models.ExactGP):
        def forward(self, x):
            return gpytorch.distributions.MultivariateNormal(0 * x[:, 0], self.covar_module(x))

    theirs = Sparse(points, values, likelihood)
    theirs.covar_module = gpytorch.kernels.InducingPointKernel(kernel, inducing, likelihood)
    found, expected = (
        [v, *torch.autograd.grad(v, kernel.raw_lengthscale)] for v in map(evidence, (ours, theirs))
    )
    torch.testing.assert_close(found, expected, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize(
    "make",
    [
        lambda: RBFKernel(),
        lambda: MultitaskKernel(RBFKernel(), 2),
        lambda: LCMKernel([RBFKernel(), MaternKernel()], 2),
    ],
)
@pytest.mark.parametrize("inducing", [False, True])
def test_components_with_gaps_and_unlike_noises_match_a_dense_gp(make, inducing, device):
    episodes = [torch.randn(t, 2).double().to(device) for t in (2, 3, 2, 4)]
    rewards = [{"a": 1.0, "b": -2.0}, {"b": [0.5, None, 0.7], "a": 0.3}, {"a": 2.0, "b": np.nan}]
    points = torch.cat(episodes)
    model = RewardGP(episodes[:3], rewards, make(), ZeroMean(), None, points if inducing else None)
    model.likelihood.step_noise = points.new_tensor([0.01, 100.0])
    model.likelihood.score_noise = 0.5

    sums = torch.block_diag(*(torch.ones(len(e)) for e in episodes)).to(points)
    scores, steps = sums.kron(torch.eye(2).to(sums)), torch.eye(22).to(sums)
    rows = torch.stack([*scores[:3], steps[5], steps[9], scores[4]])
    targets = rows.new_tensor([1.0, -2.0, 0.3, 0.5, 0.7, 2.0])
    noise = rows.new_tensor([0.52, 200.5, 0.53, 100, 100, 0.52])
    gram = model.covar_module(points).to_dense()
    assert model.names == ["a", "b"]
    assert_matches(model, episodes, dense_posterior(gram, rows, targets, noise, scores), 1e-5)
    assert model.likelihood(model(episodes)).variance.shape == (4, 2)


def test_a_prediction_follows_a_changed_lengthscale():
    points = torch.randn(20, 1)
    used, fresh = (RewardGP(points, points.sin(), RBFKernel()).eval() for _ in "12")
    before = used(points + 0.3).mean
    used.covar_module.lengthscale = fresh.covar_module.lengthscale = 0.1
    assert used(points + 0.3).mean.equal(fresh(points + 0.3).mean)
    assert not before.allclose(used(points + 0.3).mean)


def sampled(count, steps):
    """Episodes, and rewards from the GP with lengthscale 0.7, variance 4 and noise 0.09."""
    episodes = 7 * torch.rand(count, 1, 2).double() + 0.3 * torch.randn(count, steps, 2).cumsum(1)
    waves, phases = torch.randn(2, 4000).double() / 0.7, 2 * np.pi * torch.rand(4000)
    rewards = (episodes @ waves + phases).cos() @ torch.randn(4000).double() * (8 / 4000) ** 0.5
    return episodes, 5 + rewards + 0.3 * torch.randn(count, steps)


@pytest.mark.parametrize(
    ("summed", "model_options", "fit_options"),
    [
        (False, {}, {}),
        (False, {}, {"minibatch": 200}),
        (False, {"inducing": 200}, {}),
        (True, {}, {}),
        (True, {}, {"minibatch": 200}),
        (True, {"inducing": 200}, {}),
    ],
)
def test_known_hyperparameters_are_recovered_and_predictions_are_calibrated(
    summed, model_options, fit_options
):
    episodes, rewards = sampled(900, 3)
    rewards, count = (rewards.sum(1), 300) if summed else (rewards, 130)
    model = RewardGP(episodes[:count], rewards[:count], **model_options)
    losses = fit(model, steps=100, **fit_options)
    assert losses[-1] < losses[0]
    kernel, likelihood = model.covar_module, model.likelihood
    np.testing.assert_allclose(kernel.base_kernel.lengthscale.detach(), 0.7, rtol=0.2)
    assert kernel.outputscale.item() == pytest.approx(4, rel=0.45)
    # Sums of one length cannot tell the two noises apart.
    noise = likelihood.step_noise + summed * likelihood.score_noise / 3
    assert noise.item() == pytest.approx(0.09, rel=0.5)
    assert assess(model, episodes[count:], rewards[count:]).coverage() == pytest.approx(
        0.9, abs=0.06
    )


def test_a_fit_does_not_depend_on_the_units():
    episodes, rewards = sampled(30, 3)
    results = []
    for stretch, scale in ((1.0, 1.0), (1e3, 1e-6)):
        fit(model := RewardGP(stretch * (episodes + 50), scale * rewards.sum(1)), 20)
        results.append(model(stretch * (episodes + 50.2)).mean / scale)
    torch.testing.assert_close(*results, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("minibatch", [None, 10])
def test_priors_count_once_for_all_the_data(minibatch):
    points, prior = torch.randn(40, 1), gpytorch.priors.LogNormalPrior(2.0, 0.1)
    plain, held = (RewardGP(points, points.sin(), RBFKernel()) for _ in "12")
    held.covar_module.register_prior("prior", prior, "lengthscale")
    expected = -prior.log_prob(held.covar_module.lengthscale).item() / 40
    assert fit(held, 1, minibatch)[0] - fit(plain, 1, minibatch)[0] == pytest.approx(expected)


def test_a_deep_kernel_and_a_mean_network_train_at_their_own_rate():
    points, mean = torch.randn(30, 3), torch.nn.Linear(3, 1)
    model = RewardGP(points, points[:, 0], DeepKernel(3), mean)
    before = {name: value.clone() for name, value in model.named_parameters()}
    fit(model, 1, rate=0.1, network_rate=0.001)
    moved = {name: (p - before[name]).abs().max().item() for name, p in model.named_parameters()}
    assert moved["mean_module.weight"] == pytest.approx(0.001, rel=0.01)
    assert moved["covar_module.network.4.weight"] == pytest.approx(0.001, rel=0.01)
    assert moved["likelihood.raw_step_noise"] == pytest.approx(0.1, rel=0.01)


def test_a_failed_fit_leaves_the_model_as_it_was():
    points = torch.randn(20, 1)
    model = RewardGP(points, points.sin())
    with pytest.raises(UserError, match="the fit failed"):
        fit(model, rate=1e4)
    assert evidence(model).equal(evidence(RewardGP(points, points.sin())))


@pytest.mark.parametrize("make", [mixed_model, lambda: RewardGP(walks(5), [1, 2, 0, 4, 3])])
def test_an_assessment_is_the_normal_density_of_each_value(make):
    model, episodes, scores = make(), walks(50, seed=3), np.linspace(-30, 30, 50)
    found = assess(model, episodes, scores)
    assert model.training
    with torch.no_grad():
        predicted = model.likelihood(model.eval()(episodes), episodes)
    normal = stats.norm(predicted.mean, predicted.stddev)
    low, high = normal.interval(0.8)
    assert found.log_likelihood == pytest.approx(normal.logpdf(scores).mean())
    assert found.coverage(0.8) == np.mean((low < scores) & (scores < high))


def test_equal_episodes_and_equal_scores_give_a_finite_fit():
    for inducing in (None, 4):
        fit(model := RewardGP([torch.ones(3, 2)] * 8, [6.0] * 8, inducing=inducing), 10)
        torch.testing.assert_close(model(torch.ones(1, 2)).mean.item(), 2.0, atol=1e-4, rtol=0)


EPISODES = [torch.zeros(3, 2), torch.ones(2, 2)]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((EPISODES, [1.0]), "2 inputs need as many"),
        ((EPISODES, [1.0, [1, 2, 3]]), "episode 1 needs 1 or 2"),
        ((EPISODES, [1.0, None]), "NaN"),
        ((EPISODES, [1.0, "high"]), "must hold numbers"),
        ((EPISODES, [1.0, {"a": 1}]), "either all"),
        ((EPISODES, [{"a": 1, "b": None}] * 2), "'b' has no value"),
        ((EPISODES, [1, 2], MultitaskKernel(RBFKernel(), 3)), "3 outputs"),
        (([torch.zeros(3, 2), torch.zeros(3, 1)], [1, 2]), r"episode 1 .* \(steps, 2\)"),
        ((torch.zeros(4, 2), torch.zeros(4, 2)), "give components in a dict"),
        (([], []), "at least one"),
        ((EPISODES, 1.0), "a value for each input"),
    ],
)
def test_bad_data_is_named(arguments, message):
    with pytest.raises(UserError, match=message):
        RewardGP(*arguments)


def test_too_much_for_an_exact_fit_is_refused_but_minibatches_work():
    points = torch.randn(10_001, 1)
    with pytest.raises(UserError, match="inducing points"):
        fit(RewardGP(points, points))
    assert np.isfinite(fit(RewardGP(points, points), 2, minibatch=20)).all()


def test_arrays_serve_as_tensors_and_a_fitted_model_can_be_copied():
    episodes = torch.randn(6, 3, 2).double()
    models = [RewardGP(given, range(6), inducing=4) for given in (episodes, episodes.numpy())]
    assert fit(models[0], 2) == fit(models[1], 2)
    assert deepcopy(models[0])(episodes[0]).mean.equal(models[1](episodes[0].numpy()).mean)


class Plain(gpytorch.models.ExactGP):
    def forward(self, x):
        return gpytorch.distributions.MultivariateNormal(0 * x[:, 0], self.kernel(x))


@pytest.mark.parametrize("form", ["noise", "likelihood", "with more"])
def test_known_noise_new_data_and_fantasies_match_gpytorchs_exact_gp(form):
    x, noise, kernel = (
        torch.randn(30, 2).double(),
        0.01 + torch.rand(30).double(),
        RBFKernel().double(),
    )
    y, asked = x[:, 0].sin(), torch.randn(5, 2).double()

    def likelihood(rows):
        return FixedNoiseGaussianLikelihood(noise[rows], form == "with more").double()

    def assert_same(ours, rows):
        theirs = Plain(x[rows], y[rows], likelihood(rows))
        theirs.kernel = kernel
        density, output = evidence(theirs).item(), theirs.eval()(asked)
        assert_matches(ours, asked, (density, output.mean, output.covariance_matrix))

    given = {"noise": noise[:10]} if form == "noise" else {"likelihood": likelihood(slice(10))}
    model = RewardGP(x[:10], y[:10], kernel, ZeroMean(), **given)
    assert_same(model.get_fantasy_model(x[10:15], y[10:15], noise=noise[10:15]), slice(15))
    assert_same(model, slice(10))
    model.set_train_data(x[5:], y[5:], strict=False, noise=noise[5:])
    assert_same(model, slice(5, None))
    y = -y
    model.set_train_data(targets=y[5:])
    x = x + 1
    model.set_train_data(inputs=(x[5:],))
    assert_same(model, slice(5, None))
    assert fit(model, steps=5, minibatch=8)[-1] < np.inf


def test_noise_may_be_known_for_some_scores_steps_and_components_only():
    episodes = list(torch.randn(3, 2, 2).double())
    rewards = [{"a": 1.0, "b": [1, 2]}, {"a": 2.0, "b": [3, 5]}, {"a": 0.0}]
    noise = [{"a": 0.1, "b": 0.2}, {"b": [0.3, None]}, {}]
    model = RewardGP(episodes, rewards, noise=noise)
    model.likelihood.step_noise, model.likelihood.score_noise = 1.0, 5.0
    output = model(*model.train_inputs)
    added = model.likelihood(output).variance - output.variance
    assert added.tolist() == pytest.approx([0.1, 0.2, 0.2, 7, 0.3, 1, 7])
    fantasy = model.get_fantasy_model(episodes[2:], [{"b": 4.0}], noise=[{"b": 1e-6}])
    assert fantasy.eval()(episodes[2:]).mean[0, 1].item() == pytest.approx(4, abs=1e-3)


def test_bad_noise_or_new_data_is_named_and_changes_nothing():
    x = torch.randn(6, 2)
    model = RewardGP(x, x[:, 0])
    fixed = RewardGP(x, x[:, 0], likelihood=FixedNoiseGaussianLikelihood(torch.ones(6)))
    for call, message in [
        (lambda: RewardGP(x, x[:, 0], noise=-torch.ones(6)), "variance of 0 or more"),
        (lambda: RewardGP(x, x[:, 0], noise=torch.ones(5)), "6 inputs need as many"),
        (lambda: RewardGP([x], [1.0], noise=[torch.ones(6)]), "variance of 0 or more for each"),
        (
            lambda: RewardGP(x, x[:, 0], None, None, GaussianLikelihood(), noise=x[:, 0] ** 2),
            "leave it",
        ),
        (lambda: fixed.get_fantasy_model(x, x[:, 0]), "a noise for each of 12"),
        (lambda: model.set_train_data(x[:, :1], x[:, 0]), "takes 2 columns"),
        (lambda: model.set_train_data(x[:3], x[:3, 0], strict=True), "strict=False"),
        (lambda: model.set_train_data(targets=x[:3, 0]), "give 6 numbers"),
        (lambda: model.get_fantasy_model(x, {"a": x[:, 0]}), "no components"),
    ]:
        with pytest.raises(UserError, match=message):
            call()
    assert model.train_targets.float().equal(x[:, 0])
