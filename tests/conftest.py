import os

import pytest
import torch

os.environ["KEOPS_VERBOSE"] = "0"  # with the `bench` extra, it would print in every subprocess

NO_GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


@pytest.fixture(autouse=True)
def seeded_torch():
    torch.manual_seed(0)


@pytest.fixture(autouse=True, scope="session")
def own_state_folder(tmp_path_factory):
    """Consent to a command is noted there, and must not reach the user's home."""
    os.environ["XDG_STATE_HOME"] = str(tmp_path_factory.mktemp("state"))


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=NO_GPU)])
def device(request):
    return request.param
