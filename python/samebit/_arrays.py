"""The few things that PyTorch tensors and NumPy arrays spell differently. PyTorch need not be installed."""

from __future__ import annotations

from collections.abc import Sequence
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

import numpy

from . import _native
from ._errors import BadInput

HAS_TORCH = find_spec("torch") is not None
if TYPE_CHECKING or HAS_TORCH:
    import torch

    _native.use_torch(torch)

AnyArray: TypeAlias = "torch.Tensor | numpy.ndarray[Any, Any]"
Array = TypeVar("Array", bound="torch.Tensor | numpy.ndarray[Any, Any]")
DType: TypeAlias = "torch.dtype | numpy.typing.DTypeLike"

ARRAY_TYPES: tuple[type, ...] = (torch.Tensor, numpy.ndarray) if HAS_TORCH else (numpy.ndarray,)


def is_numpy(array: Any) -> bool:
    return isinstance(array, numpy.ndarray)


def require(op: str, **arrays: Any) -> None:
    for name, array in arrays.items():
        if not isinstance(array, ARRAY_TYPES):
            raise BadInput(f"{op}: {name} is a {type(array).__name__}; pass a PyTorch tensor or a NumPy array")


def dtype_named(name: str, like: Any) -> Any:
    return numpy.dtype(name) if is_numpy(like) else getattr(torch, name)


def empty(like: Any, shape: Sequence[int], dtype: Any = None) -> Any:
    """A contiguous array of the kind and device of `like`, and by default of its type."""
    if isinstance(like, numpy.ndarray):
        return numpy.empty(shape, like.dtype if dtype is None else dtype)
    # PyTorch parses separate extents faster than a tuple of them.
    return like.new_empty(*shape) if dtype is None and shape else like.new_empty(shape, dtype=dtype)


def empty_like(like: Any, dtype: Any = None) -> Any:
    """The same with the shape of `like`, and with its axes in the same order in memory."""
    return numpy.empty_like(like, dtype) if is_numpy(like) else torch.empty_like(like, dtype=dtype)


def permuted(array: Any, axes: Sequence[int]) -> Any:
    return array.transpose(axes) if is_numpy(array) else array.permute(axes)


def strides_of(array: Any) -> Sequence[int]:
    """In a unit of the array's own, so they serve only to be compared."""
    strides: Sequence[int] = array.strides if is_numpy(array) else array.stride()
    return strides


def is_contiguous(array: Any) -> bool:
    return bool(array.flags.c_contiguous if is_numpy(array) else array.is_contiguous())


def padded(array: Any, *extras: int) -> Any:
    """With so many zeros after each of the last axes."""
    if not any(extras):
        return array
    if is_numpy(array):
        return numpy.pad(array, [(0, 0)] * (array.ndim - len(extras)) + [(0, extra) for extra in extras])
    return torch.nn.functional.pad(array, [side for extra in reversed(extras) for side in (0, extra)])


def filled(like: Any, value: int | float, dtype: str) -> Any:
    """With no axes, so that it broadcasts."""
    if is_numpy(like):
        return numpy.full((), value, dtype)
    return torch.full((), value, dtype=getattr(torch, dtype), device=like.device)


def axis_of(op: str, dim: int, array: Any) -> int:
    rank = max(array.ndim, 1)
    if not -rank <= dim < rank:
        raise BadInput(f"{op}: dim is {dim}, and the input is {list(array.shape)}; use {-rank} to {rank - 1}")
    return int(dim % rank)
