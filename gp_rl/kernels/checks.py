"""Whether a kernel is a covariance that gp_rl can use, and if not, what to mend."""

from collections.abc import Callable, Iterable
from copy import deepcopy

import torch
from gpytorch.kernels import Kernel, LCMKernel, MultitaskKernel
from torch import Tensor

from gp_rl.errors import UserError, blame, whole_number
from gp_rl.kernels.columns import Columns, KernelFactory, make_kernel
from gp_rl.kernels.outputs import coregionalised_terms
from gp_rl.kernels.pairwise import check_kind
from gp_rl.nets.layers import seeded

POINTS = 48
SPREADS = (1.0, 0.2, 3.0)  # deviations of the random points; a fault may show at one scale only
TOLERANCE = 1e-4  # relative to the largest value; loose enough for a float32 network
NUDGE = 1e-6
USUAL_WIDTH = 3

Check = Callable[[Kernel, Tensor], str | None]


def _values(kernel: Kernel, left: Tensor, right: Tensor | None = None) -> Tensor:
    return kernel(left, right).to_dense()


def _gap(first: Tensor, second: Tensor) -> float:
    """The largest difference, or 0 if that is rounding."""
    gap = (first - second).abs().max().item()
    return 0.0 if gap <= TOLERANCE * first.abs().max() else gap


def _usable(kernel: Kernel, points: Tensor) -> str | None:
    first = _values(kernel, points)
    if not first.isfinite().all():
        return "the kernel gives NaN or infinity: guard any division, root or log at distance zero"
    if _gap(first, _values(kernel, points)):
        return "two calls give different values: remove dropout, and draw random numbers only once"
    return None


def _symmetry(kernel: Kernel, points: Tensor) -> str | None:
    gram = _values(kernel, points)
    if gap := _gap(gram, gram.mT):
        return f"the kernel is not symmetric, by {gap:.2g}: treat x1 and x2 alike in forward"
    return None


def _definiteness(kernel: Kernel, points: Tensor) -> str | None:
    gram = _values(kernel, points)
    lowest = torch.linalg.eigvalsh(gram + gram.mT)[0] / 2
    if lowest < -0.1 * TOLERANCE * len(points) * gram.abs().max():
        return (
            f"the kernel is not positive semi-definite, with an eigenvalue of {lowest:.2g}: build "
            "it from sums, products and input maps of valid kernels, with positive weights"
        )
    return None


def _diagonal(kernel: Kernel, points: Tensor) -> str | None:
    expected, found = _values(kernel, points).diagonal(), kernel(points, diag=True).to_dense()
    if found.shape != expected.shape:
        return f"diag=True gives the shape {tuple(found.shape)}: return one value for each point"
    if gap := _gap(expected, found):
        return f"diag=True is {gap:.2g} off the matrix's diagonal: return k(x1[i], x2[i]) there"
    return None


def _batch_independence(kernel: Kernel, points: Tensor) -> str | None:
    gram, cut = _values(kernel, points), len(points) // 3
    apart = torch.cat([_values(kernel, part, points) for part in (points[:cut], points[cut:])])
    gap = _gap(gram, apart) or _gap(gram, apart.mT) * (not _gap(gram, gram.mT))
    if gap:
        return (
            f"a value changes by {gap:.2g} with the other points in the call: remove batch "
            "normalisation, statistics of x1 or x2, and terms that apply only when x1 is x2"
        )
    return None


def _trained(kernel: Kernel) -> dict[str, Tensor]:
    return {name: value for name, value in kernel.named_parameters() if value.requires_grad}


def _slopes(total: Tensor, values: Iterable[Tensor]) -> tuple[Tensor, ...]:
    values = list(values)
    if not (total.requires_grad and values):
        return tuple(map(torch.zeros_like, values))
    return torch.autograd.grad(total, values, materialize_grads=True)


@torch.enable_grad()
def _finite_gradients(kernel: Kernel, points: Tensor) -> str | None:
    parameters, repeated = _trained(kernel), torch.cat([points, points[:2]])
    slopes = _slopes(_values(kernel, repeated).sum(), parameters.values())
    if bad := [name for name, g in zip(parameters, slopes, strict=True) if not g.isfinite().all()]:
        return (
            f"the gradient in {bad[0]} is NaN or infinite, perhaps at distance zero: "
            "use self.covar_dist, or clamp a squared distance before its root"
        )
    return None


def _true_gradients(kernel: Kernel, points: Tensor) -> str | None:
    """Against central differences, in one random direction for each parameter."""
    left, right = points.clone().requires_grad_(), points.roll(1, 0) + 0.1 * points.std(0)
    weights = torch.randn(len(left), len(right)).to(points)
    values = {**_trained(kernel), "the inputs": left}

    def total() -> Tensor:
        return (weights * _values(kernel, left, right)).sum()

    with torch.enable_grad():
        slopes = _slopes(total(), values.values())
    rounding = TOLERANCE * _values(kernel, left, right).abs().max()
    for (name, value), slope in zip(values.items(), slopes, strict=True):
        misses = []
        for _ in range(2):  # two tries, since one may cross a ReLU's kink
            direction, start, ends = torch.randn_like(value), value.clone(), []
            for sign in (1, -1, 0):
                value.copy_(start + sign * NUDGE * direction)
                ends.append(total())
            expected = (ends[0] - ends[1]) / (2 * NUDGE)
            misses.append(((slope * direction).sum() - expected).abs() - 0.01 * expected.abs())
        if min(misses) > rounding:
            return (
                f"the gradient in {name} does not match the values: "
                "remove detach(), item(), no_grad and NumPy from forward"
            )
    return None


ESSENTIAL: tuple[Check, ...] = (
    _symmetry,
    _definiteness,
    _diagonal,
    _batch_independence,
    _finite_gradients,
)


@torch.no_grad()
def refuse_faults(
    kernel: Kernel, samples: list[Tensor], checks: tuple[Check, ...] = ESSENTIAL
) -> None:
    """Raise one UserError with every fault that shows on any of the `samples`, each (n, D)."""
    check_kind(kernel, samples[0])

    def first_fault(check: Check) -> str | None:
        with blame(f"the kernel fails on inputs of {samples[0].shape[1]} columns"):
            return next(filter(None, (check(kernel, points) for points in samples)), None)

    faults = [fault] if (fault := first_fault(_usable)) else filter(None, map(first_fault, checks))
    if message := ";\n".join(faults):
        raise UserError(message)


def check_kernel(
    kernel: Kernel | KernelFactory | str, inputs: int | Columns | Tensor | None = None
) -> None:
    """Test symmetry, positive semi-definiteness, `diag`, batch independence and gradients.

    Raises a UserError that lists what to mend. The kernel is left as it was.

    Args:
        kernel: a kernel or, with `Columns`, a factory or its name.
        inputs: points (n, D) to test on; or D or `Columns`, for random ones. By default D is
            what the kernel's `input_dim`, `ard_num_dims` or `active_dims` ask for.

    Example:
        >>> kernel = gp_rl.DeepKernel(3)
        >>> gp_rl.check_kernel(kernel, torch.randn(20, 3))
    """
    with seeded(0):
        if isinstance(inputs, Columns) and not isinstance(kernel, Kernel):
            kernel = make_kernel(kernel, inputs)
        if not isinstance(kernel, Kernel):
            raise UserError("check_kernel needs a gpytorch Kernel, or a factory and Columns")
        samples, copy = _samples(kernel, inputs), deepcopy(kernel).double().cpu().train()
        several = type(copy) in (MultitaskKernel, LCMKernel)
        for part in [term for term, _ in coregionalised_terms(copy)] if several else [copy]:
            refuse_faults(part, samples, (*ESSENTIAL, _true_gradients))


def _samples(kernel: Kernel, inputs: int | Columns | Tensor | None) -> list[Tensor]:
    if isinstance(inputs, Tensor):
        if inputs.dim() != 2 or len(inputs) < 3 or not inputs.isfinite().all():
            raise UserError("the points must be finite, with shape (n, D) and n at least 3")
        return [inputs.detach()[torch.randperm(len(inputs))[:POINTS]].double().cpu()]
    if inputs is None:
        inputs = _width(kernel) or USUAL_WIDTH
    width = len(inputs) if isinstance(inputs, Columns) else whole_number("inputs", inputs)
    return [spread * torch.randn(POINTS, width, dtype=torch.float64) for spread in SPREADS]


def _width(module: torch.nn.Module) -> int:
    """The columns that a kernel needs, or 0 if any number will do."""
    if (active := getattr(module, "active_dims", None)) is not None:
        return int(active.max()) + 1
    own = getattr(module, "input_dim", None) or getattr(module, "ard_num_dims", None)
    return own or max(map(_width, module.children()), default=0)
