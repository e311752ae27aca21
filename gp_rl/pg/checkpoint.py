"""A trainer's side of its run folder: what is written when, so that a stop loses nothing.

A proposal is on disk before its requests are. An iteration counts once its checkpoint is: the
log and the policy files go first, and a resumed run sets them back to match.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError, safe_open

from gp_rl.episodes import Episodes
from gp_rl.errors import UserError
from gp_rl.quadrature import Rule
from gp_rl.rewards.ledger import Ledger
from gp_rl.runs.folder import LEDGER, RunFolder
from gp_rl.runs.tree import OUTLINE, flatten, plain_values, unflatten

CHECKPOINT, PROPOSAL = "checkpoint.safetensors", "proposal.safetensors"


@dataclass(frozen=True, eq=False)
class Proposal:
    """An iteration that waits for its rewards."""

    iteration: int
    episodes: Episodes
    own_rewards: list[np.ndarray] | None  # the environment's, where they play the costly ones
    rule: Rule

    @property
    def ids(self) -> list[str]:
        return [self.episodes.ids[index] for index in self.rule.indices.tolist()]


class Store:
    def __init__(self, folder: RunFolder, device: torch.device, exists: bool) -> None:
        self.folder, self.device, self.exists = folder, device, exists
        self._stamp = folder.stamp(CHECKPOINT)

    def create(self, config: dict[str, Any], ledger: Ledger) -> None:
        """The run's ledger begins as a copy of `ledger`."""
        self.folder.create(config, lambda: ledger.copy_to(self.folder.path / LEDGER))
        self.exists = True

    def open_ledger(self) -> Ledger:
        if not self.folder.stamp(LEDGER):
            raise UserError(
                f"{self.folder.path} has no ledger, so it can predict and evaluate, "
                "but cannot train further"
            )
        return Ledger.open(self.folder.path / LEDGER)

    def finished_metrics(self) -> list[dict[str, Any]]:
        """The log, less a last line whose checkpoint did not follow."""
        done = 0
        if self.folder.stamp(CHECKPOINT):
            with self.damage_in(CHECKPOINT), safe_open(self.folder.path / CHECKPOINT, "pt") as file:
                done = int(file.get_tensor("iterations"))
        metrics = self.folder.metrics()
        if not self.folder.stamp(LEDGER):
            return metrics
        if len(metrics) < done or (not done and len(metrics) > 1):
            raise UserError(
                f"{self.folder.path} is damaged: its log has {len(metrics)} iterations, "
                f"and its checkpoint {done}"
            )
        return metrics[:done]

    def check_current(self) -> None:
        if self.folder.stamp(CHECKPOINT) != self._stamp:
            raise UserError(f"another trainer has continued {self.folder.path}; load it again")

    def save_checkpoint(self, iterations: int, state: dict[str, Any]) -> None:
        try:
            self.folder.save_policy(
                flatten(state) | {"iterations": torch.tensor(iterations)}, CHECKPOINT
            )
        finally:
            self._stamp = self.folder.stamp(CHECKPOINT)

    def checkpoint(self) -> dict[str, Any] | None:
        return self._read(CHECKPOINT)

    def outline(self) -> dict[str, Any] | None:
        """The checkpoint with None for each tensor, which is quick to read."""
        if not self.folder.stamp(CHECKPOINT):
            return None
        with self.damage_in(CHECKPOINT), safe_open(self.folder.path / CHECKPOINT, "pt") as file:
            return plain_values(file.get_tensor(OUTLINE))

    def save_proposal(self, proposal: Proposal) -> None:
        tree = _fields(proposal) | {"episodes": _fields(proposal.episodes)}
        self.folder.save_policy(flatten(tree | {"rule": _fields(proposal.rule)}), PROPOSAL)

    def proposal(self) -> Proposal | None:
        if (tree := self._read(PROPOSAL)) is None:
            return None
        with self.damage_in(PROPOSAL):
            episodes, rule = Episodes(**tree["episodes"]), Rule(**tree["rule"])
            return Proposal(tree["iteration"], episodes, tree["own_rewards"], rule)

    def _read(self, name: str) -> dict[str, Any] | None:
        if not self.folder.stamp(name):
            return None
        with self.damage_in(name):
            return unflatten(self.folder.policy(name), self.device)

    @contextmanager
    def damage_in(self, name: str) -> Iterator[None]:
        try:
            yield
        except UserError:
            raise
        except (
            IndexError,
            KeyError,
            SafetensorError,
            RuntimeError,
            TypeError,
            ValueError,
        ) as error:
            raise UserError(
                f"{self.folder.path / name} is damaged, or is for another kernel: {error!r}"
            ) from error


def _fields(record: Any) -> dict[str, Any]:
    return {field.name: getattr(record, field.name) for field in fields(record)}
