"""The training loop: propose, tell, update."""

import math
import time
import warnings
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
import torch

from gp_rl.envs.rollout import roll_out
from gp_rl.episodes import Episode, Episodes
from gp_rl.errors import UserError, whole_number
from gp_rl.pg.agent.acting import Actor
from gp_rl.pg.agent.batch import flat_observations, make_batch
from gp_rl.pg.checkpoint import Proposal
from gp_rl.pg.config import AUTO
from gp_rl.pg.requests import episode_id
from gp_rl.pg.review import Reviewed
from gp_rl.pg.run import EXTERNAL
from gp_rl.pg.setup import allowance
from gp_rl.rewards.database import DONE, FAILED, OPEN
from gp_rl.rewards.inspection import (
    check_failing_components,
    lack_of_signal,
    told_only_when_it_happens,
)
from gp_rl.runs.callbacks import Callback, asks_to_stop
from gp_rl.runs.folder import Metrics
from gp_rl.seeds import Stream, derive_seeds

NOTHING: Metrics = dict.fromkeys(("paid_return", "policy_loss", "critic_loss"))


class Trainer(Reviewed):
    """Trains a policy while paying for the rewards of only a few episodes.

    Args:
        env: a Gymnasium id, an Env's class or its name as "module:Class", or a function that
            makes an Env or a VectorEnv.
        reward: None for the environment's own; `reward(episode)`, or its name as
            "module:function", returning one score, one number a step, or a dict of either with
            named components; or "external" to give those through `ask` and `tell`.
        kernel: a function from `Columns` to a GPyTorch kernel, or its name.
        combine: the components' weights by name, or a function of the dict; by default, the sum.
        acquisition: a function from an `EpisodeModel` to a BoTorch acquisition function, which
            then chooses whom `posterior` pays.
        out: the run folder, which must be new or empty. Without it nothing is written.
        executor: a `concurrent.futures` executor to call `reward` on, or "ray".
        payments_from: an earlier run folder or ledger, whose scores this run starts with.
        **settings: the other fields of `gp_rl.pg.config`, as `gp-rl train --help` lists them.
    """

    _said: tuple[object, ...] = ()  # the checks that have given their warning

    def learn(self, iterations: int, callback: Callback | None = None) -> Self:
        """Run that many more iterations, and give each one's metrics to `callback`.

        It returns sooner if `callback` returns False, when external rewards are needed, or when
        the budget is spent and the method cannot go on without payments.
        """
        if not whole_number("iterations", iterations, minimum=0):
            return self
        with self._training():
            if self.plan.planned_iterations is None:
                self.plan = replace(self.plan, planned_iterations=iterations)
            self._advance(iterations, callback)
        return self

    def resume(self, callback: Callback | None = None) -> Self:
        """`learn` for what is left of the planned iterations."""
        with self._training():
            if self.plan.planned_iterations is None:
                raise UserError("this run has no planned end, so say how many iterations to add")
            begun = bool(self._proposal or self._stored)  # even past the plan, it has been paid for
            self._advance(max(self.plan.planned_iterations - len(self.metrics), begun), callback)
        return self

    def _advance(self, iterations: int, callback: Callback | None) -> None:
        for _ in range(iterations):
            self._propose()
            self._pay()
            if not self._update() or asks_to_stop(callback, self.metrics[-1]):
                break
        if self.scorer and self.scoring.asynchronous:
            self.scorer.pay(self.ledger)
        self._bring_log_up_to_date()

    def expected_iterations(self) -> int:
        """The planned iterations, or fewer if the budget will not last for them."""
        plan, planned = self.plan, self.plan.planned_iterations or 1
        if self.estimator.paces_itself or not plan.budget:
            return planned
        return min(planned, math.ceil(plan.budget / int(plan.paid or 1)))

    def ask(self) -> list[Episode]:
        """The episodes that wait for rewards. If none do, train until some do.

        It returns none once the budget is spent and the planned iterations are done, and with
        `paid="auto"` at the planned end even if some budget is left.
        """
        if self.scoring.asynchronous:
            raise UserError("an asynchronous run calls its reward itself; use `learn`")
        with self._training():
            if self._stored:
                self._propose()
            self._update()
            while not (self._proposal or self._finished()):
                self._propose()
                if not self._update():
                    break
            self._bring_log_up_to_date()
        return self.ledger.open_requests()

    def _finished(self) -> bool:
        plan = self.plan
        nothing_to_ask = self._budget_is_spent() or (
            plan.paid == AUTO and plan.planned_iterations is not None
        )
        return nothing_to_ask and len(self.metrics) >= self.expected_iterations()

    def _budget_is_spent(self) -> bool:
        return self.ledger.spent() >= (self.plan.budget or math.inf)

    def tell(self, episode_id: str, score: Any, correct: bool = False) -> None:
        """Record a score, a reward for each step, or components. `ask` or `learn` then uses it.

        None, NaN or infinity records a failure. Only `correct` replaces an earlier score.
        """
        self.ledger.take(episode_id, score, correct, self.combiner.check)

    def withdraw(self, episode_id: str) -> None:
        """Take a score back, or give up on an open request. Either counts as failed."""
        self.ledger.fail(episode_id, "withdrawn", correct=True, final=True)

    @torch.no_grad()
    def _propose(self) -> None:
        """Roll out, choose and open requests, unless some are open or the run is over."""
        if self._proposal:
            return
        iteration, started = len(self.metrics) + 1, time.perf_counter()
        allowed = allowance(self.plan, len(self.metrics), self.ledger.spent(before=iteration))
        if not (allowed.most or self.estimator.paces_itself):
            return
        stored, self._stored, self._torn = self._stored, None, True
        episodes, own = (stored.episodes, stored.own_rewards) if stored else self._roll_out()
        if self.policy.scaler.count == 0:
            self._rescale(episodes)  # the first policy all but ignores its input
        self._batch, seed = make_batch(episodes, self.policy), self._seed(Stream.CHOICE, iteration)
        if self.estimator.remembers:
            self.estimator.revise(self._batch, self.intake.backlog(self.ledger, iteration), seed)
        rule = self.estimator.choose(self._batch, allowed, seed)
        # What was asked before a stop stands, even if another machine would choose otherwise.
        proposal = stored or Proposal(iteration, episodes, own, rule)
        if proposal.ids and not stored:
            self._save_proposal(proposal)
        self.ledger.request((episodes[i] for i in proposal.rule.indices.tolist()), iteration)
        self._proposal, self._seconds, self._torn = proposal, time.perf_counter() - started, False

    def _roll_out(self) -> tuple[Episodes, list[np.ndarray] | None]:
        plan, iteration = self.plan, len(self.metrics) + 1
        self._slot.check(own_reward=not self.has_scorer)
        ids = [episode_id(plan.seed, iteration, index) for index in range(plan.episodes)]
        seeds = derive_seeds(plan.seed, Stream.RESETS, iteration, plan.episodes)
        act = partial(Actor(self.policy), rng=self._rng(Stream.ACTIONS))
        episodes, own_rewards = roll_out(self.simulator, act, ids, seeds, plan.horizon)
        return episodes, own_rewards if self.reward is None else None

    def _pay(self) -> None:
        if self._proposal is None or self.reward == EXTERNAL:
            return
        if self.scorer:
            self.scorer.pay(self.ledger, self.scoring.workers - 1 if self._may_overtake else 0)
            return
        own = dict(zip(self._proposal.episodes.ids, self._proposal.own_rewards or (), strict=True))
        with self.ledger.together():
            for name in self.ledger.ids(OPEN):
                self.ledger.tell(name, own[name])

    @property
    def _may_overtake(self) -> bool:
        """Whether to update while scores are out. The first ones are always waited for."""
        return self.scoring.asynchronous and bool(self.intake.taken)

    @torch.no_grad()
    def _update(self) -> bool:
        """Learn from the proposal if its rewards are in, and say whether they were."""
        proposal, started = self._proposal, time.perf_counter()
        if proposal is None or (self.ledger.ids(OPEN) and not self._may_overtake):
            return False
        if not (usable := self.intake.usable(self.ledger, proposal)):
            self._stop_for_want_of_scores(proposal)
        self._torn = True
        notes = self._learn_from(proposal) if usable else NOTHING | self.estimator.pass_over()
        if self.metrics:
            self._rescale(proposal.episodes)
        self._proposal, self.last_episodes = None, proposal.episodes
        self._record(proposal, notes, self._seconds + time.perf_counter() - started)
        self._save_iteration()
        self._torn = False
        # These will not be read again, and nothing is lost that cost anything and had a home.
        if not self.estimator.remembers and (self.reward is None or self.store is None):
            self.ledger.drop_episodes(proposal.ids)
        self._look_for_faults(proposal)
        return True

    def _learn_from(self, proposal: Proposal) -> Metrics:
        paid = self.intake.payments(self.ledger, self._batch, proposal)
        critic, rng = self.agent.critic, self._rng(Stream.FIT)
        objective, notes = self.estimator.learn(self._batch, paid, critic, rng)
        if notes.get("best_iteration") == proposal.iteration:
            self._best_policy.load_state_dict(self.policy.state_dict())
        progress = min(len(self.metrics) / (self.plan.planned_iterations or math.inf), 1.0)
        losses = self.agent.update(objective, progress, self._rng(Stream.UPDATE))
        return {"paid_return": paid.mean_total, **notes, **losses}

    def _stop_for_want_of_scores(self, proposal: Proposal) -> None:
        """Unless the scorer has been seen to work, or only new episodes can show that it does."""
        if self.ledger.ids(DONE):
            return
        cause = "".join(f". The last cause: {self.ledger.reason(i)}" for i in proposal.ids[-1:])
        if again := self.ledger.reopen(proposal.ids, self.plan.budget):
            raise UserError(
                f"no request of iteration {proposal.iteration} got a score, so {len(again)} of "
                f"them are open again{cause}"
            )
        if self._budget_is_spent():
            raise UserError(
                f"no score is left to learn from, and the budget is spent; tell one{cause}"
            )

    def _look_for_faults(self, proposal: Proposal) -> None:
        ledger, combiner = self.ledger, self.intake.combiner
        for check in (lack_of_signal, told_only_when_it_happens) if proposal.ids else ():
            if check not in self._said and (fault := check(ledger, combiner)):
                self._said += (check,)
                warnings.warn(fault, stacklevel=1)
        if not self.scorer:  # which looks at each result as it comes
            check_failing_components(ledger, combiner, proposal.ids, self.scoring.max_failures)

    def _record(self, proposal: Proposal, notes: Metrics, seconds: float) -> None:
        earlier_steps = self.metrics[-1]["env_steps"] if self.metrics else 0
        metrics = {
            "iteration": proposal.iteration,
            "env_steps": earlier_steps + len(proposal.episodes.actions),
            "paid_episodes": self.ledger.spent(),
            "failed_episodes": len(self.ledger.ids(FAILED)),
            **notes,
            "seconds": seconds,
        }
        if proposal.own_rewards:  # for the log alone: the learner never sees it
            metrics["true_return"] = float(np.mean([r.sum() for r in proposal.own_rewards]))
        # JSON has no NaN.
        lost = {
            k: None for k, v in metrics.items() if isinstance(v, float) and not math.isfinite(v)
        }
        self.metrics.append(metrics | lost)

    def _rescale(self, episodes: Episodes) -> None:
        for rows in flat_observations(episodes, self.policy):
            self.policy.scaler.observe(rows)

    def _rng(self, stream: Stream) -> np.random.Generator:
        return np.random.default_rng(self._seed(stream, len(self.metrics) + 1))
