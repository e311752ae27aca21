"""Fitting a GP by its marginal likelihood, and judging it on values that it has not seen."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from gpytorch import Module
from gpytorch.likelihoods import FixedNoiseGaussianLikelihood
from gpytorch.mlls import ExactMarginalLogLikelihood
from gpytorch.models import GP
from linear_operator.utils.errors import NanError
from torch import Tensor

from gp_rl.errors import UserError, whole_number
from gp_rl.gp.noisy_kernel import log_prior
from gp_rl.gp.observations import Inputs
from gp_rl.gp.reward_gp import RewardGP
from gp_rl.gp.safeguards import FitError, hold_in_supports, rolled_back_on_failure
from gp_rl.settings import FRACTION, POSITIVE


def fit(
    model: GP,
    steps: int = 200,
    minibatch: int | None = None,
    rate: float = 0.15,
    network_rate: float = 0.005,
    seed: int = 0,
) -> list[float]:
    """Climb the marginal likelihood and the priors with Adam, and leave the model in eval mode.

    Returns each step's loss for one value. If the fit fails, the model is as it was before.

    Args:
        model: a `RewardGP` or an `EpisodeGP`.
        minibatch: the rows (steps or scores) in each step's likelihood; by default all. For an
            exact model the result is that of independent subsets, not quite the whole's.
        rate: for GPyTorch's parameters. It falls to zero over the steps.
        network_rate: for those of plain torch modules, such as a deep kernel's network.
    """
    own = {p for m in model.modules() if isinstance(m, Module) for p in m.parameters(False)}
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    rates = POSITIVE.check("network_rate", network_rate), POSITIVE.check("rate", rate)
    optimizer = torch.optim.Adam(
        [{"params": [p for p in trained if (p in own) == i], "lr": r} for i, r in enumerate(rates)],
        betas=(0.9, 0.95),  # the first gradients are far larger than the later ones
    )
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, whole_number("steps", steps))
    if minibatch is not None and not isinstance(model, RewardGP):
        raise UserError("only a RewardGP takes minibatches")
    size = minibatch if minibatch is None else whole_number("minibatch", minibatch)
    rng, training, losses = np.random.default_rng(seed), model.training, []
    model.train()
    try:
        with rolled_back_on_failure(lambda: _loss(model, size, rng), model):
            hold_in_supports(optimizer, model)
            for _ in range(steps):
                optimizer.zero_grad()
                with torch.enable_grad():
                    loss = _loss(model, size, rng)
                    if not loss.isfinite():
                        raise NanError("the loss is not finite")
                    if loss.requires_grad:
                        loss.backward()
                optimizer.step()
                schedule.step()
                losses.append(loss.item())
    except FitError as error:
        model.train(training)
        raise UserError(f"{error}; try check_kernel, or a lower rate") from error
    model.eval()
    return losses


def _loss(model: GP, size: int | None, rng: np.random.Generator) -> Tensor:
    evidence = ExactMarginalLogLikelihood(model.likelihood, model)
    if size is None:
        return -evidence(model(*model.train_inputs), model.train_targets)
    part = model.minibatch(size, rng)
    # GPyTorch sets the priors against the minibatch, but they count once for all the data.
    surplus = 1 / len(part.targets) - 1 / len(model.train_targets)
    fixed = isinstance(model.likelihood, FixedNoiseGaussianLikelihood)
    options = {"noise": part.noise[:, 0]} if fixed else {}
    return surplus * log_prior(model) - evidence(model(part), part.targets, **options)


@dataclass(frozen=True, eq=False)
class Assessment:
    """Held-out values, each beside its prediction with noise. `assess` makes one.

    Attributes:
        values: (n,), with the predicted `means` and `deviations`.
        z_scores: the standardised errors, (values − means) / deviations.

    Example:
        >>> x = torch.randn(40, 1)
        >>> found = gp_rl.assess(gp_rl.RewardGP(x[:30], x[:30, 0]), x[30:], x[30:, 0])
        >>> found.error < 0.5
        True
    """

    values: Tensor
    means: Tensor
    deviations: Tensor

    @property
    def z_scores(self) -> Tensor:
        return (self.values - self.means) / self.deviations

    @property
    def log_likelihood(self) -> float:
        """The mean log density of one value."""
        densities = -self.z_scores.square() / 2 - self.deviations.log()
        return densities.mean().item() - math.log(2 * math.pi) / 2

    @property
    def error(self) -> float:
        """The root of the mean squared error."""
        return (self.values - self.means).square().mean().sqrt().item()

    def coverage(self, level: float = 0.9) -> float:
        """The share of the values in their central interval. If calibrated, about `level`."""
        held = torch.erf(self.z_scores.abs() / math.sqrt(2)) <= FRACTION.check("level", level)
        return held.double().mean().item()


@torch.no_grad()
def assess(model: GP, inputs: Inputs, rewards: Any) -> Assessment:
    """Judge the posterior on other data, given in any form that the model learns from."""
    training = model.training
    try:
        values, means, variances = model.eval().held_out(inputs, rewards)
    finally:
        model.train(training)
    return Assessment(values, means, variances.sqrt())
