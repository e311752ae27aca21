"""Finite features of a function of some inputs, in groups that each have their own variance."""

import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from operator import itemgetter

import numpy as np
import torch
from gpytorch.kernels import Kernel, RBFKernel
from torch import Tensor

from gp_rl.compute.devices import with_all_digits
from gp_rl.compute.moments import unit
from gp_rl.compute.waiting import cholesky, joined
from gp_rl.gp.episode import compiled_features
from gp_rl.kernels.frozen import ArrayMap, FrozenKernel
from gp_rl.kernels.inducing import choose_pivots, draw_candidates, whiten
from gp_rl.operators.covariance import dense_covariance

CHUNK_VALUES = 2**19  # features made at a time, so that they stay in the cache
GPU_CHUNK_VALUES = 2**25
COMPILED_VALUES, COMPILED_COLUMNS = 2**17, 2  # less work is not worth compiling; more, a product
EPISODE_VALUES = 2**10  # an episode's own calls cost about as much as this many values
LIMIT = 30.0  # standard deviations; an input that was all but constant must not explode later
WARP = 2.5  # standard deviations; the curves' resolution halves here
BEND = 0.6  # the prior size of a square or a curve, against a line's
HARMONICS = 12
HALF_ORDER = 2  # the harmonic that has half the amplitude
CURVE_FEATURES = 768  # wide inputs share these, and so get fewer harmonics each
MAX_INPUTS = 2048  # wider inputs, such as images, are left to the kernel


def smooth_kernel(inputs: int) -> Kernel:
    """An RBF kernel whose lengthscale is about half the distance between standardised points."""
    kernel = RBFKernel()
    kernel.lengthscale = math.sqrt(inputs / 2)
    return kernel


class Standardiser:
    """Zero mean and unit variance on `reference` (n, Q), in float32."""

    def __init__(self, reference: Tensor) -> None:
        spread, self.mean = torch.std_mean(reference.double(), 0, correction=0)
        self.spread = torch.where(spread > 1e-9 * self.mean.abs(), spread, 1.0)
        self.mean, self.spread = self.mean.to(reference.dtype), self.spread.to(reference.dtype)

    def __call__(self, values: Tensor) -> Tensor:
        return (values - self.mean).div_(self.spread).clamp_(-LIMIT, LIMIT).float()


class InputFeatures:
    """For each standardised input a line, and for the first `curved` a square and a curve.

    A curve is a cosine series in arctan(input / WARP), with the falling amplitudes of a
    Matérn 3/2 kernel. It is bounded, and needs no range.
    """

    def __init__(self, reference: Tensor, curved: int, harmonics: int) -> None:
        device = reference.device
        self.lines = reference.shape[1] if reference.shape[1] <= MAX_INPUTS else 0
        self.curved = curved if curved <= min(self.lines, CURVE_FEATURES // 3) else 0
        self.harmonics = min(harmonics, CURVE_FEATURES // max(self.curved, 1))
        orders = torch.arange(1, self.harmonics + 1, device=device).double()
        amplitudes = 1 / (1 + (orders / HALF_ORDER).square())
        spreads = reference[:, : self.curved].square().double()
        spreads = (spreads - spreads.mean(0)).square().mean(0).sqrt().clamp(min=1)
        cosines = (math.sqrt(2) * amplitudes / amplitudes.norm()).repeat_interleave(self.curved)
        self.scales = torch.cat([orders.new_ones(self.lines), BEND / spreads, BEND * cosines])
        plain = self.lines + self.curved
        curve_groups = plain + torch.arange(self.curved, device=device).repeat(self.harmonics)
        self.groups = torch.cat([torch.arange(plain, device=device), curve_groups])
        self.input_of_group = [*range(self.lines), *range(self.curved), *range(self.curved)]

    def _unscaled(self, inputs: Tensor) -> Tensor:
        """(m, n). Chebyshev's recurrence gives the cosines, up to sign, ten times faster."""
        features = inputs.new_empty(len(self.scales), len(inputs))
        features[: self.lines] = inputs[:, : self.lines].mT
        curved = features[: self.curved]
        squares, *waves = features[self.lines :].view(1 + self.harmonics, *curved.shape)
        torch.mul(curved, curved, out=squares)
        first = torch.mul(curved, (squares + WARP**2).rsqrt_(), out=waves[0])
        waves.insert(0, first.new_ones(()))
        for order in range(2, len(waves)):
            sign = 2 if order % 2 else -2
            torch.addcmul(waves[order - 2], first, waves[order - 1], value=sign, out=waves[order])
        return features

    def _suits_compiled(self, inputs: Tensor, episodes: int = 0) -> bool:
        large = inputs.numel() + EPISODE_VALUES * episodes >= COMPILED_VALUES
        return inputs.is_cpu and large and inputs.is_contiguous() and self.curved > 0

    def _chunk_steps(self, inputs: Tensor) -> int:
        return (CHUNK_VALUES if inputs.is_cpu else GPU_CHUNK_VALUES) // max(len(self.scales), 1)

    def _chunks(self, inputs: Tensor) -> Iterator[Tensor]:
        return map(self._unscaled, inputs.split(self._chunk_steps(inputs)))

    def at(self, inputs: Tensor) -> Tensor:
        return self._unscaled(inputs).mT * self.scales

    def sums(self, inputs: Tensor, lengths: list[int]) -> Tensor:
        totals = self.scales.new_zeros(len(lengths), len(self.scales))
        if self._suits_compiled(inputs, len(lengths)):
            bounds = np.cumsum([0, *lengths])
            compiled_features.sums(
                inputs.numpy(), bounds, self.curved, np.float32(WARP), totals.numpy()
            )
            return totals * self.scales
        if len(inputs) <= self._chunk_steps(inputs):  # all episodes at once
            counts = torch.tensor(lengths, device=inputs.device)
            values = self._unscaled(inputs).mT.double()
            return torch.segment_reduce(values, "sum", lengths=counts, unsafe=True) * self.scales
        for total, episode in zip(totals, inputs.split(lengths), strict=True):
            for chunk in self._chunks(episode):
                total += chunk.sum(1)
        return totals * self.scales

    def dot(self, inputs: Tensor, weights: Tensor) -> Tensor:
        rows = (self.scales * weights.mT).float()
        if self._suits_compiled(inputs) and len(rows) <= COMPILED_COLUMNS:
            values = rows.new_zeros(len(rows), len(inputs))
            for row, out in zip(rows.contiguous().numpy(), values.numpy(), strict=True):
                compiled_features.dot(inputs.numpy(), row, self.curved, np.float32(WARP), out)
            return values.mT.double()
        chunks = map(with_all_digits, self._chunks(inputs))
        return torch.cat([rows.to(chunk) @ chunk for chunk in chunks], 1).mT.double()


class KernelFeatures:
    """The features that a kernel has on inducing points among `reference` (n, D).

    They have unit variance on average, and are differentiable in the kernel's parameters.
    """

    def __init__(self, kernel: Kernel, reference: Tensor, rank: int, seed: int) -> None:
        self.kernel = kernel
        self._kept: tuple[Tensor, Tensor] | None = None
        candidates = reference[
            draw_candidates(torch.ones_like(reference[:, 0], device="cpu"), rank, seed)
        ]
        with torch.no_grad():
            pivots = choose_pivots(self._gram(candidates), rank, torch.float32)
        self.inducing = candidates[pivots if len(pivots) else [0]]

    def __len__(self) -> int:
        return len(self.inducing)

    def _gram(self, points: Tensor) -> Tensor:
        return dense_covariance(self.kernel, (points.double(), [1] * len(points)))

    def _root(self) -> Tensor:
        """Kept while the kernel stays as it is: for one episode, it is most of the work."""
        if torch.is_grad_enabled():
            return self._factorise()
        if not self.inducing.is_cpu:  # where looking for a change would cost more
            return self._factorise()
        state = joined([self.inducing, *self.kernel.parameters(), *self.kernel.buffers()])
        if not (self._kept and state.equal(self._kept[0])):
            self._kept = state, self._factorise()
        return self._kept[1]

    def _factorise(self) -> Tensor:
        gram = self._gram(self.inducing)
        level = unit(gram.diagonal().mean(), gram.new_zeros(()))
        # The jitter lets the kernel's parameters move while the inducing points stay.
        jitter = (1e-6 * level).expand(len(gram)).diag()
        return cholesky(gram + jitter) * level.sqrt()

    def at(self, inputs: Tensor) -> Tensor:
        return self.sums(inputs, [1] * len(inputs))

    def sums(self, inputs: Tensor, lengths: list[int], weights: Tensor | None = None) -> Tensor:
        other = (self.inducing, [1] * len(self))
        cross = dense_covariance(self.kernel, (inputs, lengths, weights), other)
        return whiten(cross, self._root())

    def on_points(self, weights: Tensor) -> Tensor:
        """From weights (m, k) of the features to those of the inducing points' kernel values."""
        return torch.linalg.solve_triangular(self._root().mT, weights, upper=True)

    def dot(self, inputs: Tensor, weights: Tensor) -> Tensor:
        other = (self.inducing, [len(self)], self.on_points(weights))
        return dense_covariance(self.kernel, (inputs, [1] * len(inputs)), other).double()


class Features:
    """Each input's own features, and a kernel on the inputs together, all centred.

    `reference` (n, Q) fixes the standardisation. The last `lines_only` inputs get only a line.
    `to_kernel` makes the kernel's input from standardised values. Results are float64.
    """

    def __init__(
        self,
        reference: Tensor,
        kernel: Kernel,
        rank: int,
        seed: int,
        harmonics: int = HARMONICS,
        lines_only: int = 0,
        to_kernel: Callable[[Tensor], Tensor] | None = None,
    ) -> None:
        self.standardise, curved = Standardiser(reference), reference.shape[1] - lines_only
        self.to_kernel = to_kernel or itemgetter((slice(None), slice(curved)))
        inputs = self.standardise(reference)
        self.own = InputFeatures(inputs, curved, harmonics)
        self.shared = KernelFeatures(kernel, self.to_kernel(inputs), rank, seed)
        self.centre = self.own.scales.new_zeros(len(self.own.groups) + len(self.shared))
        with torch.no_grad():
            self.centre = self.sums(reference, [len(reference)])[0] / len(reference)

    def layout(self, variables: Sequence[Hashable]) -> tuple[Tensor, list[Hashable]]:
        """`Term.groups`, for inputs that are about these `variables`. The kernel is one group."""
        own = [variables[index] for index in self.own.input_of_group]
        last = self.own.groups.new_full((len(self.shared),), len(own))
        return torch.cat([self.own.groups, last]), [*own, "joint"]

    def at(self, values: Tensor) -> Tensor:
        """(n, Q) to (n, m)."""
        inputs = self.standardise(values)
        parts = self.own.at(inputs), self.shared.at(self.to_kernel(inputs))
        return torch.cat(parts, 1) - self.centre

    def sums(self, values: Tensor, lengths: list[int]) -> Tensor:
        """(S, Q) to each episode's sum (N, m), without holding every step's features."""
        inputs = self.standardise(values)
        parts = self.own.sums(inputs, lengths), self.shared.sums(self.to_kernel(inputs), lengths)
        return torch.cat(parts, 1) - self.centre.new_tensor(lengths)[:, None] * self.centre

    def dot(self, values: Tensor, weights: Tensor) -> Tensor:
        """`at(values) @ weights`, for `weights` (m, k), likewise."""
        inputs = self.standardise(values)
        own, shared = weights.split([len(self.own.groups), len(self.shared)])
        joint = self.shared.dot(self.to_kernel(inputs), shared)
        return self.own.dot(inputs, own) + joint - self.centre @ weights

    def frozen(self, weights: Tensor) -> ArrayMap:
        """`dot` for `weights` (m,) as they are now, in NumPy: cheap enough for single steps."""
        own, shared = weights.split([len(self.own.groups), len(self.shared)])
        mean, spread = (
            x.numpy(force=True) for x in (self.standardise.mean, self.standardise.spread)
        )
        own_weights = (self.own.scales * own).float().numpy(force=True)
        points = self.shared.inducing.double().numpy(force=True)
        kernel = FrozenKernel(self.shared.kernel, points.shape[1]).against(points)
        point_weights = self.shared.on_points(shared[:, None])[:, 0].numpy(force=True)
        offset, warp = float(self.centre @ weights), np.float32(WARP)

        def dot(values: np.ndarray) -> np.ndarray:
            inputs = np.minimum(np.maximum((values - mean) / spread, -LIMIT), LIMIT)
            result = np.zeros(len(inputs), np.float32)
            if self.own.lines:
                compiled_features.dot(inputs, own_weights, self.own.curved, warp, result)
            joint = kernel(self.to_kernel(torch.from_numpy(inputs)).double().numpy())
            return joint @ point_weights - offset + result

        return dot
