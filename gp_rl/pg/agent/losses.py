"""The policy losses of appendix B.1 of Hayakawa and Morimura 2024."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from gp_rl.nets.backprop import ByHand
from gp_rl.nets.descent import Loss, NetworkLoss
from gp_rl.nets.layers import in_chunks
from gp_rl.pg.agent.numpy_losses import MAX_LOG_RATIO, Gain, policy_head, ppo_slope, vpg_slope
from gp_rl.pg.agent.policy import Policy
from gp_rl.pg.agent.user_network import plain_network
from gp_rl.pg.config import Learning


@dataclass(frozen=True, eq=False)
class Objective:
    """What an estimator asks of one update: S steps, each with up to two weighted terms."""

    states: Tensor  # (S, F)
    samples: Tensor  # (S, ...)
    advantages: Tensor  # (S, terms), standardised
    weights: Tensor  # (S, terms): the episode's weight times d_t. The first term has all steps
    value_inputs: Tensor  # (S, F), or with a clock (S, F + 1)
    value_targets: Tensor  # (S,)
    value_weights: Tensor  # (S,)
    entropy: float = 0.0  # a weight for the entropy bonus, on top of the settings'


def vpg_gain(log_probs: Tensor, old_log_probs: Tensor, advantages: Tensor, clip: float) -> Tensor:
    """The summand of L_vpg: Â log π."""
    return advantages * log_probs


def ppo_gain(log_probs: Tensor, old_log_probs: Tensor, advantages: Tensor, clip: float) -> Tensor:
    """The summand of L_ppo: min(q Â, clip(q) Â), with q the ratio to the old policy."""
    ratio = (log_probs - old_log_probs).clamp(max=MAX_LOG_RATIO).exp()
    return torch.minimum(ratio * advantages, ratio.clamp(1 - clip, 1 + clip) * advantages)


@dataclass(frozen=True)
class Algorithm:
    gain: Callable[[Tensor, Tensor, Tensor, float], Tensor]
    slope: Gain  # the same in NumPy, with its derivative
    minibatches: bool  # VPG's gradient holds only at the policy that acted, so it takes it whole


ALGORITHMS = {
    "ppo": Algorithm(ppo_gain, ppo_slope, True),
    "vpg": Algorithm(vpg_gain, vpg_slope, False),
}


def policy_loss(
    policy: Policy, objective: Objective, algorithm: Algorithm, config: Learning
) -> Loss:
    """The loss on some of the objective's rows, with the present policy as the old one.

    One term gives (v1) and (p1), two give (v2) and (p2). PPO clips each term by itself.
    """
    distribution = policy.distribution
    states, samples, advantages = objective.states, objective.samples, objective.advantages.float()
    weights = (objective.weights / objective.weights[:, 0].mean()).float()
    with torch.no_grad():
        old_log_probs = distribution.log_prob(in_chunks(policy.network, states), samples)[:, None]

    def loss(rows: Tensor) -> Tensor:
        state, sample, old, advantage, weight = (
            tensor.index_select(0, rows)
            for tensor in (states, samples, old_log_probs, advantages, weights)
        )
        outputs = policy.network(state)
        log_probs = distribution.log_prob(outputs, sample)[:, None]
        total = (weight * algorithm.gain(log_probs, old, advantage, config.clip)).sum()
        if config.entropy:
            total = total + config.entropy * weight[:, 0] @ distribution.entropy(outputs)
        return -total / len(rows)

    if not (plain := plain_network(policy.network)):
        return loss

    def by_hand() -> ByHand:
        tensors = samples, old_log_probs, advantages, weights
        head = policy_head(distribution, algorithm.slope, config.clip, config.entropy, *tensors)
        return ByHand(plain, states, head)

    return NetworkLoss(loss, by_hand)
