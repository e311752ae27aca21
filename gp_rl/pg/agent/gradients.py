"""The policy's scores ∇ log π as step weights, so that a GP's error is that of the gradient."""

from collections.abc import Callable
from copy import deepcopy

import numpy as np
import torch
from torch import Tensor, nn

from gp_rl.nets.layers import Tanh, in_chunks
from gp_rl.nets.plain import Plain
from gp_rl.pg.agent.batch import Batch
from gp_rl.pg.agent.policy import Policy, masked
from gp_rl.pg.agent.user_network import plain_network

CHUNK = 4096  # steps whose layers stay in the cache
NUDGE = 1e-4  # of each parameter: small beside a weight, and large beside float32's rounding

Signs = Callable[..., Tensor]  # draws ±1: so many rows, and by default the sketch's columns


@torch.no_grad()
def sketched_scores(policy: Policy, batch: Batch, size: int, seed: int) -> Tensor:
    """(S, size), whose rows have on average the inner products of the steps' ∇ log π."""
    rng = np.random.default_rng(seed)

    def signs(rows: int, columns: int = size) -> Tensor:
        return batch.states.new_tensor(rng.integers(2, size=(rows, columns)) * 2 - 1)

    if plain := plain_network(policy.network):
        return _layer_by_layer(policy, plain, batch, signs) / size**0.5
    return _by_differences(policy, batch, signs) / size**0.5


def _layer_by_layer(policy: Policy, plain: Plain, batch: Batch, signs: Signs) -> Tensor:
    """A layer's gradient is the outer product of its output's gradient and its input. Each factor
    is projected on random signs by itself, so steps × parameters is never built."""
    weights, biases = plain.parameters[::2], plain.parameters[1::2]
    projections = [(signs(len(weight)), signs(weight.shape[1]), signs(1)) for weight in weights]
    spread_signs, activation = signs(policy.actions.size), Tanh() if plain.tanh else nn.ReLU()

    def sketch(rows: slice) -> Tensor:
        states, samples = batch.states[rows], batch.samples[rows]
        masks = None if batch.masks is None else batch.masks[rows]
        inputs: list[Tensor] = []
        outputs: list[Tensor] = []
        with torch.enable_grad():
            for weight, bias in zip(weights, biases, strict=True):
                inputs.append(activation(outputs[-1]) if outputs else states)
                outputs.append(nn.functional.linear(inputs[-1], weight, bias))
            total = policy.distribution.log_prob(masked(outputs[-1], masks), samples).sum()
        slopes = torch.autograd.grad(total, outputs)
        result = policy.distribution.spread_scores(outputs[-1], samples) @ spread_signs
        for slope, entering, (left, right, shift) in zip(slopes, inputs, projections, strict=True):
            result.addcmul_(slope @ left, torch.addmm(shift, entering, right))
        return result

    return torch.cat([sketch(slice(at, at + CHUNK)) for at in range(0, len(batch.states), CHUNK)])


def _by_differences(policy: Policy, batch: Batch, signs: Signs) -> Tensor:
    """One forward pass for each random direction. Forward-mode autograd would be exact, but
    many of torch's layers lack it."""
    outputs = in_chunks(policy.network, batch.states).requires_grad_()
    with torch.enable_grad():
        total = policy.distribution.log_prob(masked(outputs, batch.masks), batch.samples).sum()
    (slopes,) = torch.autograd.grad(total, outputs)
    result = policy.distribution.spread_scores(outputs, batch.samples) @ signs(policy.actions.size)
    nudged = deepcopy(policy.network)
    for column in result.mT:
        for moved, start in zip(nudged.parameters(), policy.network.parameters(), strict=True):
            if start.requires_grad:
                moved.copy_(start + NUDGE * signs(start.numel(), 1).view(start.shape))
        column += (slopes * (in_chunks(nudged, batch.states) - outputs)).sum(1) / NUDGE
    return result
