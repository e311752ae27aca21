"""Episodes that could be paid for: the policy's under other noise, and replays of edited ones."""

from typing import Any, NamedTuple

import numpy as np

from gp_rl.envs.masks import permitted
from gp_rl.envs.rollout import TimedAct
from gp_rl.envs.spaces import ContinuousActions
from gp_rl.episodes import Episodes
from gp_rl.pg.agent.acting import Actor
from gp_rl.pg.methods.edits import plan_of, smooth_noise
from gp_rl.pg.methods.sandbox import Sandbox
from gp_rl.reward_model.entries import identity
from gp_rl.reward_model.model import RewardModel

NOISES, TEMPERATURES = (0.3, 1.6), (0.6, 2.0)  # as multiples of the policy's


def noise_sizes(actor: Actor, count: int, rng: np.random.Generator) -> np.ndarray:
    continuous = isinstance(actor.actions, ContinuousActions)
    low, high = np.log(NOISES if continuous else TEMPERATURES)
    return np.exp(rng.uniform(low, high, count))


def with_noise(
    actor: Actor, sizes: np.ndarray, rng: np.random.Generator, noises: np.ndarray | None = None
) -> TimedAct:
    """Each episode has its `sizes` times the policy's noise, or its own `noises` (T, A)."""

    def act(observations: Any, rows: np.ndarray, time: int, masks: Any) -> Any:
        outputs = actor.outputs(observations, masks)
        if not isinstance(actor.actions, ContinuousActions):
            samples = actor.draw(outputs / np.maximum(sizes[rows, None], 1e-9), rng)
        elif noises is None:
            calm = actor.draw(outputs, None)
            samples = calm + sizes[rows, None] * (actor.draw(outputs, rng) - calm)
        else:
            samples = actor.draw(outputs, None) + noises[rows, time % noises.shape[1]]
        return samples, actor.actions.decode(samples)

    return act


class Candidate(NamedTuple):
    group: Episodes
    row: int
    start: int  # the seed of its reset
    plan: np.ndarray


class Candidates:
    """None is the same as another, or as one of those `known`."""

    def __init__(
        self, model: RewardModel, actor: Actor, sandbox: Sandbox, known: set[bytes]
    ) -> None:
        self._model, self._actor, self._sandbox, self._known = model, actor, sandbox, set(known)
        self.all: list[Candidate] = []
        self.means, self.draws = np.zeros(0), np.zeros((0, 1))  # (n,) and (n, k), of their scores

    def explore(self, count: int, noise: float, steps: int, rng: np.random.Generator) -> None:
        """The first has no noise. That of the others is correlated over about `steps`."""
        actor, kind = self._actor, self._actor.actions
        sizes = noise_sizes(actor, count, rng)
        sizes[0], noises = 0, None
        if isinstance(kind, ContinuousActions):
            noises = np.array([noise * s * smooth_noise(steps, kind.size, rng) for s in sizes])
        act = with_noise(actor, sizes, rng, noises)
        starts = rng.integers(2**31, size=count).tolist()
        self.add(self._sandbox.roll_out(act, starts), starts)

    def replay(self, plans: list[np.ndarray], starts: list[int]) -> Episodes:
        return self._sandbox.roll_out(self._following(plans), starts)

    def _following(self, plans: list[np.ndarray]) -> TimedAct:
        """Where an episode outlasts its plan, or a mask forbids it, the policy takes over."""
        kind = self._actor.actions
        lengths = np.array(list(map(len, plans)))
        table = np.zeros((len(plans), lengths.max() + 1, plans[0].shape[1]), plans[0].dtype)
        for row, plan in zip(table, plans, strict=True):
            row[: len(plan)] = plan

        def act(observations: Any, rows: np.ndarray, time: int, masks: Any) -> Any:
            samples, lost = table[rows, min(time, table.shape[1] - 1)], lengths[rows, None] <= time
            if masks is not None and not isinstance(kind, ContinuousActions):
                lost = lost | ~permitted(samples, masks, kind)
            if lost.any():
                samples = np.where(lost, self._actor(observations, None, masks)[0], samples)
            return samples, kind.decode(samples)

        return act

    def add(self, group: Episodes, starts: list[int]) -> None:
        plans = np.split(plan_of(group.actions, self._actor.actions), group.lengths.cumsum()[:-1])
        new = []
        for row, steps in enumerate(self._model.recipe.all_steps(group)):
            if (key := identity(steps)) not in self._known:
                self._known.add(key)
                self.all.append(Candidate(group, row, starts[row], plans[row]))
                new.append(steps)
        if new and self._model.taken:
            forecast = self._model.outlook(self._model.chain.forecast(new))
            draws = forecast.draws.numpy(force=True)
            self.means = np.concatenate([self.means, forecast.mean.numpy(force=True)])
            self.draws = np.concatenate([self.draws.reshape(-1, draws.shape[1]), draws])
