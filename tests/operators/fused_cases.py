"""What both fused back ends must do. Run as a module, it checks Triton's in its interpreter."""

from itertools import product

import pytest
import torch
from gpytorch.kernels import MaternKernel, RBFKernel, ScaleKernel

from gp_rl import episode_covariance
from tests.operators.reference import centred_error, dense

CASES = list(product([None, 0.5, 1.5, 2.5], ["symmetric", "cross", "columns", "points"]))
GPU_CASES = [case for case in CASES if case[0] != 0.5]  # that one needs float64 there


def check(back_end, nu, shape, device, dtype=torch.float32, long=300, width=7):
    """Values and gradients against GPyTorch's in float64, with points far from the origin."""
    base = MaternKernel(nu, ard_num_dims=width) if nu else RBFKernel(ard_num_dims=width)
    kernel = ScaleKernel(base).double().to(device)
    base.lengthscale = 1 + torch.rand(width).to(device)

    def batch(lengths, columns):
        points, weights = 50 + torch.randn(sum(lengths), width), torch.randn(sum(lengths), columns)
        return (
            points.to(device, dtype).requires_grad_(),
            lengths,
            weights.to(device, dtype).requires_grad_(),
        )

    left = batch([3, long, 1, 1, 65, 17], 2 if shape == "columns" else 1)
    right = (
        None
        if shape == "symmetric"
        else batch([1] * 70 if shape == "points" else [long + 20, 2], 1)
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("gp_rl.operators.fused._back_end", lambda *_: back_end)
        found = episode_covariance(kernel, *left, other=right).to_dense()
    sides = [(s[0].double(), s[1], s[2].double()) for s in (left, right) if s]
    expected = dense(kernel, *sides)
    inputs = [*kernel.parameters(), *(side[i] for side in (left, right) if side for i in (0, 2))]
    upstream = torch.randn_like(expected)
    results = ([x, *torch.autograd.grad(x, inputs, upstream)] for x in (found.double(), expected))
    # GPyTorch's own distance between a point and itself is the root of a rounding error.
    tolerance = 2e-5 if dtype == torch.float32 else 1e-6 if nu == 0.5 else 1e-10
    for ours, theirs in zip(*results, strict=True):
        assert (ours - theirs).norm() <= tolerance * theirs.norm(), (nu, shape)
    assert centred_error(found, expected) < tolerance


if __name__ == "__main__":
    torch.manual_seed(0)
    cases = [case for case in GPU_CASES if case[1] != "points" or not case[0]]  # that one is slow
    for case in cases:
        check("gpu", *case, "cpu", long=130, width=3)
    print(len(cases), "passed")
