"""Nested dicts and lists of tensors, arrays and plain values, as flat tensors without pickle."""

import json
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gp_rl.runs.outline import OUTLINE, plain_values


def flatten(tree: Any) -> dict[str, Tensor]:
    """A tensor is named by its path in the tree, and stored once however often it stands there.
    None is copied."""
    tensors: dict[str, Tensor] = {}
    references: dict[int, dict[str, str]] = {}

    def store(node: Any, name: str) -> dict[str, str]:
        kind, tensor = (
            ("array", torch.tensor(node)) if isinstance(node, np.ndarray) else ("tensor", node)
        )
        # A matrix product's rounding depends on the layout, and a resumed run must not.
        if kind == "tensor" and tensor.ndim == 2 and tensor.stride(0) < tensor.stride(1):
            kind, tensor = "transposed", tensor.mT
        name += f"#{len(tensors)}" * (name in tensors)  # keys may hold slashes of their own
        tensors[name] = tensor.detach()
        return {kind: name}

    def outline(node: Any, path: str) -> Any:
        if isinstance(node, Tensor | np.ndarray):
            references[id(node)] = references.get(id(node)) or store(node, path)
            return references[id(node)]
        if isinstance(node, dict):
            return {"items": [[key, outline(v, f"{path}/{key}")] for key, v in node.items()]}
        if isinstance(node, list | tuple):
            return [outline(value, f"{path}/{index}") for index, value in enumerate(node)]
        return node

    text = json.dumps(outline(tree, "")).encode()
    flat = {OUTLINE: torch.tensor(np.frombuffer(text, np.uint8)), **tensors}
    tensors.clear()  # `outline` refers to itself, and would keep them alive until a collection
    return flat


def unflatten(tensors: dict[str, Tensor], device: torch.device | str) -> Any:
    """Tuples come back as lists."""

    @cache
    def tensor(kind: str, name: str) -> Any:
        if kind == "array":
            return tensors[name].numpy().copy()
        copy = tensors[name].to(device, copy=True)
        return copy.mT if kind == "transposed" else copy

    return plain_values(tensors[OUTLINE].numpy(), tensor)
