import os
from contextlib import nullcontext

import pytest
import torch

from tests.brief import brief_fits

os.environ["KEOPS_VERBOSE"] = "0"  # with the `bench` extra, it would print in every subprocess

NO_GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    """Not a fixture, which would come after those that a module shares."""
    brief = item.get_closest_marker("brief_fits") and not item.get_closest_marker("full_fits")
    with brief_fits() if brief else nullcontext():
        return (yield)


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
