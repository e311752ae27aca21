"""Kernels between single steps."""

from gp_rl.kernels.checks import check_kernel
from gp_rl.kernels.columns import Columns, KernelFactory
from gp_rl.kernels.deep import DeepKernel
from gp_rl.kernels.images import ImageFeatures, image_kernel

__all__ = [
    "Columns",
    "DeepKernel",
    "ImageFeatures",
    "KernelFactory",
    "check_kernel",
    "image_kernel",
]
