"""A checkpoint's large tensors, as files named by their content: what has not changed is not
written again, and a kill leaves whole all that the last checkpoint refers to."""

import json
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from gp_rl.runs.files import write_whole
from gp_rl.runs.outline import OUTLINE

BLOCKS = "blocks"  # the folder, and the checkpoint's index of it
SMALL_CHECKPOINT, SMALL_TENSOR, BLOCK = 2**21, 2**15, 2**20  # bytes


def _name_of(content: np.ndarray) -> str:
    return sha256(content.data).hexdigest()[:32]


def set_aside(tensors: dict[str, Tensor], run: Path) -> tuple[dict[str, Tensor], set[str]]:
    """Write the blocks that are new. Returns what is left to store, and the blocks it needs."""
    if sum(tensor.nbytes for tensor in tensors.values()) <= SMALL_CHECKPOINT:
        return tensors, set()
    (folder := run / BLOCKS).mkdir(exist_ok=True)
    left, index, needed = dict(tensors), {}, set[str]()
    for name, tensor in tensors.items():
        if tensor.nbytes <= SMALL_TENSOR or name == OUTLINE:
            continue
        content, names = left.pop(name).cpu().contiguous().view(-1).view(torch.uint8).numpy(), []
        for block in np.split(content, range(BLOCK, len(content), BLOCK)):
            names.append(_name_of(block))
            if not (folder / names[-1]).exists():
                write_whole(folder / names[-1], block.tobytes())
        index[name] = str(tensor.dtype).removeprefix("torch."), tensor.shape, names
        needed.update(names)
    text = json.dumps(index).encode()
    return left | {BLOCKS: torch.tensor(np.frombuffer(text, np.uint8))}, needed


def drop_all_but(needed: set[str], run: Path) -> None:
    for path in (run / BLOCKS).glob("*"):
        if path.name not in needed:
            with suppress(OSError):  # Windows cannot while a reader has it open
                path.unlink()


def brought_back(tensors: dict[str, Tensor], run: Path) -> dict[str, Tensor]:
    """The inverse of `set_aside`. A ValueError names a block that is missing or damaged."""
    index = json.loads(tensors[BLOCKS].numpy().tobytes()) if BLOCKS in tensors else {}
    found = {}
    for name, (dtype, shape, names) in index.items():
        content = torch.cat([_read(run / BLOCKS, block) for block in names])
        found[name] = content.view(getattr(torch, dtype)).view(shape)
    return tensors | found


def _read(folder: Path, name: str) -> Tensor:
    if name.isalnum():  # so that it names nothing outside the folder
        with suppress(OSError):
            if _name_of(content := np.fromfile(folder / name, np.uint8)) == name:
                return torch.from_numpy(content)
    raise ValueError(f"{BLOCKS}/{name} is missing or has changed")
