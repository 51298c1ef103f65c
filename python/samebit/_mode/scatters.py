"""Additions at indices, such as the gradients of indexing. PyTorch makes them with atomics, in any order.

As in arithmetic.py, a function returns AS_IT_IS to let the operator run, and None for a call that it does not cover.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._prims_common import suggest_memory_format

from samebit._gradients.parts import add_rows
from samebit._mode.arithmetic import AS_IT_IS
from samebit._mode.routes import REALS

_LARGEST_WHOLE_F32 = 2**24


def _plus_rows(table: Tensor, indices: Tensor, rows: Tensor) -> Tensor | None:
    if table.dtype not in REALS or rows.dtype != table.dtype:
        return None
    sums = table.new_empty(table.shape, dtype=torch.float32)
    add_rows(sums, indices, rows)
    return sums.add_(table)


def _places(input: Tensor) -> Tensor:
    """Indexing this tells which elements of the input an index names."""
    return torch.arange(input.numel(), device=input.device).view(input.shape)


def _plus_elements(input: Tensor, places: Tensor, values: Tensor) -> Tensor | None:
    values = values.to(input.device).expand(places.shape)
    total = _plus_rows(input.reshape(-1, 1), places.flatten(), values.reshape(-1, 1))
    return None if total is None else torch.empty_like(input).copy_(total.view(input.shape))


def scatter_add(input: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor | None:
    if index.dim() != source.dim():
        return None
    source = source[tuple(slice(extent) for extent in index.shape)]
    if index.dim() > 0 and index.shape[dim] == 1:
        # No element is named twice, as in the gradient of one token's score.
        return input.scatter(dim, index, input.gather(dim, index) + source)
    return _plus_elements(input, _places(input).gather(dim, index), source)


def index_put(input: Tensor, indices: Any, values: Tensor, accumulate: bool = False, unsafe: bool = False) -> Any:
    return _plus_elements(input, torch.ops.aten.index(_places(input), indices), values) if accumulate else AS_IT_IS


def index_add(input: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: float = 1) -> Tensor | None:
    if input.dim() == 0 or source.dim() == 0:
        return None
    table, rows = input.movedim(dim, 0), source.movedim(dim, 0)
    if rows.shape != (index.numel(), *table.shape[1:]):
        return None
    rows = rows if alpha == 1 else (rows.float() * alpha).to(rows.dtype)
    total = _plus_rows(table[..., None].flatten(1), index.flatten(), rows[..., None].flatten(1))
    return None if total is None else input.new_empty(input.shape).copy_(total.view(table.shape).movedim(0, dim))


def embedding_backward(grad: Tensor, indices: Tensor, count: int, padding_idx: int, by_frequency: bool) -> Any:
    if by_frequency or grad.dtype not in REALS:
        return None
    return torch.ops.samebit.embedding_backward.default(grad, indices, count, padding_idx)


def _undo_copies(move: Callable[[Tensor], Tensor], grad: Tensor, shape: Sequence[int], axes: int) -> Tensor | None:
    """The gradient of a move that copies the pixels of images of `shape`, some of them several times."""
    pixels = math.prod(shape[-axes:])
    if pixels > _LARGEST_WHOLE_F32:
        return None
    places = move(torch.arange(pixels, device=grad.device).float().view(1, 1, *shape[-axes:])).flatten().long()
    rows = grad.reshape(-1, len(places)).t()
    total = _plus_rows(rows.new_zeros(pixels, rows.shape[1]), places, rows)
    return None if total is None else grad.new_empty(shape).copy_(total.t().reshape(shape))


def _pad_backward(pad: Any, axes: int, grad: Tensor, input: Tensor, padding: Sequence[int]) -> Tensor | None:
    return _undo_copies(lambda image: pad(image, padding), grad, input.shape, axes)


def _upsample_backward(
    upsample: Any, axes: int, grad: Tensor, size: Sequence[int], shape: Sequence[int], *scales: float | None
) -> Tensor | None:
    total = _undo_copies(lambda image: upsample(image, size, *scales), grad, shape, axes)
    return None if total is None else total.contiguous(memory_format=suggest_memory_format(grad))


_COPYING: dict[str, Callable[..., Any]] = {
    "reflection_pad": _pad_backward,
    "replication_pad": _pad_backward,
    "upsample_nearest": _upsample_backward,
    "_upsample_nearest_exact": _upsample_backward,
}
SCATTERS: dict[str, Callable[..., Any]] = {
    "scatter_add": scatter_add,
    "index_add": index_add,
    "index_put": index_put,
    "_index_put_impl": index_put,
    "_unsafe_index_put": index_put,
    "embedding_dense_backward": embedding_backward,
}
SCATTERS |= {
    f"{name}{axes}d_backward": functools.partial(backward, getattr(torch.ops.aten, f"{name}{axes}d").default, axes)
    for name, backward in _COPYING.items()
    for axes in (1, 2, 3)
}
