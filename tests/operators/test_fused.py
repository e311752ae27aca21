import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest
import torch
from gpytorch.kernels import MaternKernel, RBFKernel

from gp_rl import DeepKernel, episode_covariance
from gp_rl.compute.devices import SWITCH
from tests.conftest import NO_GPU
from tests.operators.fused_cases import CASES, GPU_CASES, check
from tests.operators.reference import centred_error, dense


@pytest.mark.parametrize(("nu", "shape"), CASES)
def test_the_fused_sum_and_its_gradients_are_the_dense_ones(nu, shape):
    check("cpu", nu, shape, "cpu")
    check("cpu", nu, shape, "cpu", torch.float64, width=10)


@NO_GPU
@pytest.mark.parametrize(("nu", "shape"), GPU_CASES)
def test_so_are_they_on_cuda(nu, shape):
    check("gpu", nu, shape, "cuda")


@pytest.mark.skipif(not find_spec("triton"), reason="needs Triton")
def test_the_triton_kernels_logic_in_its_interpreter():
    """In a process of its own, since Triton reads the variable when the kernels are defined."""
    command = [sys.executable, "-m", "tests.operators.fused_cases"]
    options = {"cwd": Path(__file__).parents[2], "env": os.environ | {"TRITON_INTERPRET": "1"}}
    assert subprocess.check_output(command, text=True, **options).endswith("10 passed\n")


@pytest.mark.skipif(not find_spec("triton"), reason="needs Triton")
@pytest.mark.parametrize("gaussian", [False, True])
@pytest.mark.parametrize("name", ["_sums", "_pulls"])
def test_the_triton_kernels_compile_for_an_h100(name, gaussian, tmp_path, monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    import triton
    from triton.backends.compiler import GPUTarget

    from gp_rl.operators import fused_gpu

    kernel = getattr(fused_gpu, name)
    constants = {
        "upper": not gaussian,
        "apart": gaussian,
        "gaussian": gaussian,
        "width": 64 if gaussian and name == "_sums" else 16,
        "tile": fused_gpu.TILE,
    }
    constants |= dict.fromkeys(["linear", "square", "level", "rise"], 0.5)
    kinds = {
        "tiles": "*i64",
        "bounds": "*i64",
        "out": "*fp64",
        "totals": "*fp64",
        "upstream": "*fp64",
    }
    kinds["episodes"] = "i32"
    kinds |= dict.fromkeys(constants, "constexpr")
    signature = {argument: kinds.get(argument, "*fp32") for argument in kernel.arg_names}
    given = {key: value for key, value in constants.items() if key in signature}
    source = triton.compiler.ASTSource(kernel, signature, given)
    code = triton.compile(source, GPUTarget("cuda", 90, 32), fused_gpu.OPTIONS).asm["ptx"]
    assert "ex2.approx" in code and "wgmma" in code


@pytest.mark.parametrize("base", [RBFKernel, MaternKernel])
@pytest.mark.parametrize("scale", [1.0, 300.0])
def test_a_large_sum_is_fused_unasked_and_float32_holds_at_any_scale(
    base, scale, device, monkeypatch
):
    monkeypatch.setenv(SWITCH, "1")
    if device == "cpu" or scale == 1:  # far apart, a GPU takes tiles in float64
        monkeypatch.setattr("gp_rl.operators.fused.tiled_sum", None)
    kernel = DeepKernel(4, torch.nn.Identity(), base()).to(device)
    kernel.base_kernel.lengthscale = 2.0
    centres = scale * torch.randn(8, 1, 4).repeat(2, 1, 1)
    points, lengths = (centres + torch.randn(16, 100, 4)).flatten(0, 1).to(device), [100] * 16
    found = episode_covariance(kernel, points, lengths).to_dense()
    expected = dense(
        kernel.double(), (points.double(), lengths, torch.ones_like(points[:, 0]).double())
    )
    assert centred_error(found, expected) < 1e-5


def test_the_result_does_not_depend_on_the_threads():
    points, before, results = torch.randn(2000, 3), torch.get_num_threads(), []
    try:
        for threads in (1, 3):
            torch.set_num_threads(threads)
            results.append(episode_covariance(RBFKernel(), points, [700, 1, 1299]).to_dense())
    finally:
        torch.set_num_threads(before)
    assert results[0].equal(results[1])


@pytest.mark.parametrize("make", [RBFKernel, MaternKernel])
def test_a_vanishing_lengthscale_leaves_the_diagonal_and_a_lost_one_gives_nan(make):
    kernel, points = make(), torch.randn(1500, 3)
    kernel.lengthscale = 1e-15
    found = episode_covariance(kernel, points, [1000, 500]).to_dense()
    torch.testing.assert_close(found, torch.tensor([1000.0, 500.0]).diag())
    kernel.raw_lengthscale.data.fill_(torch.nan)
    assert episode_covariance(kernel, points, [1000, 500]).to_dense().isnan().all()
