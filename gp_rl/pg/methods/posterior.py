"""`posterior`: the mean of a GP on every payment so far is the reward of all episodes."""

import math
from dataclasses import asdict, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gp_rl.episodes import COMPARISON, RATING, VERDICTS
from gp_rl.errors import look_up
from gp_rl.gp.episode.terms.level_two import ENOUGH
from gp_rl.pg.agent.advantages import Critic, reward_weights
from gp_rl.pg.agent.batch import Batch
from gp_rl.pg.agent.losses import Objective
from gp_rl.pg.agent.update import Agent
from gp_rl.pg.methods.base import RESTARTED, Context, Estimator, Paid
from gp_rl.pg.methods.best_policy import Champion, Judge, TrackRecord, estimates
from gp_rl.pg.methods.explorer import Explorer, all_alike
from gp_rl.pg.methods.matches import matches_among
from gp_rl.pg.methods.noise import floor_weight, quieten, restlessness
from gp_rl.pg.methods.pacing import OPEN_RATE, ORDINARY_DOUBT, SITTINGS, Allowance, Pacer
from gp_rl.pg.methods.search import Found
from gp_rl.pg.methods.standstill import Plateau, with_modest_level
from gp_rl.pg.methods.valuing import Valuer
from gp_rl.quadrature import SELECTORS, Rule
from gp_rl.reward_model.choice import pick, safe_enough, uncertainty
from gp_rl.reward_model.combined import CombinedForecast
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
OPTIMISED = 2.0  # a long search finds the model's errors, so intervals are this much wider there
TRUST = 0.5  # deviations of the scores; a policy whose return is less sure waits for more
FOUND_A_PAIR = 4  # episodes of a search, for each comparison
TRIAL_STEPS, RAREST_TRIALS = 250, 4  # longer episodes compete less often, down to this
MOST_RIVALS = 256  # choosing them is quadratic
SEARCH_SHARE = 0.5  # of the scores' variance; with more in whole-episode terms, a search pays


class PosteriorReward(Estimator):
    paces_itself = takes_scores = remembers = True
    critic_clocks = 1
    default_selector = "search"
    reward_model: RewardModel

    def __init__(self, context: Context) -> None:
        self.context, self.selector = context, str(context.surrogate.selector)
        look_up("selector", self.selector, {"search": None, "variance": None, **SELECTORS})
        settings = asdict(context.plan) | asdict(context.surrogate)
        self.recipe = Recipe(context.spaces, context.code, settings, context.device)
        self.reward_model = RewardModel(self.recipe)
        self.pacer, self.record, self.champion = Pacer(), TrackRecord(), Champion()
        self.explorer, self.valuer = Explorer(context, self.reward_model), Valuer(context.learning)
        self.plateau = Plateau()
        self.pending: list[Tensor] = []  # episodes that are still being scored

    def _stored_parts(self) -> dict[str, Any]:
        named = {name: getattr(self, name) for name in ("pacer", "record", "explorer", "plateau")}
        return named | {"best": self.champion}

    def state(self) -> dict[str, Any]:
        def fields(part: Any) -> dict[str, Any]:
            return {name: getattr(part, name) for name in part.STORED}

        parts = self._stored_parts().items()
        return fields(self.valuer) | {name: fields(part) for name, part in parts}

    def restore(self, checkpoint: dict[str, Any], ledger: Ledger) -> None:
        state, champion = checkpoint["method"], self.champion
        parts = ((part, state[name]) for name, part in self._stored_parts().items())
        for part, own in ((self.valuer, state), *parts):
            vars(part).update({name: own[name] for name in part.STORED})
        same = self.reward_model.restore(checkpoint["reward_model"], ledger)
        if champion.episodes:
            champion.forecast_anew(self.reward_model.chain)
            if self.informed and not same:
                self._judge_best_again(0)

    def catch_up(self, batch: Batch, ledger: Ledger, iteration: int, seed: int) -> None:
        first = not hasattr(self.recipe, "origin")
        if first:
            origin, limit = self.context.policy.scaler.mean.clone(), self.context.sandbox.time_limit
            self.recipe.settle(origin, batch.lengths.tolist(), limit)
        self._ledger = ledger
        self.episodes = list(map(self.recipe.steps, batch.source or ()))
        if first:
            self.reward_model.begin(self.episodes, seed)
            self.explorer.repeatable = all_alike(list(batch.states[batch.times == 0]))
        # The share that ended early. Short episodes, such as designs, do so by their nature.
        self._ended = 0.0 if self.recipe.short else float(batch.terminated.float().mean())
        with ledger.unchanging():
            present = set(ledger.ids(OPEN, iteration))
            pending = (name for name in ledger.ids(OPEN) if name not in present)
            self.pending = self.recipe.steps_in(map(ledger.subject, pending))
            news = self.reward_model.news(ledger, iteration)
        self._take_in(*news, self.episodes, seed)
        self.reward_model.failures.catch_up(ledger, iteration, self.episodes, seed)
        if first and self.informed:  # by inherited scores
            self.valuer.follow(self.reward_model.chain.term_shares(), 1.0)

    def reconsider(self, ledger: Ledger, seed: int) -> dict[str, Any]:
        """Take news in between iterations. Returns the log's entries that it changes."""
        model, before = self.reward_model, self.champion.challengers + 1
        self._take_in(*model.news(ledger, before), model.reference, seed)
        model.failures.catch_up(ledger, before, model.reference, seed)
        if not self.informed:
            return self.champion.report(informed=False)
        self._judge_best_again(seed)
        doubt = uncertainty(self.reward_model.chain.forecast(self.reward_model.reference))[2]
        return self.champion.report() | {"doubt": doubt}

    def _judge_best_again(self, seed: int) -> None:
        chain = self.reward_model.chain
        self.champion.forecast_anew(chain)
        forecast = self.champion.forecasts[0]
        self.champion.judge_again(self._new_judge(self._penalty(forecast.step_rewards()), seed))

    def _take_in(
        self, results: list[Scored], late: list[Tensor], anew: bool, batch: list[Tensor], seed: int
    ) -> None:
        model = self.reward_model
        if anew:
            self.record.errors = []  # they may be of scores that were wrong
        elif results and self.informed:
            self.record.check(model.chain.forecast(late), range(len(late)), results, seed)
        model.learn(results, late, anew, batch, seed)
        self.valuer.scored |= self.informed and model.chain.gives_scores

    def pass_over(self) -> dict[str, Any]:
        self.champion.challengers += 1
        unknown = dict.fromkeys(("parts", "unscored_ground")) | estimates("estimated")
        return {"doubt": self.doubt} | self.record.report() | self.champion.report(False) | unknown

    def choose(self, batch: Batch, allowance: Allowance, seed: int) -> Rule:
        chain, self._seed = self.reward_model.chain, seed
        self.forecast = chain.forecast(self.episodes)
        self._outlook = forecast = self.reward_model.outlook(self.forecast)
        self._risks = self.reward_model.failures.chances(self.episodes)
        targets, unknown, self.doubt = uncertainty(forecast)

        stray = self._stray(batch)
        count = self._count(allowance, self.record.take_surprise() or stray is not None)
        rate = allowance.rate_after(count)
        # Sittings come too seldom for the region to keep up with a policy that stays inside it.
        self.free_distance = FREE_DISTANCE * max(rate, OPEN_RATE * bool(rate and self._sitting))

        self._allowance, self.found, self.matches, picks = allowance, [], [], list[int]()
        searched = self.explorer.share(count) if self._searches else 0
        if self.context.plan.feedback == COMPARISON:
            if count and not allowance.asked:
                self._match(batch, count, searched, seed)
        elif self._rates_rivals and count <= MOST_RIVALS:
            self.found = self.explorer.rivals(count, seed) if count and not allowance.asked else []
        else:
            if count > searched:
                picks = self._informative(batch, targets, count - searched, stray, seed)
            if searched and not allowance.asked:
                picks, self.found = [], self._search(batch, searched, picks, seed)
        indices = torch.tensor(sorted(picks), dtype=torch.long, device=unknown.device)
        return Rule(
            indices, unknown.new_ones(len(picks)) / max(len(picks), 1), float(unknown.sqrt())
        )

    def _count(self, allowance: Allowance, alarmed: bool) -> int:
        if not allowance.auto:
            return allowance.most
        if not self.informed:
            return self.pacer.first(allowance, self.context.plan.feedback in VERDICTS)
        if self._sitting:
            return self.pacer.next_sitting(allowance, self.context.sandbox.iteration, self._sitting)
        doubt = self.doubt if self._outlook.unit.varied else 1.0
        if self.reward_model.chain.entries.form:
            # Evenly: verdicts never make a model sure, and the last iterations need some too.
            doubt, alarmed = ORDINARY_DOUBT, False
        pace = self.pacer.next_search if self._searches else self.pacer.next
        return pace(allowance, doubt, alarmed)

    @property
    def _sitting(self) -> int:
        return 0 if self._searches else SITTINGS.get(self.context.plan.feedback, 0)

    def _search(self, batch: Batch, count: int, picks: list[int], seed: int) -> list[Found]:
        known = self.pending, self._ledger, self._allowance
        return self.explorer.search(batch, count, picks, *known, seed)

    def _match(self, batch: Batch, count: int, searched: int, seed: int) -> None:
        plan, iteration = self.context.plan, self.context.sandbox.iteration
        found = self.explorer.varied(2 * count, seed)
        found += self._search(batch, FOUND_A_PAIR * searched, [], seed) if searched else []
        chain = self.reward_model.chain if self.selector != "random" and self.informed else None
        episodes = self.recipe.steps_in(one.episode for one in found)
        used, self.matches = matches_among(episodes, count, chain, plan, iteration, seed)
        self.found = [found[row] for row in used]

    @property
    def _rates_rivals(self) -> bool:
        rated = self.informed and self.forecast.likelihood.reports == RATING
        return rated and self._chooses_freely and not self._searches

    @property
    def _chooses_freely(self) -> bool:
        context = self.context
        own_choice = context.code["acquisition"] is not None or context.surrogate.gradient_aware
        return self.selector == "search" and not own_choice

    @property
    def _may_search(self) -> bool:
        """Until the first results come, they are taken to be scores."""
        scored = self.valuer.scored or not self.informed
        wholes = self.recipe.short and not self.context.plan.clip_steps
        return self._chooses_freely and wholes and scored

    @property
    def _searches(self) -> bool:
        """Not for a controller whose score is a plain sum, mean or verdict on the last state. A
        few typical episodes teach that, and the best ones are merely the lucky ones."""
        tangled = self.valuer.whole_share > SEARCH_SHARE and len(self.reward_model.taken) >= ENOUGH
        return self._may_search and (self.explorer.repeatable or tangled or not self.informed)

    def _informative(
        self, batch: Batch, targets: Tensor, count: int, stray: int | None, seed: int
    ) -> list[int]:
        """Those of the batch that tell most about it."""
        chain, acquisition = self.reward_model.chain, self.context.code["acquisition"]
        selector = self.selector
        if selector == "search":
            # A controller's model needs typical episodes, and variance seeks the odd ones.
            typical = self._may_search and not self._searches
            # But only those near an edge can show where it is that the scorer fails.
            typical &= not self.reward_model.failures.weight
            selector = "random" if typical else "variance"
        rule = selector if acquisition is None else function_of("acquisition", acquisition)
        if rule == "variance" and self.context.surrogate.gradient_aware:
            targets = self._gradient_root(batch, seed)
        coming = self.reward_model.outlook(chain.forecast(self.pending)) if self.pending else None
        # A pending episode outside the region will tell as much as the stray one would.
        if (
            coming
            and stray is not None
            and outside_share(chain.distance(self.pending)) > OUTSIDE_SHARE
        ):
            stray = None
        among = safe_enough(self._risks, count)
        picks = pick(self._outlook, targets, count, rule, seed, stray, coming, among)
        if self.selector == "search" and stray is not None and stray not in picks:
            picks[0] = stray
        return picks

    def after_update(self, agent: Agent, ledger: Ledger) -> None:
        if self._searches and self.informed:
            self.explorer.steer(agent, ledger, self._own_score, self._allowance.progress)
        limits = bool(self.recipe.combiner.limits)
        quieten(self.context, self._ended, self._allowance.elapsed, limits)

    def _gradient_root(self, batch: Batch, seed: int) -> Tensor:
        """(J, k): how the sketched gradient varies between the belief's draws."""
        config = self.valuer.config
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
        safe = torch.zeros_like(self._risks)
        safe[safe_enough(self._risks, 1)] = 1
        distances = self.distances * batch.per_step(safe)
        if outside_share(distances) <= OUTSIDE_SHARE:
            return None
        return int(torch.segment_reduce(distances, "sum", lengths=batch.lengths).argmax())

    def note_failures(self, ledger: Ledger) -> None:
        before = self.context.sandbox.iteration + 1
        self.reward_model.failures.catch_up(ledger, before, self.episodes, self._seed)

    def learn(
        self, batch: Batch, paid: Paid, critic: Critic, rng: np.random.Generator
    ) -> tuple[Objective | None, dict[str, Any]]:
        model, episodes = self.reward_model, self.episodes
        self.recipe.check(paid.scored)
        chosen = [*self.recipe.steps_in(paid.found), *(episodes[i] for i in paid.indices)]
        if self.informed:
            before = model.chain.forecast(chosen) if paid.found else self.forecast
            wider = OPTIMISED if paid.found and self._allowance.in_rounds else 1.0
            rows = paid.indices or range(len(chosen))
            self.record.check(before, rows, paid.scored, self._seed, wider)
        metrics = {"doubt": self.doubt, **self.record.report()}
        if paid.scored:
            model.learn(paid.scored, chosen, False, episodes, int(rng.integers(2**31)))
            self.forecast = model.chain.forecast(episodes, self.forecast)
            self.distances = model.chain.distance(episodes)
            self.valuer.scored |= paid.has_scores or model.chain.gives_scores
        if isinstance(self.forecast, CombinedForecast):
            metrics["components"] = self.forecast.component_means()
        rewards = self.forecast.step_rewards()
        penalty = self._penalty(rewards)
        metrics |= self._judge(penalty)
        metrics["parts"] = shares = model.chain.term_shares()
        self.valuer.follow(shares)
        metrics["unscored_ground"] = outside_share(self.distances)

        if not (paid.scored or self._is_trusted()):
            return None, metrics
        if model.has_conditions:
            rewards = model.outlook(self.forecast).step_rewards()
        if self.forecast.likelihood.free_scale and not self.recipe.short:
            iteration, elapsed = self.context.sandbox.iteration, self._allowance.elapsed
            if self.plateau.is_reached(model.chain, self.forecast, iteration, elapsed):
                return None, metrics | {RESTARTED: True}
            rewards = with_modest_level(rewards, elapsed)
        rewards = rewards - penalty * (self.distances - self.free_distance).clamp(min=0)
        rewards = rewards * self.valuer.unit_factor(model.chain.unit)
        objective, policy = self.valuer.objective(batch, rewards, critic), self.context.policy
        if self._searches:
            weight = floor_weight(policy, batch, self._allowance.progress)
        else:
            weight = restlessness(policy, self._ended, self._allowance.elapsed)
        return replace(objective, entropy=weight), metrics

    def _judge(self, penalty: float) -> dict[str, Any]:
        """All policies are compared on the same starts. Long episodes are dear to roll out, so
        there the batch stands for the noiseless policy until it has won."""
        judge, explorer = self._new_judge(penalty, self._seed), self.explorer
        forecast, distances = self.forecast, self.distances
        if self.recipe.short:
            forecast = judge.chain.forecast(episodes := explorer.noiseless(0))
            distances = judge.chain.distance(episodes)
            self._own_score = float(self.reward_model.outlook(forecast).mean[0])
            explorer.repeatable = all_alike(episodes)
        fresh = partial(explorer.noiseless, self.context.sandbox.iteration)
        # A trial takes as many calls of the environment as a batch, however few its episodes.
        length = sum(map(len, self.episodes)) / len(self.episodes)
        every = min(math.ceil(length / TRIAL_STEPS), RAREST_TRIALS)
        enters = self.context.sandbox.iteration % every == 0 or self._allowance.iterations_left == 1
        self.champion.challenge(judge, forecast, distances, fresh, enters)
        own = self.forecast.in_user_unit(judge.estimate(self.forecast))
        return self.champion.report() | estimates("estimated", own if self.forecast.whole else None)

    def _new_judge(self, penalty: float, seed: int) -> Judge:
        widening = self.record.widening * (OPTIMISED if self._searches else 1)
        return Judge(self.reward_model, penalty, widening, seed)

    def _is_trusted(self) -> bool:
        """Whether the policy may move on without a new score."""
        allowance = self._allowance
        waits = allowance.in_rounds or (self._searches and not allowance.budget_left)
        unsure = self.record.widening * self.forecast.draws.mean(0).std()
        return not (waits and self.forecast.unit.varied and unsure > TRUST)

    def _penalty(self, rewards: Tensor) -> float:
        """For a step that lies one deviation outside the scored region."""
        chain = self.reward_model.chain
        spread = rewards.std(correction=0).hypot(rewards.new_tensor(1 / chain.usual_length))
        # While all scores are equal, a penalty would only end exploration.
        return float(PENALTY * spread * chain.unit.varied)
