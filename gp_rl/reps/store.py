"""The run folders that a learner has written or read. It replaces only a state of its own."""

from pathlib import Path
from typing import Any

import numpy as np
import torch

from gp_rl.errors import UserError
from gp_rl.reps.regression import State
from gp_rl.reps.scores import Scores
from gp_rl.runs.checkpoint import CHECKPOINT, VERSION, read_checkpoint
from gp_rl.runs.folder import AGENT, CONFIG, LEDGER, Metrics, RunFolder
from gp_rl.runs.tree import flatten


class Store:
    """`home` is the folder that is kept up to date, and holds the ledger of the `scores`. Any
    other gets a copy of that."""

    def __init__(self, home: RunFolder | None, scores: Scores | None) -> None:
        self.home, self._scores = home, scores
        self._stamps: dict[Path, tuple[int, ...]] = {}  # to notice what others have written

    def _is_home(self, folder: RunFolder) -> bool:
        return self.home is not None and folder.path.resolve() == self.home.path.resolve()

    def _stamp(self, folder: RunFolder) -> tuple[int, ...]:
        if not self._scores:
            return folder.stamp(AGENT)
        return folder.stamp(CHECKPOINT) + (() if self._is_home(folder) else folder.stamp(LEDGER))

    def _note(self, folder: RunFolder) -> None:
        self._stamps[folder.path.resolve()] = self._stamp(folder)

    def knows(self, folder: RunFolder) -> bool:
        return folder.path.resolve() in self._stamps and bool(folder.stamp(CONFIG))

    def check(self, folder: RunFolder) -> None:
        if self._stamps[folder.path.resolve()] != self._stamp(folder):
            advice = "load it again" if self._scores and self._is_home(folder) else "choose another"
            raise UserError(f"another learner has saved to {folder.path} since; {advice}")

    def create(
        self, folder: RunFolder, config: dict[str, Any], metrics: list[Metrics], state: State
    ) -> None:
        if not (scores := self._scores):
            folder.create(config, lambda: self.write(folder, metrics, state))
            return
        folder.create(config, lambda: scores.ledger.copy_to(folder.path / LEDGER))
        if self._is_home(folder):
            scores.move_to(folder.path)
        self._note(folder)

    def write(self, folder: RunFolder, metrics: list[Metrics], state: State) -> None:
        """The state goes last: `read` drops the lines of the log that it does not know of."""
        folder.replace_log(metrics)
        try:
            if scores := self._scores:
                if not self._is_home(folder):
                    scores.ledger.copy_to(folder.path / LEDGER)
                tree = {"version": VERSION, "goals": 0, "agent": state, **scores.state()}
                count = {"iterations": torch.tensor(len(metrics))}
                folder.save_policy(flatten(tree) | count, CHECKPOINT)
            else:
                arrays = state | {"rollouts": np.array(len(metrics))}
                folder.save_policy({name: torch.tensor(x) for name, x in arrays.items()}, AGENT)
        finally:
            self._note(folder)

    def read(self, folder: RunFolder) -> tuple[list[Metrics], State | None]:
        """It restores the scores. There is no state if the run was stopped as it began."""
        self._note(folder)
        if not (scores := self._scores):
            state = {name: tensor.numpy().copy() for name, tensor in folder.policy(AGENT).items()}
            return folder.metrics()[: int(state["rollouts"])], state
        scores.move_to(folder.path)
        if not (tree := read_checkpoint(folder)):
            if len(scores.ledger):
                raise UserError(f"{folder.path} is damaged: it has requests, but no {CHECKPOINT}")
            return [], None
        scores.restore(tree)
        return folder.metrics()[: tree["iterations"]], tree["agent"]
