"""The GP over episodes as a BoTorch model.

Importing BoTorch changes GPyTorch's settings, so only its users import this file.
"""

from collections.abc import Callable, Sequence
from copy import copy
from typing import Any, Self

import torch
from botorch.acquisition import AcquisitionFunction
from botorch.models.model import FantasizeMixin, Model
from botorch.optim import optimize_acqf_discrete
from botorch.posteriors import GPyTorchPosterior
from gpytorch.distributions import MultitaskMultivariateNormal, MultivariateNormal
from gpytorch.models import GP
from linear_operator.operators import DenseLinearOperator, MatmulLinearOperator
from torch import Tensor

from gp_rl.errors import UserError, blame
from gp_rl.gp.reward_gp import MAX_EXACT
from gp_rl.nets.layers import seeded

Acquisition = Callable[["EpisodeModel"], AcquisitionFunction]


class EpisodeModel(Model, FantasizeMixin):
    """The posterior of some episodes' scores. An input is an episode's index, as in `choices`.

    Scores are N(mean, covariance), and an observation adds N(0, noise). `of` makes it from a GP.

    Args:
        mean: (N,), or (N, P) with components.
        covariance: (NP, NP), with an episode's components side by side.
        noise: the variance of observing each score, in the shape of `mean`.

    Example:
        >>> model = gp_rl.EpisodeModel(torch.zeros(3), torch.eye(3), torch.ones(3))
        >>> posterior = model.posterior(model.choices[:2])
    """

    likelihood = None  # `fantasize` looks for one with fixed noise
    mean: Tensor
    covariance: Tensor
    noise: Tensor

    def __init__(self, mean: Tensor, covariance: Tensor, noise: Tensor) -> None:
        super().__init__()
        if covariance.shape != (mean.numel(),) * 2 or noise.shape != mean.shape:
            raise UserError("the mean, the covariance and the noise do not fit each other")
        self.register_buffer("mean", mean.detach().reshape(len(mean), -1))
        self.register_buffer("covariance", covariance.detach())
        self.register_buffer("noise", noise.detach().flatten())
        self._seen: tuple[Tensor, Tensor, Tensor] | None = None  # rows, residuals and noise

    @classmethod
    @torch.no_grad()
    def of(cls, gp: GP, episodes: Sequence[Tensor]) -> Self:
        """What a `RewardGP` or an `EpisodeGP` believes at present of `episodes`."""
        if len(episodes := list(episodes)) > MAX_EXACT:
            raise UserError(f"a BoTorch model holds at most {MAX_EXACT:,} episodes")
        training = gp.training
        try:
            output = gp.eval()(episodes)
        finally:
            gp.train(training)
        noise = gp.noise_of(episodes).reshape(output.mean.shape)
        return cls(output.mean, output.covariance_matrix, noise)

    @property
    def choices(self) -> Tensor:
        """(N, 1): every input, for `optimize_acqf_discrete`."""
        return torch.arange(len(self.mean)).to(self.mean)[:, None]

    @property
    def num_outputs(self) -> int:
        return self.mean.shape[1]

    @property
    def batch_shape(self) -> torch.Size:
        return self._seen[1].shape[:-1] if self._seen else torch.Size()

    def _rows(self, X: Tensor, outputs: Sequence[int] | None = None) -> Tensor:
        """(..., q, 1) to the covariance's rows (..., qP)."""
        if X.dim() < 2 or X.shape[-1] != 1 or not torch.isin(X, self.choices).all():
            raise UserError(f"X must be (..., q, 1), with indices from 0 to {len(self.mean) - 1}")
        columns = torch.arange(self.num_outputs, device=X.device)[outputs or slice(None)]
        return (X.long() * self.num_outputs + columns).flatten(-2)

    def _block(self, rows: Tensor, columns: Tensor) -> Tensor:
        return self.covariance[rows[..., :, None], columns[..., None, :]]

    def _noise_on(self, rows: Tensor, X: Tensor, given: Tensor | None) -> Tensor:
        if given is None:
            return self.noise[rows]
        shape = X.shape[-2], rows.shape[-1] // max(X.shape[-2], 1)
        return (given * given.new_ones(shape)).flatten(-2)

    def posterior(
        self,
        X: Tensor,
        output_indices: list[int] | None = None,
        observation_noise: bool | Tensor = False,
        posterior_transform: Any = None,
    ) -> Any:
        rows = self._rows(X, output_indices)
        mean, covariance = self.mean.flatten()[rows], DenseLinearOperator(self._block(rows, rows))
        if self._seen:
            seen, residuals, noise = self._seen
            root = torch.linalg.cholesky(self._block(seen, seen) + noise.diag_embed())
            cross = self._block(seen, rows)
            gain = torch.cholesky_solve(cross, root)
            mean = mean + (residuals[..., None, :] @ gain)[..., 0, :]
            # Lazy, since many acquisitions read only the variances.
            covariance = covariance + MatmulLinearOperator(-cross.mT.expand_as(gain.mT), gain)
        covariance = covariance.expand(*mean.shape, mean.shape[-1])
        if observation_noise is not False:
            given = None if observation_noise is True else observation_noise
            covariance = covariance.add_diagonal(self._noise_on(rows, X, given).expand_as(mean))
        if rows.shape[-1] == X.shape[-2]:
            normal = MultivariateNormal(mean, covariance)
        else:
            normal = MultitaskMultivariateNormal(mean.unflatten(-1, (X.shape[-2], -1)), covariance)
        posterior = GPyTorchPosterior(normal)
        return posterior if posterior_transform is None else posterior_transform(posterior, X)

    def condition_on_observations(self, X: Tensor, Y: Tensor, noise: Tensor | None = None) -> Self:
        """A new model that has also seen the scores `Y` (..., q, P) of the episodes `X`."""
        rows = self._rows(X)
        if Y.shape[-2:] != (X.shape[-2], self.num_outputs) or not Y.isfinite().all():
            raise UserError(f"Y must be finite, with shape (..., q, {self.num_outputs})")
        seen = rows, Y.flatten(-2) - self.mean.flatten()[rows], self._noise_on(rows, X, noise)
        model = copy(self)
        model._seen = tuple(map(_joined, self._seen, seen)) if self._seen else seen  # type: ignore[assignment]
        return model


def _joined(first: Tensor, second: Tensor) -> Tensor:
    batch = torch.broadcast_shapes(first.shape[:-1], second.shape[:-1])
    return torch.cat([first.expand(*batch, -1), second.expand(*batch, -1)], -1)


def acquire(
    acquisition: Acquisition, model: EpisodeModel, count: int, seed: int, first: int | None = None
) -> list[int]:
    """`count` distinct episodes. Each pick sees the earlier ones, scored as predicted."""
    picks: list[int] = []
    choices = model.choices
    with seeded(seed), blame("the acquisition function failed"):
        for _ in range(count):
            if picks or first is None:
                left = choices[~torch.isin(choices[:, 0], choices.new_tensor(picks))]
                pick, value = optimize_acqf_discrete(acquisition(model), 1, left)
                if value.isnan().any():
                    raise UserError("the acquisition function gives NaN")
            else:
                pick = choices[[first]]
            model = model.condition_on_observations(pick, model.posterior(pick).mean)
            picks.append(int(pick))
    return picks
