"""Roll-outs beside an iteration's batch, for a method that tries episodes out."""

from collections.abc import Callable, Sequence

import numpy as np

from gp_rl.envs.rollout import TimedAct, most_steps, roll_out_timed
from gp_rl.envs.simulators import Simulator
from gp_rl.episodes import Episodes, episode_id
from gp_rl.pg.config import Plan


class Sandbox:
    """Episodes are numbered on from the batch's. `own_rewards` are for the loop, which pays."""

    def __init__(self, simulator: Callable[[], Simulator], plan: Plan) -> None:
        self._simulator, self._plan = simulator, plan
        self.begin(0, None, 0)

    def begin(self, iteration: int, time_limit: int | None, batch_size: int) -> None:
        """`time_limit` is the environment's own."""
        self.time_limit = most_steps(self._plan.horizon, time_limit)
        self.iteration, self.steps, self._batch_size = iteration, 0, batch_size
        self.own_rewards: dict[str, np.ndarray] = {}

    def roll_out(self, act: TimedAct, starts: Sequence[int]) -> Episodes:
        """One episode for each seed of the environment's reset."""
        plan, first = self._plan, self._batch_size + len(self.own_rewards)
        ids = [episode_id(plan.seed, self.iteration, first + k) for k in range(len(starts))]
        episodes, rewards = roll_out_timed(self._simulator(), act, ids, starts, plan.horizon)
        self.own_rewards |= zip(ids, rewards, strict=True)
        self.steps += len(episodes.actions)
        return episodes
