"""What the backward passes share."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch import Tensor

from .._errors import Unsupported
from .._operator import Operator
from .._pointwise import POINTWISE
from .._rows import TOTAL, with_axes_last

F32 = torch.float32


def backward_operator(schema: str, outputs: Callable[..., Any]) -> Callable[[Callable[..., None]], Operator]:
    """Makes an operator of a function that writes gradients."""

    def define(launch: Callable[..., None]) -> Operator:
        operator = Operator(schema, outputs, launch)

        def refuse(*_: Any) -> None:
            raise Unsupported(f"samebit::{operator.name} has no derivative; only matmuls and `sum` have a second one")

        operator.differentiate(None, refuse)
        return operator

    return define


def room_for(like: Tensor, tensors: Iterable[Tensor | None], wanted: Iterable[bool]) -> tuple[Tensor, ...]:
    """Contiguous gradients, unwritten. An operator cannot return None, so one that is not wanted has no elements."""
    return tuple(
        each.new_empty(each.shape) if each is not None and is_wanted else like.new_empty(0)
        for each, is_wanted in zip(tensors, wanted, strict=True)
    )


def only_wanted(ctx: Any, gradients: Sequence[Tensor | None]) -> tuple[Tensor | None, ...]:
    """A value for each argument, given the gradients of the first ones."""
    wanted = ctx.needs_input_grad
    return tuple(gradients[i] if i < len(gradients) and wanted[i] else None for i in range(len(wanted)))


def row_sum(x: Tensor) -> Tensor:
    """In f32, with its axis kept."""
    total: Tensor = TOTAL(x, False, F32)
    return total[..., None]


def row_mean(x: Tensor) -> Tensor:
    mean: Tensor = TOTAL(x, True, F32)
    return mean[..., None]


def applied(function: str, x: Tensor, factor: Tensor | None = None, out: Tensor | None = None) -> Tensor:
    """function(x) * factor, in f32 or the type of `out`."""
    result: Tensor = POINTWISE(x, factor, function, F32, out=out)
    return result


def summed_to(gradient: Tensor, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
    """Undoes a broadcast."""
    extra = gradient.ndim - len(shape)
    axes = [
        axis
        for axis in range(gradient.ndim)
        if axis < extra or (shape[axis - extra] == 1 and gradient.shape[axis] != 1)
    ]
    if not axes:
        return gradient.to(dtype)
    # A transposing copy costs less than a sum across the rows of memory.
    total: Tensor = TOTAL(with_axes_last(gradient, axes).contiguous(), False, dtype)
    return total.reshape(tuple(shape))


def add_rows(table: Tensor, indices: Tensor, rows: Tensor) -> None:
    """Sets each row of `table` to the sum of the `rows` that have its index, in f32 and as a tree in their order.

    PyTorch's own sum uses atomics. This is a segmented scan, which needs neither them nor a wait for the host.
    """
    indices, order = torch.sort(indices, stable=True)
    sums = rows.index_select(0, order).to(F32)
    step = 1
    while step < len(indices):
        goes_on = (indices[step:] == indices[:-step])[:, None]
        sums[step:] += torch.where(goes_on, sums[:-step], 0.0)
        step *= 2
    last = torch.searchsorted(indices, indices, right=True) - 1
    # Rows with one index write the same bits, so their order does not matter.
    table.zero_().index_copy_(0, indices.long(), sums.to(table.dtype).index_select(0, last))
