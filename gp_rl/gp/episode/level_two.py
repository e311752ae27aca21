"""A kernel on whole episodes, for scores in which each step's worth depends on the others."""

from collections.abc import Sequence
from typing import Any

import torch
from gpytorch.kernels import Kernel
from torch import Tensor

from gp_rl.compute.moments import unit
from gp_rl.errors import UserError, look_up, whole_number
from gp_rl.gp.episode.embeddings import EMBEDDINGS, add_parameter
from gp_rl.gp.episode.features import Standardiser
from gp_rl.gp.noisy_kernel import in_float64
from gp_rl.gp.observations import checked_episodes

LINEAR, CURVED, LENGTHSCALE = 0.15, 0.5, 1.65  # the priors' medians of a, b and ℓ


class EpisodeKernel(Kernel):
    """k(e, e′) = a ⟨μ_e, μ_e′⟩ + b exp(−‖μ_e − μ_e′‖² / 2ℓ²), with μ_e = Σ_t w_t φ(z_t, t/T).

    Its inputs are rows from `pack`, so episodes may differ in length. All its parameters have
    priors, which suit standardised scores.

    Args:
        episodes: tensors (T, D) of the kind to be modelled. They set the standardisation and the
            inducing points, and μ has zero mean and unit spread over them.
        embedding: "occupancy", for where an episode went, or "trace", for what it did when.
        kernel: for "occupancy", any GPyTorch kernel on standardised steps; RBF by default.
        rank: the most inducing points.

    Example:
        >>> episodes = [torch.randn(steps, 2) for steps in (5, 8, 6)]
        >>> kernel = gp_rl.EpisodeKernel(episodes, "trace")
        >>> kernel(kernel.pack(episodes)).shape
        torch.Size([3, 3])
    """

    def __init__(
        self,
        episodes: Sequence[Tensor],
        embedding: str = "occupancy",
        kernel: Kernel | None = None,
        rank: int = 128,
        seed: int = 0,
    ) -> None:
        super().__init__()
        episodes = checked_episodes(episodes)
        self.width, kind = episodes[0].shape[1], look_up("embedding", embedding, EMBEDDINGS)
        self.embedding = kind(self.width, kernel, whole_number("rank", rank))
        add_parameter(self, "log_amplitudes", 2, 2.0)
        add_parameter(self, "log_length", 1)
        in_float64(self).to(episodes[0].device)
        self.suit(episodes, seed)

    def suit(self, episodes: Sequence[Tensor], seed: int = 0) -> None:
        """Take these as the `episodes`, and keep the parameters."""
        self.standardise = Standardiser(torch.cat(list(episodes)))
        self.reference = self.inputs(episodes)
        self.embedding.suit(*self.reference[:2], seed)

    def inputs(self, episodes: Sequence[Tensor]) -> tuple[Tensor, Tensor, list[int]]:
        """The standardised steps, each one's t/T, and the lengths."""
        points = self.standardise(torch.cat(list(episodes))).double()
        lengths = list(map(len, episodes))
        counts = points.new_tensor(lengths, dtype=torch.long)
        spans = torch.stack([counts.cumsum(0) - counts, counts])
        firsts, totals = spans.repeat_interleave(counts, 1, output_size=len(points))
        times = torch.arange(len(points), device=points.device).double() - firsts
        return points, (times + 0.5) / totals, lengths

    @staticmethod
    def pack(episodes: Sequence[Tensor], steps: int | None = None) -> Tensor:
        """(N, 1 + steps × D): each one's length, then its steps and zeros. Give all the inputs of
        one model the same `steps`; by default it is the greatest length."""
        episodes = checked_episodes(episodes)
        lengths = episodes[0].new_tensor(list(map(len, episodes)), dtype=torch.float64)
        padded = torch.nn.utils.rnn.pad_sequence(episodes, batch_first=True).double()
        if (more := whole_number("steps", steps or padded.shape[1]) - padded.shape[1]) < 0:
            raise UserError(f"an episode has {padded.shape[1]} steps, and the rows only {steps}")
        padded = torch.nn.functional.pad(padded, (0, 0, 0, more))
        return torch.cat([lengths[:, None], padded.flatten(1)], 1)

    def _embed(self, rows: Tensor) -> Tensor:
        lengths, room = rows[..., 0].flatten().tolist(), (rows.shape[-1] - 1) / self.width
        if room % 1 or not all(length % 1 == 0 and 1 <= length <= room for length in lengths):
            raise UserError(f"the inputs must come from `pack`, of episodes (T, {self.width})")
        steps = rows[..., 1:].reshape(len(lengths), -1, self.width)
        episodes = [episode[: int(length)] for episode, length in zip(steps, lengths, strict=True)]
        return self.embedding(*self.inputs(episodes)).unflatten(0, rows.shape[:-1])

    @staticmethod
    def scaling(embeddings: Tensor) -> tuple[Tensor, Tensor]:
        """Their centre and spread."""
        centre = embeddings.mean(0)
        variance = (embeddings - centre).square().sum(1).mean()
        return centre, unit(variance, 1e-6 * centre.square().sum()).sqrt()

    @property
    def weights(self) -> tuple[Tensor, Tensor, Tensor]:
        """a, b and ℓ."""
        linear, curved = self.log_amplitudes.exp()
        return LINEAR * linear, CURVED * curved, LENGTHSCALE * self.log_length[0].exp()

    def between(self, left: Tensor, right: Tensor, diag: bool = False) -> Tensor:
        """For scaled embeddings."""
        (linear, curved, length), norms = self.weights, [x.square().sum(-1) for x in (left, right)]
        inner = (left * right).sum(-1) if diag else left @ right.mT
        both = norms[0] + norms[1] if diag else norms[0][..., None] + norms[1][..., None, :]
        return linear * inner + curved * ((inner - both / 2).clamp(max=0) / length**2).exp()

    def forward(self, x1: Tensor, x2: Tensor, diag: bool = False, **params: Any) -> Tensor:
        centre, spread = self.scaling(self.embedding(*self.reference))
        left = (self._embed(x1) - centre) / spread
        right = left if x1.equal(x2) else (self._embed(x2) - centre) / spread
        return self.between(left, right, diag).to(x1.dtype)
