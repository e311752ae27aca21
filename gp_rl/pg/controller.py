"""What a run offers once it has a policy: actions and evaluations, by the last or the best."""

from copy import deepcopy
from typing import NamedTuple

import numpy as np

from gp_rl.envs.simulators import Simulator
from gp_rl.episodes import Observations
from gp_rl.errors import UserError
from gp_rl.pg.acting import Actor
from gp_rl.pg.config import Plan
from gp_rl.pg.policy import Policy
from gp_rl.rewards.calling import RewardFunction
from gp_rl.rewards.combining import Combiner
from gp_rl.rewards.evaluation import evaluate
from gp_rl.runs.export import export_policy
from gp_rl.runs.folder import Metrics, PathLike
from gp_rl.seeds import Stream, derive_seeds


class Best(NamedTuple):
    """The iteration that the best policy acted in, and its return with a 90% interval."""

    iteration: int
    estimate: float
    low: float
    high: float


class Controller:
    def __init__(self, simulator: Simulator, policy: Policy, plan: Plan) -> None:
        self.simulator, self.policy, self.plan = simulator, policy, plan
        self.metrics: list[Metrics] = []
        self._best_policy = deepcopy(policy)
        self._predict_rng = np.random.default_rng(derive_seeds(plan.seed, Stream.PREDICT)[0])

    @property
    def best(self) -> Best | None:
        """What is known of the policy that `best=True` selects. Only `posterior` keeps one."""
        names = "best_iteration", "best_return", "best_low", "best_high"
        last = self.metrics[-1] if self.metrics else {}
        return Best(*(last[name] for name in names)) if last.keys() >= set(names) else None

    def predict(
        self,
        observation: Observations,
        deterministic: bool = True,
        *,
        best: bool = False,
        state: None = None,
        episode_start: np.ndarray | None = None,
    ) -> tuple[np.ndarray, None]:
        """The action for one observation or a batch of them, as in Stable-Baselines3."""
        rng = None if deterministic else self._predict_rng
        observations, is_batch = self.policy.encoder.as_batch(observation)
        _, actions = Actor(self._acting(best))(observations, rng)
        return actions if is_batch else actions[0], None

    def evaluate(
        self,
        episodes: int = 10,
        reward: RewardFunction | None = None,
        deterministic: bool = True,
        seed: int = 0,
        best: bool = False,
    ) -> np.ndarray:
        """The returns of fresh episodes, by the environment's own reward.

        Only a `reward` passed here is called, once an episode and outside the budget.
        """
        act, horizon = Actor(self._acting(best)), self.plan.horizon
        combiner = None if reward is None else self.combiner
        return evaluate(
            self.simulator, act, episodes, reward, deterministic, seed, horizon, combiner
        )

    @property
    def combiner(self) -> Combiner:
        raise NotImplementedError

    def export(self, path: PathLike, best: bool = False) -> None:
        """Write `predict` as a .pt2 file, which plain PyTorch runs on a batch of observations."""
        policy = deepcopy(self._acting(best))
        export_policy(path, policy.encoder.space, policy, policy.actions)

    def close(self) -> None:
        """Close the environments."""
        self.simulator.close()

    def _acting(self, best: bool) -> Policy:
        if best and not self.best:
            raise UserError("only a `posterior` run with a finished iteration has a best policy")
        return self._best_policy if best else self.policy
