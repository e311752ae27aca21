"""A policy's actions, in NumPy on the CPU, wherever it is trained.

A step's batch is tiny. Torch's threads would spin on the cores that the simulator needs, and a
GPU would wait for two copies at every step.
"""

import numpy as np

from gp_rl.episodes import Observations
from gp_rl.nets.backprop import has_tanh, layer_values
from gp_rl.pg.agent.policy import Policy


class Actor:
    """`policy` as it is now. Make another when it has changed."""

    def __init__(self, policy: Policy) -> None:
        self.encoder, self.actions = policy.encoder, policy.actions
        self.scale, self.draw = policy.scaler.on_arrays(), policy.distribution.sampler()
        self.layers = [parameter.numpy(force=True) for parameter in policy.network.parameters()]
        self.tanh = has_tanh(policy.network)

    def __call__(
        self, observations: Observations, rng: np.random.Generator | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The draws and the environment's actions for a batch. Without `rng`, the likeliest."""
        states = self.scale(self.encoder(observations))
        samples = self.draw(layer_values(self.layers, self.tanh, states.T)[-1].T, rng)
        return samples, self.actions.decode(samples)
