"""Routes of convolutions over one or two axes, all through conv2d."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from torch import Tensor
from torch.nn.functional import pad

import samebit
from samebit._mode.products import agree
from samebit._mode.routes import route

Sizes = int | Sequence[int]


def per_axis(sizes: Sizes, axes: int) -> list[int]:
    listed = list(sizes) if isinstance(sizes, Sequence) else [sizes]
    return listed * axes if len(listed) == 1 else listed


def _spread(input: Tensor, weight: Tensor, stride: list[int], groups: int) -> tuple[Tensor, Tensor]:
    """A transposed convolution is a plain one of the input with zeros between, and the mirrored kernel."""
    batch, channels, height, width = input.shape
    spread = input.new_zeros((batch, channels, (height - 1) * stride[0] + 1, (width - 1) * stride[1] + 1))
    spread[:, :, :: stride[0], :: stride[1]] = input
    return spread, weight.unflatten(0, (groups, -1)).transpose(1, 2).flatten(0, 1).flip(2, 3)


@route("convolution", product=True)
def convolution(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Sizes,
    padding: Sizes | str,
    dilation: Sizes,
    transposed: bool,
    output_padding: Sizes,
    groups: int,
    *,
    contract: str | None,
) -> Tensor | None:
    axes = weight.dim() - 2
    if axes not in (1, 2) or input.dim() not in (axes + 1, axes + 2) or not agree(input, weight, bias):
        return None
    batched = input.dim() == axes + 2
    input = input if batched else input[None]
    if axes == 1:
        input, weight = input[:, :, None], weight[:, :, None]
    strides, dilations = [[1] * (2 - axes) + per_axis(sizes, axes) for sizes in (stride, dilation)]
    if len(strides) != 2 or len(dilations) != 2:
        return None
    reach = [dilations[axis] * (weight.shape[2 + axis] - 1) for axis in (0, 1)]

    if not isinstance(padding, str):
        before = after = [0] * (2 - axes) + per_axis(padding, axes)
    elif padding == "valid":
        before = after = [0, 0]
    elif padding == "same" and strides == [1, 1]:
        before, after = [span // 2 for span in reach], [span - span // 2 for span in reach]
    else:
        return None
    if transposed:
        extra = [0] * (2 - axes) + per_axis(output_padding, axes)
        if any(extra[axis] >= max(strides[axis], dilations[axis]) for axis in (0, 1)):
            return None
        input, weight = _spread(input, weight, strides, groups)
        strides, before = [1, 1], [reach[axis] - before[axis] for axis in (0, 1)]
        after = [before[axis] + extra[axis] for axis in (0, 1)]
    if before != after or (transposed and min(before) < 0):
        input, before = pad(input, (before[1], after[1], before[0], after[0])), [0, 0]

    out = samebit.conv2d(
        input, weight, bias, tuple(strides), tuple(before), tuple(dilations), groups, contract=contract
    )
    out = out[:, :, 0] if axes == 1 else out
    return out if batched else out[0]


def _add_routes(axes: int) -> None:
    @route(f"conv{axes}d", product=True)
    def plain(
        input: Tensor,
        weight: Tensor,
        bias: Tensor | None = None,
        stride: Sizes = 1,
        padding: Sizes | str = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        **options: Any,
    ) -> Tensor | None:
        if weight.dim() != axes + 2:
            return None
        return convolution(input, weight, bias, stride, padding, dilation, False, 0, groups, **options)

    @route(f"conv_transpose{axes}d", product=True)
    def transposed(
        input: Tensor,
        weight: Tensor,
        bias: Tensor | None = None,
        stride: Sizes = 1,
        padding: Sizes = 0,
        output_padding: Sizes = 0,
        groups: int = 1,
        dilation: Sizes = 1,
        **options: Any,
    ) -> Tensor | None:
        if weight.dim() != axes + 2:
            return None
        return convolution(input, weight, bias, stride, padding, dilation, True, output_padding, groups, **options)


_add_routes(1)
_add_routes(2)
