"""The episode GP's hyper-parameters, which are all log variances, and their sparsity priors."""

import math
from typing import Any

import torch
from gpytorch import Module
from gpytorch.likelihoods import _GaussianLikelihoodBase
from gpytorch.priors import Prior
from linear_operator.operators import DiagLinearOperator
from torch import Tensor, nn

from gp_rl.errors import UserError

# The prior medians of the parts' log variances, in the order of PARTS: a sum unless shown wrong.
PART_CENTRES = (-3.0, -10.0, -10.0, -10.0)
VARIABLE_WIDTH, GROUP_WIDTH = 0.6, 0.5  # the two multiply, so each is narrower than a horseshoe
NOISE_CENTRE = -5.0
NOISE_FLOOR = 1e-6
WILD_NOISE = 1e8
FREEDOM = 3.0  # of the scores' Student-t noise


class Horseshoe(Prior):
    """The density of `centre` + `width` × log λ², for a half-Cauchy λ.

    At width 1 it is the horseshoe of Carvalho, Polson and Scott 2010.
    """

    arg_constraints: dict[str, Any] = {}  # noqa: RUF012
    support = torch.distributions.constraints.real

    def __init__(self, centre: Tensor, width: float = 1.0) -> None:
        nn.Module.__init__(self)
        torch.distributions.Distribution.__init__(self, centre.shape, validate_args=False)
        self.register_buffer("centre", centre)
        self.width = width

    def log_prob(self, values: Tensor) -> Tensor:
        half = (values - self.centre) / (2 * self.width)
        return -torch.logaddexp(half, -half) - math.log(math.pi * self.width)

    def slope(self, values: Tensor) -> Tensor:
        return -((values - self.centre) / (2 * self.width)).tanh() / (2 * self.width)

    def rsample(self, sample_shape: Any = ()) -> Tensor:
        uniform = torch.rand(self._extended_shape(torch.Size(sample_shape))).to(self.centre)
        return self.centre + 2 * self.width * (math.pi / 2 * uniform).tan().log()


def _add(module: Module, name: str, centre: Tensor, width: float = 1.0) -> None:
    module.register_parameter(name, nn.Parameter(centre.double().clone()))
    module.register_prior(f"{name}_prior", Horseshoe(centre.double(), width), name)


class FeatureVariances(Module):
    """A feature's variance is its part's, times its variable's, times its group's own.

    Sharing a variable's factor lets a few scores rule out all its features at once.
    """

    def __init__(self, owners: Tensor) -> None:
        super().__init__()
        self.register_buffer("owners", owners)
        _add(self, "log_parts", owners.new_tensor(PART_CENTRES, dtype=torch.float64))
        _add(self, "log_variables", owners.new_zeros(int(owners[:, 1].max()) + 1), VARIABLE_WIDTH)
        _add(self, "log_groups", owners.new_zeros(len(owners)), GROUP_WIDTH)

    def forward(self, groups: Tensor) -> Tensor:
        """(m,) from the `groups` (m − 1,) of all features but the level."""
        part, variable = self.owners.mT
        logs = self.log_parts[part] + self.log_variables[variable] + self.log_groups
        variances = logs.exp()[groups]
        return torch.cat([variances, variances.new_ones(1)])


class ScoreLikelihood(_GaussianLikelihoodBase):
    """Noise on an episode's total: one share is fixed and one grows with the length.

    `likelihood(output)` is for the training episodes, and `likelihood(output, episodes)` for
    others. Each training score also has a factor of its own, which makes the noise Student's t
    when the model averages over it.
    """

    def __init__(self, episodes: list[Tensor], device: torch.device) -> None:
        super().__init__(None)
        self.episodes = episodes  # the model's own list
        zeros = torch.zeros(2, dtype=torch.float64, device=device)
        _add(self, "log_noises", zeros + NOISE_CENTRE)
        _add(self, "log_step_noise", zeros[:1])
        self.register_buffer("log_factors", zeros.new_zeros(0))
        self.register_buffer("lengths", zeros.new_zeros(0))
        self.register_buffer("wild", zeros.new_zeros(0, dtype=torch.bool))
        self.scale = 1.0

    def shares(self, lengths: Tensor) -> Tensor:
        """(n, 2): the two variances, in the scores' standard unit."""
        usual = self.lengths.mean() if len(self.lengths) else lengths.mean()
        return torch.stack([torch.ones_like(lengths), lengths / usual], 1) * self.log_noises.exp()

    def training_noise(self) -> Tensor:
        noise = self.log_factors.exp() * self.shares(self.lengths).sum(1) + NOISE_FLOOR
        return noise.masked_fill(self.wild, WILD_NOISE)

    def step_noise(self) -> Tensor:
        """As a share of the rewards' variance within episodes."""
        return self.log_step_noise[0].exp() + NOISE_FLOOR

    def variances(self, episodes: list[Tensor]) -> Tensor:
        """In the scores' own unit."""
        if episodes is self.episodes:
            return self.scale**2 * self.training_noise()
        lengths = self.lengths.new_tensor([len(episode) for episode in episodes])
        return self.scale**2 * (self.shares(lengths).sum(1) + NOISE_FLOOR)

    def _shaped_noise_covar(self, base_shape: torch.Size, *params: Any, **kwargs: Any) -> Any:
        noise = self.variances(params[0] if params else self.episodes)
        if base_shape[-1] != len(noise):
            raise UserError("the noise depends on the episodes: call likelihood(output, episodes)")
        return DiagLinearOperator(noise)
