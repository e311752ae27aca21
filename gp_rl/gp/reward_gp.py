"""A GP on steps that learns from their values, from sums of them, or both; with any kernel."""

import math
from copy import deepcopy
from dataclasses import replace
from typing import Any, Self

import gpytorch
import numpy as np
import torch
from gpytorch.distributions import MultivariateNormal
from gpytorch.kernels import Kernel
from gpytorch.likelihoods import FixedNoiseGaussianLikelihood, GaussianLikelihood
from linear_operator.operators import (
    DenseLinearOperator,
    LinearOperator,
    LowRankRootLinearOperator,
    MatmulLinearOperator,
)
from linear_operator.utils.cholesky import psd_safe_cholesky
from torch import Tensor, nn

from gp_rl.errors import UserError, whole_number
from gp_rl.gp.defaults import (
    Level,
    moments,
    scaled,
    smooth_kernel_for,
    step_moments,
)
from gp_rl.gp.exact import AddedTerm, ExactMultitaskNormal, ExactNormal
from gp_rl.gp.noise import RewardLikelihood
from gp_rl.gp.noisy_kernel import in_float64
from gp_rl.gp.observations import Inputs, Sums, by_component, observed_sums, sums_of
from gp_rl.kernels.inducing import choose_pivots, draw_candidates, whiten
from gp_rl.kernels.outputs import coregionalised
from gp_rl.nets.layers import seeded
from gp_rl.operators import episode_covariance
from gp_rl.operators.packed import Packed, pack, singletons
from gp_rl.settings import FRACTION

MAX_EXACT = 10_000  # rows times components; their matrix takes 800 MB
MAX_INDUCING = 4096
JITTER = 1e-8  # of the inducing points' variance


class RewardGP(gpytorch.models.GP):
    """r ~ GP(mean, kernel) on steps. A score is Σ_t discountᵗ r(x_t), and every value has noise.

    Fed with returns or advantages, it is the return GP of Hayakawa and Morimura 2024; with a
    network as its mean, their reward GP. In eval mode it gives the posterior: of r, when called
    on steps (n, D), and of the scores, when called on episodes. It keeps no cache to go stale.

    Args:
        inputs: steps (n, D), or episodes that are each a tensor (T, D).
        rewards: for each step a number, or for each episode a score or T numbers. Components
            come as a dict for each, or a dict of such lists; None or NaN marks a missing one.
        kernel: used as it is, in the rewards' unit. With components, one of a single output is
            multiplied by a covariance between them. The default is an RBF kernel.
        mean: a module from (S, D) to (S,) or (S, P). The default is a constant.
        likelihood: a `GaussianLikelihood` or a `FixedNoiseGaussianLikelihood`. The default learns
            one noise for each step, and one more for a score.
        inducing: a number of inducing points, or the points (m, D). They are learnt, and the
            marginal likelihood becomes the bound of Titsias 2009.
        noise: known variances, in the form of `rewards`. Where one is None, it is learnt.

    Example:
        >>> episodes = list(torch.randn(20, 6, 2))
        >>> model = gp_rl.RewardGP(episodes, [e.sum() for e in episodes], noise=[0.01] * 20)
        >>> losses = gp_rl.fit(model, steps=10)
        >>> posterior = model(torch.randn(5, 2))
    """

    spread: Tensor
    likelihood: Any

    def __init__(
        self,
        inputs: Inputs,
        rewards: Any,
        kernel: Kernel | None = None,
        mean: nn.Module | None = None,
        likelihood: GaussianLikelihood | FixedNoiseGaussianLikelihood | None = None,
        inducing: int | Tensor | None = None,
        discount: float = 1.0,
        noise: Any = None,
    ) -> None:
        super().__init__()
        self.discount, rewards = FRACTION.check("discount", discount), by_component(rewards)
        self._names = list(rewards) or [None]
        kinds = GaussianLikelihood, FixedNoiseGaussianLikelihood
        if likelihood is not None and (self.names or type(likelihood) not in kinds):
            raise UserError(
                "likelihood can only be a GaussianLikelihood or a FixedNoiseGaussianLikelihood, "
                "without components; EpisodeGP takes others"
            )
        self.likelihood = likelihood and likelihood.double()
        data = self._take(self._observed(inputs, rewards, noise), noise is None)
        for name, seen in zip(self._names, data.observed.view(len(data), -1).any(0), strict=True):
            if not seen:
                raise UserError(f"the component {name!r} has no value at all")
        points = data.packed.points
        self.covar_module = in_float64(self._kernel_for(kernel, data))
        self.mean_module = Level(data) if mean is None else mean.double()
        self.likelihood = self.likelihood or RewardLikelihood(data)
        self.register_buffer("spread", moments(points)[1])
        self.raw_inducing = None if inducing is None else nn.Parameter(self._place(inducing))
        self.register_added_loss_term("unexplained")
        self.to(points.device)

    def _observed(self, inputs: Inputs, rewards: Any, noise: Any = None) -> Sums:
        data = observed_sums(inputs, rewards, self._names, self.discount, noise)
        if noise is not None and type(self.likelihood) is GaussianLikelihood:
            raise UserError("a GaussianLikelihood has one noise for all values; leave it out")
        return self._fitting(data).to(self.spread.device) if hasattr(self, "spread") else data

    def _fitting(self, sums: Sums) -> Sums:
        if (width := sums.packed.points.shape[1]) != len(self.spread):
            raise UserError(f"the model takes {len(self.spread)} columns, not {width}")
        return sums

    def _take(self, data: Sums, keep_noise: bool = False) -> Sums:
        """As the training data. A `FixedNoiseGaussianLikelihood` holds their noise."""
        if self._noise_is_fixed:
            assert data.noise is not None
            noise = self.likelihood.noise_covar.noise if keep_noise else data.noise[:, 0]
            if noise.shape != (len(data),) or noise.isnan().any():
                raise UserError(f"the likelihood needs a noise for each of {len(data)} values")
            self.likelihood.noise_covar.noise = noise
        self._data = data
        return data

    @property
    def _noise_is_fixed(self) -> bool:
        return isinstance(self.likelihood, FixedNoiseGaussianLikelihood)

    def set_train_data(
        self, inputs: Inputs = None, targets: Any = None, strict: bool = False, noise: Any = None
    ) -> None:
        """Replace the training data, and keep the parameters.

        `targets` alone are as `train_targets`, and `inputs` alone steps in the place of the present
        ones. `strict` refuses another number of values.
        """
        (old,) = self.train_inputs
        assert old.values is not None
        if isinstance(inputs, tuple) and len(inputs) == 1:  # as GPyTorch has them
            (inputs,) = inputs
        if inputs is not None and targets is not None and not isinstance(inputs, Sums):
            data = self._observed(inputs, targets, noise)
        else:
            sums = old if inputs is None else self._sums_of(inputs).to(self.spread.device)
            if len(sums) != len(old):
                raise UserError(f"without targets there must be {len(old)} inputs, not {len(sums)}")
            data = replace(old, packed=sums.packed).with_entries(targets, noise)
        if strict and len(data.targets) != len(old.targets):
            raise UserError(f"the model has {len(old.targets)} values; pass strict=False")
        if noise is None and len(data) == len(old):
            data = replace(data, noise=old.noise)
        self._take(data)

    def get_fantasy_model(self, inputs: Inputs, targets: Any, noise: Any = None) -> Self:
        """A copy that has also seen these data. This model stays as it is."""
        data = self.train_inputs[0].plus(self._observed(inputs, targets, noise))
        model = deepcopy(self)
        model._take(data)
        return model

    def _kernel_for(self, kernel: Kernel | None, data: Sums) -> Kernel:
        points, spreads = data.packed.points, step_moments(data)[1]
        if kernel is None:
            kernel = smooth_kernel_for(points)
            if not self.names:
                return scaled(kernel, spreads)
        if not isinstance(kernel, Kernel):
            raise UserError(f"the kernel must be a gpytorch Kernel, not {type(kernel).__name__}")
        outputs = kernel.num_outputs_per_input(points, points)
        if outputs not in (1, len(spreads)):
            raise UserError(f"the kernel has {outputs} outputs, but the rewards {len(spreads)}")
        with seeded(0):  # GPyTorch draws starting values, which are then replaced
            return coregionalised(kernel, spreads) if self.names and outputs == 1 else kernel

    def _place(self, inducing: int | Tensor) -> Tensor:
        """In units of `spread`. The kernel is yet to be fitted, so distance alone decides."""
        points = self._data.packed.points / self.spread
        count = len(inducing) if isinstance(inducing, Tensor) else inducing
        if whole_number("inducing", count) > MAX_INDUCING:
            raise UserError(f"there can be at most {MAX_INDUCING:,} inducing points")
        if isinstance(inducing, Tensor):
            if pack(inducing, [count]).points.shape[1] != points.shape[1]:
                raise UserError(f"the inducing points need {points.shape[1]} columns")
            return inducing.detach().to(points) / self.spread
        points = points[draw_candidates(torch.ones_like(points[:, 0]), count, 0)]
        centred = (points - points.mean(0)) / math.sqrt(points.shape[1])
        return points[choose_pivots((-torch.cdist(centred, centred)).exp(), count, torch.float32)]

    @property
    def names(self) -> list[str]:
        """The components, in the order of the outputs' columns. Empty for plain rewards."""
        return [name for name in self._names if name is not None]

    @property
    def inducing_points(self) -> Tensor | None:
        return None if self.raw_inducing is None else self.raw_inducing * self.spread

    @property
    def train_inputs(self) -> tuple[Sums]:
        data = self._data
        if self._noise_is_fixed:
            data = replace(data, noise=self.likelihood.noise_covar.noise[:, None])
        return (data.to(self.spread.device),)

    @property
    def train_targets(self) -> Tensor:
        """Flat: the values that are not missing."""
        return self.train_inputs[0].targets

    def transform_inputs(self, X: Any) -> Any:
        """BoTorch's `fit_gpytorch_mll` calls this."""
        return X

    def _sums_of(self, inputs: Inputs | Sums) -> Sums:
        return self._fitting(inputs if isinstance(inputs, Sums) else sums_of(inputs, self.discount))

    def forward(self, inputs: Inputs | Sums) -> MultivariateNormal:
        sums = self._sums_of(inputs)
        if not self.training:
            return self._posterior(Sums(sums.packed))
        if sums.values is None:
            (data,) = self.train_inputs
            if len(sums) != len(data) or not sums.packed.points.equal(data.packed.points):
                raise UserError("in train mode call model(*model.train_inputs); or use eval()")
            sums = data
        return self._prior(sums)

    def held_out(self, inputs: Inputs, rewards: Any) -> tuple[Tensor, Tensor, Tensor]:
        """Some values, flat, with the mean and the variance that the model predicts for each."""
        sums = self._observed(inputs, rewards)
        output, rows = self._posterior(Sums(sums.packed)), sums.observed
        variances = output.lazy_covariance_matrix.diagonal()[rows].clamp(min=0) + self._noise(sums)
        return sums.targets, output.mean.flatten()[rows], variances

    def noise_of(self, inputs: Inputs) -> Tensor:
        """The noise variances, flat, that `likelihood` adds to the model's output."""
        return self._noise(sums_of(inputs, self.discount))

    def _mean(self, sums: Sums) -> Tensor:
        points = sums.packed.points
        values = self.mean_module(points).reshape(len(points), -1)
        if values.shape[1] not in (1, len(self._names)):
            raise UserError(f"the mean has {values.shape[1]} outputs, not {len(self._names)}")
        return sums.add_up(values).expand(-1, len(self._names)).flatten()

    def _noise(self, sums: Sums) -> Tensor:
        if isinstance(self.likelihood, RewardLikelihood):
            return self.likelihood.variances(sums)
        if not self._noise_is_fixed:
            return self.likelihood.noise.expand(len(sums))
        usual = self.likelihood.noise_covar.noise.mean().expand(len(sums))  # for new values
        known = usual if sums.noise is None else sums.noise[:, 0]
        return torch.where(known.isnan(), usual, known) + self.likelihood.second_noise

    def _covariance(self, left: Packed, right: Packed | None = None) -> LinearOperator:
        other = right and (right.points, right.lengths, right.weights)
        kernel = self.covar_module
        return episode_covariance(kernel, left.points, left.lengths, left.weights, other=other)

    def _dense(self, data: Sums) -> Tensor:
        if (size := len(data) * len(self._names)) > MAX_EXACT:
            raise UserError(
                f"{size:,} values are more than the {MAX_EXACT:,} that are factorised at once; "
                "give the model inducing points"
            )
        return self._covariance(data.packed).to_dense()[data.observed][:, data.observed]

    def _features(self, *sides: Packed) -> list[Tensor]:
        """Each side's whitened covariance with the inducing points."""
        assert self.inducing_points is not None
        inducing = singletons(self.inducing_points)
        gram = self._covariance(inducing).to_dense()
        root = psd_safe_cholesky(gram + JITTER * gram.diagonal().diag())
        return [whiten(self._covariance(side, inducing).to_dense(), root) for side in sides]

    def _prior(self, data: Sums) -> MultivariateNormal:
        rows = data.observed
        if self.raw_inducing is None:
            covariance = DenseLinearOperator(self._dense(data))
        else:
            features = self._features(data.packed)[0][rows]
            missed = self._covariance(data.packed).diagonal()[rows] - features.square().sum(1)
            term = AddedTerm(-(missed / self._noise(data)).sum() / 2)
            self.update_added_loss_term("unexplained", term)
            covariance = LowRankRootLinearOperator(features)
        output = ExactNormal(self._mean(data)[rows], covariance)
        output.inputs = data
        return output

    def _posterior(self, sums: Sums) -> MultivariateNormal:
        (data,) = self.train_inputs
        rows, noise = data.observed, self._noise(data)
        residuals = (data.targets - self._mean(data)[rows])[:, None]
        if self.raw_inducing is None:
            root = psd_safe_cholesky(self._dense(data) + noise.diag())
            left = whiten(self._covariance(sums.packed, data.packed).to_dense()[:, rows], root)
            shift, right = left @ whiten(residuals.mT, root).mT, -left.mT
        else:
            left, features = self._features(sums.packed, data.packed)
            pull = features[rows].mT / noise
            root = psd_safe_cholesky(pull @ features[rows] + torch.ones_like(left[0]).diag())
            shift = left @ torch.cholesky_solve(pull @ residuals, root)
            right = torch.cholesky_solve(left.mT, root) - left.mT
        mean = self._mean(sums) + shift[:, 0]
        covariance = self._covariance(sums.packed) + MatmulLinearOperator(left, right)
        if self.names:
            output = ExactMultitaskNormal(mean.reshape(len(sums), -1), covariance)
        else:
            output = ExactNormal(mean, covariance)
        output.inputs = sums
        return output

    def minibatch(self, size: int, rng: np.random.Generator) -> Sums:
        """That many of the training rows, at random. Call the model on it, in train mode."""
        (data,) = self.train_inputs
        return data.take(rng.choice(len(data), min(size, len(data)), replace=False))
