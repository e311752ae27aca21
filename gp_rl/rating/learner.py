"""All that the page knows of the learners. Its other parts see only the folder and the ledger."""

import warnings
from contextlib import closing
from typing import Any, NamedTuple

import numpy as np

from gp_rl.envs.rollout import Act, roll_out
from gp_rl.envs.simulators import SeparateEnvs, Simulator
from gp_rl.episodes import Episode, Observations
from gp_rl.errors import UserError, blame, look_up
from gp_rl.pg.methods import METHODS
from gp_rl.pg.requests import open_ledger, terms_of
from gp_rl.pg.rounds import stored_plan
from gp_rl.pg.status import STEPPED
from gp_rl.pg.trainer import Trainer
from gp_rl.rating.forms import Form
from gp_rl.reps.learners import LEARNERS, Learner
from gp_rl.rewards.config import EXTERNAL
from gp_rl.rewards.database import OPEN
from gp_rl.rewards.ledger import Ledger
from gp_rl.runs.checkpoint import CHECKPOINT
from gp_rl.runs.folder import CONFIG, RunFolder
from gp_rl.runs.paying import is_spent
from gp_rl.runs.user_code import config_of_scores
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
        raise UserError(f"{folder.path} waits for no rater; start a run with `--reward {EXTERNAL}`")
    plan = stored_plan(config_of_scores(folder), None)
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
_loaded: dict[object, Trainer | Learner] = {}


def train_on(folder: RunFolder, env: str | None) -> Report:
    """Until answers are needed. A run that another trainer has changed is loaded again."""
    if (config := folder.config()).get(STEPPED):  # its own process learns, as the rig's steps come
        with closing(open_ledger(folder)) as ledger:
            over = is_spent(ledger, brief_of(folder).budget) and not ledger.ids(OPEN)
        return Report(over, None, [])
    with warnings.catch_warnings(record=True) as caught, blame("training failed"):
        trainer = _loaded.pop(_state_of(folder), None)
        while _loaded:
            _loaded.popitem()[1].close()
        trainer = trainer or _load(folder, config, env)
        over = not trainer.ask()
        _loaded[_state_of(folder)] = trainer
        shown = _showcase(trainer) if isinstance(trainer, Trainer) else _reps_showcase(trainer)
        return Report(over, shown, [str(one.message) for one in caught])


def _load(folder: RunFolder, config: dict[str, Any], env: str | None) -> Trainer | Learner:
    device = config["settings"].get("device", "auto")
    if config.get("command") == "reps":
        return look_up("mode", str(config.get("mode")), LEARNERS).load(
            folder.path, env, device=device
        )
    return Trainer.load(folder.path, env, device=device)


def _state_of(folder: RunFolder) -> object:
    return folder.path, folder.stamp(CHECKPOINT), folder.stamp(CONFIG)


def _showcase(trainer: Trainer) -> Showcase | None:
    """Only `posterior` keeps a best policy; for the other methods it is the latest."""
    if not trainer.metrics:
        return None
    best, plan = trainer.metrics[-1].get("best_iteration"), trainer.plan

    def act(seen: Observations, masks: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
        actions, _ = trainer.predict(seen, best=bool(best), action_masks=masks)
        return actions, actions

    return _shown(best or len(trainer.metrics), trainer.simulator, act, plan.seed, plan.horizon)


def _reps_showcase(learner: Learner) -> Showcase | None:
    if learner.solution is None:
        return None

    def act(seen: Observations) -> tuple[np.ndarray, np.ndarray]:
        actions, _ = learner.predict(seen)
        return actions, actions

    simulator, search = SeparateEnvs(learner.env, lambda: learner.env, 1), learner.search
    return _shown(len(learner.metrics), simulator, act, search.seed, search.horizon)


def _shown(
    iteration: int, simulator: Simulator, act: Act, seed: int, horizon: int | None
) -> Showcase:
    """Always from the same start, so that progress can be seen."""
    seeds = derive_seeds(seed, Stream.EVALUATE)
    episodes, _ = roll_out(simulator, act, ["the best policy"], seeds, horizon)
    return Showcase(iteration, episodes[0], seeds[0])
