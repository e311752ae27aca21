"""The dense float64 sum that the operators are held to."""

import torch
from gpytorch import kernels

from gp_rl import DeepKernel
from tests.toys import Cauchy

COLUMNS = 4
KERNELS = {
    "rbf": lambda: kernels.RBFKernel(),
    "scaled ard": lambda: kernels.ScaleKernel(kernels.RBFKernel(ard_num_dims=COLUMNS)),
    "active dims": lambda: kernels.ScaleKernel(kernels.RBFKernel(active_dims=[3, 1])),
    "outer active dims": lambda: kernels.ScaleKernel(kernels.MaternKernel(), active_dims=[2, 0]),
    "matern": lambda: kernels.ScaleKernel(kernels.MaternKernel(2.5, active_dims=[2, 3])),
    "sum": lambda: kernels.LinearKernel() + kernels.RBFKernel(active_dims=[0]),
    "product": lambda: kernels.RQKernel() * kernels.PolynomialKernel(2),
    "random features": lambda: kernels.RFFKernel(8),
    "deep": lambda: DeepKernel(COLUMNS),
    "deep matern": lambda: DeepKernel(3, base_kernel=kernels.MaternKernel(), active_dims=[0, 1, 3]),
    "custom": Cauchy,
}


def make_kernel(name):
    kernel = KERNELS[name]().double()
    with torch.no_grad():
        for parameter in kernel.parameters():
            parameter += 0.3 * torch.randn_like(parameter)
    return kernel


def make_batch(lengths, columns=None, device="cpu"):
    steps = sum(lengths)
    shapes = (steps, COLUMNS), (steps,) if columns is None else (steps, columns)
    points, weights = (torch.randn(s, dtype=torch.float64).to(device) for s in shapes)
    return points.requires_grad_(), lengths, weights.requires_grad_()


def summing_matrix(lengths, weights):
    return torch.block_diag(*weights.reshape(len(weights), -1).split(list(lengths)))


def dense(kernel, left, right=None):
    right = right or left
    gram = kernel(left[0], right[0]).to_dense()
    return summing_matrix(*left[1:]).mT @ gram @ summing_matrix(*right[1:])


def assert_same(actual, expected, kernel, *batches, tolerance=1e-9):
    """Values, and gradients in the kernel's parameters, the points and the weights."""
    inputs = [p for p in kernel.parameters() if p.requires_grad]
    inputs += [tensor for batch in batches for tensor in batch if torch.is_tensor(tensor)]
    upstream = torch.randn_like(expected)
    results = [
        [value, *torch.autograd.grad(value, inputs, upstream, materialize_grads=True)]
        for value in (actual, expected)
    ]
    torch.testing.assert_close(*results, rtol=tolerance, atol=tolerance)


def centred(matrix):
    return matrix - matrix.mean(0) - matrix.mean(1, keepdim=True) + matrix.mean()


def centred_error(actual, expected):
    return float((centred(actual.double() - expected).norm() / centred(expected).norm()).detach())
