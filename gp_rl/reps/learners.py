"""The batch and the online learner: their roll-outs, and their rounds of asking and telling."""

import time
from collections.abc import Iterable
from functools import partial
from itertools import count
from typing import Any, Self, SupportsFloat

import numpy as np
from numpy.typing import ArrayLike

from gp_rl.envs.rollout import check_cap
from gp_rl.envs.simulators import SeparateEnvs, reset_env, step_env
from gp_rl.envs.text import text_of
from gp_rl.episodes import Observations
from gp_rl.errors import UserError, blame, whole_number
from gp_rl.pg.status import reps_cautions
from gp_rl.reps.agent import flag
from gp_rl.reps.environment import Rig
from gp_rl.reps.export import PolicyMean
from gp_rl.reps.run import Run
from gp_rl.reward_model.model import RewardModel
from gp_rl.rewards.calling import RewardFunction
from gp_rl.rewards.combining import Combiner
from gp_rl.rewards.evaluation import ENVIRONMENT, fresh_episodes, paid_returns
from gp_rl.rewards.inspection import check_measured
from gp_rl.runs.callbacks import Callback, asks_to_stop
from gp_rl.runs.export import export_policy
from gp_rl.runs.folder import Metrics, PathLike
from gp_rl.seeds import Stream

CHECKPOINT_SECONDS = 5.0  # writing the state takes as long as a short roll-out


class Learner(Run):
    """Kernel REPS on an environment with Box actions. `OnlineREPS` lists the arguments."""

    def learn(self, rollouts: int, callback: Callback | None = None) -> Self:
        """Run that many more episodes. `callback` gets each one's metrics, and False stops.

        It also returns when external scores are needed.
        """
        if whole_number("rollouts", rollouts, minimum=0):
            self._slot.check(own_reward=not self.has_scorer)
            if isinstance(self.env, Rig):
                self.env.reset()  # which refuses, before anything is planned or written
            self.planned_rollouts = self.planned_rollouts or len(self.metrics) + rollouts
            self._advance(range(rollouts), callback, calls=True)
        return self

    def resume(self, callback: Callback | None = None) -> Self:
        """`learn` for what is left of the roll-outs that the first `learn` call asked for."""
        left = max((self.planned_rollouts or 0) - len(self.metrics), 0)
        if self.pays and (self.stepped or not left):
            self._advance((), None, calls=True)  # a round may be under way
            return self
        return self.learn(left, callback)

    def _advance(self, turns: Iterable[Any], callback: Callback | None, calls: bool) -> None:
        """A roll-out for each of the `turns`. Without `calls`, the scorer is not called."""
        with self._session():
            self._checkpoint()
            if self._settle(calls):
                for _ in turns:
                    self._roll_out()
                    self._log()
                    goes_on = self._settle(calls)
                    if asks_to_stop(callback, self.metrics[-1]) or not goes_on:
                        break
            self._checkpoint()

    def _roll_out(self) -> None:
        started, total, horizon = time.perf_counter(), 0.0, self.search.horizon
        self._end_episode()  # in case `update` calls left one unfinished
        number, scores = self.clock.episodes + 1, self._scores
        rng = np.random.default_rng(self._seed(Stream.ACTIONS, number))
        with blame("the environment's reset failed"):
            observation = reset_env(self.env, self._seed(Stream.RESETS, number))
        self.stepped = False
        if scores:
            scores.recorder.begin(observation)
        for elapsed in count(1):
            row = self.encoder.one(observation)
            action = self._explore(row, rng)
            with blame("the environment's step failed"):
                observation, reward, terminated, truncated = step_env(self.env, action)
            ended, cut = flag("terminated", terminated), flag("truncated", truncated)
            is_last = ended or cut or elapsed == horizon
            if scores:
                sample, own = self._labelled(row, action, reward, observation, ended)
                scores.recorder.add(action, own, observation)
            else:
                sample = self._sample(row, action, reward, observation, ended)
                total += float(sample.rewards)
            self._take(sample, is_last)
            if is_last:
                break
            check_cap(str(number), elapsed, horizon)
        known = (
            self._keep_episode(ended, self._to_come(), partial(text_of, self.env))
            if scores
            else total
        )
        self._add_row(known, elapsed, {"seconds": time.perf_counter() - started})

    def _to_come(self) -> int:
        """The planned roll-outs after the present one. Below 0 if none are planned."""
        return (self.planned_rollouts or 0) - len(self.metrics) - 1

    def _add_row(self, total: float | None, steps: int, more: Metrics) -> None:
        row: Metrics = {
            "rollout": len(self.metrics) + 1,
            "env_steps": self.clock.steps,
            "mean_reward": None if total is None else total / steps,
            "return": total,
        }
        if self.solution:
            row["divergence"] = float(self.solution.weighting.divergence)
            row["action_noise"] = float(np.sqrt(self.solution.policy.base_variance().mean()))
        self.metrics.append(row | (self._scores.report({}) if self._scores else {}) | more)

    def update(
        self,
        observation: Observations,
        action: ArrayLike,
        reward: SupportsFloat | None,
        next_observation: Observations,
        terminated: bool = False,
        truncated: bool = False,
    ) -> None:
        """Learn from one transition. Either flag ends the episode. Bad input changes nothing.

        A run with a scorer ignores `reward`. It pays, fits and saves only as an episode ends.
        """
        if not (scores := self._scores):
            super().update(observation, action, reward, next_observation, terminated, truncated)
            return
        row, steps = self.encoder.one(observation), self.clock.age + 1
        ended, cut = flag("terminated", terminated), flag("truncated", truncated)
        sample, own = self._labelled(row, action, reward, next_observation, ended)
        is_last = ended or cut or steps == self.search.horizon
        if not is_last:
            check_cap(str(self.clock.episodes + 1), steps, self.search.horizon)
        if steps == 1:
            scores.get_ready()
            scores.recorder.begin(observation)
        scores.recorder.add(action, own, next_observation)
        self.stepped = True
        self._take(sample, is_last)
        if is_last:
            self._add_row(self._keep_episode(ended, self._to_come(), lambda _: None), steps, {})
            with self._session():
                self._log(at_once=True)
                self._settle(calls=True)

    def _settle(self, calls: bool) -> bool:
        """Ask, pay and learn as far as can be done now. Returns whether no score is still out."""
        if not (scores := self._scores):
            return True
        if scores.round:
            scores.ask()
        if calls:
            scores.pay()
        news, row = scores.labeller.lags(scores.ledger), self.metrics[-1] if self.metrics else {}
        took = self._take_scores_in()
        if row and ((took and news) or row["paid_episodes"] != scores.ledger.spent()):
            row |= scores.report(row)
            self._checkpoint()
        return not scores.is_waiting

    def ask(self) -> list[Any]:
        """The `Episode`s or `Pair`s that wait for answers. If none do, roll out until some do.

        It returns none at the planned end or, without one, once the budget is spent. If the last
        episode came through `update`, it never rolls out.
        """
        scores = self._paying()

        def is_over() -> bool:
            planned = self.planned_rollouts
            return len(self.metrics) >= planned if planned else scores.budget_is_spent

        if not (scores.has_scorer or self.planned_rollouts or scores.plan.budget):
            return []  # the environment answers at once, for ever
        if not self.stepped:
            self._advance(iter(is_over, True), None, calls=False)
        elif not scores.is_waiting and (scores.round or scores.labeller.lags(scores.ledger)):
            self._advance((), None, calls=False)
        return scores.ledger.open_requests()

    def tell(
        self, episode_id: str, score: Any, correct: bool = False, rater: str | None = None
    ) -> None:
        """Record a score, rewards, components or a verdict, as `Trainer.tell` does."""
        self._paying().tell(episode_id, score, correct, rater)

    def withdraw(self, episode_id: str) -> None:
        """Take a score back, or give up on an open request. Either counts as failed."""
        self.ledger.fail(episode_id, "withdrawn", correct=True, final=True)

    @property
    def reward_model(self) -> RewardModel:
        """What the scores have taught so far. Further learning does not change it."""
        scores = self._paying()
        check_measured(scores.ledger, Combiner())
        if not scores.labeller.has_begun:
            raise UserError("this run was stopped as it first asked for scores; resume it")
        return scores.labeller.current_model(
            scores.ledger, self._seed(Stream.REVIEW, len(self.metrics))
        )

    @property
    def cautions(self) -> list[str]:
        """Reasons not to rely on the learnt reward, each with what to do."""
        return reps_cautions(self.metrics, self.ledger) if self.pays else []

    def evaluate(
        self,
        episodes: int = 10,
        reward: RewardFunction | str | None = None,
        deterministic: bool = True,
        seed: int = 0,
    ) -> np.ndarray:
        """The returns of fresh episodes, which teach the learner nothing.

        On a run with a scorer its model **predicts** them. Only a `reward` passed here is called,
        once an episode and outside the budget; "environment" takes the environment's own.
        """
        model = self.reward_model if reward is None and self.has_scorer else None
        simulator, horizon = SeparateEnvs(self.env, lambda: self.env, 1), self.search.horizon
        rolled, own = fresh_episodes(simulator, self._act, episodes, deterministic, seed, horizon)
        if model:
            return model.predict(rolled).mean
        if reward is None or reward == ENVIRONMENT:
            return own
        return paid_returns(reward, rolled, Combiner())

    def export(self, path: PathLike) -> None:
        """Write `predict` as a .pt2 file, which plain PyTorch runs on a batch of observations."""
        if self.solution is None:
            raise UserError("nothing is learnt yet, so there is no policy to export")
        export_policy(path, self.encoder.space, PolicyMean(self.solution), self.actions)

    def _log(self, at_once: bool = False) -> None:
        """The latest row. The state goes with it now and then, and before anything is asked."""
        if not (folder := self.folder):
            return
        asks = self._scores and self._scores.size
        if at_once or asks or time.monotonic() - self._saved > CHECKPOINT_SECONDS:
            self._checkpoint()
        else:
            folder.log(self.metrics[-1])
        if self._board:
            self._board(len(self.metrics), self.metrics[-1])


class OnlineREPS(Learner):
    """Algorithm 2 of Chen, Poupart and Geng 2016: every transition changes the policy, in O(m²).

    The policy is a GP regression on its own actions, weighted by exp(δ / η), where δ is the Bellman
    error and η holds the weights' KL to `epsilon`. Unless `refresh=False`, the m inducing points
    and η are renewed every few roll-outs. With `planning`, each such fit takes several steps of
    the search, on transitions drawn from the embedding.

    Args:
        env: a task's name, a Gymnasium id, "module:Class", an Env, or a function that makes one;
            or (observation_space, action_space) for a rig that you step, and report to `update`.
        seed: fixes the whole run.
        kernel: a function from `Columns` to a GPyTorch kernel, or its name as
            "module:function"; Matérn 3/2 by default.
        out: a new or empty run folder, which `learn` keeps up to date.
        reward: None for the environment's own; a scorer as for `Trainer`, whose answers a
            `RewardModel` turns into a reward for every step; or "external" for `ask` and `tell`.
        command: a program in the place of `reward`, as "solver {file}". See `Command`.
        planned_rollouts: those that the budget is spread over; by default, the first `learn`'s.
        **settings: `budget`, `feedback` and the other fields of `gp_rl.reps.config`, as
            `gp-rl reps --help` lists them.

    Example:
        >>> agent = gp_rl.OnlineREPS("toy").learn(12)
        >>> action, _ = agent.predict([1.0])
    """

    mode, exact = "online", False


class BatchREPS(Learner):
    """Algorithm 1 of Chen, Poupart and Geng 2016: exact fits to the latest samples, in O(n³).

    The policy stands still between fits. The weights and the arguments are those of `OnlineREPS`.

    Example:
        >>> agent = gp_rl.BatchREPS("toy").learn(12)
        >>> returns = agent.evaluate(episodes=2)
    """

    mode, exact = "batch", True


LEARNERS: dict[str, type[Learner]] = {"online": OnlineREPS, "batch": BatchREPS}
