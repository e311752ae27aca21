"""A policy's actions. A plain network acts in NumPy on the CPU, wherever it is trained.

A step's batch is tiny. Torch's threads would spin on the cores that the simulator needs, and a
GPU would wait for two copies at every step.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from gp_rl.compute.waiting import as_arrays
from gp_rl.envs.masks import checked_masks
from gp_rl.envs.spaces import ContinuousActions
from gp_rl.episodes import Observations
from gp_rl.errors import UserError, blame
from gp_rl.nets.backprop import layer_values
from gp_rl.nets.layers import in_chunks
from gp_rl.pg.agent.policy import FORBIDDEN, Policy
from gp_rl.pg.agent.user_network import plain_network


class Actor:
    """`policy` as it is now. Make another when it has changed."""

    def __init__(self, policy: Policy) -> None:
        self.encoder, self.actions = policy.encoder, policy.actions
        self.scale, self.draw = policy.scaler.on_arrays(), policy.distribution.sampler()
        self.network = _on_arrays(policy)

    def __call__(
        self,
        observations: Observations,
        rng: np.random.Generator | None,
        masks: np.ndarray | None = None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """The draws and the environment's actions for a batch. Without `rng`, the likeliest."""
        samples = self.draw(self.outputs(observations, masks), rng)
        return samples, self.actions.decode(samples)

    def outputs(self, observations: Observations, masks: np.ndarray | None) -> np.ndarray:
        outputs = self.network(self.scale(self.encoder(observations)))
        return outputs if masks is None else np.where(masks, outputs, FORBIDDEN)

    def masks_for(self, given: Any, count: int, is_batch: bool) -> np.ndarray:
        """Those that a user passes with `count` observations, checked."""
        if isinstance(self.actions, ContinuousActions):
            raise UserError("action_masks are for discrete actions, not for a Box")
        masks = list(given) if is_batch and np.iterable(given) else [given]
        if len(masks) != count:
            raise UserError(f"{count} observations need {count} action masks, not {len(masks)}")
        return checked_masks(masks, self.actions, lambda row: f"of observation {row}")


def _on_arrays(policy: Policy) -> Callable[[np.ndarray], np.ndarray]:
    if plain := plain_network(policy.network):
        layers = as_arrays(plain.parameters)
        return lambda states: layer_values(layers, plain.tanh, states.T)[-1].T

    def by_torch(states: np.ndarray) -> np.ndarray:
        with torch.no_grad(), blame("the policy's network failed"):
            inputs = torch.as_tensor(states, device=policy.device)
            outputs = in_chunks(policy.network, inputs).numpy(force=True)
        if not np.isfinite(outputs).all():  # as logits, they would pass for a choice
            raise UserError("the policy's network returned NaN or infinity")
        return outputs

    return by_torch
