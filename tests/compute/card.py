"""A pretend accelerator. Its values are on the CPU, but it mixes with CPU tensors as CUDA does.

It counts what would make the host wait for a real one, and can round float32 products as TF32.
Importing it changes torch for good, so it gets a process of its own: see learners.py.
"""

import sys
from collections import Counter
from functools import cache

import torch
from torch.utils import backend_registration
from torch.utils._python_dispatch import TorchDispatchMode

aten, Key = torch.ops.aten, torch._C.DispatchKey


class _Backend(backend_registration._DummyBackendModule):
    def get_rng_state(self, *_):
        return torch.zeros(1)

    def set_rng_state(self, *_):
        pass


backend_registration._setup_privateuseone_for_python_backend("card", _Backend())
torch.autograd.set_multithreading_enabled(False)
CARD = torch.device("card", 0)

waits = Counter()  # by the line of gp_rl that reads a value back, or needs one for a shape
uploads = Counter()  # the same for copies to the card
READS = {aten._local_scalar_dense, aten.equal, aten.allclose, aten._linalg_check_errors}
READS |= {aten.nonzero, aten.masked_select, aten._unique2, aten.unique_dim, aten.bincount}
READS |= {aten._linalg_svd, aten._linalg_eigh, aten.cholesky_inverse}
COPIES = {aten._to_copy, aten.copy_}
INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}
LEAVES = torch.Tensor, torch.Generator
PRODUCTS = {aten.mm, aten.bmm, aten.addmm}


def _line():
    frame = sys._getframe()
    while frame and "gp_rl" not in frame.f_globals.get("__name__", ""):
        frame = frame.f_back
    return f"{frame.f_globals['__name__']}:{frame.f_lineno}" if frame else "outside"


class OnCard(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, host):
        layout = {"strides": host.stride(), "storage_offset": host.storage_offset()}
        self = cls._make_wrapper_subclass(cls, host.shape, dtype=host.dtype, device=CARD, **layout)
        self.host = host
        return self

    @classmethod
    def __torch_dispatch__(cls, function, types, args=(), kwargs=None):
        return _run(function, args, kwargs or {})

    def numpy(self, *, force=False):
        if not force:
            raise TypeError(f"a tensor on the card is taken for an array, at {_line()}")
        return self.detach().cpu().numpy()

    def tolist(self):
        return self.detach().cpu().tolist()

    def __repr__(self):
        return f"OnCard({self.host})"

    def __deepcopy__(self, memo):
        copy = memo[id(self)] = OnCard(self.host.clone()).requires_grad_(self.requires_grad)
        copy._is_param = getattr(self, "_is_param", False)
        return copy


def _each(function, values):
    """torch's `tree_map` would be most of the time."""
    if isinstance(values, (list, tuple)):
        return [_each(function, value) for value in values]
    return function(values) if isinstance(values, LEAVES) else values


def _host(value):
    return getattr(value, "host", value)


def _refuse_mixing(function, args, leaves):
    """CUDA takes CPU scalars, and CPU indices into a tensor of its own."""
    if function.overloadpacket in INDEXING and isinstance(args[0], OnCard):
        leaves = args[2:]
    strays = [x for x in leaves if isinstance(x, torch.Tensor) and not isinstance(x, OnCard)]
    written = function._schema.is_mutable and any(x is args[0] for x in strays)
    if (
        written
        or any(x.ndim for x in strays)
        or any(isinstance(x, torch.Generator) for x in leaves)
    ):
        raise RuntimeError(f"{function} mixes the CPU and the card, at {_line()}")


def _waits(function, args, kwargs):
    kind = function.overloadpacket
    if kind in INDEXING:  # a mask must be counted, unless one number fills it
        masked = any(isinstance(x, OnCard) and x.dtype == torch.bool for x in args[1])
        return masked and (kind is aten.index or args[2].numel() != 1)
    if kind is aten.repeat_interleave:
        return kwargs.get("output_size") is None
    return kind in READS or (kind is aten.segment_reduce and not kwargs.get("unsafe"))


def _as_tf32(values):
    return (values.contiguous().view(torch.int32).add(2**12) & -(2**13)).view(torch.float32)


@cache
def _is_composite(function):
    return function.has_kernel_for_dispatch_key(Key.CompositeImplicitAutograd)


def _run(function, args, kwargs):
    kind, leaves = function.overloadpacket, []
    _each(leaves.append, (*args, *kwargs.values()))
    comes = any(isinstance(leaf, OnCard) for leaf in leaves)
    stays = comes if kwargs.get("device") is None else kwargs["device"].type == CARD.type
    if not (comes or stays):
        return function(*args, **kwargs)
    if kind is aten._has_compatible_shallow_copy_type:
        return False
    if _is_composite(function):
        with Card():
            return function.decompose(*args, **kwargs)

    if kind in COPIES:
        source = args[kind is aten.copy_]
        target = isinstance(args[0], OnCard) if kind is aten.copy_ else stays
        if target != isinstance(source, OnCard):
            (uploads if target else waits)[_line()] += 1
    elif comes:
        _refuse_mixing(function, args, leaves)
        if _waits(function, args, kwargs):
            waits[_line()] += 1

    given = {id(_host(leaf)): leaf for leaf in leaves}
    args, kwargs = _each(_host, args), {name: _each(_host, x) for name, x in kwargs.items()}
    kwargs |= {"device": torch.device("cpu")} if "device" in kwargs else {}
    tf32 = kind in PRODUCTS and torch.backends.cuda.matmul.fp32_precision == "tf32"
    if tf32 and args[-1].dtype == torch.float32:
        args = *args[:-2], *map(_as_tf32, args[-2:])
    with torch._C._SetExcludeDispatchKeyGuard(Key.ADInplaceOrView, True):
        results = function(*args, **kwargs)

    def placed(result):
        if function._schema.is_mutable and id(result) in given:
            own = given[id(result)]
            if (own.shape, own.stride()) != (result.shape, result.stride()):
                with torch._C._DisableTorchDispatch():
                    own.data = OnCard(result)
            return own
        return OnCard(result) if stays else result

    found = _each(placed, results)
    return tuple(found) if isinstance(results, tuple) else found


class Card(TorchDispatchMode):
    """Inside it, tensors can also be made on the card."""

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        return _run(function, args, kwargs or {})


def _empty(size, stride=None, dtype=None, **_):
    host = torch.empty(size, dtype=dtype, device="cpu")
    return OnCard(
        host if stride is None else torch.empty_strided(size, stride, dtype=dtype, device="cpu")
    )


def _upload(source, target, non_blocking=False):
    uploads[_line()] += 1
    _host(target).copy_(_host(source).detach())
    return target


# `torch.tensor(values, device=...)` passes Python's dispatch by.
_library = torch.library.Library("aten", "IMPL")
for _name in ("empty_strided", "empty.memory_format"):
    _library.impl(_name, _empty, "PrivateUse1")
_library.impl("_copy_from", _upload, "PrivateUse1")
