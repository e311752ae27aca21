"""The training loop: propose, pay, update. After a stop it first catches up with its folder."""

import math
import time
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from copy import deepcopy
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch

from gp_rl.envs.rollout import roll_out
from gp_rl.episodes import Episodes, episode_id
from gp_rl.errors import UserError
from gp_rl.pg import abridging
from gp_rl.pg.agent.acting import Actor
from gp_rl.pg.agent.batch import Batch, flat_observations, make_batch
from gp_rl.pg.agent.policy import Policy
from gp_rl.pg.checkpoint import Proposal, Store, checkpoint_of
from gp_rl.pg.history import History
from gp_rl.pg.methods.base import RESTARTED, Paid
from gp_rl.pg.methods.posterior import PosteriorReward
from gp_rl.pg.payments import Payments
from gp_rl.pg.setup import Learner, Setup
from gp_rl.rewards.database import DONE, FAILED, OPEN
from gp_rl.rewards.reading import read_results
from gp_rl.runs.board import check_board
from gp_rl.runs.checkpoint import CHECKPOINT, damage_in, read_checkpoint
from gp_rl.runs.folder import Metrics
from gp_rl.runs.goals import EARLIER, with_goal_ended
from gp_rl.seeds import Stream, derive_seeds

NO_UPDATE: Metrics = dict.fromkeys(("policy_loss", "critic_loss"))
NOTHING: Metrics = {"paid_return": None, **NO_UPDATE}


class OpenIteration(NamedTuple):
    proposal: Proposal
    batch: Batch
    seconds: float


class Loop:
    learner: Learner  # absent while it has to be read from the folder

    def __init__(
        self, setup: Setup, store: Store | None, payments: Payments, history: History
    ) -> None:
        self.setup, self.store, self.payments, self.history = setup, store, payments, history
        self.open: OpenIteration | None = None
        self.last_episodes: Episodes | None = None
        if not (store and store.exists):
            self.learner = setup.new_learner()
            history.policy = self.learner.agent.policy

    @property
    def iteration(self) -> int:
        """The one that is open, or comes next."""
        return len(self.history.metrics) + 1

    @contextmanager
    def session(self) -> Iterator[None]:
        """All training happens inside one. It holds the folder's lock."""
        setup, store, payments = self.setup, self.store, self.payments
        setup.code.check_usable(bool(setup.code.other_reward and payments.ledger.ids(DONE)))
        payments.make_scorer()
        if setup.scoring.asynchronous and not payments.scorer:
            raise UserError("asynchronous needs a reward function")
        check_board(setup.plan.tensorboard, bool(store))
        with store.session if store else ExitStack() as stack:
            if store and store.exists:
                store.lock()
                self._catch_up(store)
            if payments.scorer:
                stack.callback(payments.scorer.abandon)
            yield

    @contextmanager
    def _changing(self) -> Iterator[Learner]:
        """A learner that is stopped halfway through a change is read from the folder again."""
        try:
            with torch.no_grad():
                yield self.learner
        except BaseException:
            if self.store and self.store.exists:
                self.open = None
                vars(self).pop("learner", None)
            raise

    def propose(self, stored: Proposal | None = None) -> None:
        """Roll out, choose and open requests, unless some are open or the run is over."""
        if self.open:
            return
        iteration, started = self.iteration, time.perf_counter()
        allowed, seed = (
            self.payments.allowance(iteration),
            self.setup.seed(Stream.CHOICE, iteration),
        )
        if not (allowed.most or self.setup.method.paces_itself):
            return
        with self._changing() as (agent, method):
            if agent.policy.needs_scale_first:
                self._rescale(self._roll_out()[0])
            if stored and stored.abridged:
                stored = stored.completed(*self._roll_out())
            episodes, own = (stored.episodes, stored.own_rewards) if stored else self._roll_out()
            if agent.policy.scaler.count == 0:
                self._rescale(episodes)  # the first policy all but ignores its input
            batch = make_batch(episodes, agent.policy)
            limit = stored.time_limit if stored else self.setup.slot.env.time_limit
            (sandbox := self.setup.sandbox).begin(iteration, limit, len(batch))
            method.catch_up(batch, self.payments.ledger, iteration, seed)
            most = self._within_room(min(allowed.most, len(batch)))
            allowed = allowed._replace(most=most, asked=bool(stored))
            rule = method.choose(batch, allowed, seed)
            known = dict(zip(episodes.ids, own or (), strict=False)) | sandbox.own_rewards
            rewards = [known[one.episode.id] for one in method.found] if own else []
            # What was asked before a stop stands, even if another machine would choose otherwise.
            proposal = stored or Proposal(
                iteration,
                episodes,
                own,
                rule,
                method.found,
                rewards,
                sandbox.steps,
                limit,
                method.matches,
            )
            sandbox.steps = proposal.extra_steps
            if proposal.ids and not stored and (store := self._made_store()):
                large = batch.states.numel() >= abridging.LARGE_BATCH and self._may_abridge
                store.save_proposal(proposal.chosen_only() if large else proposal)
            with (ledger := self.payments.ledger).together():
                ledger.request(proposal.subjects(), iteration, self.setup.plan.asks_for)
                for episode, start in proposal.found:
                    ledger.note_start(episode.id, start)
            self.open = OpenIteration(proposal, batch, time.perf_counter() - started)

    def _within_room(self, count: int) -> int:
        """Nothing is paid for that the reward model could not take."""
        if (model := self.learner.method.reward_model) is None:
            return count
        ledger = self.payments.ledger
        pending = len(ledger.ids(OPEN)) - len(ledger.ids(OPEN, self.iteration))
        if (room := max(model.room(ledger) - pending, 0)) == 0 < count:
            warnings.warn("the reward model is full, so the run pays no more", stacklevel=1)
        return min(count, room)

    @property
    def _may_abridge(self) -> bool:
        """Not where scores come from outside: each round stops, and asking needs no environment."""
        return bool(self.payments.scorer) or not self.setup.has_scorer

    def _roll_out(
        self, earlier: list[Metrics] | None = None, policy: Policy | None = None
    ) -> tuple[Episodes, list[np.ndarray] | None]:
        """The present batch, or the one after the `earlier` rows by the policy that made it."""
        setup, plan = self.setup, self.setup.plan
        earlier = self.history.metrics if earlier is None else earlier
        setup.slot.check(own_reward=not setup.has_scorer)
        iteration, count = len(earlier) + 1, setup.batch_size(earlier)
        ids = [episode_id(plan.seed, iteration, index) for index in range(count)]
        seeds = derive_seeds(plan.seed, Stream.RESETS, iteration, count)
        rng = np.random.default_rng(setup.seed(Stream.ACTIONS, iteration))
        act = partial(Actor(policy or self.history.policy), rng=rng)
        episodes, own_rewards = roll_out(setup.slot.env, act, ids, seeds, plan.horizon)
        setup.masked |= episodes.masks is not None
        return episodes, None if setup.has_scorer else own_rewards

    def pay(self) -> None:
        if self.open:
            self.payments.pay(self.open.proposal, self._may_overtake)

    @property
    def _may_overtake(self) -> bool:
        """Whether to update while scores are out. The first ones are always waited for."""
        return self.setup.scoring.asynchronous and self.learner.method.informed

    def update(self) -> bool:
        """Learn from the open iteration if its scores are in, and say whether they were."""
        payments, started = self.payments, time.perf_counter()
        if self.open is None or (payments.ledger.ids(OPEN) and not self._may_overtake):
            return False
        proposal, batch, seconds = self.open
        paid = payments.paid(batch, proposal)
        if not (usable := paid.scored or self.learner.method.informed):
            payments.stop_for_want_of_scores(proposal)
        with self._changing() as (agent, method):
            notes = self._learn_from(batch, paid) if usable else NOTHING | method.pass_over()
            if notes.get(RESTARTED):
                agent.become(self.setup.new_agent())
            elif self.history.metrics:
                self._rescale(proposal.episodes)
            self.open, self.last_episodes = None, proposal.episodes
            self._record(proposal, notes, seconds + time.perf_counter() - started)
        payments.finish(proposal)
        return True

    def _learn_from(self, batch: Batch, paid: Paid) -> Metrics:
        agent, method = self.learner
        method.note_failures(self.payments.ledger)
        objective, notes = method.learn(batch, paid, agent.critic, self._rng(Stream.FIT))
        if notes.get("best_iteration") == self.iteration:
            self.history.best_policy.load_state_dict(agent.policy.state_dict())
        progress = min((self.iteration - 1) / (self.setup.plan.planned_iterations or math.inf), 1.0)
        losses = NO_UPDATE
        if objective:
            losses = agent.update(objective, progress, self._rng(Stream.UPDATE))
        method.after_update(agent, self.payments.ledger)
        return {"paid_return": paid.mean_total, **notes, **losses}

    def _record(self, proposal: Proposal, notes: Metrics, seconds: float) -> None:
        history, ledger = self.history, self.payments.ledger
        last = history.metrics[-1] if history.metrics else {}
        row = {
            "iteration": proposal.iteration,
            "episodes": len(proposal.episodes),
            "env_steps": last.get("env_steps", 0) + len(proposal.episodes.actions),
            "paid_episodes": ledger.spent(),
            "failed_episodes": len(ledger.ids(FAILED)),
            **notes,
            "seconds": seconds,
        }
        if self.learner.method.reward_model:
            row["extra_steps"] = last.get("extra_steps", 0) + self.setup.sandbox.steps
        if proposal.own_rewards:  # for the log alone: the learner never sees it
            row["true_return"] = float(np.mean([r.sum() for r in proposal.own_rewards]))
        # JSON has no NaN.
        row |= {k: None for k, v in row.items() if isinstance(v, float) and not math.isfinite(v)}
        history.metrics.append(row)
        if store := self._made_store():
            is_best = history.best_iteration == proposal.iteration
            store.save_policies(history.policy, history.best_policy if is_best else None)
            store.log(row, self.setup.plan.tensorboard)
        self._save_checkpoint()

    def bring_log_up_to_date(self) -> None:
        """When training pauses between iterations, so that the folder has current figures too."""
        if self.open or not self.history.is_stale():
            return
        metrics, seed = self.history.metrics, self.setup.seed(Stream.REVIEW, self.iteration - 1)
        with self._changing() as (_, method):
            assert isinstance(method, PosteriorReward)
            metrics[-1] = metrics[-1] | method.reconsider(self.payments.ledger, seed)
            if self.store:
                self.store.folder.replace_log(metrics)
            self._save_checkpoint()

    def checkpoint(self) -> dict[str, Any]:
        goals = len(self.history.config.get(EARLIER, []))
        return checkpoint_of(self.setup, self.learner, self.history.best_policy, goals)

    def _save_checkpoint(self) -> None:
        if self.store or self.learner.method.reward_model:
            self.history.rest_on(checkpoint := self.checkpoint())
        if self.store:
            if self._may_abridge:
                checkpoint = abridging.without_best_batch(checkpoint)
            self.store.save_checkpoint(self.iteration - 1, checkpoint)

    def _made_store(self) -> Store | None:
        """The folder is made as late as can be, so that a run that is refused leaves nothing."""
        if self.store and not self.store.exists:
            self.store.create(self.setup.config(), self.payments.ledger, self.history.policy)
        elif self.store and (config := self.setup.updated(self.store.config)) != self.store.config:
            self.store.folder.write_config(config)
            self.store.config = config
        return self.store

    def keep_ledger(self) -> None:
        """Make the folder now, for results that came before the first request."""
        if self.store and not self.store.exists:
            with self.store.session:
                self._made_store()

    @torch.no_grad()
    def _catch_up(self, store: Store) -> None:
        """Nothing is written until all has been read and found whole."""
        learner = None if hasattr(self, "learner") else self._restored(store)
        stored = None if self.open else store.proposal(self.iteration, self.setup.device)
        if learner:
            history = self.history
            if (model := learner.method.reward_model) is not None:
                model.outdated = history.has_new_goal()
            self._update_config(store)
            store.save_policies(
                history.policy, history.best_policy if history.best_iteration else None
            )
            store.folder.replace_log(history.metrics)
            self.learner = learner
        if stored:
            self.propose(stored)

    def _restored(self, store: Store) -> Learner:
        setup, history = self.setup, self.history
        store.ledger.check()
        checkpoint = read_checkpoint(store.folder, setup.device)
        metrics, learner = store.finished_metrics(checkpoint), setup.new_learner()
        best = deepcopy(learner.agent.policy)
        if checkpoint:
            with damage_in(store.folder, CHECKPOINT):
                learner.agent.policy_descent.restore(checkpoint["policy"])
                learner.agent.critic_descent.restore(checkpoint["critic"])
                best.load_state_dict(checkpoint["best_policy"])
            self._roll_best_again(checkpoint, metrics, learner, best)
            with damage_in(store.folder, CHECKPOINT):
                learner.method.restore(checkpoint, store.ledger)
        history.metrics, history.policy, history.best_policy = metrics, learner.agent.policy, best
        history.rest_on(checkpoint, loaded=True)
        store.config = store.folder.config()
        return learner

    def _roll_best_again(
        self, checkpoint: dict[str, Any], metrics: list[Metrics], learner: Learner, best: Policy
    ) -> None:
        if (champion := checkpoint["method"].get("best") or {}).get(abridging.AGAIN):
            assert isinstance(learner.method, PosteriorReward)
            (recipe := learner.method.recipe).origin = checkpoint["reward_model"]["origin"]
            batch, _ = self._roll_out(metrics[: champion["iteration"] - 1], best)
            champion["episodes"] = recipe.steps_in(batch)

    def _update_config(self, store: Store) -> None:
        """Write what `load` was given, so that the next `load` need not be."""
        config, setup, ledger = store.config, self.setup, store.ledger
        renamed = "combine" in setup.code.changes({"combine": None} | config)
        noted = self.history.goals != len(config.get(EARLIER, []))
        if renamed or (self.history.has_new_goal() and not noted):
            combiner = setup.combiner()
            for one in read_results(ledger, ledger.revisions(), combiner):
                combiner.rehearse(one.id, one.told, ledger.steps(one.id))
            config = with_goal_ended(config, self.iteration - 1, same_name=not renamed)
        config = {"spaces": setup.slot.spaces.to_json()} | config | setup.code.changes(config)
        store.folder.write_config(config := setup.updated(config))
        store.config = config

    def _rescale(self, episodes: Episodes) -> None:
        for rows in flat_observations(episodes, self.history.policy):
            self.history.policy.scaler.observe(rows)

    def _rng(self, stream: Stream) -> np.random.Generator:
        return np.random.default_rng(self.setup.seed(stream, self.iteration))
