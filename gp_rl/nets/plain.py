"""Recognising the networks that NumPy can run in torch's place."""

from operator import is_
from typing import NamedTuple

import torch
from torch import nn
from torch.nn.modules import module as torch_module

from gp_rl.nets.layers import Tanh

HOOKS = "_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks"


class Plain(NamedTuple):
    """Linear layers, with tanh or else ReLU between them."""

    parameters: list[nn.Parameter]  # each layer's weight, and then its bias
    tanh: bool


def as_plain(network: nn.Module) -> Plain | None:
    """None unless it is certain that `network` computes nothing else, forward and backward."""
    if type(network) is not nn.Sequential or len(modules := list(network)) % 2 == 0:
        return None
    layers, kinds = modules[::2], set(map(type, modules[1::2]))
    if set(map(type, layers)) != {nn.Linear} or not (
        kinds <= {Tanh, nn.Tanh} or kinds == {nn.ReLU}
    ):
        return None
    # These differ if a bias is missing, or if a parameter is shared or belongs to no layer.
    parameters = list(network.parameters())
    in_order = [tensor for layer in layers for tensor in (layer.weight, layer.bias)]
    if len(parameters) != len(in_order) or not all(map(is_, parameters, in_order)):
        return None
    if not all(map(_is_ordinary, parameters)) or _is_hooked([network, *modules]):
        return None
    return Plain(parameters, nn.ReLU not in kinds)


def _is_ordinary(parameter: nn.Parameter) -> bool:
    hooked = parameter._backward_hooks or parameter._post_accumulate_grad_hooks
    return parameter.requires_grad and parameter.dtype == torch.float32 and not hooked


def _is_hooked(modules: list[nn.Module]) -> bool:
    if any(getattr(torch_module, f"_global{name}") for name in HOOKS):
        return True
    return any("forward" in own or any(map(own.get, HOOKS)) for own in map(vars, modules))
