"""The returns of a policy on fresh episodes."""

from collections.abc import Callable
from functools import partial

import numpy as np

from gp_rl.envs.rollout import roll_out
from gp_rl.envs.simulators import Simulator
from gp_rl.episodes import Episode
from gp_rl.errors import UserError, whole_number
from gp_rl.rewards.calling import RewardFunction, call_reward
from gp_rl.rewards.combining import Combiner
from gp_rl.rewards.results import checked_result
from gp_rl.seeds import Stream, derive_seeds


def evaluate(
    simulator: Simulator,
    act: Callable[..., tuple[np.ndarray, np.ndarray]],
    episodes: int,
    reward: RewardFunction | None,
    deterministic: bool,
    seed: int,
    horizon: int | None,
    combiner: Combiner | None = None,
) -> np.ndarray:
    """`act(observations, rng)` gives draws and actions, without noise if `rng` is None."""
    count, seed = whole_number("episodes", episodes), whole_number("seed", seed, minimum=0)
    noise_seed, *seeds = derive_seeds(seed, Stream.EVALUATE, count=count + 1)
    rng = None if deterministic else np.random.default_rng(noise_seed)
    ids = [f"eval-{seed}-{i}" for i in range(count)]
    rolled, rewards = roll_out(simulator, partial(act, rng=rng), ids, seeds, horizon)
    if reward is not None:
        rewards = [_paid(reward, rolled[index], combiner or Combiner()) for index in range(count)]
    return np.array([steps.sum() for steps in rewards])


def _paid(reward: RewardFunction, episode: Episode, combiner: Combiner) -> np.ndarray:
    result = checked_result(episode.id, len(episode), call_reward(reward, episode))
    if isinstance(result, dict):
        result = combiner.in_full(episode.id, result)
    if missing := combiner.missing(result):
        raise UserError(f"episode {episode.id} lacks {missing[0]!r}, so it has no return")
    return combiner(result, len(episode))
