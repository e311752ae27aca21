"""The exact episode covariance as a LinearOperator."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from linear_operator.operators import DenseLinearOperator, LinearOperator
from torch import Tensor

from gp_rl.kernels.pairwise import Pairwise
from gp_rl.operators.fused import double_sum
from gp_rl.operators.packed import Packed

# Products go through the dense matrix while it has at most this many entries (32 MB).
DENSE_ENTRIES = 2**22
DIAGONAL_STEPS = 256  # short episodes share a tile of this size, which is cheaper than one each


class EpisodeCovariance(LinearOperator):
    """K[i, j] = Σ_{t ∈ i} Σ_{u ∈ j} c_t c_u k(z_t, z_u), computed only where it is asked for.

    linear_operator rebuilds an operator from its constructor's arguments and differentiates
    only the tensors among them. So `tensors` holds the points and weights of each side (one
    side if symmetric) and then the kernel's state. The lengths stay out of it, because `.to`
    would cast them to floats.
    """

    def __init__(
        self, *tensors: Tensor, pairwise: Pairwise, lengths: tuple[np.ndarray, ...]
    ) -> None:
        super().__init__(*tensors, pairwise=pairwise, lengths=lengths)
        self.pairwise = pairwise
        self.sides = [Packed(tensors[2 * i], tensors[2 * i + 1], n) for i, n in enumerate(lengths)]
        self.left, self.right = self.sides[0], self.sides[-1]
        self.symmetric = len(self.sides) == 1
        self.state = tensors[2 * len(lengths) :]

    @classmethod
    def between(
        cls, pairwise: Pairwise, state: Sequence[Tensor], *sides: Packed
    ) -> "EpisodeCovariance":
        tensors = [tensor for side in sides for tensor in (side.points, side.weights)]
        lengths = tuple(side.lengths for side in sides)
        return cls(*tensors, *state, pairwise=pairwise, lengths=lengths)

    def _sum(self, *sides: Packed) -> Tensor:
        return double_sum(self.pairwise, self.state, *sides).to(self.dtype)

    def _size(self) -> torch.Size:
        return torch.Size((self.left.size, self.right.size))

    def _transpose_nonbatch(self) -> "EpisodeCovariance":
        return self.between(self.pairwise, self.state, *reversed(self.sides))

    def _unsqueeze_batch(self, dim: int) -> LinearOperator:
        # Dense, so that a batch of copies does not compute the matrix once for each.
        return DenseLinearOperator(self.to_dense().unsqueeze(dim))

    def to_dense(self) -> Tensor:
        return self._sum(*self.sides)

    @cached_property
    def _values(self) -> Tensor:
        return self.to_dense()

    def _matmul(self, rhs: Tensor) -> Tensor:
        if self.numel() <= DENSE_ENTRIES:
            # Iterative solvers multiply many times, with gradients off.
            return (self.to_dense() if torch.is_grad_enabled() else self._values) @ rhs
        if rhs.dim() == 1:
            return self._matmul(rhs[:, None])[:, 0]
        # With each vector folded into the weights, the right side is one long episode.
        points, weights, lengths = self.right
        vectors = rhs.movedim(-2, 0)
        owners = torch.as_tensor(self.right.episode_of_step(), device=self.device)
        by_step = vectors.reshape(len(lengths), weights.shape[1], -1)[owners]
        folded = Packed(points, (weights[:, :, None] * by_step).sum(1), np.array([len(points)]))
        return self._sum(self.left, folded).reshape(-1, *vectors.shape[1:]).movedim(0, -2)

    def __getitem__(self, index: Any) -> Any:
        # The base class reads the integer −1 as the empty slice(−1, 0).
        index = index if isinstance(index, tuple) else (index,)
        if len(index) <= 2:
            index = tuple(
                range(size)[i] if isinstance(i, int | np.integer) else i
                for i, size in zip(index, self.shape, strict=False)
            )
        return super().__getitem__(index)

    def _getitem(self, row_index: Any, col_index: Any) -> "EpisodeCovariance":
        rows, columns = _positions(row_index, self.left), _positions(col_index, self.right)
        sides = [_restrict(self.left, rows)]
        if not (self.symmetric and np.array_equal(rows, columns)):
            sides.append(_restrict(self.right, columns))
        return self.between(self.pairwise, self.state, *sides)

    def _get_indices(self, row_index: Tensor, col_index: Tensor) -> Tensor:
        row_index, col_index = torch.broadcast_tensors(row_index, col_index)
        rows = _positions(row_index.flatten(), self.left)
        columns = _positions(col_index.flatten(), self.right)
        (block_rows, at_row), (block_columns, at_column) = (
            np.unique(index, return_inverse=True) for index in (rows, columns)
        )
        if len(block_rows) * len(block_columns) <= len(rows):
            values = self._getitem(block_rows, block_columns).to_dense()[at_row, at_column]
        else:
            values = self._entries(rows, columns)
        return values.reshape(row_index.shape)

    def _diagonal(self) -> Tensor:
        if not self.symmetric:
            return self._entries(np.arange(self.left.size), np.arange(self.left.size))
        return torch.cat([self._sum(run).diagonal() for run in self.left.runs(DIAGONAL_STEPS)])

    def _entries(self, rows: np.ndarray, columns: np.ndarray) -> Tensor:
        lefts = self.left.split()
        rights = lefts if self.symmetric else self.right.split()
        entries = [
            self._sum(lefts[i]) if lefts[i] is rights[j] else self._sum(lefts[i], rights[j])
            for i, j in zip(rows, columns, strict=True)
        ]
        return torch.cat(entries).flatten()


def _positions(index: Any, side: Packed) -> np.ndarray:
    return np.arange(side.size)[index.cpu().numpy() if isinstance(index, Tensor) else index]


def _restrict(side: Packed, rows: np.ndarray) -> Packed:
    return side if np.array_equal(rows, np.arange(side.size)) else side.take(rows)
