"""Kernels with several outputs: a kernel on steps, times a covariance between the outputs."""

import torch
from gpytorch.constraints import Positive
from gpytorch.kernels import IndexKernel, Kernel, LCMKernel, MultitaskKernel
from linear_operator.operators import DenseLinearOperator, LinearOperator
from torch import Tensor

from gp_rl.errors import UserError


def on_log_scale() -> Positive:
    """Positive through exp, not softplus, so that an optimiser's steps are relative in any unit."""
    return Positive(transform=torch.exp, inv_transform=torch.log)


class OutputCovariance(IndexKernel):
    """An `IndexKernel` whose parameters are in units of `spreads` (P,), so that outputs of very
    different sizes are fitted alike. It starts with weak correlations."""

    def __init__(self, spreads: Tensor) -> None:
        super().__init__(len(spreads), len(spreads), var_constraint=on_log_scale())
        self.register_buffer("spreads", spreads)
        self.covar_factor.data = 0.7 * torch.eye(len(spreads)) + 0.05
        self.var = torch.full((len(spreads),), 0.4)

    def _eval_covar_matrix(self) -> Tensor:
        return super()._eval_covar_matrix() * self.spreads * self.spreads[:, None]

    @property
    def covar_matrix(self) -> LinearOperator:
        return DenseLinearOperator(self._eval_covar_matrix())


def coregionalised(kernel: Kernel, spreads: Tensor) -> MultitaskKernel:
    joint = MultitaskKernel(kernel, len(spreads))
    joint.task_covar_module = OutputCovariance(spreads)
    return joint


def coregionalised_terms(kernel: MultitaskKernel | LCMKernel) -> list[tuple[Kernel, Tensor]]:
    """Each term's kernel on steps, and its outputs' covariance (P, P)."""
    terms = kernel.covar_module_list if type(kernel) is LCMKernel else [kernel]
    if any(term.active_dims is not None for term in (kernel, *terms)):
        raise UserError("give active_dims to the kernel inside the multi-output one")
    return [(t.data_covar_module, t.task_covar_module.covar_matrix.to_dense()) for t in terms]
