"""The stream of transitions, with rewards that may come from a model of a few paid scores."""

from typing import Any

import numpy as np

from gp_rl.envs.spaces import UNBOUNDED
from gp_rl.episodes import Observations, episode_id
from gp_rl.errors import UserError
from gp_rl.reps.agent import Agent
from gp_rl.reps.memory import Samples
from gp_rl.reps.recorder import Narrator
from gp_rl.reps.scores import Scores


class ScoredAgent(Agent):
    """Without `_scores` it is a plain `Agent`. With them each fit waits for the end of an episode,
    and for a round of payments."""

    _scores: Scores | None = None

    def _labelled(
        self, row: np.ndarray, action: Any, reward: Any, following: Observations, ended: bool
    ) -> tuple[Samples, float]:
        """The transition with the model's reward, and the given one if that is to be paid for."""
        scores = self._paying()
        sample = self._sample(row, action, 0.0 if scores.has_scorer else reward, following, ended)
        if np.abs([sample.observations, sample.next_observations]).max() >= UNBOUNDED:
            raise UserError(f"the reward model takes no observation beyond ±{UNBOUNDED:g}")
        return sample._replace(rewards=scores.labeller(sample).reshape(())), float(sample.rewards)

    def _paying(self) -> Scores:
        if self._scores is None:
            raise UserError("this run has a reward at every step, so it asks for no scores")
        return self._scores

    def _fit_is_due(self) -> bool:
        return not self._scores and super()._fit_is_due()

    def _keep_episode(self, terminated: bool, to_come: int, narrate: Narrator) -> float | None:
        """Once it has ended. Returns its return, as far as that is known."""
        scores, number = self._paying(), self.clock.episodes
        name = episode_id(self.search.seed, number, 0)
        _, episode, own_rewards = scores.recorder.end(number, name, terminated, narrate)
        begun = self.solution or self._has_explored()
        if begun and not scores.round and self.clock.steps >= scores.next_step:
            scores.begin_round(number, to_come)
        return scores.labeller.predict(episode) if scores.has_scorer else float(own_rewards.sum())

    def _take_scores_in(self) -> bool:
        """If none is still out: relabel, and fit. Returns whether there was anything to do."""
        scores = self._paying()
        if scores.is_waiting or not ((news := scores.labeller.lags(scores.ledger)) or scores.round):
            return False
        if scores.round:
            scores.check_round()
        if news:
            scores.learn()
        self.memory.relabel(scores.labeller)
        next_step = self.clock.steps + self._window() // self.search.fits_per_window
        if scores.labeller.informed and (self.search.refresh or not self.solution):
            self.refit()
            next_step = self.clock.next_fit
        if scores.round:
            scores.end_round(next_step)
        return True

    def refit(self) -> None:
        """Choose inducing points and improve the policy now, as `update` does when it is time."""
        if self._scores and not self._scores.labeller.informed:
            raise UserError("no score has been learnt yet, so there is no reward to fit")
        super().refit()
