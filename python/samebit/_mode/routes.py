"""The table of routes: for the name of a PyTorch op, a function with its signature that samebit computes.

A route is built from samebit's ops and from the elementwise ops that the net keeps equal on every device. It returns
None for a call that it does not cover, or that PyTorch should refuse in its own words.
"""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, TypeVar

import torch

REALS = (torch.float32, torch.float16, torch.bfloat16)
DEVICES = ("cpu", "cuda")

_Function = TypeVar("_Function", bound=Callable[..., Any])


@dataclass(frozen=True)
class Route:
    compute: Callable[..., Any]
    # It multiplies matrices: it takes `contract`, and follows autocast by itself.
    is_product: bool
    # The most positional arguments.
    positionals: int

    def takes(self, args: tuple[Any, ...]) -> bool:
        """PyTorch has rare overloads with more arguments, or with a number first."""
        return len(args) <= self.positionals and not (args and isinstance(args[0], (int, float)))


ROUTES: dict[str, Route] = {}


def route(*names: str, product: bool = False) -> Callable[[_Function], _Function]:
    def register(compute: _Function) -> _Function:
        code = compute.__code__
        positionals = sys.maxsize if code.co_flags & inspect.CO_VARARGS else code.co_argcount
        for name in names:
            ROUTES[name] = Route(compute, product, positionals)
        return compute

    return register


def tensors_in(values: Iterable[Any]) -> list[torch.Tensor]:
    found = []
    for value in values:
        if isinstance(value, torch.Tensor):
            found.append(value)
        elif isinstance(value, (list, tuple)):
            found.extend([member for member in value if isinstance(member, torch.Tensor)])
    return found


def is_dense(tensor: torch.Tensor) -> bool:
    return tensor.layout == torch.strided and not tensor.is_nested and tensor.device.type in DEVICES


def can_route(values: list[Any]) -> bool:
    """Whether the first tensor is one that samebit computes with, and the rest of the arguments fit."""
    tensors = tensors_in(values)
    if not tensors or tensors[0].dtype not in REALS:
        return False
    for tensor in tensors:
        if not is_dense(tensor) or tensor.dtype.is_complex:
            return False
        if tensor.dtype.is_floating_point and tensor.dtype not in REALS:
            return False
    return all(value in REALS for value in values if isinstance(value, torch.dtype))


def write(result: torch.Tensor, target: torch.Tensor, *, resize: bool) -> torch.Tensor:
    """Ends an `out=` call, which may resize its target, or one in place."""
    if not (target.is_floating_point() or target.is_complex()):
        raise RuntimeError(f"result type {result.dtype} can't be cast to the desired output type {target.dtype}")
    if target.device != result.device:
        raise RuntimeError(f"expected the output on {result.device}, but it is on {target.device}")
    if target.shape != result.shape:
        if not resize:
            raise RuntimeError(
                f"output with shape {list(target.shape)} doesn't match the result's {list(result.shape)}"
            )
        target.resize_(result.shape)
    return target.copy_(result)
