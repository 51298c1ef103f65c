"""The dispatch mode. It sees every operator that runs, and fails closed: what it does not know, it reports."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch._C import DispatchKey
from torch._decomp import decomposition_table
from torch.utils._python_dispatch import TorchDispatchMode

from samebit._mode import operators
from samebit._mode.arithmetic import ARITHMETIC, AS_IT_IS
from samebit._mode.report import report
from samebit._mode.routes import can_route, is_dense, tensors_in, write
from samebit._mode.scatters import SCATTERS
from samebit._mode.tables import ROUTES

_SPELLED_OUT = ARITHMETIC | SCATTERS

Arguments = tuple[Any, ...]
Options = dict[str, Any]
# It returns the result, AS_IT_IS to let the operator run, or None if it does not cover the call.
Handler = Callable[["Net", "_Operator", Arguments, Options], Any]


@dataclass(frozen=True)
class _Operator:
    overload: Any
    # Without the underscore of an in-place form.
    name: str
    in_place: bool
    # The arguments of an `out=` form that receive its results.
    outputs: tuple[str, ...]


class Net(TorchDispatchMode):
    supports_higher_order_operators = True

    def __init__(self, contract: str | None, strict: bool) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.contract = contract
        self.strict = strict

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        """Otherwise torch.compile silently runs everything eagerly. The compiled code's calls still come here."""
        return True

    def __torch_dispatch__(self, func: Any, types: Any, args: Arguments = (), kwargs: Options | None = None) -> Any:
        kwargs = kwargs or {}
        if any(kind.__torch_dispatch__ is not torch.Tensor.__torch_dispatch__ for kind in types):
            # A tensor subclass goes first, and its operators on plain tensors come back here.
            return NotImplemented
        # In a backward pass the function mode is still on its stack.
        with torch._C.DisableTorchFunction():
            plan = _plan(func)
            return func(*args, **kwargs) if plan is None else self._run(*plan, args, kwargs)

    def _run(self, operator: _Operator, handler: Handler | None, args: Arguments, kwargs: Options) -> Any:
        func = operator.overload
        result = None if handler is None else handler(self, operator, args, kwargs)
        if result is AS_IT_IS:
            return func(*args, **kwargs)
        if result is not None:
            return None if result is _NOTHING else result
        inputs = tensors_in((*args, *kwargs.values()))
        if operator.in_place or operator.outputs:
            self._check(func, inputs)
            return func(*args, **kwargs)
        # PyTorch's complaints about the arguments come first, and integers may give a floating result.
        result = func(*args, **kwargs)
        self._check(func, tensors_in([result]) + inputs)
        return result

    def _check(self, func: Any, tensors: list[torch.Tensor]) -> None:
        for tensor in tensors:
            if (tensor.is_floating_point() or tensor.is_complex()) and not tensor.is_meta:
                kind = str(tensor.dtype).removeprefix("torch.")
                where = "" if is_dense(tensor) else f" ({tensor.layout}, {tensor.device.type})"
                report(f"{func} for {kind}{where}", strict=self.strict)
                return

    def beneath(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """Calls a composition with the net under it again, so that its parts are routed or reported in turn."""
        torch._C._push_on_torch_dispatch_stack(self)
        try:
            return function(*args, **kwargs)
        finally:
            torch._C._pop_torch_dispatch_stack(None)


# The result of an operator that returns nothing.
_NOTHING = object()


@functools.cache
def _plan(func: Any) -> tuple[_Operator, Handler | None] | None:
    """How to run the operator, or None if it always runs as it is."""
    if not isinstance(func, torch._ops.OpOverload):
        # The compiler wraps operators that write, such as append_kv. Other higher-order ones hide what they run.
        wraps_ours = func.name().startswith("auto_functionalized")
        return (_Operator(func, func.name(), False, ()), _unwrapped if wraps_ours else None)
    written = func._schema.name.split("::")[1]
    name = written if written.endswith("__") else written.removesuffix("_")
    outputs = tuple(argument.name for argument in func._schema.arguments if argument.is_out)
    operator = _Operator(func, name, name != written, outputs)
    if func.namespace in ("samebit", "profiler"):
        return None
    if func.namespace in ("c10d", "_c10d_functional"):
        return None if name in operators.COLLECTIVES else (operator, None)
    if func.namespace == "prims":
        return operator, _by_kernel(DispatchKey.CompositeExplicitAutograd) if name != "device" else _always
    if func.namespace == "aten":
        if f"{name}.{func._overloadname}" in operators.INEXACT_OVERLOADS:
            return operator, None
        if func.is_view or name in operators.MOVES or name in operators.RANDOM or _copies_a_view(name):
            return None
        handler = _aten_handler(name)
        if handler is not None and (handler is _decomposed or not _is_composite(func)):
            return operator, handler
    # Under inference_mode, operators that PyTorch defines by others arrive whole.
    return operator, _by_kernel(DispatchKey.CompositeImplicitAutograd) if _is_composite(func) else None


def _is_composite(func: Any) -> bool:
    has_kernel = torch._C._dispatch_has_kernel_for_dispatch_key
    return bool(torch._C._dispatch_has_kernel(func.name())) and has_kernel(func.name(), "CompositeImplicitAutograd")


def _copies_a_view(name: str) -> bool:
    view = getattr(torch.ops.aten, name.removesuffix("_copy"), None) if name.endswith("_copy") else None
    return view is not None and any(getattr(view, overload).is_view for overload in view.overloads())


def _aten_handler(name: str) -> Handler | None:
    if name in operators.EXACT:
        return _exact
    if name in _SPELLED_OUT:
        return _arithmetic
    if name in ROUTES:
        return _routed
    if name in operators.DECOMPOSED:
        return _decomposed
    return _one_by_one if name.startswith("_foreach_") else None


def _always(net: Net, operator: _Operator, args: Arguments, kwargs: Options) -> Any:
    return AS_IT_IS


def _unwrapped(net: Net, operator: _Operator, args: Arguments, kwargs: Options) -> Any:
    return AS_IT_IS if _plan(args[0]) is None else None


def _exact(net: Net, operator: _Operator, args: Arguments, kwargs: Options) -> Any:
    return None if any(tensor.is_complex() for tensor in tensors_in(args)) else AS_IT_IS


def _computed(operator: _Operator, compute: Callable[..., Any], args: Arguments, kwargs: Options) -> Any:
    """Runs any form of an operator by the function for its plain form."""
    result = compute(*args, **{name: value for name, value in kwargs.items() if name not in operator.outputs})
    if result is None or result is AS_IT_IS:
        return result
    if operator.in_place:
        return write(result, args[0], resize=False)
    if len(operator.outputs) == 1:
        return write(result, kwargs[operator.outputs[0]], resize=True)
    if operator.outputs:
        return tuple(
            write(part, kwargs[name], resize=True) for part, name in zip(result, operator.outputs, strict=True)
        )
    return result


def _arithmetic(net: Net, operator: _Operator, args: Arguments, kwargs: Options) -> Any:
    tensors = tensors_in(args)
    if any(isinstance(value, complex) for value in args) or any(t.is_complex() or not is_dense(t) for t in tensors):
        return None
    if operator.name == "arange" and operator.outputs:
        kwargs = {"dtype": kwargs["out"].dtype, "device": kwargs["out"].device, **kwargs}
    # Integers alone need no care, except where they make a floating result.
    floating = any(t.is_floating_point() for t in tensors) or any(isinstance(value, float) for value in args)
    if not floating and operator.name not in ("div", "sqrt", "arange"):
        return AS_IT_IS
    return _computed(operator, _SPELLED_OUT[operator.name], args, kwargs)


def _routed(net: Net, operator: _Operator, args: Arguments, kwargs: Options) -> Any:
    route = ROUTES[operator.name]
    if torch.Tag.pointwise in operator.overload.tags and not (args[0].is_floating_point() or args[0].is_complex()):
        args = args if operator.in_place else (args[0].to(torch.get_default_dtype()), *args[1:])
    if not can_route([*args, *kwargs.values()]) or not route.takes(args):
        return None
    if route.is_product:
        kwargs = {**kwargs, "contract": net.contract}
    return _computed(operator, functools.partial(net.beneath, route.compute), args, kwargs)


def _decomposed(net: Net, operator: _Operator, args: Arguments, kwargs: Options) -> Any:
    packet = getattr(torch.ops.aten, operator.name)
    plain = getattr(packet, operator.overload._overloadname if not operator.outputs else "default", None)
    if plain not in decomposition_table or not can_route([*args, *kwargs.values()]):
        return None
    return _computed(operator, functools.partial(net.beneath, decomposition_table[plain]), args, kwargs)


def _by_kernel(key: DispatchKey) -> Handler:
    def handler(net: Net, operator: _Operator, args: Arguments, kwargs: Options) -> Any:
        if not all(is_dense(tensor) for tensor in tensors_in(args)):
            return None
        result = net.beneath(operator.overload._op_dk, key, *args, **kwargs)
        return _NOTHING if result is None else result

    return handler


def _one_by_one(net: Net, operator: _Operator, args: Arguments, kwargs: Options) -> Any:
    """The optimizers' ops on lists of tensors."""
    name = operator.name.removeprefix("_foreach_")
    name = {"norm": "linalg_vector_norm", "maximum": "clamp_min", "minimum": "clamp_max"}.get(name, name)
    single = getattr(torch.ops.aten, name + "_" * operator.in_place, None)
    if single is None or operator.outputs:
        return None
    count = len(next(value for value in args if isinstance(value, (list, tuple))))
    if name in ("addcmul", "addcdiv") and len(args) == 4 and isinstance(args[3], torch.Tensor):
        args = (*args[:3], args[3].tolist())
    columns = [value if isinstance(value, (list, tuple)) else [value] * count for value in args]
    # The single forms take these last arguments by keyword only.
    by_keyword = {"addcmul": (3, ["value"]), "addcdiv": (3, ["value"]), "linalg_vector_norm": (2, ["dtype"])}
    positionals, keywords = by_keyword.get(name, (len(args), []))
    results = []
    for row in zip(*columns, strict=True):
        options = dict(zip(keywords, row[positionals:], strict=False))
        results.append(net.beneath(single, *row[:positionals], **options, **kwargs))
    return _NOTHING if operator.in_place else results
