"""A `RewardModel` as REPS uses it: a reward for any transition, and whom to pay for next."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import numpy as np
import torch

from gp_rl.compute.threads import one_thread
from gp_rl.envs.stored_spaces import Spaces
from gp_rl.episodes import Episode, Pair
from gp_rl.nets.layers import seeded
from gp_rl.pg.config import Plan
from gp_rl.pg.methods.best_policy import TrackRecord
from gp_rl.pg.methods.matches import matches_among
from gp_rl.pg.methods.search import Found
from gp_rl.reps.memory import Samples
from gp_rl.reward_model.choice import pick, safe_enough, uncertainty
from gp_rl.reward_model.model import RewardModel
from gp_rl.reward_model.online import OnlineRewards
from gp_rl.reward_model.recipe import Recipe
from gp_rl.rewards.ledger import Ledger
from gp_rl.runs.tree import flatten, unflatten
from gp_rl.runs.user_code import UserCode
from gp_rl.seeds import Stream, derive_seeds

CPU = torch.device("cpu")


class Labeller:
    """`settings` are the run's, by their names in config.json."""

    def __init__(self, spaces: Spaces, settings: Mapping[str, Any]) -> None:
        self._spaces, self._settings = spaces, settings
        self.model, self.record = self._new_model(), TrackRecord()

    def _new_model(self) -> RewardModel:
        with seeded(derive_seeds(self._settings["seed"], Stream.ESTIMATOR)[0]):
            return RewardModel(Recipe(self._spaces, UserCode({}), self._settings, CPU))

    @property
    def has_begun(self) -> bool:
        return hasattr(self.model, "chain")

    @property
    def informed(self) -> bool:
        return bool(self.model.taken)

    @cached_property
    def _rewards(self) -> OnlineRewards:
        with _steadily(0):
            return OnlineRewards(self.model.chain)

    def __call__(self, samples: Samples) -> np.ndarray:
        """The rewards (n,) of n transitions, or (1,) of one. They are 0 until a score has come."""
        if not self.informed:
            return np.zeros(np.size(samples.ages))
        origin = self.model.recipe.origin.numpy()
        parts = samples.observations - origin, samples.actions, samples.next_observations - origin
        steps = np.atleast_2d(np.concatenate(parts, -1, dtype=np.float32))
        # No step counts as an episode's first, whose extra reward no action can change.
        return self._rewards(steps, np.ones(len(steps), int))

    def predict(self, episode: Episode) -> float | None:
        if not self.informed:
            return None
        with _steadily(0):
            forecast = self.model.chain.forecast([self.model.recipe.steps(episode)])
            return forecast.in_user_unit(forecast.expected)[0]

    def begin(self, episodes: Sequence[Episode], seed: int) -> None:
        """Without level two: what it credits to a step depends on the rest of the episode."""
        recipe = self.model.recipe
        states = np.concatenate([recipe.encoder(episode.observations) for episode in episodes])
        recipe.origin = torch.from_numpy(states.mean(0))
        with _steadily(seed):
            self.model.begin(recipe.steps_in(episodes), seed)

    def choose(self, episodes: Sequence[Episode], count: int, seed: int) -> list[int]:
        """Those whose scores tell most about how they all differ."""
        model, steps = self.model, self.model.recipe.steps_in(episodes)
        with _steadily(seed):
            forecast = model.chain.forecast(steps)
            among = safe_enough(model.failures.chances(steps), count)
            targets = uncertainty(forecast)[0]
            return sorted(pick(forecast, targets, count, "variance", seed, among=among))

    def match(
        self, episodes: Sequence[Episode], count: int, plan: Plan, number: int, seed: int
    ) -> list[Pair]:
        steps, chain = self.model.recipe.steps_in(episodes), self.model.chain
        with _steadily(seed):
            used, matches = matches_among(
                steps, count, chain if self.informed else None, plan, number, seed
            )
        return [match.pair([Found(episodes[row], 0) for row in used]) for match in matches]

    def lags(self, ledger: Ledger) -> bool:
        """Whether a result has come, changed or gone since it last learnt."""
        return self.has_begun and (self.model.outdated or ledger.revisions() != self.model.taken)

    def learn(self, ledger: Ledger, episodes: Sequence[Episode], seed: int) -> None:
        """`episodes` show where the policy goes at present."""
        model, batch = self.model, self.model.recipe.steps_in(episodes)
        with _steadily(seed):
            results, paid, anew = model.news(ledger)
            if anew:
                self.record.errors = []  # they may be of scores that were wrong
            elif results and self.informed:
                self.record.check(model.chain.forecast(paid), range(len(paid)), results, seed)
            vars(self).pop("_rewards", None)
            model.outdated = True  # if it is stopped halfway, it begins again
            model.learn(results, paid, anew, batch, seed)
            model.outdated = False
            model.failures.catch_up(ledger, np.inf, batch, seed)

    def current_model(self, ledger: Ledger, seed: int) -> RewardModel:
        """A copy that knows every result, so that looking changes nothing that is learnt."""
        model = self._new_model()
        with _steadily(seed):
            model.restore(unflatten(flatten(self.model.state()), CPU), ledger)
            model.learn(*model.news(ledger), model.reference, seed)
            model.failures.catch_up(ledger, np.inf, model.reference, seed)
        return model

    def state(self) -> dict[str, Any]:
        record = {name: getattr(self.record, name) for name in TrackRecord.STORED}
        return {"reward_model": self.model.state() if self.has_begun else None, "record": record}

    def restore(self, state: dict[str, Any], ledger: Ledger) -> None:
        vars(self.record).update({name: state["record"][name] for name in TrackRecord.STORED})
        if state["reward_model"]:
            with _steadily(0):
                self.model.restore(state["reward_model"], ledger)


@contextmanager
def _steadily(seed: int) -> Iterator[None]:
    with torch.no_grad(), one_thread(), seeded(seed):
        yield
