"""Action masks, from the forms of Gymnasium and sb3-contrib to one flag for each option."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from gp_rl.envs.spaces import DiscreteActions
from gp_rl.errors import UserError

KEY, METHOD = "action_mask", "action_masks"  # in `info`, and on the environment


def mask_in(info: Any) -> Any:
    return info.get(KEY) if isinstance(info, Mapping) else None


def checked_masks(
    masks: Sequence[Any], kind: DiscreteActions, place: Callable[[int], str]
) -> np.ndarray:
    """(n, options), true where allowed. None allows all. `place(row)` says where one is from."""
    table = np.ones((len(masks), kind.size))
    for row, mask in enumerate(masks):
        try:
            table[row] = 1 if mask is None else _flat(mask, kind)
        except (TypeError, ValueError) as error:
            raise UserError(
                f"the action mask {place(row)} must have a 0 or 1 for each of the {kind.size} "
                f"options of {kind.space}, but is {mask!r:.200}"
            ) from error
    allowed = table == 1
    if len(odd := np.argwhere(~allowed & (table != 0))):
        value = table[tuple(odd[0])]
        raise UserError(f"the action mask {place(odd[0, 0])} has {value:g}, not only 0 and 1")
    open_choices = np.logical_or.reduceat(allowed, kind.offsets, axis=1)
    if len(shut := np.argwhere(~open_choices)):
        part = f" for part {shut[0, 1]} of the action" * (len(kind.counts) > 1)
        raise UserError(
            f"the action mask {place(shut[0, 0])} allows nothing{part}; "
            "an episode with no way on must end"
        )
    return allowed


def _flat(mask: Any, kind: DiscreteActions) -> np.ndarray:
    flat = _joined(mask)
    if isinstance(kind.space, spaces.MultiBinary) and 2 * len(flat) == kind.size:
        # Gymnasium's form: a bit is held at 0 or at 1, or left free by a 2.
        return np.stack([(flat == 0) | (flat == 2), (flat == 1) | (flat == 2)], 1).ravel()
    return flat.reshape(kind.size)


def _joined(mask: Any) -> np.ndarray:
    """Gymnasium has a tuple of arrays for a MultiDiscrete space, nested for each axis."""
    if isinstance(mask, tuple | list) and not all(map(np.isscalar, mask)):
        return np.concatenate(list(map(_joined, mask)))
    return np.asarray(mask, float).ravel()


def permitted(choices: np.ndarray, masks: np.ndarray, kind: DiscreteActions) -> np.ndarray:
    """(n, A): whether each of the `choices` (n, A), counted from 0, is allowed."""
    return np.take_along_axis(masks, choices + kind.offsets, 1)
