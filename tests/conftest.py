import os

import pytest
import torch

os.environ["KEOPS_VERBOSE"] = "0"  # with the `bench` extra, it would print in every subprocess

NO_GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


@pytest.fixture(autouse=True)
def seeded_torch():
    torch.manual_seed(0)


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=NO_GPU)])
def device(request):
    return request.param
