import pytest
import torch
from gpytorch import kernels
from torch import nn

from gp_rl import Columns, DeepKernel, OnlineREPS, UserError, check_kernel, image_kernel
from tests.operators.reference import COLUMNS, KERNELS
from tests.toys import Cauchy, small_trainer


def squares(x1, x2):
    return (x1[:, None] - x2[None]).square().sum(-1)


def kernel_of(matrix, diagonal=None):
    class Custom(kernels.Kernel):
        has_lengthscale = True

        def forward(self, x1, x2, diag=False, **params):
            if diag and diagonal:
                return diagonal(x1)
            return matrix(x1 / self.lengthscale, x2 / self.lengthscale)

    return Custom()


def gaussian(x1, x2):
    return (-squares(x1, x2)).exp()


def deep(layer):
    return lambda width: DeepKernel(width, nn.Sequential(nn.Linear(width, 4), layer))


FAULTS = {
    "not symmetric": lambda _: kernel_of(lambda x1, x2: gaussian(x1, x2 + 0.5)),
    "not positive semi-definite": lambda _: kernel_of(lambda x1, x2: 1 - squares(x1, x2)),
    "off the matrix's diagonal": lambda _: kernel_of(gaussian, lambda x: 0 * x[:, 0]),
    "diag=True gives the shape": lambda _: kernel_of(gaussian, lambda x: torch.ones_like(x)),
    "other points in the call": deep(nn.BatchNorm1d(4)),
    "remove dropout": deep(nn.Dropout()),
    "gives NaN": lambda _: kernel_of(lambda x1, x2: squares(x1, x2).sin() / squares(x1, x2)),
    "raw_lengthscale is NaN": lambda _: kernel_of(lambda x1, x2: (-squares(x1, x2).sqrt()).exp()),
    "fails on inputs of": lambda _: kernel_of(lambda x1, x2: gaussian(x1, x1)),
}


@pytest.mark.parametrize("message", FAULTS)
def test_each_fault_is_named_here_and_before_any_payment(message):
    with pytest.raises(UserError, match=message):
        check_kernel(FAULTS[message](3), 3)
    with pytest.raises(UserError, match=message):
        small_trainer(kernel=lambda columns: FAULTS[message](len(columns)))


def test_a_cut_gradient_is_found_and_all_faults_are_listed():
    with pytest.raises(UserError, match="raw_lengthscale does not match"):
        check_kernel(kernel_of(lambda x1, x2: gaussian(x1.detach(), x2)))
    with pytest.raises(UserError, match=r"(?s)semi-definite.*diagonal"):
        check_kernel(kernel_of(squares, lambda x: 1 + 0 * x[:, 0]))


@pytest.mark.parametrize(
    "make",
    [
        *KERNELS.values(),
        lambda: kernels.MaternKernel(0.5),
        lambda: kernels.PeriodicKernel(),
        lambda: kernels.SpectralMixtureKernel(2, ard_num_dims=COLUMNS),
        lambda: kernels.PiecewisePolynomialKernel(),
        lambda: kernels.LCMKernel([kernels.RBFKernel(), Cauchy()], 2),
    ],
)
def test_a_sound_kernel_passes_and_nothing_is_changed(make):
    kernel = make()
    before, random_state = str(kernel.state_dict()), torch.get_rng_state()
    check_kernel(kernel)
    check_kernel(kernel, 100 + 5 * torch.ones(60, COLUMNS).cumsum(0).sin())
    assert str(kernel.state_dict()) == before
    assert torch.get_rng_state().equal(random_state)


@pytest.mark.parametrize("shape", [(9, 14), (2, 9, 14), (14, 9, 3), (4, 4)])
def test_the_image_kernel_is_sound_and_sees_the_image_as_one(shape):
    size = torch.Size(shape).numel()
    columns = Columns(range(size), range(size, size + 2), state_shape=shape).with_next_state()
    check_kernel(image_kernel, columns)
    network, images = image_kernel(columns).network, torch.randn(5, *shape)
    features = network(torch.cat([images.flatten(1), torch.ones(5, 2), images.flatten(1)], 1))
    stacked = images[:, None] if len(shape) == 2 else images
    expected = network.network(stacked.permute(0, 3, 1, 2) if shape[-1] == 3 else stacked)
    torch.testing.assert_close(features, torch.cat([expected, torch.ones(5, 2), expected], 1))


def test_the_image_kernel_works_in_every_learner_and_needs_an_image():
    for method in ("posterior", "kq-reward"):
        trainer = small_trainer("pixel-swing-up", kernel=image_kernel, horizon=4, method=method)
        assert len(trainer.learn(2).metrics) == 2
    agent = OnlineREPS("pixel-swing-up", kernel=image_kernel, random_rollouts=2, fit_kernels=True)
    assert agent.learn(3).solution
    with pytest.raises(UserError, match="an image needs"):
        small_trainer(kernel=image_kernel)
