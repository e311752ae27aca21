"""One side of an episode covariance: weighted steps, grouped into episodes."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from gp_rl.compute.waiting import first_not_finite
from gp_rl.errors import UserError


class Packed(NamedTuple):
    """N episodes with P weight columns. Matrix row i·P + p is column p of episode i."""

    points: Tensor  # (S, D)
    weights: Tensor  # (S, P)
    lengths: np.ndarray  # (N,), on the host, where the tiles are planned

    @property
    def size(self) -> int:
        return len(self.lengths) * self.weights.shape[1]

    def episode_of_step(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.lengths)), self.lengths)

    def take(self, rows: np.ndarray) -> "Packed":
        """Only the steps behind the given matrix rows, each row as an episode of its own."""
        episodes, columns = np.divmod(rows, self.weights.shape[1])
        lengths = self.lengths[episodes]
        shifts = np.cumsum(self.lengths)[episodes] - np.cumsum(lengths)
        steps = np.arange(lengths.sum()) + shifts.repeat(lengths)
        weights = self.weights[steps, columns.repeat(lengths)]
        return Packed(self.points[steps], weights[:, None], lengths)

    def with_weights_in_points(self) -> "Packed":
        points = torch.cat([self.points, self.weights], 1)
        return Packed(points, points.new_ones(len(points), 1), self.lengths)

    def runs(self, steps: int) -> list["Packed"]:
        """Groups of consecutive episodes, of at most `steps` steps unless one alone is longer."""
        cuts, size = [], 0
        for index, length in enumerate(self.lengths.tolist()):
            if size and size + length > steps:
                cuts.append(index)
                size = 0
            size += length
        lengths = np.split(self.lengths, cuts)
        sizes = [int(run.sum()) for run in lengths]
        return list(map(Packed, self.points.split(sizes), self.weights.split(sizes), lengths))

    def split(self) -> list["Packed"]:
        """One for each matrix row. Splitting, unlike slicing, has a backward pass linear in S."""
        sizes = self.lengths.tolist()
        return [
            Packed(points, column, np.array([len(points)]))
            for points, weights in zip(
                self.points.split(sizes), self.weights.split(sizes), strict=True
            )
            for column in weights.split(1, dim=1)
        ]


def pack(
    points: Tensor, lengths: Any, weights: Tensor | None = None, trusted: bool = False
) -> Packed:
    """Check the caller's arrays and give them their full shapes. `trusted` ones are finite."""
    if not isinstance(points, Tensor):
        raise UserError(f"points must be a torch tensor, not {type(points).__name__}")
    if points.dim() != 2 or not points.is_floating_point() or not points.numel():
        raise UserError(
            "points must be floating-point with shape (steps, D) and at least one step, "
            f"not {points.dtype} with shape {tuple(points.shape)}"
        )
    lengths = np.array(lengths.tolist() if isinstance(lengths, Tensor) else lengths)
    if lengths.ndim != 1 or lengths.dtype.kind not in "iu" or (lengths < 1).any():
        raise UserError("lengths must hold one positive whole number for each episode")
    if lengths.sum() != len(points):
        raise UserError(f"lengths add up to {lengths.sum()}, but there are {len(points)} points")
    if weights is None:
        weights = points.new_ones(len(points))
    weights = torch.as_tensor(weights, dtype=points.dtype, device=points.device)
    if weights.dim() not in (1, 2) or len(weights) != len(points) or not weights.numel():
        raise UserError(
            f"weights must have shape ({len(points)},) or ({len(points)}, P), "
            f"not {tuple(weights.shape)}"
        )
    if not trusted and (place := first_not_finite([points, weights])) is not None:
        raise UserError(f"{('points', 'weights')[place]} contain NaN or infinity")
    return Packed(points, weights.reshape(len(points), -1), lengths.astype(np.int64))


def singletons(points: Tensor) -> Packed:
    """Each point as an episode of one step, with weight 1."""
    return Packed(points, points.new_ones(len(points), 1), np.ones(len(points), dtype=np.int64))
