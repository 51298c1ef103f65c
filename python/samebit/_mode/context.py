"""Entering and leaving the mode."""

from __future__ import annotations

import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch._compile import _disable_dynamo
from torch.utils._contextlib import _DecoratorContextManager

import samebit

_CONTRACTS = tuple(name + form for form in ("", "+ftz") for name in ("fma", "mma-hopper", "mma-ampere"))


@dataclass(frozen=True)
class _Stack:
    """One of PyTorch's two stacks of modes. They belong to a thread, and autograd hands them on to its workers."""

    size: Callable[[], int]
    at: Callable[[int], Any]
    push: Callable[[Any], None]
    pop: Callable[[], Any]

    def take(self, kind: type) -> tuple[Any, int]:
        """Removes the mode of this kind, if any, and returns it with the count of those above it."""
        modes = [self.at(place) for place in reversed(range(self.size()))]
        for depth, found in enumerate(modes):
            if isinstance(found, kind):
                for _ in range(depth + 1):
                    self.pop()
                for other in reversed(modes[:depth]):
                    self.push(other)
                return found, depth
        return None, 0

    def put(self, taken: Any, depth: int) -> None:
        if taken is not None:
            above = [self.pop() for _ in range(min(depth, self.size()))]
            for each in (taken, *reversed(above)):
                self.push(each)


_FUNCTION_MODES = _Stack(
    torch._C._len_torch_function_stack,
    torch._C._get_function_stack_at,
    torch._C._push_on_torch_function_stack,
    torch._C._pop_torch_function_stack,
)
_DISPATCH_MODES = _Stack(
    torch._C._len_torch_dispatch_stack,
    torch._C._get_dispatch_stack_at,
    torch._C._push_on_torch_dispatch_stack,
    lambda: torch._C._pop_torch_dispatch_stack(None),
)


class _Suspended(threading.local):
    """What each open `with` of this thread has replaced."""

    def __init__(self) -> None:
        self.outer: list[tuple[tuple[Any, int], tuple[Any, int]]] = []


_suspended = _Suspended()


class mode(_DecoratorContextManager):
    """Routes this thread's PyTorch calls through samebit, as a context manager or a decorator.

    enabled: False gives PyTorch's own arithmetic back, also inside another mode.
    strict: raises `Unsupported` for an op that is neither routed nor exact. Otherwise each such op warns once.
    contract: of every product, direct calls included. None keeps the enclosing mode's, or else the device's default.
    """

    def __init__(self, enabled: bool = True, *, strict: bool = False, contract: str | None = None) -> None:
        if not isinstance(enabled, bool):
            raise samebit.BadInput(
                f"enabled must be True or False, not {enabled!r}; decorate with @samebit.mode(), and name a contract "
                "with contract="
            )
        if contract is not None and contract not in _CONTRACTS:
            raise samebit.BadInput(f"there is no contract {contract!r}; choose one of {', '.join(_CONTRACTS)}")
        self._enabled = enabled
        self._strict = strict
        self._contract = contract

    def clone(self) -> mode:
        return self

    # PyTorch's _disable_dynamo is torch.compiler.disable without the import of the compiler, which takes seconds.
    @_disable_dynamo
    def __enter__(self) -> None:
        # The tables are built on first use, to keep `import samebit` quick.
        from samebit._mode import compiler, functions, net

        compiler.watch_compiles()
        outer = _FUNCTION_MODES.take(functions.Functions)
        _suspended.outer.append((outer, _DISPATCH_MODES.take(net.Net)))
        if self._enabled:
            contract = self._contract or (outer[0] and outer[0].contract)
            _FUNCTION_MODES.push(functions.Functions(contract, self._strict))
            _DISPATCH_MODES.push(net.Net(contract, self._strict))

    @_disable_dynamo
    def __exit__(self, *exception: object) -> None:
        from samebit._mode import functions, net

        outer_functions, outer_net = _suspended.outer.pop()
        _FUNCTION_MODES.take(functions.Functions)
        _DISPATCH_MODES.take(net.Net)
        _FUNCTION_MODES.put(*outer_functions)
        _DISPATCH_MODES.put(*outer_net)
