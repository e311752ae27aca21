"""What `posterior` rolls out beside the batch, and how it steers the policy during a search."""

import math
from functools import partial

import numpy as np
import torch
from torch import Tensor

from gp_rl.envs.rollout import untimed
from gp_rl.pg.agent.acting import Actor
from gp_rl.pg.agent.batch import Batch
from gp_rl.pg.agent.policy import Gaussian
from gp_rl.pg.agent.update import Agent
from gp_rl.pg.methods.base import Context
from gp_rl.pg.methods.candidates import noise_sizes, with_noise
from gp_rl.pg.methods.edits import plan_of
from gp_rl.pg.methods.noise import search_noise
from gp_rl.pg.methods.pacing import Allowance
from gp_rl.pg.methods.search import Found, Search, best_paid
from gp_rl.reward_model.choice import pick_rivals, safe_enough
from gp_rl.reward_model.model import RewardModel
from gp_rl.rewards.ledger import Ledger
from gp_rl.seeds import Stream, derive_seeds

FOUND_A_RATING = 4  # episodes to choose among
CHECK_EVERY, CHECK_ROUND = 5, 8  # in such iterations and rounds, the noiseless policy is paid for


def all_alike(tensors: list[Tensor]) -> bool:
    """But for rounding, which differs between the rows of one matrix product."""
    first = tensors[0]
    return all(
        other.shape == first.shape and other.allclose(first, 1e-4, 1e-5) for other in tensors
    )


class Explorer:
    STORED = ("repeatable",)

    def __init__(self, context: Context, model: RewardModel) -> None:
        self._context, self._model = context, model
        self.repeatable = False  # whether the noiseless policy always gives one episode

    def share(self, count: int) -> int:
        """Of the payments, for the search. Where luck counts, the best episodes are the lucky ones,
        and the policy needs the others too."""
        if self.repeatable:
            return count
        return (count + self._context.sandbox.iteration % 2) // 2 if self._model.taken else 0

    def _from_batch(self, batch: Batch, picks: list[int]) -> list[Found]:
        assert batch.source is not None
        plan, iteration = self._context.plan, self._context.sandbox.iteration
        starts = derive_seeds(plan.seed, Stream.RESETS, iteration, len(batch))
        return [Found(batch.source[index], starts[index]) for index in picks]

    def search(
        self,
        batch: Batch,
        count: int,
        picks: list[int],
        pending: list[Tensor],
        ledger: Ledger,
        allowance: Allowance,
        seed: int,
    ) -> list[Found]:
        """The batch's `picks`, and up to `count` episodes from outside it."""
        context, model, iteration = self._context, self._model, self._context.sandbox.iteration
        picked = self._from_batch(batch, sorted(picks))
        asked = [*pending, *(model.recipe.steps(one.episode) for one in picked)]
        noise = math.exp(search_noise(context.learning, allowance.progress))
        actor = Actor(context.policy)
        search = Search(
            model, ledger, actor, context.sandbox, asked, noise, allowance.progress, seed
        )
        check = count >= min(CHECK_ROUND, allowance.budget_left) or iteration % CHECK_EVERY == 0
        width = max(2 * context.plan.episodes, 8 * count)
        return picked + search.find(count, width, int(batch.lengths.max()), check)

    def noiseless(self, iteration: int) -> list[Tensor]:
        """Episodes of the policy as users run it, from starts that belong to `iteration`."""
        plan, recipe, actor = self._context.plan, self._model.recipe, Actor(self._context.policy)
        count = max(plan.episodes // (4 if recipe.short else 8), 8)
        starts = derive_seeds(plan.seed, Stream.JUDGE, iteration, count)
        episodes = self._context.sandbox.roll_out(untimed(partial(actor, rng=None)), starts)
        return recipe.all_steps(episodes)

    def varied(self, fewest: int, seed: int) -> list[Found]:
        """Episodes to be judged, with less and with more noise than the policy's. Those of
        a batch all take about the same effort, so comparing them cannot show what effort costs."""
        context, rng = self._context, np.random.default_rng(seed)
        actor, count = Actor(context.policy), max(context.plan.episodes // 4, fewest)
        act = with_noise(actor, noise_sizes(actor, count, rng), rng)
        starts = rng.integers(2**31, size=count).tolist()
        return list(map(Found, context.sandbox.roll_out(act, starts), starts))

    def rivals(self, count: int, seed: int) -> list[Found]:
        """Episodes to rate."""
        found, model = self.varied(FOUND_A_RATING * count, seed), self._model
        episodes = model.recipe.steps_in(one.episode for one in found)
        safe = safe_enough(model.failures.chances(episodes), count)
        forecast = model.chain.forecast([episodes[row] for row in safe])
        return [found[safe[k]] for k in pick_rivals(forecast, count, np.random.default_rng(seed))]

    def steer(self, agent: Agent, ledger: Ledger, own_score: float, progress: float) -> None:
        """After an update. A policy with one episode, worth `own_score`, can copy a better one."""
        policy = agent.policy
        if self.repeatable and self._model.worth_of_paid().max() > own_score:
            episode = best_paid(self._model, ledger, 1)[0].episode
            plan = torch.as_tensor(plan_of(episode.actions, policy.actions), device=policy.device)
            states = policy.scaler(policy.flatten(episode.observations))[:-1]
            agent.imitate(states, plan.float() if plan.is_floating_point() else plan)
        if self._context.plan.budget and isinstance(policy.distribution, Gaussian):
            policy.distribution.log_std.fill_(search_noise(self._context.learning, progress))
