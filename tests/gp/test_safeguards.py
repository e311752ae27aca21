import numpy as np
import pytest
import torch
from gpytorch.kernels import RBFKernel, ScaleKernel
from gpytorch.priors import UniformPrior

from gp_rl import OfflineStudy, OnlineREPS, RewardGP, UserError, fit
from tests.offline.test_study import logged, score
from tests.toys import Homing, small_trainer


def lengthscales(module):
    found = [part.lengthscale.flatten() for part in module.modules() if type(part) is RBFKernel]
    return torch.cat(found).detach()


def posterior(kernel):
    return small_trainer(kernel=kernel, paid=3).learn(9).estimator.recipe.kernel


def quadrature(kernel):
    return (
        small_trainer(kernel=kernel, method="kq-return", kernel_rate=0.3)
        .learn(6)
        .estimator.chooser.gp
    )


def reps(kernel):
    agent = OnlineREPS(Homing, kernel=kernel, fit_kernels=True, kernel_rate=0.1).learn(10)
    return agent.solution.kernels.model.gp


def study(kernel):
    return OfflineStudy(logged(), 8, kernel=kernel).score(score).reward_model.recipe.kernel


def fitted(kernel):
    points = torch.linspace(-3, 3, 40)[:, None]
    fit(model := RewardGP(points, points[:, 0], ScaleKernel(kernel(None))), steps=40)
    return model


@pytest.mark.brief_fits
@pytest.mark.filterwarnings("error:the kernel keeps")
@pytest.mark.parametrize("learner", [posterior, quadrature, reps, study, fitted])
@pytest.mark.parametrize(("low", "high"), [(0.5, 0.8), (2.0, 2.05)])
def test_a_lengthscale_stays_in_its_priors_support_and_is_still_learnt(learner, low, high):
    found = lengthscales(learner(lambda c: RBFKernel(lengthscale_prior=UniformPrior(low, high))))
    assert low <= found.min() <= found.max() <= high
    assert (found - np.log(2)).abs().min() > 0.01  # where it began


class Brittle(RBFKernel):
    """It works only near its first lengthscale."""

    def forward(self, *inputs, **options):
        if (self.lengthscale - np.log(2)).abs().max() > 0.02:
            raise ArithmeticError("out of range")
        return super().forward(*inputs, **options)


@pytest.mark.parametrize("learner", [posterior, quadrature, reps, study])
def test_a_kernel_whose_fit_fails_keeps_its_parameters_and_the_run_goes_on(learner):
    with pytest.warns(UserWarning, match="the kernel keeps its parameters.*out of range"):
        module = learner(lambda columns: Brittle())
    (kernel,) = (part for part in module.modules() if type(part) is Brittle)
    assert kernel.lengthscale.item() == pytest.approx(np.log(2))


def test_any_failure_of_fit_leaves_the_model_as_it_was():
    points = torch.linspace(-3, 3, 40)[:, None]
    model = RewardGP(points, points[:, 0], ScaleKernel(Brittle())).eval()
    before = {name: value.clone() for name, value in model.state_dict().items()}
    with pytest.raises(UserError, match="out of range"):
        fit(model)
    torch.testing.assert_close(dict(model.state_dict()), before, rtol=0, atol=0)
    assert not model.training
