"""Run by test_imports.py in a process of its own."""

import pytest
import torch
from botorch import acquisition
from botorch.fit import fit_gpytorch_mll
from botorch.models import SingleTaskGP
from botorch.models.model import Model
from botorch.optim import optimize_acqf_discrete
from botorch.sampling import SobolQMCNormalSampler
from gpytorch.kernels import RBFKernel
from gpytorch.means import ZeroMean
from gpytorch.mlls import ExactMarginalLogLikelihood

from gp_rl import EpisodeModel, RewardGP, Trainer, UserError, fit
from tests.gp.test_episode_gp import mixed_model
from tests.gp.walks import walks
from tests.toys import Homing, homing_reward, parameters, small_trainer


def scored(count, **options):
    episodes = walks(count)
    return RewardGP(episodes, [episode[:, 0].sin().sum() for episode in episodes], **options)


def evidence(gp):
    mll = ExactMarginalLogLikelihood(gp.likelihood, gp.train())
    return mll, mll(gp(*gp.train_inputs), gp.train_targets).item()


@pytest.mark.parametrize(
    "make",
    [
        mixed_model,
        lambda: scored(20),
        lambda: scored(20, inducing=8),
        lambda: RewardGP(x := torch.randn(30, 1), {"a": x.sin(), "b": 9 * x.sin()}),
    ],
)
def test_botorch_fits_our_models(make):
    mll, before = evidence(gp := make())
    fit_gpytorch_mll(mll, optimizer_kwargs={"options": {"maxiter": 15}})
    assert not gp.training
    assert evidence(gp)[1] > before + 0.3


def twins():
    """Ours and BoTorch's own, as the same GP on the points 0 to 11."""
    points, kernel = torch.arange(12.0).double()[:, None], RBFKernel().double()
    kernel.lengthscale = 2.0
    X, Y = points[[1, 6]], points[[1, 6]].sin()
    theirs = SingleTaskGP(X, Y, covar_module=kernel, mean_module=ZeroMean(), outcome_transform=None)
    theirs.likelihood.noise = 0.1
    gp = RewardGP(X, Y, kernel, ZeroMean())
    gp.likelihood.step_noise = theirs.likelihood.noise.item()
    return EpisodeModel.of(gp, points[:, None]), theirs.eval()


def assert_same(ours, theirs, X, **options):
    found, expected = (model.posterior(X, **options).distribution for model in (ours, theirs))
    torch.testing.assert_close(found.mean, expected.mean)
    torch.testing.assert_close(found.covariance_matrix, expected.covariance_matrix)


def test_posterior_conditioning_and_fantasies_are_those_of_botorchs_own_model():
    ours, theirs = models = twins()
    assert isinstance(ours, Model)
    X, new = torch.randint(12, (5, 3, 1)).double(), ours.choices[[3, 9]]
    for noise in (False, True, torch.rand(5, 3, 1).double()):
        assert_same(*models, X, observation_noise=noise)
    assert_same(*(model.condition_on_observations(new, new.cos()) for model in models), X)
    sampler = SobolQMCNormalSampler(torch.Size([4]), seed=0)
    fantasies = [model.fantasize(X, sampler) for model in models]
    assert fantasies[0].batch_shape == (4, 5)
    assert_same(*fantasies, new, observation_noise=True)
    assert_same(*(model.condition_on_observations(new, new.cos()) for model in fantasies), new)
    assert_same(ours, theirs, X)  # conditioning has left the first model alone


@pytest.mark.parametrize(
    "make",
    [
        lambda m, pool: acquisition.UpperConfidenceBound(m, 2.0),
        lambda m, pool: acquisition.qLogExpectedImprovement(m, 0.5),
        lambda m, pool: acquisition.qLogNoisyExpectedImprovement(m, pool[[1, 6]]),
        lambda m, pool: acquisition.qNegIntegratedPosteriorVariance(m, pool),
    ],
)
def test_a_stock_acquisition_picks_as_it_does_with_botorchs_own_model(make):
    models, picks = twins(), []
    for model in models:
        torch.manual_seed(0)
        picks.append(optimize_acqf_discrete(make(model, models[0].choices), 1, models[0].choices))
    torch.testing.assert_close(*picks, atol=0.02, rtol=0)


def test_conditioning_on_components_equals_learning_from_them():
    episodes = walks(9)
    rewards = [{"a": e[:, 0].sum(), "b": e[:, :2].sum()} for e in episodes]
    few, more = RewardGP(episodes[:5], rewards[:5]), RewardGP(episodes[:7], rewards[:7])
    fit(few, 5)
    more.load_state_dict(few.state_dict())
    model, expected = EpisodeModel.of(few, episodes), EpisodeModel.of(more, episodes)
    model = model.condition_on_observations(model.choices[5:7], more.train_targets.view(-1, 2)[5:])
    assert model.posterior(model.choices).mean.shape == (9, 2)
    assert_same(model, expected, model.choices, observation_noise=True)
    assert_same(model, expected, model.choices, output_indices=[1])


def test_the_episode_gp_is_a_model_too_and_an_input_must_be_an_index():
    gp, episodes = mixed_model(), walks(4, seed=1)
    model = EpisodeModel.of(gp, episodes)
    expected = gp.likelihood(gp.eval()(episodes), episodes).variance
    found = model.posterior(model.choices, observation_noise=True).variance[:, 0]
    torch.testing.assert_close(found, expected)
    for index in (0.5, -1.0, 4.0):
        with pytest.raises(UserError, match="indices from 0 to 3"):
            model.posterior(torch.tensor([[index]]))


def greedy(model):
    return acquisition.qSimpleRegret(model)


def test_an_acquisition_chooses_whom_a_run_pays():
    def best_mean(model):
        return acquisition.PosteriorMean(model)

    trainer = small_trainer(reward="external", acquisition=best_mean, planned_iterations=3)
    for episode in trainer.ask():
        trainer.tell(episode.id, homing_reward(episode))
    asked = {int(episode.id.split("e")[-1]) for episode in trainer.ask()}
    # One place may go to an episode on new ground.
    assert len(asked) == 4 and asked >= set(trainer.estimator.forecast.mean.topk(3)[1].tolist())


def test_a_run_with_a_named_acquisition_resumes_as_the_unbroken_one(tmp_path):
    named = {"acquisition": f"{__name__}:greedy", "planned_iterations": 3}
    small_trainer(**named, out=tmp_path).learn(1)
    resumed = Trainer.load(tmp_path, Homing).resume()
    assert parameters(resumed).equal(parameters(small_trainer(**named).learn(3)))


def test_a_broken_acquisition_is_named_before_any_payment():
    trainer = small_trainer(acquisition=lambda model: 1 / 0)
    with pytest.raises(UserError, match="acquisition function failed: ZeroDivisionError"):
        trainer.learn(1)
    assert not len(trainer.ledger)
    with pytest.raises(UserError, match="only 'posterior'"):
        small_trainer(method="full", acquisition=greedy)
