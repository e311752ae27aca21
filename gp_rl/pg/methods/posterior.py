"""`posterior`: the mean of a GP on every payment so far is the reward of all episodes."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gp_rl.episodes import Episode
from gp_rl.errors import look_up
from gp_rl.gp.scores import Scores, rounded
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
from gp_rl.pg.methods.base import Backlog, Context, Estimator, Payments, plain_objective
from gp_rl.pg.methods.best_policy import Champion, TrackRecord, estimates
from gp_rl.pg.methods.pacing import Allowance, Pacer
from gp_rl.quadrature import SELECTORS, Rule, select
from gp_rl.quadrature.variance import reduce_variance
from gp_rl.reward_model.combined import CombinedForecast
from gp_rl.reward_model.component import Recipe
from gp_rl.reward_model.forecast import Forecast
from gp_rl.reward_model.model import ComponentModel, Model, model_for
from gp_rl.reward_model.scored_region import NEW_GROUND

LEASH = 5.0  # deviations past the scored steps that are free, for each payment an iteration to come
PENALTY = 8.0  # deviations of the reward for each deviation past the leash
NEW_SHARE = 0.05  # this share of the steps on new ground calls for a payment
WHOLE_SHARE = 0.3  # of the scores' variance, from which on γ is 1
WHOLE_LAMBDA = 0.6  # how far λ then moves towards 1: the critic cannot see an episode's past
WHOLE_SMOOTHING = 0.15  # an iteration, so that the critic can follow
STEADY_UNIT = 1e-2, 1e6  # a greater change is the coming or going of an early wild score
NEGLIGIBLE = 0.02  # differences between episodes, in units of all scores' spread
PLAIN_STATE = ("horizon", "whole_share", "scored", "unit", "origin")


class PosteriorReward(Estimator):
    paces_itself = True
    takes_scores = True
    remembers = True
    takes_acquisition = True
    critic_clocks = 1
    default_selector = "variance"

    def __init__(self, context: Context) -> None:
        self.context, self.selector = context, str(context.surrogate.selector)
        look_up("selector", self.selector, {"variance": None, **SELECTORS})
        columns, config = context.columns.with_next_state(), context.surrogate
        self.recipe = Recipe.checked(
            context.kernel, columns, context.device, config.rank or 1024, config.kernel_rate
        )
        self.model: Model
        self.forecast: Forecast
        self.pacer, self.record, self.champion = Pacer(), TrackRecord(), Champion()
        self.horizon = 0  # the longest episode that was cut short
        self.whole_share = 0.0
        self.scored = False  # whether any payment was one score
        self.unit: float | None = None  # of the rewards that the agent gets
        self.origin: Tensor | None = None
        self._pending: list[Episode] = []

    def snapshot(self) -> dict[str, Any]:
        plain = {name: getattr(self, name) for name in PLAIN_STATE}
        parts = {"pacer": vars(self.pacer), "record": vars(self.record)}
        return plain | parts | {"model": self.model.snapshot(), "best": self.champion.snapshot()}

    def restore(self, snapshot: dict[str, Any], paid: list[Episode]) -> None:
        vars(self).update({name: snapshot[name] for name in PLAIN_STATE})
        vars(self.pacer).update(snapshot["pacer"])
        vars(self.record).update(snapshot["record"])
        stored, episodes = snapshot["model"], self._from_ledger(paid)
        if "models" in stored:
            combine = self.context.combiner
            self.model, same = ComponentModel.restored(self.recipe, combine, stored, episodes)
        else:
            self.model, same = self.recipe.restored(stored, episodes)
        self.champion.restore(snapshot["best"], self.model, same)

    def revise(self, batch: Batch, backlog: Backlog, seed: int) -> None:
        self._pending = backlog.pending
        if not (backlog.episodes or backlog.anew):
            return
        self._take_in(backlog, self._episodes(batch, seed), seed)

    def reconsider(self, backlog: Backlog, seed: int) -> dict[str, Any]:
        """Take news in between iterations. Returns the log's entries that it changes."""
        self._take_in(backlog, self.champion.episodes, seed)
        if not self.model.informed:
            return self.champion.report(informed=False)
        forecast = self.model.forecast(self.champion.episodes)
        fine = self._fine(forecast.step_rewards())
        self.champion.judge_again(self.model, fine, np.random.default_rng(seed))
        return self.champion.report() | {"doubt": _uncertainty(forecast)[2]}

    def predicted(self, episodes: Iterable[Episode]) -> tuple[np.ndarray, float]:
        """Their scores, and the share of their steps that lie outside all scored ones."""
        steps = self._from_ledger(list(episodes))
        forecast, excess = self.model.forecast(steps), self.model.excess(steps)
        scores = forecast.in_user_unit(forecast.mean + forecast.noise_shift)
        return np.array(scores), _new_share(excess)

    def pass_over(self) -> dict[str, Any]:
        self.champion.challengers += 1
        unknown = dict.fromkeys(("parts", "unscored_ground")) | estimates("estimated")
        return {
            "doubt": self.doubt,
            **self.record.report(),
            **self.champion.report(False),
        } | unknown

    def _take_in(self, backlog: Backlog, present: list[Tensor], seed: int) -> None:
        if backlog.anew:
            self.model = self.recipe.fresh(present, seed)
        late = self._from_ledger(backlog.episodes)
        if late and self.model.informed:
            ids = [episode.id for episode in backlog.episodes]
            self.record.check(
                self.model.forecast(late), range(len(ids)), ids, backlog.results, seed
            )
        if late:
            self._condition(late, backlog.told, present, seed)

    def _condition(self, paid: list[Tensor], told: list[Any], batch: Any, seed: int) -> None:
        self.model = model_for(told, self.model, self.recipe, self.context.combiner)
        self.model.learn(paid, told, batch, seed)
        self.scored |= self.model.gives_scores

    def choose(self, batch: Batch, allowance: Allowance, seed: int) -> Rule:
        episodes = self._episodes(batch, seed)
        self.forecast = forecast = self.model.forecast(episodes)
        differences, unknown, self.doubt = _uncertainty(forecast)

        count, stray, surprised = allowance.most, self._stray(batch), self.record.take_surprise()
        if allowance.auto and not self.model.informed:
            count = self.pacer.first(allowance)
        elif allowance.auto:
            doubt = self.doubt if forecast.scores.varied else 1.0
            count = self.pacer.next(allowance, doubt, surprised or stray is not None)
        self.leash = LEASH * allowance.rate_after(count)

        self._seed, root, noise = seed, forecast.root, forecast.noise.quantile(0.5, dim=1)
        own_choice = self.selector == "variance" and not self.context.acquisition
        aware = self.context.surrogate.gradient_aware and count and own_choice
        targets = self._gradient_root(batch, seed) if aware else differences
        if self._pending and count:
            root, targets = self._once_pending_are_in(root, targets)
            stray = self._unless_pending(stray)
        if self.context.acquisition and count:
            picks = self._acquire(root, noise, count, stray)
        elif self.selector == "variance" or not count:
            picks = reduce_variance(targets, root, noise, count, stray)
        else:
            covariance = root @ root.mT + noise.diag()
            picks = select(covariance, count, self.selector, seed).indices.tolist()
        indices = torch.tensor(sorted(picks), dtype=torch.long, device=noise.device)
        return Rule(indices, noise.new_ones(len(picks)) / max(len(picks), 1), float(unknown.sqrt()))

    def _acquire(self, root: Tensor, noise: Tensor, count: int, first: int | None) -> list[int]:
        from gp_rl.gp.botorch_model import EpisodeModel, acquire  # loads BoTorch

        assert self.context.acquisition is not None
        centre, scale = self.forecast.scores.centre, self.forecast.scores.scale
        mean, root = centre + scale * self.forecast.mean, scale * root
        model = EpisodeModel(mean, root @ root.mT, scale**2 * noise)
        return acquire(self.context.acquisition, model, count, self._seed, first)

    def _gradient_root(self, batch: Batch, seed: int) -> Tensor:
        """(J, k): how the sketched gradient varies between the belief's draws."""
        config = self._less_discounted() if self.scored else self.context.learning
        weights = reward_weights(batch, config, self.context.advantage_weights(batch, seed))
        # A reward that is the same at every step is the critic's to take away.
        weights = weights - weights.mean(0)
        gradients = torch.cat([weights.mT @ part for part in self.forecast.step_draws()], 1)
        return gradients - gradients.mean(1, keepdim=True)

    def _once_pending_are_in(self, *roots: Tensor) -> list[Tensor]:
        """What a score will leave unknown does not depend on its value, so it can count already."""
        coming = self.model.forecast(self._from_ledger(self._pending))
        scaled = coming.root / coming.noise.quantile(0.5, dim=1).sqrt()[:, None]
        _, strengths, directions = torch.linalg.svd(scaled, full_matrices=False)
        removed = 1 - (1 + strengths.square()).rsqrt()
        return [root - (root @ directions.mT * removed) @ directions for root in roots]

    def _unless_pending(self, stray: int | None) -> int | None:
        """A pending episode on new ground is the look that a stray one would be."""
        excess = self.model.excess(self._from_ledger(self._pending)) if stray is not None else None
        return None if excess is None or _new_share(excess) > NEW_SHARE else stray

    def _episodes(self, batch: Batch, seed: int) -> list[Tensor]:
        """The batch as the GP takes it. The first one also sets the GP up."""
        policy, first = self.context.policy, self.origin is None
        if self.origin is None:
            self.origin = policy.scaler.mean.clone()
        episodes = self.context.transitions(batch.source or (), self.origin)
        if first:
            self.model = self.recipe.fresh(episodes, seed)
        return episodes

    def _from_ledger(self, episodes: list[Episode]) -> list[Tensor]:
        assert self.origin is not None
        return self.context.transitions(episodes, self.origin)

    def _stray(self, batch: Batch) -> int | None:
        """The episode that went farthest from all scored ones, if the batch is on new ground."""
        if not self.model.informed:
            return None
        self.excess = self.model.excess(self.forecast.episodes)
        if _new_share(self.excess) <= NEW_SHARE:
            return None
        return int(torch.segment_reduce(self.excess, "sum", lengths=batch.lengths).argmax())

    def learn(
        self, batch: Batch, paid: Payments, critic: Critic, rng: np.random.Generator
    ) -> tuple[Objective, dict[str, Any]]:
        episodes = self.forecast.episodes
        if self.model.informed:
            self.record.check(self.forecast, paid.indices, paid.ids, paid.results, self._seed)
        metrics = {"doubt": self.doubt, **self.record.report()}
        if paid.ids:
            chosen = [episodes[index] for index in paid.indices]
            self._condition(chosen, paid.told, episodes, int(rng.integers(2**31)))
            self.forecast = self.model.forecast(episodes, self.forecast)
            self.excess = self.model.excess(episodes)
            self.scored |= paid.has_scores
        if isinstance(self.forecast, CombinedForecast):
            metrics["components"] = self.forecast.component_means()
        model, scores, rewards = self.model, self.model.scores, self.forecast.step_rewards()
        fine = self._fine(rewards)
        metrics |= self.champion.challenge(model, self.forecast, self.excess, fine, rng)
        metrics["parts"] = shares = model.part_shares()
        self.whole_share += WHOLE_SMOOTHING * (shares["whole"] - self.whole_share)
        metrics["unscored_ground"] = _new_share(self.excess)

        rewards = rewards - fine * (self.excess - self.leash).clamp(min=0)
        return self.objective(batch, rewards * self._unit_factor(scores), critic), metrics

    def _fine(self, rewards: Tensor) -> float:
        """For a step that lies one deviation outside the scored ones."""
        spread = rewards.std(correction=0).hypot(rewards.new_tensor(1 / self.model.usual_length))
        # While all scores are equal nothing is imagined, and a fine would only end exploration.
        return float(PENALTY * spread * self.model.scores.varied)

    def _unit_factor(self, scores: Scores) -> float:
        """From the GP's unit, which follows the scores, to a steady one for the critic."""
        if not scores.varied:
            return 1.0
        if self.unit is None or not STEADY_UNIT[0] < scores.scale / self.unit < STEADY_UNIT[1]:
            self.unit = scores.scale
        return float(rounded(scores.scale / self.unit))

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
        """Discounting the increments of a score on the whole episode asks for a different one.

        For the other parts it only prefers sooner to later, and makes learning much faster.
        """
        config, degree = self.context.learning, min(self.whole_share / WHOLE_SHARE, 1.0)
        return replace(
            config,
            gamma=1 - (1 - config.gamma) * (1 - degree),
            gae_lambda=1 - (1 - config.gae_lambda) * (1 - WHOLE_LAMBDA * degree),
        )


def _uncertainty(forecast: Forecast) -> tuple[Tensor, Tensor, float]:
    """Of the differences between episodes: their covariance's root, variance and unknown share.

    The update depends on how episodes differ, not on the level that they share.
    """
    differences = forecast.root - forecast.root.mean(0)
    unknown = differences.square().sum(1).mean()
    doubt = unknown / (unknown + forecast.mean.var(correction=0) + NEGLIGIBLE**2)
    return differences, unknown, float(doubt)


def _new_share(excess: Tensor) -> float:
    return float((excess > NEW_GROUND).double().mean())
