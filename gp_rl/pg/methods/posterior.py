"""`posterior`: the mean of a GP on every payment so far is the reward of all episodes."""

from dataclasses import asdict, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gp_rl.errors import look_up
from gp_rl.gp.episode.unit import Unit, rounded
from gp_rl.pg.agent.advantages import (
    Critic,
    advantages_and_targets,
    clock,
    estimate_advantages,
    reward_weights,
)
from gp_rl.pg.agent.batch import Batch
from gp_rl.pg.agent.losses import Objective
from gp_rl.pg.config import Learning
from gp_rl.pg.methods.base import Context, Estimator, Paid, plain_objective
from gp_rl.pg.methods.best_policy import Champion, TrackRecord, estimates
from gp_rl.pg.methods.pacing import Allowance, Pacer
from gp_rl.quadrature import SELECTORS, Rule
from gp_rl.reward_model.choice import pick, uncertainty
from gp_rl.reward_model.combined import CombinedForecast
from gp_rl.reward_model.forecast import Forecast
from gp_rl.reward_model.model import RewardModel
from gp_rl.reward_model.recipe import Recipe
from gp_rl.reward_model.scored_region import OUTSIDE_SHARE, outside_share
from gp_rl.rewards.database import OPEN
from gp_rl.rewards.ledger import Ledger
from gp_rl.rewards.reading import Scored
from gp_rl.settings import function_of

# A step outside the scored region loses PENALTY deviations of the reward for each deviation of
# its distance. The first FREE_DISTANCE are free, for each payment an iteration that is to come.
FREE_DISTANCE, PENALTY = 5.0, 8.0
WHOLE_SHARE = 0.3  # of the scores' variance; once the term `whole` has this much, γ is 1
WHOLE_LAMBDA = 0.6  # how far λ then moves towards 1: the critic cannot see an episode's past
WHOLE_SMOOTHING = 0.15  # the share moves by this much an iteration, so that the critic can follow
STEADY_UNIT = 1e-2, 1e6  # the critic's unit is renewed if the scores' changes by more than this


class PosteriorReward(Estimator):
    paces_itself = takes_scores = remembers = True
    critic_clocks = 1
    default_selector = "variance"
    reward_model: RewardModel
    STORED = ("horizon", "whole_share", "scored", "unit")

    def __init__(self, context: Context) -> None:
        self.context, self.selector = context, str(context.surrogate.selector)
        look_up("selector", self.selector, {"variance": None, **SELECTORS})
        settings = asdict(context.plan) | asdict(context.surrogate)
        self.recipe = Recipe(context.spaces, context.code, settings, context.device)
        self.reward_model = RewardModel(self.recipe)
        self.pacer, self.record, self.champion = Pacer(), TrackRecord(), Champion()
        self.horizon = 0  # the longest episode that was cut short
        self.whole_share = 0.0
        self.scored = False  # whether any payment was one score
        self.unit: float | None = None  # of the rewards that the agent gets
        self.pending: list[Tensor] = []  # episodes that are still being scored

    def _stored_parts(self) -> dict[str, Any]:
        return {"pacer": self.pacer, "record": self.record, "best": self.champion}

    def state(self) -> dict[str, Any]:
        def fields(part: Any) -> dict[str, Any]:
            return {name: getattr(part, name) for name in part.STORED}

        return fields(self) | {name: fields(part) for name, part in self._stored_parts().items()}

    def restore(self, checkpoint: dict[str, Any], ledger: Ledger) -> None:
        state, champion = checkpoint["method"], self.champion
        for part, own in ((self, state), *((p, state[n]) for n, p in self._stored_parts().items())):
            vars(part).update({name: own[name] for name in part.STORED})
        same = self.reward_model.restore(checkpoint["reward_model"], ledger)
        if champion.episodes:
            champion.forecast = self.reward_model.chain.forecast(champion.episodes)
            if self.informed and not same:
                self._judge_best_again(0)

    def catch_up(self, batch: Batch, ledger: Ledger, iteration: int, seed: int) -> None:
        first = not hasattr(self.recipe, "origin")
        if first:
            self.recipe.origin = self.context.policy.scaler.mean.clone()
        self.episodes = list(map(self.recipe.steps, batch.source or ()))
        if first:
            self.reward_model.begin(self.episodes, seed)
        with ledger.unchanging():
            pending = (i for i in ledger.ids(OPEN) if i not in ledger.ids(OPEN, iteration))
            self.pending = [self.recipe.steps(ledger.episode(name)) for name in pending]
            news = self.reward_model.news(ledger, iteration)
        self._take_in(*news, self.episodes, seed)

    def reconsider(self, ledger: Ledger, seed: int) -> dict[str, Any]:
        """Take news in between iterations. Returns the log's entries that it changes."""
        news = self.reward_model.news(ledger, self.champion.challengers + 1)
        self._take_in(*news, self.reward_model.reference, seed)
        if not self.informed:
            return self.champion.report(informed=False)
        doubt = uncertainty(self._judge_best_again(seed))[2]
        return self.champion.report() | {"doubt": doubt}

    def _judge_best_again(self, seed: int) -> Forecast:
        chain = self.reward_model.chain
        forecast = self.champion.forecast = chain.forecast(self.champion.episodes)
        penalty = self._penalty(forecast.step_rewards())
        self.champion.judge_again(chain, penalty, np.random.default_rng(seed))
        return forecast

    def _take_in(
        self, results: list[Scored], late: list[Tensor], anew: bool, batch: list[Tensor], seed: int
    ) -> None:
        model = self.reward_model
        if results and self.informed and not anew:
            self.record.check(model.chain.forecast(late), range(len(late)), results, seed)
        model.learn(results, late, anew, batch, seed)
        self.scored |= self.informed and model.chain.gives_scores

    def pass_over(self) -> dict[str, Any]:
        self.champion.challengers += 1
        unknown = dict.fromkeys(("parts", "unscored_ground")) | estimates("estimated")
        return {"doubt": self.doubt} | self.record.report() | self.champion.report(False) | unknown

    def choose(self, batch: Batch, allowance: Allowance, seed: int) -> Rule:
        chain, self._seed = self.reward_model.chain, seed
        self.forecast = forecast = chain.forecast(self.episodes)
        targets, unknown, self.doubt = uncertainty(forecast)

        count, stray, surprised = allowance.most, self._stray(batch), self.record.take_surprise()
        if allowance.auto and not self.informed:
            count = self.pacer.first(allowance)
        elif allowance.auto:
            doubt = self.doubt if forecast.unit.varied else 1.0
            count = self.pacer.next(allowance, doubt, surprised or stray is not None)
        self.free_distance = FREE_DISTANCE * allowance.rate_after(count)

        picks, acquisition = [], self.context.code["acquisition"]
        if count:
            rule = self.selector if acquisition is None else function_of("acquisition", acquisition)
            if rule == "variance" and self.context.surrogate.gradient_aware:
                targets = self._gradient_root(batch, seed)
            coming = chain.forecast(self.pending) if self.pending else None
            # A pending episode outside the region will tell as much as the stray one would.
            if (
                coming
                and stray is not None
                and outside_share(chain.distance(self.pending)) > OUTSIDE_SHARE
            ):
                stray = None
            picks = pick(forecast, targets, count, rule, seed, stray, coming)
        indices = torch.tensor(sorted(picks), dtype=torch.long, device=unknown.device)
        return Rule(
            indices, unknown.new_ones(len(picks)) / max(len(picks), 1), float(unknown.sqrt())
        )

    def _gradient_root(self, batch: Batch, seed: int) -> Tensor:
        """(J, k): how the sketched gradient varies between the belief's draws."""
        config = self._less_discounted() if self.scored else self.context.learning
        weights = reward_weights(batch, config, self.context.advantage_weights(batch, seed))
        # A reward that is the same at every step cancels against the critic's baseline.
        weights = weights - weights.mean(0)
        gradients = torch.cat([weights.mT @ part for part in self.forecast.step_draws()], 1)
        return gradients - gradients.mean(1, keepdim=True)

    def _stray(self, batch: Batch) -> int | None:
        """The episode that went farthest from the scored region, if the batch has left that."""
        if not self.informed:
            return None
        self.distances = self.reward_model.chain.distance(self.episodes)
        if outside_share(self.distances) <= OUTSIDE_SHARE:
            return None
        return int(torch.segment_reduce(self.distances, "sum", lengths=batch.lengths).argmax())

    def learn(
        self, batch: Batch, paid: Paid, critic: Critic, rng: np.random.Generator
    ) -> tuple[Objective, dict[str, Any]]:
        model, episodes = self.reward_model, self.episodes
        self.recipe.check(paid.scored)
        if self.informed:
            self.record.check(self.forecast, paid.indices, paid.scored, self._seed)
        metrics = {"doubt": self.doubt, **self.record.report()}
        if paid.scored:
            chosen = [episodes[index] for index in paid.indices]
            model.learn(paid.scored, chosen, False, episodes, int(rng.integers(2**31)))
            self.forecast = model.chain.forecast(episodes, self.forecast)
            self.distances = model.chain.distance(episodes)
            self.scored |= paid.has_scores or model.chain.gives_scores
        if isinstance(self.forecast, CombinedForecast):
            metrics["components"] = self.forecast.component_means()
        rewards = self.forecast.step_rewards()
        penalty = self._penalty(rewards)
        metrics |= self.champion.challenge(model.chain, self.forecast, self.distances, penalty, rng)
        metrics["parts"] = shares = model.chain.term_shares()
        self.whole_share += WHOLE_SMOOTHING * (shares["whole"] - self.whole_share)
        metrics["unscored_ground"] = outside_share(self.distances)

        rewards = rewards - penalty * (self.distances - self.free_distance).clamp(min=0)
        return self.objective(batch, rewards * self._unit_factor(model.chain.unit), critic), metrics

    def _penalty(self, rewards: Tensor) -> float:
        """For a step that lies one deviation outside the scored region."""
        chain = self.reward_model.chain
        spread = rewards.std(correction=0).hypot(rewards.new_tensor(1 / chain.usual_length))
        # While all scores are equal, a penalty would only end exploration.
        return float(PENALTY * spread * chain.unit.varied)

    def _unit_factor(self, unit: Unit) -> float:
        """From the GP's unit, which follows the scores, to a steady one for the critic."""
        if not unit.varied:
            return 1.0
        if self.unit is None or not STEADY_UNIT[0] < unit.scale / self.unit < STEADY_UNIT[1]:
            self.unit = unit.scale
        return float(rounded(unit.scale / self.unit))

    def objective(self, batch: Batch, rewards: Tensor, critic: Critic) -> Objective:
        """A score ends with its episode. Per-step rewards go on past a time limit."""
        config, everyone = self.context.learning, torch.full_like(rewards, 1 / len(batch))
        if self.scored:
            config = self._less_discounted()
            self.horizon = max(self.horizon, int((batch.lengths * ~batch.terminated).max()))
        inputs = torch.cat([batch.states, clock(batch, self.horizon, config.gamma)], 1)
        if self.scored:
            values = estimate_advantages(batch, rewards, critic(inputs), 0.0, config)
        else:
            values = advantages_and_targets(
                batch, rewards, lambda s: critic(torch.nn.functional.pad(s, (0, 1))), config
            )
        return plain_objective(batch, *values, everyone, config, inputs)

    def _less_discounted(self) -> Learning:
        """Discounting the increments of the term `whole` would change which episode is best.

        For the other terms it only prefers sooner to later, and makes learning much faster.
        """
        config, degree = self.context.learning, min(self.whole_share / WHOLE_SHARE, 1.0)
        return replace(
            config,
            gamma=1 - (1 - config.gamma) * (1 - degree),
            gae_lambda=1 - (1 - config.gae_lambda) * (1 - WHOLE_LAMBDA * degree),
        )
