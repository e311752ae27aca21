"""Kernels between single steps."""

from gp_rl.kernels.columns import Columns, KernelFactory
from gp_rl.kernels.deep import DeepKernel

__all__ = ["Columns", "DeepKernel", "KernelFactory"]
