"""Returns, advantages and step weights on packed episodes, in float64."""

from collections.abc import Callable

import torch
from torch import Tensor

from gp_rl.pg.agent.batch import Batch
from gp_rl.pg.config import Learning

Critic = Callable[[Tensor], Tensor]
CLOCK_RANGE = 2.0


def discounted_sums(values: Tensor, lengths: Tensor, discount: float) -> Tensor:
    """Σ_{u ≥ t} discount^(u − t) values[u] inside each episode, for `values` (S,) or (S, J)."""
    sums = values.to(torch.float64, copy=True)
    factors = sums.new_full((len(sums), *[1] * (sums.dim() - 1)), discount)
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
    return estimate_advantages(
        batch, rewards, values, critic(batch.final_states) * ~batch.terminated, config
    )


def estimate_advantages(
    batch: Batch, rewards: Tensor, values: Tensor, final_values: Tensor | float, config: Learning
) -> tuple[Tensor, Tensor]:
    """The same, from the values of the steps' states (S,) and of the last states (N,)."""
    next_values = values.roll(-1)
    next_values[batch.last_steps] = final_values
    errors = rewards + config.gamma * next_values - values
    advantages = discounted_sums(errors, batch.lengths, config.gamma * config.gae_lambda)
    return advantages, advantages + values


def clock(batch: Batch, horizon: int, gamma: float) -> Tensor:
    """(S, 1): an input that rises from 0 as `horizon` nears, and stays 0 if that is 0.

    The value of a steady reward is linear in it (time-aware critics: Pardo and others 2018).
    """
    if not horizon:
        return batch.states.new_zeros(len(batch.states), 1)
    worth = (gamma ** torch.arange(horizon, device=batch.times.device).double()).cumsum(0)
    left = (horizon - 1 - batch.times).clamp(min=0)
    return (CLOCK_RANGE * (1 - worth[left] / worth[-1])).float()[:, None]


def loss_weights(batch: Batch, config: Learning) -> Tensor:
    """d_t (S,), the weight of step t's loss: γᵗ in Eq. 7 of Hayakawa and Morimura 2024, or 1."""
    return (config.gamma if config.discount_loss else 1.0) ** batch.times.double()


def reward_weights(batch: Batch, config: Learning, weights: Tensor | None = None) -> Tensor:
    """c_t = Σ_{u ≤ t} d_u (γλ)^(t − u), the weight of reward t in Σ_u d_u Â_u.

    With d_t = γᵗ and λ = 1 it is the (1 + t) γᵗ of Eq. 11 of Hayakawa and Morimura 2024.
    `weights`, (S,) or (S, J), take the place of d.
    """
    backwards = (loss_weights(batch, config) if weights is None else weights).flip(0)
    decay = config.gamma * config.gae_lambda
    return discounted_sums(backwards, batch.lengths.flip(0), decay).flip(0)
