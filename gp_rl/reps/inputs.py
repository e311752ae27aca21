"""Checks on what the parts of REPS are given, and the regression that it describes."""

from numbers import Integral

import numpy as np
from gpytorch.kernels import Kernel
from numpy.typing import ArrayLike

from gp_rl.errors import LARGEST, NOT_FINITE, UserError, whole_number
from gp_rl.kernels.frozen import FrozenKernel
from gp_rl.kernels.inducing import Basis, spread_points
from gp_rl.reps.regression import ExactRegression, InducingRegression, Regression

MAX_EXACT = 10_000  # samples or inducing points; their matrix takes 800 MB
CANDIDATES = 2000

Inducing = int | ArrayLike | None


def finite(name: str, values: ArrayLike, *shape: int | None) -> np.ndarray:
    """A float64 copy of `values`, which must have that shape. None stands for any length."""
    try:
        array = np.asarray(values).astype(np.float64, casting="same_kind")
    except (TypeError, ValueError, RuntimeError) as error:
        raise UserError(f"{name} must hold real numbers: {error}") from error
    fits = array.shape == shape or (
        array.ndim == len(shape)
        and all(want in (None, got) for want, got in zip(shape, array.shape, strict=True))
    )
    if not (fits and array.size):
        wanted = " × ".join("any" if length is None else str(length) for length in shape)
        raise UserError(f"{name} must be non-empty and {wanted or 'one number'}, not {array.shape}")
    if not np.abs(array).max() < LARGEST:
        raise UserError(f"{name} contains {NOT_FINITE}")
    return array


def regress(
    kernel: Kernel,
    inputs: np.ndarray,
    targets: np.ndarray,
    weights: np.ndarray,
    noise: float,
    inducing: Inducing,
) -> Regression:
    """Exact if `inducing` is None. Otherwise it is a number of points to choose, or the points."""
    frozen = FrozenKernel(kernel, inputs.shape[1])
    if inducing is None:
        return ExactRegression(frozen, _few("samples", inputs), targets, weights, noise)
    if isinstance(inducing, Integral):
        rank = whole_number("inducing", inducing)
        rows = np.random.default_rng(0).permutation(len(inputs))[: max(CANDIDATES, rank)]
        candidates = inputs[rows]
    else:
        candidates = finite("inducing", inducing, None, inputs.shape[1])
        rank = len(candidates)
    basis = Basis(frozen, spread_points(frozen, _few("inducing points", candidates), rank))
    return InducingRegression.fit(basis, basis(inputs), targets, weights, noise)


def _few(name: str, points: np.ndarray) -> np.ndarray:
    if len(points) > MAX_EXACT:
        raise UserError(
            f"{len(points):,} {name} are more than the {MAX_EXACT:,} that are factorised at once; "
            "give a smaller number as `inducing`"
        )
    return points


def updatable(regression: Regression) -> InducingRegression:
    if not isinstance(regression, InducingRegression):
        raise UserError("only the inducing-point form has `update`; give `inducing` to `fit`")
    return regression
