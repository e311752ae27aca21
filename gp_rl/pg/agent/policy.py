"""Stochastic policies, with the observation scaling that belongs to them."""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from gp_rl.envs.spaces import Actions, ContinuousActions, ObservationEncoder
from gp_rl.episodes import Observations
from gp_rl.errors import look_up
from gp_rl.nets.layers import ACTIVATIONS, mlp
from gp_rl.pg.config import Learning

FEATURE_LIMIT = 10.0  # in standard deviations

# From the network's outputs to a draw or, without a generator, to the likeliest one.
Sampler = Callable[[np.ndarray, np.random.Generator | None], np.ndarray]


class Scaler(nn.Module):
    """Standardises by all observations seen so far, in float64: an offset costs no digits."""

    count: Tensor
    mean: Tensor
    variance: Tensor

    def __init__(self, size: int, active: bool) -> None:
        super().__init__()
        self.active = active
        self.register_buffer("count", torch.zeros((), dtype=torch.float64))
        self.register_buffer("mean", torch.zeros(size, dtype=torch.float64))
        self.register_buffer("variance", torch.zeros(size, dtype=torch.float64))

    def forward(self, rows: Tensor) -> Tensor:
        if self.active:
            spread = torch.where(self.variance > 0, self.variance, 1.0).sqrt()
            rows = ((rows - self.mean) / spread).clamp(-FEATURE_LIMIT, FEATURE_LIMIT)
        return rows.float()

    def on_arrays(self) -> Callable[[np.ndarray], np.ndarray]:
        """`forward` as it is now, for NumPy."""
        mean, variance = self.mean.numpy(force=True), self.variance.numpy(force=True)
        spread = np.sqrt(np.where(variance > 0, variance, 1.0))

        def scale(rows: np.ndarray) -> np.ndarray:
            if self.active:
                rows = np.minimum(np.maximum((rows - mean) / spread, -FEATURE_LIMIT), FEATURE_LIMIT)
            return rows.astype(np.float32)

        return scale

    def observe(self, rows: Tensor) -> None:
        variance, mean = torch.var_mean(rows, dim=0, correction=0)
        self.count += len(rows)
        share, shift = len(rows) / self.count, mean - self.mean
        self.mean += share * shift
        self.variance += share * (variance - self.variance + (1 - share) * shift.square())


class Gaussian(nn.Module):
    """Independent normal actions, with a learnt spread that is the same in every state."""

    def __init__(self, size: int, log_std: float, tanh_mean: bool) -> None:
        super().__init__()
        self.log_std = nn.Parameter(torch.full((size,), log_std, dtype=torch.float32))
        self.tanh_mean = tanh_mean

    def mode(self, outputs: Tensor) -> Tensor:
        return outputs.tanh() if self.tanh_mean else outputs

    def sampler(self) -> Sampler:
        spread = np.exp(self.log_std.numpy(force=True))

        def draw(outputs: np.ndarray, rng: np.random.Generator | None) -> np.ndarray:
            mean = np.tanh(outputs) if self.tanh_mean else outputs
            return mean + spread * rng.standard_normal(mean.shape, np.float32) if rng else mean

        return draw

    def log_prob(self, outputs: Tensor, samples: Tensor) -> Tensor:
        standardised = (samples - self.mode(outputs)) * (-self.log_std).exp()
        normaliser = (self.log_std + 0.5 * math.log(2 * math.pi)).sum()
        return -0.5 * standardised.square().sum(-1) - normaliser

    def spread_scores(self, outputs: Tensor, samples: Tensor) -> Tensor:
        """(S, A): each step's gradient of `log_prob` in `log_std`."""
        return ((samples - self.mode(outputs)) * (-self.log_std).exp()).square() - 1

    def entropy(self, outputs: Tensor) -> Tensor:
        return (self.log_std + 0.5 * math.log(2 * math.pi * math.e)).sum().expand(len(outputs))


class Categoricals(nn.Module):
    """Independent choices, each among its own number of options."""

    def __init__(self, counts: list[int]) -> None:
        super().__init__()
        self.counts = counts

    def _choices(self, outputs: Tensor) -> list[Tensor]:
        return [part.log_softmax(-1) for part in outputs.split(self.counts, -1)]

    def mode(self, outputs: Tensor) -> Tensor:
        return torch.stack([part.argmax(-1) for part in outputs.split(self.counts, -1)], -1)

    def sampler(self) -> Sampler:
        ends = np.cumsum(self.counts)[:-1]

        def draw(outputs: np.ndarray, rng: np.random.Generator | None) -> np.ndarray:
            noisy = outputs + rng.gumbel(size=outputs.shape) if rng else outputs
            return np.stack([part.argmax(-1) for part in np.split(noisy, ends, -1)], -1)

        return draw

    def log_prob(self, outputs: Tensor, samples: Tensor) -> Tensor:
        pairs = zip(self._choices(outputs), samples.split(1, -1), strict=True)
        return torch.cat([choice.gather(-1, picked) for choice, picked in pairs], -1).sum(-1)

    def spread_scores(self, outputs: Tensor, samples: Tensor) -> Tensor:
        """Zero, since the network's outputs alone set the spread."""
        return torch.zeros_like(outputs)

    def entropy(self, outputs: Tensor) -> Tensor:
        log_probs = torch.cat(self._choices(outputs), -1)
        return -(log_probs.exp() * log_probs).sum(-1)


class Policy(nn.Module):
    """Its state dict is what a run folder stores: changing a key changes the format."""

    def __init__(self, encoder: ObservationEncoder, actions: Actions, config: Learning) -> None:
        super().__init__()
        self.encoder, self.actions = encoder, actions
        self.scaler = Scaler(encoder.size, config.scale_observations)
        activation = look_up("activation", config.activation, ACTIVATIONS)
        self.network = mlp([encoder.size, *config.hidden, actions.size], activation, 0.01).float()
        self.distribution: Gaussian | Categoricals
        if isinstance(actions, ContinuousActions):
            self.distribution = Gaussian(actions.size, config.log_std, config.tanh_mean)
        else:
            self.distribution = Categoricals(actions.counts.tolist())

    def forward(self, rows: Tensor) -> Tensor:
        """The likeliest draws for unscaled rows."""
        return self.distribution.mode(self.network(self.scaler(rows)))

    @property
    def device(self) -> torch.device:
        return self.scaler.mean.device

    def flatten(self, observations: Observations) -> Tensor:
        """A batch of observations as unscaled float64 rows on the policy's device."""
        return torch.as_tensor(self.encoder(observations), device=self.device)
