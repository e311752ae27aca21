"""Per-step values, scores and named components, as one table of sums over steps."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gp_rl.compute.waiting import first_not_finite
from gp_rl.errors import LARGEST, NOT_FINITE, UserError
from gp_rl.operators.packed import Packed, pack

Inputs = Any  # tensors or arrays: steps (n, D), or episodes that are each (T, D)


@dataclass(frozen=True, eq=False)
class Sums:
    """n weighted sums over steps. A step's own value is a sum of one term."""

    packed: Packed
    values: Tensor | None = None  # (n, P), with NaN where a component is missing
    noise: Tensor | None = None  # (n, P), the values' variances, with NaN where they are not known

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
        tables = (None if table is None else table[rows] for table in (self.values, self.noise))
        return Sums(self.packed.take(rows), *tables)

    def to(self, device: torch.device) -> "Sums":
        points, weights, lengths = self.packed
        tables = (
            None if table is None else table.to(device) for table in (self.values, self.noise)
        )
        return Sums(Packed(points.to(device), weights.to(device), lengths), *tables)

    def with_entries(self, values: Any, noise: Any) -> "Sums":
        """With others, flat, in the place of the observed entries. None keeps the present ones."""
        tables: list[Any] = [self.values, self.noise]
        for index, given in enumerate((values, noise)):
            if given is not None:
                new = _numbers(given, "noise" if index else None).to(tables[index])
                if len(new) != len(self.targets) or (index and (new < 0).any()):
                    raise UserError(f"give {len(self.targets)} numbers, and no negative variance")
                tables[index] = tables[index].masked_scatter(~tables[0].isnan(), new)
        return Sums(self.packed, *tables)

    def plus(self, other: "Sums") -> "Sums":
        """The rows of both, which must have values and noise."""
        mine, theirs = ([*sums.packed[:2], sums.values, sums.noise] for sums in (self, other))
        points, weights, values, noise = map(torch.cat, zip(mine, theirs, strict=True))  # type: ignore[arg-type]
        lengths = np.concatenate([self.packed.lengths, other.packed.lengths])
        return Sums(Packed(points, weights, lengths), values, noise)


def _is_steps(inputs: Inputs) -> bool:
    return isinstance(inputs, Tensor | np.ndarray) and inputs.ndim == 2


def _packed(points: Tensor, lengths: Any, discount: float) -> Packed:
    side = pack(points.double(), lengths)
    times = np.arange(len(points)) - (side.lengths.cumsum() - side.lengths).repeat(side.lengths)
    return side._replace(weights=side.weights.new_tensor(discount**times)[:, None])


def checked_episodes(inputs: Inputs, width: int | None = None) -> list[Tensor]:
    """Each with `width` columns, or with as many as the first."""
    episodes = list(inputs) if isinstance(inputs, Iterable) else []
    if not episodes:
        raise UserError("there must be at least one episode")
    for index, episode in enumerate(episodes):
        if not (
            _is_steps(episode) and len(episode) and episode.shape[1] == (width or episode.shape[1])
        ):
            raise UserError(f"episode {index} must be a tensor of shape (steps, {width or 'D'})")
        episodes[index] = episode if isinstance(episode, Tensor) else torch.as_tensor(episode)
        width = episode.shape[1]
    if (place := first_not_finite(episodes)) is not None:
        raise UserError(f"episode {place} contains NaN or infinity")
    return [episode if episode.is_floating_point() else episode.double() for episode in episodes]


def sums_of(inputs: Inputs, discount: float) -> Sums:
    """One row for each step of a tensor (n, D), or for each episode's score."""
    if _is_steps(inputs):
        return Sums(_packed(torch.as_tensor(inputs), np.ones(len(inputs), dtype=int), discount))
    episodes = checked_episodes(inputs)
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
        numbers = np.array(plain, dtype=np.float64).ravel()
    except (TypeError, ValueError, RuntimeError) as error:
        raise UserError(f"{what} must hold numbers: {error}") from error
    if not np.isfinite(numbers.sum() if name is None else np.nansum(numbers)):
        raise UserError(f"{what} contains NaN or infinity")
    return torch.from_numpy(numbers)


def checked_rewards(inputs: Inputs, rewards: Any, name: str | None = None) -> list[Tensor]:
    """One table (n,) for steps; for episodes, each one's score (1,) or its rewards (T,)."""
    if len(rewards) != len(inputs):
        raise UserError(f"{len(inputs)} inputs need as many rewards, not {len(rewards)}")
    if _is_steps(inputs):
        if len(numbers := _numbers(rewards, name)) != len(inputs):
            raise UserError("each step needs one number; give components in a dict")
        return [numbers]
    parts = [_numbers(values, name) for values in rewards]
    for index, (episode, part) in enumerate(zip(inputs, parts, strict=True)):
        if len(part) not in (1, len(episode)):
            raise UserError(f"episode {index} needs 1 or {len(episode)} numbers")
    return parts


def observed_sums(
    inputs: Inputs, rewards: Any, names: Sequence[str | None], discount: float, noise: Any = None
) -> Sums:
    """The rows that have values. `noise` has the form of `rewards`, with None where not known."""
    inputs = inputs if _is_steps(inputs) else checked_episodes(inputs)
    columns, noises = by_component(rewards), {} if noise is None else by_component(noise)
    if unknown := [name for name in (*columns, *noises) if name not in names]:
        known = "no components" if names[0] is None else f"the components {list(names)}"
        raise UserError(f"the model has {known}, but got {unknown[0] or 'plain rewards'}")
    absent = [None] * len(inputs)
    given = [checked_rewards(inputs, columns.get(name, absent), name) for name in names]
    given += [checked_rewards(inputs, noises.get(name, absent), "noise") for name in names]
    points, lengths, tables = [], [], []
    for index, episode in enumerate([torch.as_tensor(inputs)] if _is_steps(inputs) else inputs):
        parts = [column[index] for column in given]
        # One variance stands for all of an episode's steps.
        parts[len(names) :] = (
            part.expand(len(values)) if len(part) == 1 else part
            for values, part in zip(parts, parts[len(names) :], strict=False)
        )
        for count in sorted({len(part) for part in parts}):  # its score, then its steps
            missing = torch.full((count,), torch.nan, dtype=torch.float64)
            tables.append(torch.stack([p if len(p) == count else missing for p in parts], 1))
            points.append(episode)
            lengths += [len(episode) // count] * count
    values, variances = torch.cat(tables).to(points[0].device).tensor_split(2, 1)
    if (values.abs() > LARGEST).any():
        raise UserError(f"a reward contains {NOT_FINITE}")
    if (variances < 0).any() or (values.isnan() & ~variances.isnan()).any():
        raise UserError("noise must hold a variance of 0 or more for each value, or None")
    if not len(rows := np.flatnonzero(~values.isnan().all(1).numpy(force=True))):
        raise UserError("there must be at least one value")
    return Sums(_packed(torch.cat(points).detach(), lengths, discount), values, variances).take(
        rows
    )
