"""Rewards that can be paid as the steps come, and the environment that pays them."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import gymnasium as gym
import numpy as np
import torch

from gp_rl.errors import UserError
from gp_rl.gp.episode.terms.base import Online
from gp_rl.reward_model.chain import Chain
from gp_rl.reward_model.combined import CombinedForecast

EPISODES = 64  # the latest paid ones set the slopes and the level


class OnlineRewards:
    """Each component's terms at one step, mixed as in the chain, and combined.

    The constant in a score is spread over the steps if all episodes have one length. Otherwise
    that would reward length itself, so the first step gets it, which no action can change.
    """

    def __init__(self, chain: Chain) -> None:
        self._chain, components = chain, list(chain.components.values())
        self._terms = [
            c.gp.design.online(c.gp.features, c.belief.mean, chain.usual_length) for c in components
        ]
        links = np.eye(len(components))
        for place, component in enumerate(components[1:], 1):
            links[place, :place] = -component.belief.mean[-place:].numpy(force=True)
        scales = np.array([component.gp.likelihood.unit.scale for component in components])
        self._mixing = scales[:, None] * np.linalg.inv(links)
        self._offsets, self._level = np.zeros((len(components), 1)), 0.0

        forecast: Any = chain.forecast(chain.episodes[-EPISODES:])
        paid = [(e.numpy(force=True), np.arange(len(e))) for e in forecast.episodes]
        lengths = [len(times) for _, times in paid]
        if isinstance(forecast, CombinedForecast):
            slopes = forecast.slopes.mean(0).numpy(force=True)
            totals = np.mean([self._components(*steps).sum(1) for steps in paid], 0)
            means = [one.in_user_unit(one.mean.mean()[None]) for one in forecast.chain.values()]
            self._offsets = (means - totals[:, None]) / np.mean(lengths)
        else:
            above, below = (forecast.expect(forecast.draws + h) for h in (0.5, -0.5))
            slopes = (above - below).mean().numpy(force=True)
        self._slopes = chain.unit.scale * slopes / scales
        self._by_function = not chain.combiner.linear and self._is_stepwise(*paid[0])
        self._usual_length = lengths[0] if len(set(lengths)) == 1 else None
        total = np.mean([self(*steps).sum() for steps in paid])
        self._level = np.mean(forecast.in_user_unit(forecast.expected)) - total

    def _components(self, steps: np.ndarray, times: np.ndarray) -> np.ndarray:
        """(P, n), in the user's units."""
        return self._mixing @ [term(steps, times) for term in self._terms] + self._offsets

    def _through_function(self, values: np.ndarray) -> np.ndarray:
        named = dict(zip(self._chain.components, values, strict=True))
        return self._chain.combiner(named, values.shape[1])

    def _is_stepwise(self, steps: np.ndarray, times: np.ndarray) -> bool:
        """Whether the `combine` function makes each step's reward from that step alone."""
        values, chain = self._components(steps, times), self._chain
        with suppress(UserError):
            if all(chain.by_step.values()) and not chain.gives_scores:
                singly = [self._through_function(step[:, None])[0] for step in values.T]
                return np.allclose(singly, self._through_function(values), atol=0)
        return False

    def __call__(self, steps: np.ndarray, times: np.ndarray) -> np.ndarray:
        values = self._components(steps, times)
        rewards = self._through_function(values) if self._by_function else self._slopes @ values
        return rewards + self._level * (
            1 / self._usual_length if self._usual_length else times == 0
        )


class LearntReward(gym.Wrapper):
    """The last step also earns what is left of `score(steps)`. `info["env_reward"]` has the
    environment's own."""

    def __init__(
        self,
        env: gym.Env,
        state_of: Callable[[Any], np.ndarray],
        action_features: Callable[[np.ndarray], np.ndarray],
        rewards: Online,
        score: Callable[[torch.Tensor], float],
        horizon: int | None,
    ) -> None:
        super().__init__(env)
        self._state_of, self._action_features = state_of, action_features
        self._rewards, self._score, self._horizon = rewards, score, horizon
        self._state: np.ndarray | None = None

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        self._state, self._steps, self._paid = self._state_of(observation), list[Any](), 0.0
        return observation, info

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        if self._state is None:
            raise UserError("the episode has ended, or has not begun; call reset")
        features = self._action_features(np.asarray(action)[None])[0]  # the env may change it
        observation, own, terminated, truncated, info = self.env.step(action)
        state, time = self._state_of(observation), len(self._steps)
        self._steps.append(np.concatenate([self._state, features, state], dtype=np.float32))
        truncated = truncated or (time + 1 == self._horizon and not terminated)
        if terminated or truncated:
            reward = self._score(torch.from_numpy(np.stack(self._steps))) - self._paid
        else:
            reward = float(self._rewards(self._steps[-1][None], np.array([time]))[0])
        self._state, self._paid = None if terminated or truncated else state, self._paid + reward
        return observation, reward, terminated, truncated, info | {"env_reward": own}
