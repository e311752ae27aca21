"""The returns of a policy on fresh episodes."""

from collections.abc import Callable
from functools import partial

import numpy as np

from gp_rl.envs.rollout import roll_out
from gp_rl.envs.simulators import Simulator
from gp_rl.episodes import Episode, Episodes
from gp_rl.errors import UserError, whole_number
from gp_rl.rewards.calling import Answer, RewardFunction, call_reward
from gp_rl.rewards.combining import Combiner
from gp_rl.rewards.results import checked_result
from gp_rl.seeds import Stream, derive_seeds
from gp_rl.settings import function_of

ENVIRONMENT = "environment"  # as a reward: the environment's own


def fresh_episodes(
    simulator: Simulator,
    act: Callable[..., tuple[np.ndarray, np.ndarray]],
    episodes: int,
    deterministic: bool,
    seed: int,
    horizon: int | None,
) -> tuple[Episodes, np.ndarray]:
    """The episodes, and their returns by the environment's own reward.

    `act(observations, rng)` gives draws and actions, without noise if `rng` is None.
    """
    count, seed = whole_number("episodes", episodes), whole_number("seed", seed, minimum=0)
    noise_seed, *seeds = derive_seeds(seed, Stream.EVALUATE, count=count + 1)
    rng = None if deterministic else np.random.default_rng(noise_seed)
    ids = [f"eval-{seed}-{i}" for i in range(count)]
    rolled, rewards = roll_out(simulator, partial(act, rng=rng), ids, seeds, horizon)
    return rolled, np.array([steps.sum() for steps in rewards])


def paid_returns(
    reward: RewardFunction | str, episodes: Episodes, combiner: Combiner
) -> np.ndarray:
    """Score the episodes. No ledger keeps these results, so an error message quotes them."""
    function, returns = function_of("reward", reward), list[float]()
    for episode in episodes:
        answer = call_reward(function, episode)
        try:
            returns.append(_return_of(episode, answer, combiner))
        except UserError as error:
            quoted = "" if answer.text is None else f". It returned {answer.quoted}"
            earlier = f". The episodes before it had the returns {returns}" if returns else ""
            raise UserError(f"{error}{quoted}{earlier}") from error
    return np.array(returns)


def _return_of(episode: Episode, answer: Answer, combiner: Combiner) -> float:
    if problem := answer.failure or answer.mistake:
        raise UserError(problem)
    result = checked_result(episode.id, len(episode), answer.result)
    if isinstance(result, dict):
        result = combiner.in_full(episode.id, result)
    if missing := combiner.missing(result):
        raise UserError(f"episode {episode.id} lacks {missing[0]!r}, so it has no return")
    return float(combiner(result, len(episode)).sum())
