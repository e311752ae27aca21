"""Stable-Baselines3's SAC on the REPS tasks. It needs the `bench` extra."""

from collections.abc import Callable
from typing import Any

import gymnasium as gym
from stable_baselines3 import SAC
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from gp_rl.envs import TASK_IDS

# The best mean score over the whole run among 17 settings, on all four tasks and two seeds.
TUNED: dict[str, Any] = {
    "gamma": 0.95,
    "learning_rate": 1e-2,
    "tau": 0.1,
    "ent_coef": "auto_0.1",
    "width": 64,
    "normalise": True,
}


def make_sac(
    task: str, seed: int, wrap: Callable[[gym.Env], gym.Env] | None = None, **changes: Any
) -> SAC:
    """It starts to learn after as many random roll-outs as REPS does. `wrap` may change the reward
    that it learns from, but not the one that is recorded."""
    env = Monitor(gym.make(TASK_IDS.get(task, task)))
    random_steps = env.spec.max_episode_steps * env.metadata.get("random_rollouts", 9)
    env = wrap(env) if wrap else env
    settings, envs = TUNED | {"learning_starts": random_steps} | changes, DummyVecEnv([lambda: env])
    if settings.pop("normalise"):
        images = env.metadata.get("images", False)
        envs = VecNormalize(envs, norm_obs=not images, gamma=settings["gamma"])
    widths = [settings.pop("width")] * 2
    return SAC(
        "MlpPolicy", envs, policy_kwargs={"net_arch": widths}, seed=seed, device="cpu", **settings
    )


def sac_rewards(task: str, seed: int, rollouts: int, **changes: Any) -> list[float]:
    """Each roll-out's mean reward."""
    sac = make_sac(task, seed, **changes)
    (env,) = sac.env.unwrapped.envs
    steps = env.spec.max_episode_steps
    sac.learn(steps * rollouts)
    return [total / steps for total in env.get_wrapper_attr("episode_returns")]
