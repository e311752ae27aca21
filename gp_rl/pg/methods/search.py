"""Paying to find good episodes: many cheap candidates, edits of the best, and Thompson sampling."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np
from torch import Tensor

from gp_rl.envs.spaces import ContinuousActions
from gp_rl.episodes import COMPARISON, Episode
from gp_rl.pg.agent.acting import Actor
from gp_rl.pg.methods.candidates import Candidate, Candidates
from gp_rl.pg.methods.edits import edited, plan_of
from gp_rl.pg.methods.sandbox import Sandbox
from gp_rl.reward_model.entries import identity
from gp_rl.reward_model.model import RewardModel
from gp_rl.rewards.database import FAILED
from gp_rl.rewards.ledger import Ledger

GENERATIONS, PICKS_A_GENERATION = 3, 6  # a large round is searched for longer
CAUTION = 4.0  # the most deviations that a pick takes off a candidate's value
REPEATS, REPEAT_EVERY = 2, 20  # of the best episode, to see whether the scorer is noisy


class Found(NamedTuple):
    episode: Episode
    start: int  # the seed of its reset


def best_paid(model: RewardModel, ledger: Ledger, count: int) -> list[Found]:
    """By the model, since the highest score may be the luckiest."""
    order = model.worth_of_paid().argsort(descending=True, stable=True)
    best = (model.paid_episode(row, ledger) for row in order[:count].tolist())
    return [Found(episode, ledger.start(episode.id) or 0) for episode in best]


class Search:
    """That of one iteration. `noise` is the policy's, and `progress` the run's, from 0 to 1."""

    def __init__(
        self,
        model: RewardModel,
        ledger: Ledger,
        actor: Actor,
        sandbox: Sandbox,
        pending: list[Tensor],
        noise: float,
        progress: float,
        seed: int,
    ) -> None:
        self.model, self.ledger, self.kind, self.noise = model, ledger, actor.actions, noise
        self.rng, self.continuous = (
            np.random.default_rng(seed),
            isinstance(self.kind, ContinuousActions),
        )
        # A change of one symbol is a long step, so sequences stay bold for longer.
        self.boldness = (1 - progress) ** (1 if self.continuous else 0.5)

        scores, totals = defaultdict(set), list(model.totals.values())
        compared = model.recipe.feedback == COMPARISON
        for steps, (number, _) in zip(
            model.chain.episodes, model.chain.entries.sources, strict=True
        ):
            scores[identity(steps)].add(None if compared else totals[number])
        noisy = any(len(found - {None}) > 1 for found in scores.values())
        failed = model.recipe.steps_in(map(ledger.subject, ledger.ids(FAILED)))
        known = {*map(identity, [*pending, *failed]), *(() if noisy else scores)}
        self.candidates = Candidates(model, actor, sandbox, known)
        repeats = len(model.taken) - len(scores)
        due = repeats < min(REPEATS, len(model.taken) // REPEAT_EVERY)
        self.may_repeat = due and not (pending or compared)

    def find(self, count: int, width: int, steps: int, check_policy: bool) -> list[Found]:
        """At most `count`, from `width` candidates a generation. With `check_policy` the first is
        the noiseless policy's, so that its return is known."""
        pool = self.candidates
        pool.explore(width, self.noise, steps, self.rng)
        chosen = pool.all[: count if not self.model.taken else 0]
        if self.model.taken:
            chosen += [one for one in pool.all[:1] if one.row == 0 and check_policy]
            paid = best_paid(self.model, self.ledger, max(4, count // 4))
            elders = [(plan_of(one.episode.actions, self.kind), one.start) for one in paid]
            replay = pool.replay([elders[0][0]], [elders[0][1]])
            again, first = map(self.model.recipe.steps, (replay[0], paid[0].episode))
            if again.shape == first.shape and again.allclose(first, 1e-4, 1e-4):
                self._breed(elders, width, GENERATIONS + count // PICKS_A_GENERATION)
                if self.may_repeat and again.equal(first) and len(chosen) < count:
                    chosen.append(Candidate(replay, 0, *elders[0][::-1]))
            chosen += self._thompson(
                count - len(chosen),
                skip_first=bool(chosen and pool.all and chosen[0] is pool.all[0]),
            )
        return [Found(one.group[one.row], one.start) for one in chosen]

    def _breed(self, elders: list[tuple[np.ndarray, int]], width: int, generations: int) -> None:
        """Edit the best paid episodes, and then the best candidates: the bold and the safe ones."""
        pool, rng = self.candidates, self.rng
        for generation in range(generations):
            spreads, top = pool.draws.std(1), max(width // 16, 2)
            safe, bold = (
                [pool.all[row] for row in np.argsort(-pool.means - daring * spreads, kind="stable")]
                for daring in (-1.0 * self.continuous, self.boldness)
            )
            parents = [(one.plan, one.start) for one in (*safe[:top], *bold[:top])]
            if not (generation and parents):
                parents = [*parents[:: max(len(parents) // len(elders), 1)], *elders, *elders[:2]]
            worse = [one.plan for one in bold[2 * top : 16 * top]] or [plan for plan, _ in parents]
            plans, starts = [], []
            for first, second, third in rng.integers(
                [len(parents)] * 2 + [len(worse)], size=(width, 3)
            ):
                others = parents[second][0], worse[third]
                plans.append(edited(parents[first][0], *others, self.kind, self.noise, rng))
                starts.append(parents[first][1])
            pool.add(pool.replay(plans, starts), starts)

    def _thompson(self, count: int, skip_first: bool) -> list[Candidate]:
        """The best under each of several posterior draws, some damped and some made larger.

        With continuous actions some picks also avoid what is unsure. Else a round whose model
        points the wrong way would be lost as a whole.
        """
        pool, rng, rows = self.candidates, self.rng, [0] * skip_first
        spreads = pool.draws.std(1)
        for _ in range(min(count, len(pool.all) - skip_first)):
            deviations = pool.draws[:, rng.integers(pool.draws.shape[1])] - pool.means
            values = pool.means + self.boldness * rng.uniform(0, 2) * deviations
            values -= self.continuous * CAUTION * rng.random() ** 2 * spreads
            values[rows] = -np.inf
            rows.append(int(values.argmax()))
        return [pool.all[row] for row in rows[skip_first:]]
