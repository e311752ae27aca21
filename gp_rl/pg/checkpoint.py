"""A trainer's side of its run folder: what is written when, so that a stop loses nothing.

A proposal is on disk before its requests are. An iteration counts once its checkpoint is: the
log and the policy files go first, and a resumed run sets them back to match.
"""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch

from gp_rl.episodes import Episodes, Subject
from gp_rl.errors import UserError
from gp_rl.pg.abridging import rows_of, with_kept
from gp_rl.pg.agent.policy import Policy
from gp_rl.pg.methods.matches import Match
from gp_rl.pg.methods.search import Found
from gp_rl.pg.setup import Learner, Setup
from gp_rl.quadrature import Rule
from gp_rl.rewards.episode_files import from_bytes, to_bytes
from gp_rl.rewards.ledger import Ledger
from gp_rl.runs.blocks import drop_all_but, set_aside
from gp_rl.runs.board import tensorboard_log
from gp_rl.runs.checkpoint import CHECKPOINT, VERSION, damage_in
from gp_rl.runs.folder import BEST_POLICY, LEDGER, Metrics, RunFolder
from gp_rl.runs.tree import flatten, unflatten

PROPOSAL = "proposal.safetensors"


@dataclass(frozen=True, eq=False)
class Proposal:
    """An iteration that waits for its rewards."""

    iteration: int
    episodes: Episodes
    own_rewards: list[np.ndarray] | None  # the environment's, where they play the costly ones
    rule: Rule
    found: Sequence[Found] = ()  # asked for in the place of the batch's own
    found_rewards: Sequence[np.ndarray] = ()  # as `own_rewards`
    extra_steps: int = 0  # that it took to find them
    time_limit: int | None = None  # the environment's, so that asking again needs none
    matches: Sequence[Match] = ()  # pairs of the `found`, which are then all that is asked for
    abridged: bool = False  # `episodes` and `own_rewards` are only those that the rule chose

    @cached_property
    def _rows(self) -> list[int]:
        return self.rule.indices.tolist()

    @property
    def ids(self) -> list[str]:
        chosen = [self.episodes.ids[index] for index in self._rows]
        return [m.id for m in self.matches] or chosen + [one.episode.id for one in self.found]

    def subjects(self) -> list[Subject]:
        if self.matches:
            return [match.pair(list(self.found)) for match in self.matches]
        chosen: list[Subject] = [self.episodes[index] for index in self._rows]
        return chosen + [one.episode for one in self.found]

    def chosen_only(self) -> "Proposal":
        rows = self._rows
        own = self.own_rewards and [self.own_rewards[row] for row in rows]
        return replace(self, episodes=rows_of(self.episodes, rows), own_rewards=own, abridged=True)

    def completed(self, batch: Episodes, own_rewards: list[np.ndarray] | None) -> "Proposal":
        """The inverse, from the batch rolled out again."""
        kept = dict(zip(self.episodes.ids, self.own_rewards or (), strict=False))
        own = own_rewards and list(map(kept.get, batch.ids, own_rewards))
        episodes = with_kept(batch, self.episodes)
        return replace(self, episodes=episodes, own_rewards=own, abridged=False)


def checkpoint_of(setup: Setup, learner: Learner, best: Policy, goals: int) -> dict[str, Any]:
    """A change to these fields needs a new `VERSION`, and a migration in runs/checkpoint.py."""
    agent, method = learner
    return {
        "version": VERSION,
        "planned_iterations": setup.plan.planned_iterations,
        "goals": goals,
        "policy": agent.policy_descent.snapshot(),
        "critic": agent.critic_descent.snapshot(),
        "best_policy": best.state_dict(),
        "method": method.state(),
        "reward_model": method.reward_model and method.reward_model.state(),
    }


class Store:
    """`config` is None for a folder that is yet to be made."""

    def __init__(self, folder: RunFolder, config: dict[str, Any] | None = None) -> None:
        self.folder, self.config, self.session = folder, config or {}, ExitStack()
        self._stamp = folder.stamp(CHECKPOINT)
        self._board: Callable[[int, Metrics], None] | None = None

    @property
    def exists(self) -> bool:
        return bool(self.config)

    def create(self, config: dict[str, Any], ledger: Ledger, policy: Policy) -> None:
        """The run's ledger begins as a copy of `ledger`."""
        self.folder.create(config, lambda: ledger.copy_to(self.folder.path / LEDGER))
        self.config = config
        self.lock()
        self.save_policies(policy)

    def lock(self) -> None:
        """Until the `session` ends."""
        self.ledger.last_iteration()  # raises first, so that a broken folder gets no lock file
        self.session.enter_context(self.folder.locked())
        self._board = None
        if self.folder.stamp(CHECKPOINT) != self._stamp:
            raise UserError(f"another trainer has continued {self.folder.path}; load it again")

    @cached_property
    def ledger(self) -> Ledger:
        if not self.folder.stamp(LEDGER):
            raise UserError(
                f"{self.folder.path} has no ledger, so it can predict and evaluate, "
                "but cannot train further"
            )
        return Ledger.open(self.folder.path / LEDGER)

    def close(self) -> None:
        if (ledger := vars(self).pop("ledger", None)) is not None:
            ledger.close()

    def finished_metrics(self, checkpoint: dict[str, Any] | None) -> list[Metrics]:
        """The log, less a last line whose checkpoint did not follow."""
        metrics, done = self.folder.metrics(), checkpoint["iterations"] if checkpoint else 0
        if not self.folder.stamp(LEDGER):
            return metrics
        if len(metrics) < done or (not done and len(metrics) > 1):
            raise UserError(
                f"{self.folder.path} is damaged: its log has {len(metrics)} iterations, "
                f"and its checkpoint {done}"
            )
        return metrics[:done]

    def save_policies(self, latest: Policy, best: Policy | None = None) -> None:
        self.folder.save_policy(latest.state_dict())
        if best:
            self.folder.save_policy(best.state_dict(), BEST_POLICY)

    def log(self, row: Metrics, tensorboard: bool) -> None:
        self.folder.log(row, durable=True)
        if tensorboard:
            self._board = self._board or self.session.enter_context(
                tensorboard_log(self.folder.path, row["iteration"])
            )
            self._board(row["iteration"], row)

    def save_checkpoint(self, iterations: int, checkpoint: dict[str, Any]) -> None:
        tensors = flatten(checkpoint) | {"iterations": torch.tensor(iterations)}
        tensors, blocks = set_aside(tensors, self.folder.path)
        try:
            self.folder.save_policy(tensors, CHECKPOINT)
        finally:
            self._stamp = self.folder.stamp(CHECKPOINT)
        drop_all_but(blocks, self.folder.path)

    def save_proposal(self, proposal: Proposal) -> None:
        tree = _fields(proposal) | {"episodes": _fields(proposal.episodes)}
        tree["found"] = [
            (episode.id, np.frombuffer(to_bytes(episode), np.uint8), start)
            for episode, start in proposal.found
        ]
        self.folder.save_policy(flatten(tree | {"rule": _fields(proposal.rule)}), PROPOSAL)

    def proposal(self, iteration: int, device: torch.device) -> Proposal | None:
        """That of `iteration`, if it was made before a stop."""
        found = None
        with damage_in(self.folder, PROPOSAL):
            tree = self.folder.stamp(PROPOSAL) and unflatten(self.folder.policy(PROPOSAL), device)
            if tree and tree["iteration"] == iteration:
                episodes, rule = Episodes(**tree["episodes"]), Rule(**tree["rule"])
                others = [
                    Found(from_bytes(name, archive.tobytes()), start)
                    for name, archive, start in tree.get("found", [])
                ]
                matches = [Match(*match) for match in tree.get("matches", [])]
                tree |= {"episodes": episodes, "rule": rule, "found": others, "matches": matches}
                found = Proposal(**tree)
        if self.ledger.last_iteration() >= iteration + bool(found):
            raise UserError(f"{self.folder.path} is damaged: its ledger is ahead of the rest")
        return found


def _fields(record: Any) -> dict[str, Any]:
    return {field.name: getattr(record, field.name) for field in fields(record)}
