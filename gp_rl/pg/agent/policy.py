"""Stochastic policies, with the observation scaling that belongs to them."""

import math
from collections.abc import Callable

import numpy as np
import torch
from gymnasium.spaces import Box
from torch import Tensor, nn

from gp_rl.envs.spaces import Actions, ContinuousActions, ObservationEncoder
from gp_rl.episodes import Observations
from gp_rl.errors import look_up
from gp_rl.nets.layers import ACTIVATIONS, mlp
from gp_rl.pg.agent.images import Convolutions, images_among
from gp_rl.pg.agent.scaler import Scaler
from gp_rl.pg.agent.user_network import NetworkFactory, UserNetwork
from gp_rl.pg.config import Learning

# From the network's outputs to a draw or, without a generator, to the likeliest one.
Sampler = Callable[[np.ndarray, np.random.Generator | None], np.ndarray]

FORBIDDEN = -1e9  # a masked option's logit; with minus infinity, p log p would be NaN


def masked(outputs: Tensor, masks: Tensor | None) -> Tensor:
    return outputs if masks is None else outputs.masked_fill(~masks, FORBIDDEN)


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

    def __init__(
        self,
        encoder: ObservationEncoder,
        actions: Actions,
        config: Learning,
        factory: NetworkFactory | None = None,
    ) -> None:
        super().__init__()
        self.encoder, self.actions, leaves = encoder, actions, encoder.leaves.values()
        self.images = images_among(leaves) if config.convolutions else []
        # A function, which copies of the policy share: the factory may be large, or hold a lock.
        self.make_network = None if factory is None else lambda n: UserNetwork(factory, encoder, n)
        # A user's module gets choices and bits as they are.
        kept = [c for space, c in leaves if self.make_network and not isinstance(space, Box)]
        self.scaler = Scaler(encoder.size, config.scale_observations, kept, self.images)
        self.network = self._network(config)
        self.distribution: Gaussian | Categoricals
        if isinstance(actions, ContinuousActions):
            self.distribution = Gaussian(actions.size, config.log_std, config.tanh_mean)
        else:
            self.distribution = Categoricals(actions.counts.tolist())

    def _network(self, config: Learning) -> nn.Module:
        inputs, outputs = self.encoder.size, self.actions.size
        activation = look_up("activation", config.activation, ACTIVATIONS)
        if self.make_network:
            return self.make_network(outputs)
        if not self.images:
            return mlp([inputs, *config.hidden, outputs], activation, 0.01).float()
        front = Convolutions(inputs, self.images, activation, config.scale_observations)
        return mlp([front.size, *config.hidden, outputs], activation, 0.01).insert(0, front).float()

    @property
    def needs_scale_first(self) -> bool:
        """Whether the scaler must see observations before the first batch is rolled out.

        The default network all but ignores its input at first. A user's does not, and scaling
        by the first batch itself would make it another policy than the one that acted.
        """
        return bool(self.make_network and self.scaler.active and self.scaler.count == 0)

    def forward(self, rows: Tensor, masks: Tensor | None = None) -> Tensor:
        """The likeliest draws for unscaled rows."""
        return self.distribution.mode(masked(self.network(self.scaler(rows)), masks))

    @property
    def device(self) -> torch.device:
        return self.scaler.mean.device

    def flatten(self, observations: Observations) -> Tensor:
        """A batch of observations as unscaled float64 rows on the policy's device."""
        return torch.as_tensor(self.encoder(observations), device=self.device)
