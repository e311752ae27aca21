import csv
import sys
from pathlib import Path

import pytest

from gp_rl import OnlineREPS, Trainer
from tests.toys import Cauchy

pytestmark = pytest.mark.brief_fits

QUICK = "--horizon 5 --episodes 6 --paid 2 --iterations 2 --out run"


@pytest.fixture(autouse=True)
def own_module(cli):
    Path("my_kernels.py").write_text(
        "from tests.toys import Cauchy\ndef make(columns): return Cauchy(ard_num_dims=len(columns))"
    )
    yield
    sys.modules.pop("my_kernels", None)


@pytest.mark.parametrize("method", ["posterior", "kq-return", "kq-reward"])
@pytest.mark.parametrize("name", ["make", "Cauchy"])
def test_a_named_kernel_trains_and_resumes(cli, method, name):
    cli(f"train Pendulum-v1 --method {method} --kernel my_kernels:{name} {QUICK}")
    cli("resume run --more 1")
    estimator = Trainer.load("run").learn(1).estimator
    kernel = estimator.recipe.kernel if method == "posterior" else estimator.chooser.gp.covar_module
    assert isinstance(kernel, Cauchy) and kernel.pairs > 1000
    Path("my_kernels.py").unlink()
    sys.modules.pop("my_kernels")
    cli("eval run --episodes 1")  # acting needs no kernel
    assert "cannot import the kernel" in cli("resume run --more 1", 2).err


def test_a_named_kernel_serves_reps(cli):
    cli("reps toy --kernel my_kernels:make --rollouts 11 --out run")
    cli("resume run --more 1")
    cli("eval run --episodes 1")
    assert isinstance(OnlineREPS.load("run").solution.kernels.state.frozen.kernel, Cauchy)


@pytest.mark.parametrize("command", ["train Pendulum-v1", "reps toy"])
@pytest.mark.parametrize(
    ("name", "message"),
    [("rbf", "MODULE:FUNCTION"), ("my_kernels:none", "cannot import"), ("builtins:len", "not int")],
)
def test_a_bad_name_leaves_no_folder(cli, command, name, message):
    assert message in cli(f"{command} --kernel {name} --out run", 2).err
    assert not Path("run").exists()


def test_components_go_through_a_sheet(cli):
    cli(f"train Pendulum-v1 --reward external --combine speed=1,wear=-2 {QUICK}")
    header, *rows = csv.reader(cli("ask run").out.splitlines())
    assert header == ["id", "file", "score:speed", "score:wear"]
    with Path("sheet.csv").open("w") as file:
        csv.writer(file).writerows([header, [*rows[0][:2], 3, 1], [*rows[1][:2], 5, ""]])
    assert "2 recorded, 0 still open" in cli("tell run sheet.csv").out
    cli("resume run")
    assert Trainer.load("run").metrics[0]["components"]["wear"] == pytest.approx(1, abs=0.5)
