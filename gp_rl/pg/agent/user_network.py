"""A user's module on the flat rows that the learner keeps, and the checks that it must pass."""

from collections.abc import Callable
from copy import deepcopy
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from gp_rl.envs.spaces import CHOICES, Keys, ObservationEncoder, counts_of, shaped_like
from gp_rl.errors import UserError, blame
from gp_rl.nets.plain import Plain, as_plain

# From the observation space and a number of outputs, to a module that takes a batch of
# observations in the space's own shape and returns (n, outputs).
NetworkFactory = Callable[[Any, int], nn.Module]

PROBES = 5


class UserNetwork(nn.Module):
    """`factory`'s module, from flat rows (n, F) to (n, outputs) in float32.

    It stays in eval mode: an action must have the same probability when it is learnt from as when
    it was drawn.
    """

    def __init__(self, factory: NetworkFactory, encoder: ObservationEncoder, outputs: int) -> None:
        super().__init__()
        self.encoder, self.outputs = encoder, outputs
        self.module = _own_copy(factory, encoder.space, outputs)
        kinds = (parameter.dtype for parameter in self.parameters())
        self.dtype = next((kind for kind in kinds if kind.is_floating_point), torch.float32)
        self.register_state_dict_post_hook(_untie)
        with blame(f"the policy factory's module for {outputs} outputs failed"):
            self._check(_probes(encoder))

    def forward(self, rows: Tensor) -> Tensor:
        def array(path: Keys, space: Any) -> Tensor:
            values = rows[:, self.encoder.leaves[path].columns]
            if isinstance(space, CHOICES):
                hot = values.split(counts_of(space).tolist(), 1)
                values = torch.stack([choice.argmax(1) for choice in hot], 1)
            else:  # a copy, which the module may change in place
                values = values.to(self.dtype, memory_format=torch.contiguous_format, copy=True)
            return values.reshape(-1, *map(int, space.shape))

        outputs = self.module(shaped_like(self.encoder.space, array))
        if not isinstance(outputs, Tensor) or outputs.shape != (rows.shape[0], self.outputs):
            found = tuple(outputs.shape) if isinstance(outputs, Tensor) else type(outputs).__name__
            raise UserError(
                f"the policy factory's module must return a tensor of shape (n, outputs), here "
                f"({len(rows)}, {self.outputs}), not {found}"
            )
        return outputs.float()

    def _check(self, rows: Tensor) -> None:
        with torch.no_grad():
            self(rows)  # lazy layers take their shapes
            random_state, together = torch.get_rng_state(), self(rows)
            apart = torch.cat([self(row) for row in rows.split(1)])
        if not together.isfinite().all():
            raise _unfit("returns NaN or infinity")
        if not torch.equal(random_state, torch.get_rng_state()):
            raise _unfit("draws random numbers even in eval mode; the policy adds its own noise")
        if (together - apart).abs().max() > 1e-2 * together.abs().max() + 1e-6:
            raise _unfit(
                "gives an observation other outputs alone than in a batch; it must keep no state "
                "and use no statistics of the batch"
            )
        if not all(isinstance(value, Tensor) for value in self.module.state_dict().values()):
            raise _unfit("has more than tensors in its state_dict, and nothing stored is pickled")
        with torch.enable_grad():
            if deepcopy(self).requires_grad_(False)(rows).requires_grad:
                raise _unfit(
                    "uses parameters that are not among its own, so they would be neither trained "
                    "nor saved; keep layers in attributes or an nn.ModuleList, not in a list or a "
                    "closure"
                )
            if not (outputs := self(rows)).requires_grad:
                raise _unfit("has no trainable parameter that reaches its output")
            outputs.sum().backward()
        self.zero_grad()


def plain_network(network: nn.Module) -> Plain | None:
    """`as_plain`, also of a user's module if the flat rows are its observations."""
    if not isinstance(network, UserNetwork):
        return as_plain(network)
    space = network.encoder.space
    is_flat = space.shape == (network.encoder.size,) and not isinstance(space, CHOICES)
    return as_plain(network.module) if is_flat else None


def _own_copy(factory: NetworkFactory, space: spaces.Space, outputs: int) -> nn.Module:
    """A copy, so that layers which the factory hands out twice are not trained twice."""
    if isinstance(factory, nn.Module):
        raise UserError(
            "policy must be a function (observation_space, outputs) that makes a module, "
            f"not a {type(factory).__name__}: it makes the critic too"
        )
    with blame("the policy factory, called with (observation_space, outputs), failed"):
        module = factory(deepcopy(space), outputs)
    if not isinstance(module, nn.Module):
        raise UserError(f"the policy factory gave {type(module).__name__}, not a torch.nn.Module")
    with blame("the policy factory's module cannot be copied"):
        lazy = filter(nn.parameter.is_lazy, module.buffers())  # which torch cannot copy
        fresh = {id(buffer): nn.UninitializedBuffer().to(buffer.dtype) for buffer in lazy}
        module = deepcopy(module, fresh).cpu()
    for parameter in module.parameters():
        if parameter.requires_grad and parameter.dtype not in (torch.float32, torch.float64):
            raise _unfit(f"has a parameter of {parameter.dtype}; use float32 or float64")
        if not nn.parameter.is_lazy(parameter):  # the layout that a checkpoint gives Adam's state
            parameter.data = parameter.data.contiguous()
    module.eval()
    return module


def _probes(encoder: ObservationEncoder) -> Tensor:
    """A few flat rows within the space's bounds."""
    rows = np.random.default_rng(0).random((PROBES, encoder.size))
    for space, columns in encoder.leaves.values():
        if isinstance(space, spaces.Box):
            rows[:, columns] = rows[:, columns].clip(space.low.ravel(), space.high.ravel())
        if space.dtype.kind != "f":
            rows[:, columns] = rows[:, columns].round()
    return torch.from_numpy(rows).float()


def _untie(_: nn.Module, state: dict[str, Tensor], prefix: str, __: Any) -> None:
    """safetensors refuses tensors that share memory, as tied weights do."""
    state.update({name: value.clone() for name, value in state.items() if name.startswith(prefix)})


def _unfit(fault: str) -> UserError:
    return UserError(f"the policy factory's module {fault}")
