"""What keeps a fit from leaving a model that cannot be used."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import deepcopy
from typing import Any

import torch
from gpytorch import Module
from linear_operator.utils.errors import NanError
from torch import Tensor

from gp_rl.errors import UserError

MARGIN = 1e-4  # of a support's width; a value on its edge may round to the outside


@torch.no_grad()
def move_into_supports(model: Module) -> None:
    """Clamp each value to where its prior allows it, as after each step of a fit.

    GPyTorch leaves that to constraints, and a flat prior has no gradient that would hold a value.
    """
    for name, module, prior, value_of, setter in model.named_priors():
        low, high = (_bound(prior, end) for end in ("lower_bound", "upper_bound"))
        if (low is None and high is None) or prior.support.check(value := value_of(module)).all():
            continue
        if setter is None:
            raise UserError(f"{name} has left its support, and has no setting closure to mend that")
        margin = MARGIN * (MARGIN if low is None or high is None else high - low)
        for bound, sign, limit in ((low, 1, torch.maximum), (high, -1, torch.minimum)):
            value = value if bound is None else limit(value, (bound + sign * margin).to(value))
        setter(module, value)


def _bound(prior: Any, end: str) -> Tensor | None:
    """None also where the support is that of a transformed value, or is not stated."""
    try:
        bound = None if getattr(prior, "_transform", None) else getattr(prior.support, end, None)
    except NotImplementedError:
        return None
    return None if bound is None else torch.as_tensor(bound)


def hold_in_supports(optimizer: torch.optim.Optimizer, model: Module) -> None:
    move_into_supports(model)
    optimizer.register_step_post_hook(lambda *_: move_into_supports(model))


class FitError(UserError):
    """The model is as it was before the fit."""


@contextmanager
def rolled_back_on_failure(trial: Callable[[], Tensor], *parts: Any) -> Iterator[None]:
    """Each of `parts`, a module or an optimizer, is as it was if the fit inside fails.

    `trial` computes a loss at the end, since the last step's values have not been tried.
    """
    before = [deepcopy(part.state_dict()) for part in parts]
    try:
        yield
        with torch.no_grad():
            if not trial().isfinite():
                raise NanError("the loss is not finite")
    except Exception as error:  # a kernel or a prior of the user's may raise anything
        for part, state in zip(parts, before, strict=True):
            part.load_state_dict(state)
        raise FitError(f"the fit failed ({type(error).__name__}: {error})") from error


@contextmanager
def optional_fit(trial: Callable[[], Tensor], *parts: Any) -> Iterator[None]:
    """The same for a kernel in a run, which can go on with the parameters that it has."""
    try:
        with rolled_back_on_failure(trial, *parts):
            yield
    except FitError as error:
        warnings.warn(f"the kernel keeps its parameters, since {error}", stacklevel=1)
