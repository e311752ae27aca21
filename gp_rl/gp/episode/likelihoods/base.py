"""What `EpisodeGP` asks of a likelihood."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from gp_rl.episodes import SCORE
from gp_rl.gp.episode.solver import Posterior, Prior
from gp_rl.gp.episode.unit import Unit
from gp_rl.gp.noise import EpisodeNoise

SAMPLES = 8  # of a score, for each draw of the latent value


class Sites(NamedTuple):
    """Gaussian observations `targets` (k,) of `mixing` (k, e) × the latent values of `episodes`."""

    episodes: list[int]
    mixing: Tensor
    targets: Tensor
    noise: Tensor


class ScoreLikelihood(EpisodeNoise, ABC):
    """It turns the scores into Gaussian observations, so that one solver serves every kind.

    Latent values and noise are in the standard unit: the user's is `unit.centre + unit.scale ×`
    that. Draws are (N, k), for N episodes.
    """

    additive: bool  # a score is its latent value plus noise, and so can have steps and components
    reports = SCORE  # the kind of result that it predicts
    free_scale = False  # whether the results leave the latent values' scale open
    unit = Unit()
    lengths: Tensor  # (n,), of the observed episodes
    targets: Tensor  # (n,), the Gaussian observations
    wild: Tensor  # (n,), whether a score is set aside

    def __init__(self) -> None:
        super().__init__()
        for name, dtype in (("lengths", float), ("targets", float), ("wild", bool)):
            self.register_buffer(name, torch.zeros(0, dtype=dtype, device="cpu"))  # type: ignore[call-overload]

    def check(self, owner: str, rewards: np.ndarray) -> None:
        """Raise if an episode cannot have had these."""

    @abstractmethod
    def observe(self, rewards: Sequence[np.ndarray], lengths: Tensor) -> None:
        """Of all observed episodes, the earlier ones first."""

    @abstractmethod
    def training_noise(self) -> Tensor:
        """(n,), the variances of the `targets`."""

    def step_noise(self) -> Tensor:
        """As a share of the rewards' variance within episodes."""
        return self.lengths.new_ones(())

    def posterior(self, prior: Prior, features: Tensor) -> Posterior:
        return Posterior(prior, features, self.targets, self.training_noise())

    def about(self, episodes: Sequence[int]) -> Sites:
        """The observations of some episodes."""
        rows = list(episodes)
        mixing = self.targets.new_ones(len(rows)).diag()
        return Sites(rows, mixing, self.targets[rows], self.training_noise()[rows])

    def coordinates(self) -> list[Tensor]:
        """Its own parameters, which `average` walks beside the variances."""
        return [value for value in self.parameters() if value.requires_grad]

    @abstractmethod
    def slopes(
        self, posterior: Posterior, features: Tensor, totals: Tensor, steps: Tensor
    ) -> Tensor:
        """The log posterior density's gradient and curvature (2, c) in `coordinates`, from those
        that `posterior.slopes` gives."""

    def noise_levels(self) -> Tensor:
        """What `noise` needs of the present parameters. A `Belief` keeps it for each draw."""
        return self.lengths.new_zeros(0)

    @abstractmethod
    def noise(self, levels: Tensor, draws: Tensor, lengths: Tensor) -> Tensor:
        """(N, k): the variance with which a new score would show each draw."""

    def expected(self, levels: Tensor, draws: Tensor) -> Tensor:
        """The scores that the latent `draws` lead to on average."""
        return draws

    @abstractmethod
    def simulate(
        self, levels: Tensor, draws: Tensor, noise: Tensor, rng: np.random.Generator
    ) -> Tensor:
        """(N, SAMPLES × k) scores."""

    def variances(self, episodes: Sequence[Tensor] | None) -> Tensor:
        """In the user's unit. None stands for the observed episodes."""
        if episodes is None:
            return self.unit.scale**2 * self.training_noise()
        lengths = self.lengths.new_tensor(list(map(len, episodes)))
        noise = self.noise(self.noise_levels()[:, None], 0 * lengths[:, None], lengths)
        return self.unit.scale**2 * noise[:, 0]
