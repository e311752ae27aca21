"""Checks and copies that make the host wait for a GPU once, or not at all."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor


def first_not_finite(tensors: Sequence[Tensor]) -> int | None:
    """The index of the first that has NaN or infinity."""
    ends = [torch.stack(t.detach().aminmax()) for t in tensors]  # both pass NaN on
    finite = torch.stack([pair.isfinite().all().to(ends[0].device) for pair in ends]).tolist()
    return None if all(finite) else finite.index(False)


def joined(tensors: Sequence[Tensor]) -> Tensor:
    """A copy of all their values, so that one comparison tells whether any has changed."""
    flat = [tensor.detach().flatten().double() for tensor in tensors]
    return torch.cat([part.to(flat[0].device) for part in flat]) if flat else torch.zeros(0)


def cholesky(matrix: Tensor) -> Tensor:
    """On a GPU a failure gives NaN, which the caller must look for in what it makes of it."""
    if matrix.is_cpu:
        return torch.linalg.cholesky(matrix)
    factor, failed = torch.linalg.cholesky_ex(matrix)
    return factor.masked_fill(failed != 0, torch.nan)


def as_arrays(tensors: Sequence[Tensor]) -> list[np.ndarray]:
    """Of tensors of one type, in one copy from a GPU."""
    if tensors[0].is_cpu:
        return [tensor.numpy(force=True) for tensor in tensors]
    flat = torch.cat([tensor.detach().flatten() for tensor in tensors]).cpu()
    parts = flat.split([tensor.numel() for tensor in tensors])
    return [part.view(like.shape).numpy() for part, like in zip(parts, tensors, strict=True)]
