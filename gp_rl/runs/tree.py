"""Nested dicts and lists of tensors, arrays and plain values, as flat tensors without pickle."""

import json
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

    def build(node: Any) -> Any:
        match node:
            case {"items": items}:
                return {key: build(value) for key, value in items}
            case {"array": name}:
                return tensors[name].numpy().copy()
            case {"tensor": name}:
                return tensors[name].to(device, copy=True)
            case {"transposed": name}:
                return tensors[name].to(device, copy=True).mT
            case list():
                return [build(value) for value in node]
        return node

    return build(json.loads(tensors[OUTLINE].numpy().tobytes()))
