"""Per-step values, scores and named components, as one table of sums over steps."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gp_rl.errors import LARGEST, NOT_FINITE, UserError
from gp_rl.operators.packed import Packed, pack

Inputs = Any  # tensors or arrays: steps (n, D), or episodes that are each (T, D)


@dataclass(frozen=True, eq=False)
class Sums:
    """n weighted sums over steps. A step's own value is a sum of one term."""

    packed: Packed
    values: Tensor | None = None  # (n, P), with NaN where a component is missing

    def __len__(self) -> int:
        return len(self.packed.lengths)

    @property
    def observed(self) -> Tensor:
        """(n P,): which entries have a value."""
        assert self.values is not None
        return ~self.values.flatten().isnan()

    @property
    def targets(self) -> Tensor:
        assert self.values is not None
        return self.values.flatten()[self.observed]

    @property
    def lengths(self) -> Tensor:
        return torch.as_tensor(self.packed.lengths, device=self.packed.points.device)

    def add_up(self, values: Tensor, power: int = 1) -> Tensor:
        """(S, P) to (n, P), with the weights raised to `power`."""
        terms = self.packed.weights**power * values
        return torch.segment_reduce(terms, "sum", lengths=self.lengths)

    def take(self, rows: np.ndarray) -> "Sums":
        return Sums(self.packed.take(rows), None if self.values is None else self.values[rows])

    def to(self, device: torch.device) -> "Sums":
        points, weights, lengths = self.packed
        values = None if self.values is None else self.values.to(device)
        return Sums(Packed(points.to(device), weights.to(device), lengths), values)


def _is_steps(inputs: Inputs) -> bool:
    return isinstance(inputs, Tensor | np.ndarray) and inputs.ndim == 2


def _packed(points: Tensor, lengths: Any, discount: float) -> Packed:
    side = pack(points.double(), lengths)
    times = np.arange(len(points)) - (side.lengths.cumsum() - side.lengths).repeat(side.lengths)
    return side._replace(weights=side.weights.new_tensor(discount**times)[:, None])


def _episodes(inputs: Inputs) -> list[Tensor]:
    episodes = list(inputs) if isinstance(inputs, Iterable) else []
    if not episodes:
        raise UserError("there must be at least one episode")
    for index, episode in enumerate(episodes):
        if not (_is_steps(episode) and len(episode) and episode.shape[1] == episodes[0].shape[1]):
            raise UserError(
                f"give a tensor of steps (n, D), or episodes that are each a tensor (T, D) with "
                f"the same D; number {index} is not"
            )
    return list(map(torch.as_tensor, episodes))


def sums_of(inputs: Inputs, discount: float) -> Sums:
    """One row for each step of a tensor (n, D), or for each episode's score."""
    if _is_steps(inputs):
        return Sums(_packed(torch.as_tensor(inputs), np.ones(len(inputs), dtype=int), discount))
    episodes = _episodes(inputs)
    return Sums(_packed(torch.cat(episodes), list(map(len, episodes)), discount))


def by_component(rewards: Any) -> dict[str | None, Any]:
    """Each component's values for all episodes. Plain rewards go under None."""
    if isinstance(rewards, Mapping):
        return dict(rewards)
    if isinstance(rewards, Tensor | np.ndarray):
        return {None: rewards}
    if not isinstance(rewards, Iterable):
        raise UserError(f"rewards must hold a value for each input, not be {rewards!r}")
    rewards = list(rewards)
    if not any(isinstance(reward, Mapping) for reward in rewards):
        return {None: rewards}
    if not all(isinstance(reward, Mapping) for reward in rewards):
        raise UserError("either all rewards are dicts of components, or none is")
    names = dict.fromkeys(name for reward in rewards for name in reward)
    return {name: [reward.get(name) for reward in rewards] for name in names}


def _numbers(values: Any, name: str | None) -> Tensor:
    """Flat, with NaN for what is missing. Only a named component may be."""
    what = "a reward" if name is None else f"the component {name!r}"
    try:
        plain = values.numpy(force=True) if isinstance(values, Tensor) else values
        numbers = torch.from_numpy(np.array(plain, dtype=np.float64).ravel())
    except (TypeError, ValueError, RuntimeError) as error:
        raise UserError(f"{what} must hold numbers: {error}") from error
    if (numbers.abs() > LARGEST).any() or (name is None and numbers.isnan().any()):
        raise UserError(f"{what} contains {NOT_FINITE}")
    return numbers


def observed_sums(
    inputs: Inputs, columns: dict[str | None, Any], names: Sequence[str | None], discount: float
) -> Sums:
    """The rows that `columns`, from `by_component`, have values for."""
    if unknown := [name for name in columns if name not in names]:
        known = "no components" if names[0] is None else f"the components {list(names)}"
        raise UserError(f"the model has {known}, but got {unknown[0] or 'plain rewards'}")
    inputs = inputs if _is_steps(inputs) else _episodes(inputs)
    for column in columns.values():
        if len(column) != len(inputs):
            raise UserError(f"{len(inputs)} inputs need as many rewards, not {len(column)}")
    given = [columns.get(name, [None] * len(inputs)) for name in names]
    if _is_steps(inputs):
        packed, parts = sums_of(inputs, discount).packed, list(map(_numbers, given, names))
        if any(len(part) != len(inputs) for part in parts):
            raise UserError("each step needs one number; give components in a dict")
        table = torch.stack(parts, 1)
    else:
        packed, table = _episode_rows(inputs, given, names, discount)
    rows = np.flatnonzero(~table.isnan().all(1).numpy())
    if not len(rows):
        raise UserError("there must be at least one value")
    return Sums(packed, table.to(packed.points.device)).take(rows)


def _episode_rows(
    episodes: list[Tensor], given: list[Any], names: Sequence[str | None], discount: float
) -> tuple[Packed, Tensor]:
    points, lengths, tables = [], [], []
    for index, episode in enumerate(episodes):
        parts = [_numbers(column[index], name) for column, name in zip(given, names, strict=True)]
        if any(len(part) not in (1, len(episode)) for part in parts):
            raise UserError(f"episode {index} needs 1 or {len(episode)} numbers")
        for count in sorted({len(part) for part in parts}):  # its score, then its steps
            missing = torch.full((count,), torch.nan, dtype=torch.float64)
            tables.append(torch.stack([p if len(p) == count else missing for p in parts], 1))
            points.append(episode)
            lengths += [len(episode) // count] * count
    return _packed(torch.cat(points), lengths, discount), torch.cat(tables)
