"""An episode as the reward model takes it."""

import numpy as np
import torch
from torch import Tensor

from gp_rl.envs.spaces import Actions, ObservationEncoder
from gp_rl.episodes import Episode
from gp_rl.kernels import Columns


def columns_for(encoder: ObservationEncoder, actions: Actions) -> Columns:
    """Those of z = (s, a)."""
    states, shape = encoder.size, encoder.space.shape
    return Columns(range(states), range(states, states + actions.size), state_shape=shape)


def transitions(
    episode: Episode, encoder: ObservationEncoder, actions: Actions, origin: Tensor
) -> Tensor:
    """The steps (s, a, s′), (T, D), free of a policy's scaling, which keeps changing.

    States are measured from `origin`, so that an offset costs float32 no digits.
    """
    states = encoder(episode.observations) - origin.numpy(force=True)
    parts = states[:-1], actions.features(episode.actions), states[1:]
    return torch.from_numpy(np.hstack(parts, dtype=np.float32)).to(origin.device)
