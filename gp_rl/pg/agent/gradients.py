"""The policy's scores ∇ log π as step weights, so that a GP's error is that of the gradient."""

import numpy as np
import torch
from torch import Tensor, nn

from gp_rl.pg.agent.batch import Batch
from gp_rl.pg.agent.policy import Policy

CHUNK = 4096  # steps whose layers stay in the cache


def sketched_scores(policy: Policy, batch: Batch, size: int, seed: int) -> Tensor:
    """(S, size), whose rows have on average the inner products of the steps' ∇ log π.

    A layer's gradient is the outer product of its output's gradient and its input. Each factor
    is projected on random signs by itself, so steps × parameters is never built.
    """
    rng = np.random.default_rng(seed)

    def signs(rows: int) -> Tensor:
        return batch.states.new_tensor(rng.integers(2, size=(rows, size)) * 2 - 1)

    layers = [layer for layer in policy.network if isinstance(layer, nn.Linear)]
    projections = [(signs(x.out_features), signs(x.in_features), signs(1)) for x in layers]
    spread_signs = signs(policy.actions.size)

    def sketch(states: Tensor, samples: Tensor) -> Tensor:
        inputs, outputs, values = [], [], states.detach().requires_grad_()
        with torch.enable_grad():
            for module in policy.network:
                before, values = values, module(values)
                if isinstance(module, nn.Linear):
                    inputs.append(before.detach())
                    outputs.append(values)
            total = policy.distribution.log_prob(values, samples).sum()
        slopes = torch.autograd.grad(total, outputs)
        with torch.no_grad():
            result = policy.distribution.spread_scores(values, samples) @ spread_signs
        for slope, entering, (left, right, bias) in zip(slopes, inputs, projections, strict=True):
            result.addcmul_(slope @ left, torch.addmm(bias, entering, right))
        return result

    parts = zip(batch.states.split(CHUNK), batch.samples.split(CHUNK), strict=True)
    return torch.cat([sketch(*part) for part in parts]) / size**0.5
