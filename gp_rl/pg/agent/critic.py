"""A critic with the same kind of network as its policy."""

import numpy as np
import torch
from torch import Tensor, nn

from gp_rl.nets.backprop import Array, ByHand, Head
from gp_rl.nets.layers import ACTIVATIONS
from gp_rl.nets.regressor import Regressor
from gp_rl.pg.agent.images import Convolutions
from gp_rl.pg.agent.policy import Policy
from gp_rl.pg.agent.user_network import UserNetwork, plain_network
from gp_rl.pg.config import Learning


def critic_for(policy: Policy, config: Learning, clocks: int) -> Regressor:
    """Its inputs are the flat state, and then `clocks` more columns."""
    if policy.make_network:
        return UserCritic(policy.make_network(1), clocks, config.scale_targets)
    inputs, activation = policy.encoder.size + clocks, ACTIVATIONS[config.activation]
    if not policy.images:
        return Regressor(inputs, config.hidden, activation, config.scale_targets)
    front = Convolutions(inputs, policy.images, activation, config.scale_observations)
    critic = Regressor(front.size, config.hidden, activation, config.scale_targets)
    critic.network.insert(0, front)
    return critic


class _WithClocks(nn.Module):
    """From a state s and clocks c to (y, y c, c), where y = network(s)."""

    def __init__(self, network: UserNetwork) -> None:
        super().__init__()
        self.network = network

    def forward(self, points: Tensor) -> Tensor:
        size = self.network.encoder.size
        outputs, clocks = self.network(points[:, :size]), points[:, size:]
        return torch.cat([outputs, outputs * clocks, clocks], 1)


class UserCritic(Regressor):
    """(a + b c) network(s) + d c + e: the module sees no clock c, so c sets a factor and an offset.

    That last layer is also where the targets' unit can change, whatever the module ends in.
    """

    def __init__(self, network: UserNetwork, clocks: int, rescale: bool) -> None:
        super().__init__(1 + 2 * clocks, (), nn.Identity, rescale)
        self.network[0].get_parameter("weight").detach()[0, 0] = 1
        self.network.insert(0, _WithClocks(network))
        if rescale:  # the module's first outputs could drown rewards in a small unit
            self.scale.zero_()

    def _by_hand(self, points: Tensor, head: Head) -> ByHand | None:
        network = self.network.get_submodule("0.network")
        if not (plain := plain_network(network)):
            return None
        size = plain.parameters[0].shape[1]

        def whole(
            outputs: Array, rows: Array, own: list[Array]
        ) -> tuple[float, Array, list[Array]]:
            (weight, bias), clocks = own, points.numpy()[rows, size:].T
            terms = np.vstack([outputs, outputs * clocks, clocks])
            loss, slopes, _ = head(weight @ terms + bias, rows, [])
            factor = weight[0, 0] + weight[:, 1 : 1 + len(clocks)] @ clocks
            return loss, slopes * factor, [slopes @ terms.T, slopes.sum(1)]

        return ByHand(plain, points[:, :size].contiguous(), whole)
