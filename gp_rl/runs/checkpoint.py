"""Reading a trainer's checkpoint of any version. docs/runs.md lists its fields."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from safetensors import SafetensorError, safe_open

from gp_rl.errors import UserError
from gp_rl.runs.folder import RunFolder
from gp_rl.runs.outline import OUTLINE, plain_values

if TYPE_CHECKING:
    import torch

CHECKPOINT = "checkpoint.safetensors"
VERSION = 3


def read_checkpoint(
    folder: RunFolder, device: "torch.device | str | None" = "cpu"
) -> dict[str, Any] | None:
    """In the present version. Without a `device` each tensor is None, and torch is not loaded."""
    if not folder.stamp(CHECKPOINT):
        return None
    with damage_in(folder, CHECKPOINT):
        if device is None:
            with safe_open(folder.path / CHECKPOINT, "np") as file:
                fields, count = (
                    plain_values(file.get_tensor(OUTLINE)),
                    file.get_tensor("iterations"),
                )
        else:
            from gp_rl.runs.tree import unflatten

            tensors = _tensors_in(folder)
            fields, count = unflatten(tensors, device), tensors["iterations"]
        if (version := fields.get("version", 1)) not in range(1, VERSION + 1):
            raise UserError(
                f"{folder.path / CHECKPOINT} has version {version!r}; this release of gp_rl reads "
                f"versions 1 to {VERSION}"
            )
        return (_from_version_1(fields) if version == 1 else fields) | {"iterations": int(count)}


def _tensors_in(folder: RunFolder) -> dict[str, Any]:
    from gp_rl.runs.blocks import brought_back

    while True:
        stamp = folder.stamp(CHECKPOINT)
        try:
            return brought_back(folder.policy(CHECKPOINT), folder.path)
        except ValueError:
            if folder.stamp(CHECKPOINT) == stamp:  # or else a trainer has just dropped a block
                raise


def _from_version_1(old: dict[str, Any]) -> dict[str, Any]:
    """`posterior`'s fit is left behind, and made anew from the ledger. All else is carried over."""
    method, model = old["method"], None
    if "model" in method:
        gp = next(iter(method["model"].get("models", {}).values()), method["model"])["gp"]
        kernel = (name for name in gp["modules"] if name.startswith("kernel."))
        model = {
            "origin": method["origin"],
            "short": False,
            "kernel": {name.removeprefix("kernel."): gp["modules"][name] for name in kernel},
            "reference": gp["based_on"]["others"],
            "taken": old["taken"],
            "totals": old.get("totals", {}),
            "fit": None,
        }
        episodes, _ = method["best"]["forecast"] or ([], None)
        method["best"] = {
            "estimate": None,
            "merit": None,
            "chances": {},
            "episodes": episodes,
            "shown": episodes,
        } | method["best"]
        method["record"] |= {"errors": [], "judged": 0, "foreseen": 0}
        method["explorer"] = {"repeatable": False}
        method["plateau"] = {"landmark": None, "updates": 0}
    return {"goals": 0} | old | {"version": 2, "reward_model": model}


@contextmanager
def damage_in(folder: RunFolder, name: str) -> Iterator[None]:
    try:
        yield
    except UserError:
        raise
    except (
        AttributeError,
        LookupError,
        SafetensorError,
        RuntimeError,
        TypeError,
        ValueError,
    ) as error:
        raise UserError(
            f"{folder.path / name} is damaged, or is for another kernel or policy: {error!r}"
        ) from error
