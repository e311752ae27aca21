"""Returns, advantages and step weights on packed episodes, in float64."""

from collections.abc import Callable

import torch
from torch import Tensor

from gp_rl.pg.batch import Batch
from gp_rl.pg.config import Learning

Critic = Callable[[Tensor], Tensor]


def discounted_sums(values: Tensor, lengths: Tensor, discount: float) -> Tensor:
    """Σ_{u ≥ t} discount^(u − t) values[u] inside each episode, in log₂ T vector steps."""
    sums = values.to(torch.float64, copy=True)
    factors = torch.full_like(sums, discount)
    factors[lengths.cumsum(0) - 1] = 0
    for power in range((int(lengths.max()) - 1).bit_length()):
        shift = 2**power
        sums[:-shift] += factors[:-shift] * sums[shift:]
        factors[:-shift] = factors[:-shift] * factors[shift:]
    return sums


def advantages_and_targets(
    batch: Batch, rewards: Tensor, critic: Critic, config: Learning
) -> tuple[Tensor, Tensor]:
    """The generalised advantage estimate (S,) and the critic's targets (S,).

    An episode that was cut short goes on in the critic's value; one that terminated does not.
    """
    values = critic(batch.states)
    next_values = values.roll(-1)
    next_values[batch.last_steps] = critic(batch.final_states) * ~batch.terminated
    errors = rewards + config.gamma * next_values - values
    advantages = discounted_sums(errors, batch.lengths, config.gamma * config.gae_lambda)
    return advantages, advantages + values


def loss_weights(batch: Batch, config: Learning) -> Tensor:
    """d_t (S,), the weight of step t's loss: γᵗ in Eq. 7 of Hayakawa and Morimura 2024, or 1."""
    return (config.gamma if config.discount_loss else 1.0) ** batch.times.double()


def reward_weights(batch: Batch, config: Learning) -> Tensor:
    """c_t = Σ_{u ≤ t} d_u (γλ)^(t − u) (S,), the weight of reward t in Σ_u d_u Â_u.

    With d_t = γᵗ and λ = 1 it is the (1 + t) γᵗ of Eq. 11 of Hayakawa and Morimura 2024.
    """
    backwards = loss_weights(batch, config).flip(0)
    decay = config.gamma * config.gae_lambda
    return discounted_sums(backwards, batch.lengths.flip(0), decay).flip(0)
