"""The training loop: propose, tell, update."""

import math
import os
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
import torch

from gp_rl.envs.making import EnvSource, make_simulator
from gp_rl.envs.rollout import roll_out
from gp_rl.envs.spaces import ObservationEncoder, actions_of
from gp_rl.episodes import Episode, Episodes
from gp_rl.errors import UserError, look_up, whole_number
from gp_rl.kernels import KernelFactory
from gp_rl.networks import seeded
from gp_rl.pg.agent import Agent
from gp_rl.pg.batch import Batch, flat_observations, make_batch
from gp_rl.pg.config import AUTO, Plan, configure
from gp_rl.pg.controller import Controller, Metrics
from gp_rl.pg.estimators import Context, Payments
from gp_rl.pg.losses import ALGORITHMS
from gp_rl.pg.methods import METHODS
from gp_rl.pg.policy import Policy
from gp_rl.pg.setup import allowance, paid_per_iteration, refusal_of_scores, resolve_device
from gp_rl.quadrature import Rule
from gp_rl.rewards.calling import RewardFunction, call_reward
from gp_rl.rewards.ledger import Ledger
from gp_rl.runs.folder import BEST_POLICY, RunFolder, label
from gp_rl.seeds import Stream, derive_seeds


@dataclass(frozen=True, eq=False)
class Proposal:
    """An iteration that waits for its rewards."""

    episodes: Episodes
    batch: Batch
    rule: Rule
    seconds: float


class Trainer(Controller):
    """Trains a policy while paying for the rewards of only a few episodes.

    Args:
        env: a Gymnasium id, or a function that makes an Env or a VectorEnv.
        reward: None for the environment's own, `reward(episode)` returning one score or one
            number a step, or "external" to give either through `ask` and `tell`.
        kernel: a function from `Columns` to a GPyTorch kernel.
        out: the run folder, which must be new or empty. Without it nothing is written.
        **settings: the other fields of `gp_rl.pg.config`, as `gp-rl train --help` lists them.
    """

    def __init__(
        self,
        env: EnvSource,
        reward: RewardFunction | str | None = None,
        method: str = Plan.method,
        algo: str = Plan.algo,
        episodes: int = Plan.episodes,
        paid: int | str | None = None,
        budget: int | None = None,
        planned_iterations: int | None = None,
        horizon: int | None = None,
        kernel: KernelFactory | None = None,
        seed: int = Plan.seed,
        device: str | torch.device = Plan.device,
        out: str | os.PathLike[str] | None = None,
        **settings: Any,
    ) -> None:
        settings.update(method=method, algo=algo, episodes=episodes, paid=paid, budget=budget)
        settings.update(planned_iterations=planned_iterations, horizon=horizon, seed=seed)
        self.plan, self.learning, self.surrogate = configure({**settings, "device": str(device)})
        estimator = look_up("method", method, METHODS)
        self.plan = replace(self.plan, paid=paid_per_iteration(self.plan, estimator))
        if self.surrogate.selector is None:
            self.surrogate = replace(self.surrogate, selector=estimator.default_selector)
        self.ledger = Ledger(refusal_of_scores(self.plan, estimator))
        if not (reward is None or reward == "external" or callable(reward)):
            raise UserError(f'reward must be None, "external" or a function, not {reward!r}')
        self.reward = reward
        self.sources = {"env": label(env), "reward": label(reward), "kernel": label(kernel)}
        self.env_id = env if isinstance(env, str) else None
        self.device = resolve_device(self.plan.device)
        self.folder = None if out is None else RunFolder(out)
        if self.folder:
            self.folder.check_unused()

        simulator = make_simulator(env, self.plan.episodes)
        encoder = ObservationEncoder(simulator.observation_space)
        actions = actions_of(simulator.action_space)
        with seeded(self._seed(Stream.AGENT, 0)):
            policy = Policy(encoder, actions, self.learning).to(self.device)
            super().__init__(simulator, policy, self.plan)
            self.agent = Agent(
                self.policy, ALGORITHMS[algo], self.learning, estimator.critic_clocks
            )
        with seeded(self._seed(Stream.ESTIMATOR, 0)):
            self.estimator = estimator(Context(kernel, self.policy, self.learning, self.surrogate))

        self.last_episodes: Episodes | None = None
        self._proposal: Proposal | None = None
        self._own_rewards: dict[str, np.ndarray] = {}
        self._loaded = False

    def learn(self, iterations: int, callback: Callable[[Metrics], None] | None = None) -> Self:
        """Run that many more iterations, and give each one's metrics to `callback`.

        It returns sooner when external rewards are needed, or when the budget is spent and
        the method cannot go on without payments.
        """
        whole_number("iterations", iterations, minimum=0)
        if self.plan.planned_iterations is None and iterations:
            self.plan = replace(self.plan, planned_iterations=iterations)
        for _ in range(iterations):
            self._propose()
            if self.reward != "external":
                for episode in self.ledger.open_requests():
                    self.tell(episode.id, call_reward(self._reward_function(), episode))
            if not self._update():
                break
            if callback:
                callback(self.metrics[-1])
        return self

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
        self._update()
        while not (self._proposal or self._finished()):
            self._propose()
            if not self._update():
                break
        return self.ledger.open_requests()

    def _finished(self) -> bool:
        plan = self.plan
        nothing_to_ask = len(self.ledger) == plan.budget or (
            plan.paid == AUTO and plan.planned_iterations is not None
        )
        return nothing_to_ask and len(self.metrics) >= self.expected_iterations()

    def tell(self, episode_id: str, score: Any) -> None:
        """Record one score, or one reward a step. The next `ask` or `learn` uses it."""
        self.ledger.tell(episode_id, score)

    @torch.no_grad()
    def _propose(self) -> None:
        """Roll out, choose and open requests, unless some are open or the run is over."""
        if self._loaded:
            raise UserError("a loaded run can predict and evaluate, but cannot train further")
        plan, iteration, started = self.plan, len(self.metrics) + 1, time.perf_counter()
        allowed = allowance(plan, len(self.metrics), len(self.ledger))
        if self._proposal or not (allowed.most or self.estimator.paces_itself):
            return
        # With letters, since a spreadsheet would read 1-2-3 as a date.
        ids = [f"s{plan.seed}-i{iteration}-e{index}" for index in range(plan.episodes)]
        seeds = derive_seeds(plan.seed, Stream.RESETS, iteration, plan.episodes)
        act = partial(self.policy.act, rng=self._rng(Stream.ACTIONS))
        episodes, own_rewards = roll_out(self.simulator, act, ids, seeds, plan.horizon)
        if self.policy.scaler.count == 0:
            self._rescale(episodes)  # the first policy all but ignores its input
        batch = make_batch(episodes, self.policy)
        rule = self.estimator.choose(batch, allowed, self._seed(Stream.CHOICE, iteration))
        if self.folder and iteration == 1:  # only now, so that a refused run leaves nothing
            self.folder.create(self._config())
            self.folder.save_policy(self.policy.state_dict())
        self._own_rewards = dict(zip(ids, own_rewards, strict=True))
        self.ledger.request(episodes[index] for index in rule.indices.tolist())
        self._proposal = Proposal(episodes, batch, rule, time.perf_counter() - started)

    @torch.no_grad()
    def _update(self) -> bool:
        """Learn from the proposal if all its rewards are in, and say whether they were."""
        proposal, started = self._proposal, time.perf_counter()
        if proposal is None or self.ledger.open_requests():
            return False
        batch, rule = proposal.batch, proposal.rule
        ids = [proposal.episodes.ids[index] for index in rule.indices.tolist()]
        results = [self.ledger.rewards(name) for name in ids]
        if self.plan.feedback == "episode":
            results = [np.asarray(result.sum()) for result in results]
        paid = Payments(batch, rule, ids, results)
        objective, notes = self.estimator.learn(
            batch, paid, self.agent.critic, self._rng(Stream.FIT)
        )
        if notes.get("best_iteration") == len(self.metrics) + 1:
            self._best_policy.load_state_dict(self.policy.state_dict())
        progress = min(len(self.metrics) / (self.plan.planned_iterations or math.inf), 1.0)
        notes |= self.agent.update(objective, progress, self._rng(Stream.UPDATE))
        if self.metrics:
            self._rescale(proposal.episodes)
        self._proposal, self.last_episodes = None, proposal.episodes
        self._record(proposal, paid, notes, proposal.seconds + time.perf_counter() - started)
        return True

    def _record(self, proposal: Proposal, paid: Payments, notes: Metrics, seconds: float) -> None:
        earlier_steps = self.metrics[-1]["env_steps"] if self.metrics else 0
        metrics = {
            "iteration": len(self.metrics) + 1,
            "env_steps": earlier_steps + len(proposal.episodes.actions),
            "paid_episodes": len(self.ledger),
            "paid_return": float(proposal.rule.weights @ paid.totals) if paid.ids else None,
            **notes,
            "seconds": seconds,
        }
        if self.reward is None:  # for the log alone: the learner never sees it
            metrics["true_return"] = float(np.mean([r.sum() for r in self._own_rewards.values()]))
        # JSON has no NaN.
        lost = {
            k: None for k, v in metrics.items() if isinstance(v, float) and not math.isfinite(v)
        }
        self.metrics.append(metrics | lost)
        if self.folder:
            self.folder.save_policy(self.policy.state_dict())
            if self.best and self.best.iteration == len(self.metrics):
                self.folder.save_policy(self._best_policy.state_dict(), BEST_POLICY)
            self.folder.log(self.metrics[-1])

    @classmethod
    def load(
        cls,
        run_folder: str | os.PathLike[str],
        env: EnvSource | None = None,
        reward: RewardFunction | str | None = None,
        kernel: KernelFactory | None = None,
        device: str | torch.device = Plan.device,
    ) -> Self:
        """A run's last policy, to predict and evaluate with. Pass `env` if it was a function."""
        folder = RunFolder(run_folder)
        config = folder.config_of("train")
        env = env or folder.env_id()
        trainer = cls(env, reward, kernel=kernel, **{**config["settings"], "device": device})
        trainer.metrics, trainer._loaded = folder.metrics(), True
        try:
            trainer.policy.load_state_dict(folder.policy())
            if trainer.best:
                trainer._best_policy.load_state_dict(folder.policy(BEST_POLICY))
        except RuntimeError as error:
            raise UserError(f"the policy in {folder.path} does not fit: {error}") from error
        trainer.sources = {key: config.get(key) for key in trainer.sources}
        return trainer

    def _reward_function(self) -> RewardFunction:
        return self.reward if callable(self.reward) else lambda e: self._own_rewards[e.id]

    def _rescale(self, episodes: Episodes) -> None:
        for rows in flat_observations(episodes, self.policy):
            self.policy.scaler.observe(rows)

    def _config(self) -> dict[str, Any]:
        settings = asdict(self.plan) | asdict(self.learning) | asdict(self.surrogate)
        return {"command": "train", **self.sources, "env_id": self.env_id, "settings": settings}

    def _seed(self, stream: Stream, iteration: int) -> int:
        return derive_seeds(self.plan.seed, stream, iteration)[0]

    def _rng(self, stream: Stream) -> np.random.Generator:
        return np.random.default_rng(self._seed(stream, len(self.metrics) + 1))
