"""All that the page knows of `Trainer`. Its other parts see only the run folder and the ledger."""

import warnings
from typing import NamedTuple

import numpy as np

from gp_rl.envs.rollout import roll_out
from gp_rl.episodes import Episode, Observations
from gp_rl.errors import UserError, blame, look_up
from gp_rl.pg.methods import METHODS
from gp_rl.pg.requests import terms_of
from gp_rl.pg.rounds import stored_plan
from gp_rl.pg.trainer import Trainer
from gp_rl.rating.forms import Form
from gp_rl.rewards.config import EXTERNAL
from gp_rl.rewards.ledger import Ledger
from gp_rl.runs.checkpoint import CHECKPOINT
from gp_rl.runs.folder import CONFIG, RunFolder
from gp_rl.seeds import Stream, derive_seeds


class Brief(NamedTuple):
    """What a run asks of its raters."""

    kind: str
    instructions: str | None
    budget: int | None


class Showcase(NamedTuple):
    """An episode of the best policy, without noise."""

    iteration: int
    episode: Episode
    start: int


class Report(NamedTuple):
    over: bool
    showcase: Showcase | None
    warnings: list[str]


def brief_of(folder: RunFolder) -> Brief:
    """A run with a scorer of its own is refused, so the page never runs a stored command."""
    if folder.config().get("reward_id") != EXTERNAL:
        raise UserError(
            f"{folder.path} waits for no rater; start a run with `gp-rl train --reward {EXTERNAL}`"
        )
    plan = stored_plan(folder.config_of("train"), None)
    if not look_up("method", plan.method, METHODS).takes_scores:
        raise UserError(f"the page gives one score an episode, which {plan.method!r} cannot use")
    return Brief(plan.asks_for, plan.instructions, plan.budget)


def form_of(folder: RunFolder, ledger: Ledger) -> Form:
    terms = terms_of(folder, ledger)
    if terms.combines and not terms.components:
        raise UserError(
            f"{folder.path} combines components whose names the page cannot know; give "
            "them weights with --combine, or tell the first result in a sheet"
        )
    return Form(brief_of(folder).kind, terms.components)


# In the worker: the trainer, by the state in which it left its folder.
_loaded: dict[object, Trainer] = {}


def train_on(folder: RunFolder, env: str | None) -> Report:
    """Until answers are needed. A run that another trainer has changed is loaded again."""
    with warnings.catch_warnings(record=True) as caught, blame("training failed"):
        trainer = _loaded.pop(_state_of(folder), None)
        while _loaded:
            _loaded.popitem()[1].close()
        device = folder.config()["settings"].get("device", "auto")
        trainer = trainer or Trainer.load(folder.path, env, device=device)
        over = not trainer.ask()
        _loaded[_state_of(folder)] = trainer
        return Report(over, _showcase(trainer), [str(one.message) for one in caught])


def _state_of(folder: RunFolder) -> object:
    return folder.path, folder.stamp(CHECKPOINT), folder.stamp(CONFIG)


def _showcase(trainer: Trainer) -> Showcase | None:
    """Always from the same start, so that progress can be seen. Only `posterior` keeps a best
    policy; for the other methods it is the latest."""
    if not trainer.metrics:
        return None
    best = trainer.metrics[-1].get("best_iteration")
    seeds = derive_seeds(trainer.plan.seed, Stream.EVALUATE)

    def act(seen: Observations, masks: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
        actions, _ = trainer.predict(seen, best=bool(best), action_masks=masks)
        return actions, actions

    episodes, _ = roll_out(trainer.simulator, act, ["the best policy"], seeds, trainer.plan.horizon)
    return Showcase(best or len(trainer.metrics), episodes[0], seeds[0])
