"""A run's best distinct designs, by its model, since the highest score may be the luckiest."""

import math
from collections import defaultdict
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any

import numpy as np
import torch

from gp_rl.episodes import COMPARISON, Episode, episodes_in
from gp_rl.pg.agent.acting import Actor
from gp_rl.pg.loop import Loop
from gp_rl.pg.methods.best_policy import TrackRecord
from gp_rl.pg.methods.posterior import OPTIMISED
from gp_rl.pg.methods.sandbox import Sandbox
from gp_rl.pg.methods.search import Search
from gp_rl.pg.review import Review
from gp_rl.reward_model.model import RewardModel
from gp_rl.rewards.episode_files import digest, likeness
from gp_rl.rewards.inspection import check_measured
from gp_rl.rewards.ledger import Ledger
from gp_rl.seeds import Stream

REFERENCE = 64  # episodes that a first model's features are made to suit
SEARCHED_AS, NOISE = 24, 0.5  # as long as for a round of this size; and of the policy's first noise
WIDEST = 2048  # candidates in a generation


@dataclass(frozen=True, eq=False)
class Design:
    """`predicted`, `low` and `high` are of a new measurement, with a 90% interval."""

    episode: Episode
    score: float | None  # the mean of its measurements
    predicted: float
    low: float
    high: float
    measurements: int
    components: dict[str, float]  # the mean of each that was measured
    failure: float  # the chance that the scorer fails on it
    within_limits: float


def top(loop: Loop, review: Review, count: int, paid: bool) -> list[Design]:
    loop.setup.check_remembers("ranks designs")
    with torch.no_grad():
        model = review.reward_model() if loop.history.best_iteration else _first_model(loop)
        if paid:
            return _described(model, _best_paid(model, loop.payments.ledger, count), 1.0)
        episodes = _best_unpaid(model, loop, count)
        if episodes:
            model.warn_if_outside(model.recipe.steps_in(episodes))
        # A search finds the model's errors, so these intervals are as wide as a round's.
        record = TrackRecord()
        record.errors = loop.history.errors
        return _described(model, [(one, []) for one in episodes], OPTIMISED * record.widening)


def _first_model(loop: Loop) -> RewardModel:
    """Before an iteration has ended there is no model yet, but there may be results."""
    setup, ledger = loop.setup, loop.payments.ledger
    check_measured(ledger, setup.combiner())
    blank = setup.new_method(None).reward_model
    assert blank is not None
    episodes = _all_episodes(ledger)[-REFERENCE:]
    origin = torch.as_tensor(setup.encoder(episodes[0].observations).mean(0), device=setup.device)
    blank.recipe.settle(origin, list(map(len, episodes)), setup.plan.horizon)
    return blank.fitted(ledger, blank.recipe.steps_in(episodes), setup.seed(Stream.REVIEW))


def _all_episodes(ledger: Ledger) -> list[Episode]:
    return [one for name in ledger.requested() for one in episodes_in(ledger.subject(name))]


Measured = tuple[Episode, list[tuple[float | None, Any]]]  # with each total, and what was told


def _best_paid(model: RewardModel, ledger: Ledger, count: int) -> list[Measured]:
    """A design's score is of one kind: the run's own, if it has any of that."""
    names, kinds = list(model.taken), ledger.kinds()
    best: dict[str, Episode] = {}
    rows = defaultdict(list)
    for row in model.worth_of_paid().argsort(descending=True, stable=True).tolist():
        best.setdefault(key := likeness(episode := model.paid_episode(row, ledger)), episode)
        if kinds.get(name := names[model.chain.entries.sources[row][0]]) != COMPARISON:
            rows[key].append(name)
    found = []
    for key, episode in list(best.items())[:count]:
        own = [n for n in rows[key] if kinds.get(n) == model.recipe.feedback] or [
            n for n in rows[key] if n not in kinds
        ]
        found.append((episode, [(model.totals[n], ledger.result_of(model.taken[n])) for n in own]))
    return found


def _best_unpaid(model: RewardModel, loop: Loop, count: int) -> list[Episode]:
    setup, ledger = loop.setup, loop.payments.ledger
    sandbox = Sandbox(lambda: setup.slot.env, setup.plan)
    sandbox.begin(loop.iteration, setup.slot.env.time_limit, setup.plan.episodes)
    actor, noise = Actor(loop.history.policy), NOISE * math.exp(setup.learning.log_std)
    seed, steps = setup.seed(Stream.REVIEW, loop.iteration), max(map(len, model.chain.episodes))
    search = Search(model, ledger, actor, sandbox, [], noise, 1.0, seed)
    pool = search.candidates
    if model.recipe.short:
        search.find(SEARCHED_AS, min(8 * max(count, SEARCHED_AS), WIDEST), steps, False)
    else:
        pool.explore(min(max(setup.plan.episodes, 2 * count), WIDEST), noise, steps, search.rng)
    known, found = set(map(likeness, _all_episodes(ledger))), list[Episode]()
    for one in (pool.all[row] for row in np.argsort(-pool.means, kind="stable")):
        if len(found) < count and (key := likeness(episode := one.group[one.row])) not in known:
            known.add(key)
            found.append(replace(episode, id=f"proposed-{digest(episode)}"))
    return found


def _described(model: RewardModel, measured: list[Measured], widening: float) -> list[Design]:
    if not (steps := model.recipe.steps_in(episode for episode, _ in measured)):
        return []
    mean, low, high = model.estimates(steps)
    if model.chain.forecast(steps[:1]).likelihood.additive:
        low, high = (mean + widening * (end - mean) for end in (low, high))
    chances = model.chances([episode for episode, _ in measured])
    designs = []
    for row, (episode, results) in enumerate(measured):
        totals = [total for total, _ in results if total is not None]
        parts: dict[str, list[float]] = defaultdict(list)
        for name, values in (item for _, x in results if isinstance(x, dict) for item in x.items()):
            parts[name] += [] if values is None else [float(values.sum())]
        designs.append(
            Design(
                episode,
                fmean(totals) if totals else None,
                float(mean[row]),
                float(low[row]),
                float(high[row]),
                len(results),
                {name: fmean(values) for name, values in parts.items() if values},
                float(chances.failure[row]),
                float(chances.within_limits[row]),
            )
        )
    return designs
