"""Adam on a plain network in NumPy, with the gradient by hand.

At these sizes autograd and torch's threads cost more than the arithmetic. The tests hold this
to the torch losses, which state the mathematics.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from gp_rl.nets.plain import Plain

Array = np.ndarray
# From the network's outputs (A, n), the rows and the other parameters, to the loss and its
# gradients in the outputs and in those parameters.
Head = Callable[[Array, Array, list[Array]], tuple[float, Array, Sequence[Array]]]


class ByHand(NamedTuple):
    """A loss that is `head` of `network` on some rows of `inputs` (S, D)."""

    network: Plain
    inputs: Tensor
    head: Head


def layer_values(layers: Sequence[Array], tanh: bool, inputs: Array) -> list[Array]:
    """Each layer's input (width, n), and then the outputs. `layers` are weights and biases."""
    values = [inputs]
    for index in range(0, len(layers), 2):
        if index:
            np.tanh(values[-1], out=values[-1]) if tanh else values[-1].clip(0, out=values[-1])
        values.append(layers[index] @ values[-1])
        values[-1] += layers[index + 1][:, None]
    return values


def _backward(
    layers: Sequence[Array], tanh: bool, values: list[Array], slopes: Array, into: Sequence[Array]
) -> None:
    ones = np.ones(slopes.shape[1], slopes.dtype)
    for index in range(len(layers) - 2, -1, -2):
        entering = values[index // 2]
        np.matmul(slopes, entering.T, out=into[index])
        np.matmul(slopes, ones, out=into[index + 1])
        if index:
            slopes = np.dot(layers[index].T, slopes)
            if tanh:
                slopes *= np.subtract(1, np.square(entering, out=entering), out=entering)
            else:
                slopes *= entering > 0


def descend(
    loss: ByHand, optimizer: torch.optim.Adam, parts: Iterable[Tensor], max_gradient_norm: float
) -> list[float]:
    """The steps that `optimizer` would take, on its parameters and its state. The network's
    parameters come first in its one group."""
    (group,) = optimizer.param_groups
    parameters, (first_decay, second_decay) = group["params"], group["betas"]
    states = [optimizer.state[parameter] for parameter in parameters]
    for parameter, state in zip(parameters, states, strict=True):
        for name, like in (
            ("step", parameter.new_zeros(())),
            ("exp_avg", parameter),
            ("exp_avg_sq", parameter),
        ):
            state.setdefault(name, torch.zeros_like(like, dtype=torch.float32))
    stored = parameters, *([state[name] for state in states] for name in ("exp_avg", "exp_avg_sq"))
    flat = [np.concatenate([t.detach().numpy().ravel() for t in tensors]) for tensors in stored]
    position, mean, square = flat
    ends, gradient = np.cumsum([p.numel() for p in parameters])[:-1], np.zeros_like(position)

    def views(array: Array) -> list[Array]:
        return [x.reshape(p.shape) for x, p in zip(np.split(array, ends), parameters, strict=True)]

    count, tanh = len(loss.network.parameters), loss.network.tanh
    weights, slopes, inputs = views(position), views(gradient), loss.inputs.numpy()
    step, losses = int(states[0]["step"]), []
    with np.errstate(all="ignore"):  # the caller looks for NaN at the end
        for rows in map(Tensor.numpy, parts):
            values = layer_values(weights[:count], tanh, inputs.take(rows, 0).T)
            value, output_slopes, other_slopes = loss.head(values[-1], rows, weights[count:])
            _backward(weights[:count], tanh, values, output_slopes, slopes)
            for target, slope in zip(slopes[count:], other_slopes, strict=True):
                target[:] = slope
            gradient *= min(max_gradient_norm / (float(np.linalg.norm(gradient)) + 1e-6), 1.0)
            step += 1
            mean += (1 - first_decay) * (gradient - mean)
            square += (1 - second_decay) * (gradient * gradient - square)
            spread = np.sqrt(square) / math.sqrt(1 - second_decay**step) + group["eps"]
            position -= group["lr"] / (1 - first_decay**step) * mean / spread
            losses.append(value)
    for tensors, array in zip(stored, flat, strict=True):
        for tensor, view in zip(tensors, views(array), strict=True):
            tensor.detach().copy_(torch.from_numpy(view))
    for state in states:
        state["step"].fill_(step)
    return losses
