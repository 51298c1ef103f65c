"""Additions at indices, which are the gradients of indexing. PyTorch makes them with atomics, in any order.

As in arithmetic.py, a function returns AS_IT_IS to let the operator run, and None for a call that it does not cover.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from samebit._gradients.parts import add_rows
from samebit._mode.arithmetic import AS_IT_IS
from samebit._mode.routes import REALS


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


SCATTERS: dict[str, Callable[..., Any]] = {
    "scatter_add": scatter_add,
    "index_add": index_add,
    "index_put": index_put,
    "_index_put_impl": index_put,
    "_unsafe_index_put": index_put,
    "embedding_dense_backward": embedding_backward,
}
