"""What a run offers once it has a policy: actions and evaluations, by the last or the best."""

from copy import deepcopy

import numpy as np

from gp_rl.envs.simulators import Simulator
from gp_rl.envs.slot import EnvSlot
from gp_rl.episodes import Episodes, Observations
from gp_rl.errors import UserError
from gp_rl.pg.agent.acting import Actor
from gp_rl.pg.agent.policy import Policy
from gp_rl.pg.config import Plan
from gp_rl.rewards.calling import RewardFunction
from gp_rl.rewards.combining import Combiner
from gp_rl.rewards.evaluation import ENVIRONMENT, fresh_episodes, paid_returns
from gp_rl.runs.export import export_policy
from gp_rl.runs.folder import Metrics, PathLike
from gp_rl.seeds import Stream, derive_seeds
from gp_rl.settings import function_of


class Controller:
    has_scorer: bool  # false where the environment's own reward plays the costly one

    def __init__(self, slot: EnvSlot[Simulator], policy: Policy, plan: Plan) -> None:
        self._slot, self.policy, self.plan = slot, policy, plan
        self.metrics: list[Metrics] = []
        self._best_policy = deepcopy(policy)
        self._predict_rng = np.random.default_rng(derive_seeds(plan.seed, Stream.PREDICT)[0])

    @property
    def simulator(self) -> Simulator:
        return self._slot.env

    @property
    def _best_iteration(self) -> int | None:
        return self.metrics[-1].get("best_iteration") if self.metrics else None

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
        reward: RewardFunction | str | None = None,
        deterministic: bool = True,
        seed: int = 0,
        best: bool = False,
    ) -> np.ndarray:
        """The returns of fresh episodes: on a run with a scorer, as its model **predicts** them.

        Only a `reward` passed here is called, once an episode and outside the budget.
        `reward="environment"` takes the environment's own, as a run without a scorer does.
        """
        act, horizon = Actor(self._acting(best)), self.plan.horizon
        own = reward == ENVIRONMENT or (reward is None and not self.has_scorer)
        if own:
            self._slot.check(own_reward=True)
        elif reward is not None:
            reward = function_of("reward", reward)
        rolled, returns = fresh_episodes(
            self.simulator, act, episodes, deterministic, seed, horizon
        )
        if own:
            return returns
        if reward is None:
            return self._predicted_returns(rolled)
        return paid_returns(reward, rolled, self.combiner)

    def _predicted_returns(self, episodes: Episodes) -> np.ndarray:
        raise NotImplementedError

    @property
    def combiner(self) -> Combiner:
        raise NotImplementedError

    def export(self, path: PathLike, best: bool = False) -> None:
        """Write `predict` as a .pt2 file, which plain PyTorch runs on a batch of observations."""
        policy = deepcopy(self._acting(best))
        export_policy(path, policy.encoder.space, policy, policy.actions)

    def close(self) -> None:
        """Close the environments."""
        self._slot.close()

    def _acting(self, best: bool) -> Policy:
        if best and not self._best_iteration:
            raise UserError("only a `posterior` run with a finished iteration has a best policy")
        return self._best_policy if best else self.policy
