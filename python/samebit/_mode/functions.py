"""The function mode. It routes calls as they were written, and torch.compile traces it.

That must happen above PyTorch's decompositions, which choose their arithmetic by shape: `linear` adds its bias before
or after rounding, for one. It also lets samebit's own gradients serve the backward pass.
"""

from __future__ import annotations

import types
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch.overrides import TorchFunctionMode

from samebit._mode.routes import DEVICES, Route, can_route, tensors_in, write
from samebit._mode.tables import ROUTES

_NAMESPACES = (torch, torch.Tensor, torch._C._nn, torch._C._linalg, torch._C._special)  # type: ignore[attr-defined]
# PyTorch takes NumPy's names for arguments too.
_KEYWORDS = {"axis": "dim", "keepdims": "keepdim", "x": "input", "self": "input", "x1": "input", "x2": "other"}


@dataclass(frozen=True)
class _Entry:
    route: Route
    in_place: bool
    # The devices on which autocast runs the op in f32. The mode is above autocast, so it must do the same.
    widened_on: tuple[str, ...]


def _widened_on(name: str) -> tuple[str, ...]:
    if name == "cross_entropy_loss":
        return DEVICES
    packet = getattr(torch.ops.aten, name.removesuffix("_nd"))
    overloads = [getattr(packet, overload).name() for overload in packet.overloads()]
    overloads = [overload for overload in overloads if torch._C._dispatch_has_kernel(overload)]
    has_kernel = torch._C._dispatch_has_kernel_for_dispatch_key
    return tuple(kind for kind in DEVICES if any(has_kernel(each, f"Autocast{kind.upper()}") for each in overloads))


def _entries() -> dict[Any, _Entry]:
    entries = {}
    for name, route in ROUTES.items():
        widened_on = () if route.is_product else _widened_on(name)
        for namespace in _NAMESPACES:
            if hasattr(namespace, name):
                entries[getattr(namespace, name)] = _Entry(route, False, widened_on)
            if hasattr(namespace, name + "_"):
                entries[getattr(namespace, name + "_")] = _Entry(route, True, ())
    entries[torch.Tensor.__matmul__] = entries[torch.matmul]
    entries[F.adaptive_avg_pool2d] = entries[torch._C._nn.adaptive_avg_pool2d]
    return entries


def _opened(function: Callable[..., Any]) -> Callable[..., Any]:
    """A copy of one of PyTorch's Python functions that does not hand itself to the mode.

    The original runs with the mode switched off, and so would all that it calls.
    """
    scope = {name: value for name, value in function.__globals__.items() if name != "__name__"}
    for check in ("has_torch_function", "has_torch_function_unary", "has_torch_function_variadic"):
        scope[check] = _never
    copy = types.FunctionType(function.__code__, scope, function.__name__, function.__defaults__, function.__closure__)
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy


def _never(*values: Any) -> bool:
    return False


_ENTRIES = _entries()
_WRAPPERS = """
    softmax softmin log_softmax gumbel_softmax sigmoid tanh tanhshrink silu mish elu celu selu glu layer_norm rms_norm
    group_norm batch_norm instance_norm normalize embedding cross_entropy nll_loss multi_head_attention_forward
"""
_OPENED = {getattr(F, name): _opened(getattr(F, name)) for name in _WRAPPERS.split()}
# A backward pass runs Python too: hooks, custom functions, and the recomputation of a checkpoint.
_OPENED |= {each: _opened(each) for each in (torch.Tensor.backward, torch.autograd.backward, torch.autograd.grad)}
_OPENED[torch.Tensor.__rmatmul__] = lambda self, other: torch.matmul(other, self)
# torch.compile cannot trace this method under a function mode.
_OPENED[torch.Tensor.unflatten] = lambda self, dim, sizes: torch.unflatten(self, dim, sizes)


def _contract_places() -> dict[Any, int]:
    """For each operator of samebit's that takes a contract, its place among the arguments."""
    places = {}
    for name in torch._C._dispatch_get_all_op_names():
        if name.startswith("samebit::"):
            packet, _, overload = name.removeprefix("samebit::").partition(".")
            operator = getattr(getattr(torch.ops.samebit, packet), overload or "default")
            names = [argument.name for argument in operator._schema.arguments]
            if "contract" in names and not packet.endswith("_backward"):
                places[operator] = names.index("contract")
    return places


_CONTRACT_PLACES = _contract_places()
ROUTED_FUNCTIONS = frozenset((*_ENTRIES, *_OPENED))
_TREATMENTS = (*_ENTRIES.values(), *_OPENED.values(), *_CONTRACT_PLACES.values())
_NUMBERS = {func: number for number, func in enumerate((*_ENTRIES, *_OPENED, *_CONTRACT_PLACES))}


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _number_of(func: Any) -> int:
    """Its place in _TREATMENTS, or -1. The compiler must not trace this: it misses some functions as keys."""
    return _NUMBERS.get(func, -1)


class Functions(TorchFunctionMode):
    def __init__(self, contract: str | None, strict: bool) -> None:
        super().__init__()
        self.contract = contract
        self.strict = strict

    def __torch_function__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        number = _number_of(func)
        if number < 0:
            return func(*args, **kwargs)
        treatment = _TREATMENTS[number]
        if isinstance(treatment, _Entry):
            result = self._route(treatment, args, kwargs)
            if result is not None:
                return result
        elif isinstance(treatment, int):
            if self.contract is not None and treatment < len(args) and not args[treatment]:
                args = (*args[:treatment], self.contract, *args[treatment + 1 :])
        elif _are_plain(tensors_in((*args, *kwargs.values()))):
            with self:
                return treatment(*args, **kwargs)
        return func(*args, **kwargs)

    def _route(self, entry: _Entry, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """The result, or None to leave the call to PyTorch and the net."""
        route, out = entry.route, kwargs.get("out")
        values = [*args, *kwargs.values()]
        tensors = tensors_in(values)
        if not _are_plain(tensors) or not can_route(values) or not route.takes(args):
            return None
        # torch.func cannot differentiate samebit's operators. The net is beneath its transforms.
        if not torch.compiler.is_compiling() and torch._C._are_functorch_transforms_active():
            return None
        options = {_KEYWORDS.get(name, name): value for name, value in kwargs.items() if name != "out"}
        if route.is_product:
            options["contract"] = self.contract
        device = tensors[0].device.type
        if out is None and not entry.in_place:
            if device in entry.widened_on and torch.is_autocast_enabled(device):
                args = tuple([_widened(value) for value in args])
                options = {name: _widened(value) for name, value in options.items()}
            return route.compute(*args, **options)

        records = torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors)
        # Autocast leaves these forms alone, and the net is beneath it.
        if route.is_product and torch.is_autocast_enabled(device):
            return None
        if entry.in_place:
            # The gradient may need the input that is about to be overwritten.
            result = route.compute(args[0].clone() if records else args[0], *args[1:], **options)
            return None if result is None else write(result, args[0], resize=False)
        if records or not isinstance(out, torch.Tensor) or out.dtype != tensors[0].dtype:
            return None
        result = route.compute(*args, **options)
        return None if result is None else write(result, out, resize=True)


def _are_plain(tensors: list[torch.Tensor]) -> bool:
    """A subclass has its own meaning for a call. A causal bias has one only for attention, whose route knows it."""
    return all(type(t) in (torch.Tensor, torch.nn.Parameter) or type(t).__name__ == "CausalBias" for t in tensors)


def _widened(value: Any) -> Any:
    return value.float() if isinstance(value, torch.Tensor) and value.is_floating_point() else value
