"""The episode GP's hyper-parameters, which are all log variances, and their sparsity priors."""

import math
from typing import Any

import torch
from gpytorch import Module
from gpytorch.priors import Prior
from torch import Tensor, nn

VARIABLE_WIDTH, GROUP_WIDTH = 0.6, 0.5  # the two multiply, so each is narrower than a horseshoe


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


def add_log_variance(module: Module, name: str, centre: Tensor, width: float = 1.0) -> None:
    module.register_parameter(name, nn.Parameter(centre.double().clone()))
    module.register_prior(f"{name}_prior", Horseshoe(centre.double(), width), name)


class FeatureVariances(Module):
    """A feature's variance is its term's, times its variable's, times its group's own.

    Sharing a variable's factor lets a few scores rule out all its features at once.
    """

    def __init__(self, owners: Tensor, term_priors: list[float]) -> None:
        super().__init__()
        self.register_buffer("owners", owners)
        add_log_variance(self, "log_terms", owners.new_tensor(term_priors, dtype=torch.float64))
        add_log_variance(
            self, "log_variables", owners.new_zeros(int(owners[:, 1].max()) + 1), VARIABLE_WIDTH
        )
        add_log_variance(self, "log_groups", owners.new_zeros(len(owners)), GROUP_WIDTH)

    def forward(self, groups: Tensor) -> Tensor:
        """(m,) from the `groups` (m − 1,) of all features but the level."""
        term, variable = self.owners.mT
        logs = self.log_terms[term] + self.log_variables[variable] + self.log_groups
        variances = logs.exp()[groups]
        return torch.cat([variances, variances.new_ones(1)])

    @torch.no_grad()
    def move_priors(self, term_priors: list[float]) -> None:
        """The present values go along, since a short walk would not get there."""
        shifts = self.log_terms.new_tensor(term_priors) - self.log_terms_prior.centre
        self.log_terms_prior.centre += shifts
        self.log_terms += shifts

    def slopes(self, of_features: Tensor, groups: Tensor) -> Tensor:
        """From the evidence's gradient and curvature (2, m) in each feature's log variance, to the
        posterior density's in this module's parameters."""

        def add_up(values: Tensor, owners: Tensor, like: Tensor) -> Tensor:
            return values.new_zeros(2, len(like)).index_add_(1, owners, values)

        # The level and any links come after these, with fixed variances.
        own = add_up(of_features[:, : len(groups)], groups, self.log_groups)
        terms = add_up(own, self.owners[:, 0], self.log_terms)
        slopes = torch.cat([terms, add_up(own, self.owners[:, 1], self.log_variables), own], 1)
        slopes[0] += prior_slopes(self)
        return slopes


def prior_slopes(module: Module) -> Tensor:
    return torch.cat([prior.slope(get(own)) for _, own, prior, get, _ in module.named_priors()])
