"""A stored tree's outline: JSON, with a reference in each tensor's place. It needs no torch."""

import json
from collections.abc import Callable
from typing import Any

import numpy as np

OUTLINE = "outline"


def plain_values(outline: np.ndarray, tensor: Callable[[str, str], Any] = lambda *_: None) -> Any:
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

    return build(json.loads(outline.tobytes()))
