import gpytorch
import numpy as np
import pytest
import torch
from gpytorch.kernels import MaternKernel, RBFKernel, ScaleKernel
from scipy.linalg import block_diag, null_space
from scipy.stats import multivariate_normal

from gp_rl import DeepKernel, EpisodeGP, UserError
from gp_rl.gp.averaging import average, coordinates, slopes
from gp_rl.gp.episode.features import KernelFeatures
from gp_rl.gp.episode.likelihoods.student import FREEDOM, NOISE_FLOOR
from tests.gp.walks import COLUMNS, after, walks
from tests.toys import Cauchy


def mixed_model(device="cpu", kernel=None, count=9):
    """Every third episode has per-step rewards, and the hyper-parameters are not the defaults."""
    episodes = walks(count, device=device)
    rewards = [after(e)[:, 0].sin() + 0.1 * torch.randn(len(e)).to(e) for e in episodes]
    model = EpisodeGP(episodes, COLUMNS, kernel, rank=16)
    for part in (slice(4), slice(4, None)):
        given = [r.sum() if index % 3 else r for index, r in enumerate(rewards)]
        model.observe(episodes[part], given[part])
    with torch.no_grad():
        for values in coordinates(model):
            values += torch.randn(len(values)).to(values)
    return model


@torch.no_grad()
def dense_joint(model, new):
    """Every observed number and the new scores as one Gaussian, in the standard unit."""
    design, scale = model.design, model.likelihood.unit.scale
    rows, values = (
        [design(model.episodes).cpu().numpy()],
        [model.likelihood.targets.cpu().numpy()],
    )
    for episode, rewards in zip(model.episodes, model.rewards, strict=True):
        if len(rewards) > 1:
            differences = null_space(np.ones((1, len(rewards)))).T
            features = differences @ design.of_steps(episode).cpu().numpy()
            rows.append(np.pad(features, [(0, 0), (0, rows[0].shape[1] - design.sizes[0])]))
            values.append(differences @ rewards / scale)
    steps = np.concatenate([[], *values[1:]])
    unit = np.mean(steps**2) + 1e-4 / np.mean([len(e) for e in model.episodes]) ** 2
    noise = block_diag(
        np.diag(model.likelihood.training_noise().cpu()),
        model.likelihood.step_noise().item() * unit * np.eye(len(steps)),
        np.zeros((len(new), len(new))),
    )
    rows = np.vstack([*rows, design(new).cpu()])
    return np.concatenate(values), rows * model.variances(
        design.groups
    ).cpu().numpy() @ rows.T + noise


def log_priors(model):
    return sum(prior.log_prob(get(owner)).sum() for _, owner, prior, get, _ in model.named_priors())


def test_a_mix_of_scores_and_step_rewards_matches_a_dense_gp(device):
    model, new = mixed_model(device), walks(5, seed=1, device=device)
    values, joint = dense_joint(model, new)
    seen, scores = len(values), model.likelihood.unit
    gain = np.linalg.solve(joint[:seen, :seen], joint[:seen, seen:]).T
    with torch.no_grad():
        posterior = model.eval()(new)
    np.testing.assert_allclose(
        posterior.mean.cpu(), scores.centre + scores.scale * gain @ values, 1e-4
    )
    expected = scores.scale**2 * (joint[seen:, seen:] - gain @ joint[:seen, seen:])
    np.testing.assert_allclose(
        posterior.covariance_matrix.cpu(), expected, atol=1e-5 * expected.max()
    )

    mll = gpytorch.mlls.ExactMarginalLogLikelihood(model.likelihood, model.train())
    total = 9 * mll(model(*model.train_inputs), model.train_targets) - log_priors(model)
    evidence = multivariate_normal(cov=joint[:seen, :seen]).logpdf(values)
    assert total.item() + 9 * np.log(scores.scale) == pytest.approx(evidence, abs=1e-3)
    assert model.log_evidence(range(9)).item() == pytest.approx(evidence, abs=1e-3)


@torch.no_grad()
def test_draws_have_the_posteriors_moments():
    model = mixed_model()
    weights, design = model.weights(), model.design(walks(4, seed=1))
    mean, covariance = weights.predict(design)
    draws = design @ weights.draw(8000, np.random.default_rng(0))
    white = torch.linalg.solve(torch.linalg.cholesky(covariance), draws - mean[:, None])
    assert white.mean(1).abs().max() < 0.05
    assert (white.cov() - torch.eye(4)).abs().max() < 0.06


def test_the_samplers_gradient_is_autograds(device):
    model = mixed_model(device)
    factors = model.likelihood.log_factors.requires_grad_()
    shape = factors.new_tensor(FREEDOM / 2)
    student = torch.distributions.InverseGamma(shape, shape).log_prob(factors.exp()) + factors
    density = model.log_evidence(range(9)) + log_priors(model) + student.sum()
    expected = torch.cat(torch.autograd.grad(density, coordinates(model)))
    with torch.no_grad():
        actual = slopes(model, model.weights())[0]
    torch.testing.assert_close(actual, expected, rtol=1e-5, atol=1e-6)


@torch.no_grad()
def test_averaging_agrees_with_importance_sampling_from_the_priors():
    episodes, new = walks(4), walks(6, seed=1)
    model = EpisodeGP(episodes + new, COLUMNS, rank=4)
    model.observe(episodes, [after(e)[:, 0].sum() for e in episodes])
    design, means, evidences = model.design(new), [], []
    for _ in range(4000):
        for _, owner, prior, get, _ in model.named_priors():
            get(owner).copy_(prior.sample())
        shape = FREEDOM / 2
        model.likelihood.log_factors.copy_(
            -torch.distributions.Gamma(shape, shape).sample([4]).log()
        )
        weights = model.weights()
        means.append(design @ weights.mean)
        evidences.append(weights.log_evidence())
    means, shares = torch.stack(means), torch.stack(evidences).softmax(0)
    expected = shares @ means
    spread = (shares @ (means - expected).square()).sqrt()
    assert ((design @ average(model, 2000).mean - expected).abs() < 0.3 * spread).all()


@pytest.mark.parametrize("kernel", [RBFKernel(), ScaleKernel(MaternKernel()), Cauchy()])
@torch.no_grad()
def test_with_every_step_inducing_the_features_give_the_kernel(kernel):
    points, lengths = torch.randn(12, 3), [5, 7]
    gram = kernel.double()(points.double()).to_dense()
    belongs = torch.block_diag(*(torch.ones(1, length) for length in lengths)).double()
    sums = KernelFeatures(kernel, points, 12, 0).sums(points, lengths)
    expected = belongs @ gram @ belongs.mT / gram[0, 0]
    torch.testing.assert_close(sums @ sums.mT, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("kernel", [None, DeepKernel(5)])
def test_the_usual_loop_trains_the_variances_and_the_kernel(kernel, device):
    model = mixed_model(device, kernel)
    before = [value.detach().clone() for value in model.parameters() if value.requires_grad]
    mll = gpytorch.mlls.ExactMarginalLogLikelihood(model.likelihood, model)
    optimizer, losses = torch.optim.Adam(model.parameters(), 0.05), []
    for _ in range(15):
        optimizer.zero_grad()
        losses.append(-mll(model(*model.train_inputs), model.train_targets))
        losses[-1].backward()
        optimizer.step()
    assert losses[-1] < losses[0] - 1
    trained = (value for value in model.parameters() if value.requires_grad)
    moved = [not old.equal(value) for old, value in zip(before, trained, strict=True)]
    assert sum(moved) >= len(moved) - 2  # a deep kernel's last bias and its scale cancel


@torch.no_grad()
def test_predictions_follow_a_changed_lengthscale():
    model, new = mixed_model().eval(), walks(3, seed=1)
    model.variances.log_variables[-1] = 8  # the kernel's
    before = model(new).mean
    model.kernel.lengthscale = 0.5
    values, joint = dense_joint(model, new)
    expected = joint[-3:, :-3] @ np.linalg.solve(joint[:-3, :-3], values)
    np.testing.assert_allclose(
        model(new).mean, model.likelihood.unit.centre + model.likelihood.unit.scale * expected, 1e-4
    )
    assert not torch.allclose(model(new).mean, before, rtol=1e-2)


@pytest.mark.parametrize("count", [800, 801])
@torch.no_grad()
def test_it_stays_exact_past_gpytorchs_cholesky_limit(count):
    episodes = walks(count, shortest=2, longest=3)
    model = EpisodeGP(episodes[:20], COLUMNS, rank=8)
    model.observe(episodes, [after(e).sin().sum() for e in episodes])
    rows = model.features * model.variances(model.design.groups).sqrt()
    dense = rows @ rows.mT + model.likelihood.training_noise().diag()
    expected = multivariate_normal(cov=dense).logpdf(model.likelihood.targets)
    mll = gpytorch.mlls.ExactMarginalLogLikelihood(model.likelihood, model)
    with gpytorch.settings.max_cholesky_size(0):
        total = count * mll(model(*model.train_inputs), model.train_targets) - log_priors(model)
    assert total + count * np.log(model.likelihood.unit.scale) == pytest.approx(expected, abs=1e-2)
    assert model.weights().log_evidence() == pytest.approx(expected, abs=1e-2)


def test_a_payment_costs_kernel_values_only_for_its_own_steps():
    kernel, episodes, costs = Cauchy(), walks(40, shortest=10, longest=10), []
    model = EpisodeGP(episodes, COLUMNS, kernel, rank=8)
    for episode in episodes:
        kernel.pairs = 0
        model.observe([episode], [after(episode)[:, 0]])
        average(model, 4)
        costs.append(kernel.pairs)
    assert 0 < np.median(costs[-10:]) == min(costs)


@torch.no_grad()
def test_the_likelihood_adds_noise_by_the_episodes_length():
    model, new = mixed_model().eval(), walks(2, seed=1)
    fixed, growing = model.likelihood.log_noises.exp()
    lengths = torch.tensor([len(e) for e in new]) / np.mean([len(e) for e in model.episodes])
    expected = model.likelihood.unit.scale**2 * (fixed + growing * lengths.double() + NOISE_FLOOR)
    torch.testing.assert_close(
        model.likelihood(model(new), new).variance - model(new).variance, expected
    )
    torch.testing.assert_close(
        model.likelihood(model(new)).variance, model(new).variance + expected
    )
    with pytest.raises(UserError, match="depends on the episodes"):
        model.likelihood(model(new)[:1])


@pytest.mark.parametrize(
    ("episodes", "rewards", "message"),
    [
        ([torch.zeros(3, 4)], [1], r"shape \(steps, 5\)"),
        ([torch.zeros(0, 5)], [1], r"shape \(steps, 5\)"),
        ([torch.full((3, 5), torch.nan)], [1], "NaN or infinity"),
        ([torch.zeros(3, 5)], [[1, 2]], "1 or 3 numbers"),
        ([torch.zeros(3, 5)], [np.inf], "NaN or infinity"),
        ([torch.zeros(3, 5)], [1, 2], "as many rewards"),
        ([], [], "at least one"),
    ],
)
def test_bad_observations_are_named_and_change_nothing(episodes, rewards, message):
    model = mixed_model()
    with pytest.raises(UserError, match=message):
        model.observe(episodes, rewards)
    assert len(model.episodes) == len(model.rewards) == len(model.features) == 9
