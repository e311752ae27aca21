"""Nested dicts and lists of tensors, arrays and plain values, as flat tensors without pickle."""

import json
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

OUTLINE = "outline"  # JSON, with a reference in each tensor's place


def flatten(tree: Any) -> dict[str, Tensor]:
    tensors: dict[str, Tensor] = {}

    def outline(node: Any) -> Any:
        if isinstance(node, Tensor | np.ndarray):
            kind = "array" if isinstance(node, np.ndarray) else "tensor"
            tensor = torch.tensor(node) if kind == "array" else node
            assert isinstance(tensor, Tensor)
            # A matrix product's rounding depends on the layout, and a resumed run must not.
            if kind == "tensor" and tensor.ndim == 2 and tensor.stride(0) < tensor.stride(1):
                kind, tensor = "transposed", tensor.mT
            tensors[name := str(len(tensors))] = tensor.detach().clone()
            return {kind: name}
        if isinstance(node, dict):
            return {"items": [[key, outline(value)] for key, value in node.items()]}
        return [outline(value) for value in node] if isinstance(node, list | tuple) else node

    text = json.dumps(outline(tree)).encode()
    return {OUTLINE: torch.tensor(np.frombuffer(text, np.uint8)), **tensors}


def unflatten(tensors: dict[str, Tensor], device: torch.device) -> Any:
    """Tuples come back as lists."""

    def tensor(kind: str, name: str) -> Any:
        if kind == "array":
            return tensors[name].numpy().copy()
        copy = tensors[name].to(device, copy=True)
        return copy.mT if kind == "transposed" else copy

    return plain_values(tensors[OUTLINE], tensor)


def plain_values(outline: Tensor, tensor: Callable[[str, str], Any] = lambda *_: None) -> Any:
    """The tree, with `tensor(kind, name)` in the place of each tensor and array."""

    def build(node: Any) -> Any:
        match node:
            case {"items": items}:
                return {key: build(value) for key, value in items}
            case dict():
                return tensor(*node.popitem())
            case list():
                return [build(value) for value in node]
        return node

    return build(json.loads(outline.numpy().tobytes()))
