"""The log's numbers, for TensorBoard."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from gp_rl.errors import UserError, require

FOLDER = "tensorboard"


def check_board(wanted: bool, has_folder: bool) -> None:
    if wanted:
        require("tensorboard", extra="tensorboard")
        if not has_folder:
            raise UserError("tensorboard needs a run folder: give out")


@contextmanager
def tensorboard_log(run: Path, first_step: int) -> Iterator[Callable[[int, dict[str, Any]], None]]:
    """Yields `log(step, metrics)`. Old entries from `first_step` on are hidden: they are redone."""
    from torch.utils.tensorboard import SummaryWriter  # an optional dependency

    with SummaryWriter(str(run / FOLDER), purge_step=first_step) as writer:

        def log(step: int, metrics: dict[str, Any]) -> None:
            parts = {f"components/{n}": v for n, v in metrics.get("components", {}).items()}
            for name, value in (metrics | parts).items():
                if isinstance(value, int | float):
                    writer.add_scalar(name, value, step)
            writer.flush()

        yield log
