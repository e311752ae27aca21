"""Random walks in the plane, as the episode GP takes them."""

import numpy as np
import torch

from gp_rl import Columns, EpisodeGP
from gp_rl.reward_model.chain import Chain
from gp_rl.reward_model.component import Component
from gp_rl.rewards.combining import Combiner

COLUMNS = Columns(range(2), range(2, 3), range(3, 5))


def walks(count, seed=0, shortest=6, longest=20, device="cpu"):
    rng, episodes = np.random.default_rng(seed), []
    for length in rng.integers(shortest, longest + 1, count):
        actions = rng.uniform(-1, 1, (length, 1))
        moves = 0.4 * np.hstack([actions, rng.standard_normal((length, 1))])
        states = np.vstack([0.5 * rng.standard_normal((1, 2)), moves]).cumsum(0)
        steps = np.hstack([states[:-1], actions, states[1:]])
        episodes.append(torch.tensor(steps, dtype=torch.float32, device=device))
    return episodes


def after(episode):
    return episode[:, 3:].double()


def chain_of(episodes, combine=None, columns=COLUMNS, rank=32, **options):
    """With nothing learnt yet."""

    def make(name, batch, seed):
        gp = EpisodeGP(batch, columns, rank=rank, seed=seed, **options)
        return Component(gp, batch, 1e-3, seed)

    return Chain(make, Combiner(combine), episodes, 0)
