"""Routes of average pooling, and of the gradient of max pooling."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import pad

import samebit
from samebit._mode.convolutions import Sizes, per_axis
from samebit._mode.routes import route


def _taps(first: int, count: int, step: int) -> slice:
    return slice(first, first + (count - 1) * step + 1, step)


def _window_sums(x: Tensor, size: int, step: int, padding: int, ceil_mode: bool) -> tuple[Tensor, Tensor]:
    """The sums along the last axis, and where each window starts."""
    extent = x.shape[-1]
    count = (extent + 2 * padding - size + (step - 1 if ceil_mode else 0)) // step + 1
    if ceil_mode and (count - 1) * step >= extent + padding:
        count -= 1
    x = pad(x, (padding, padding + step))
    sums = samebit.sum(torch.stack([x[..., _taps(tap, count, step)] for tap in range(size)], -1), -1)
    return sums, torch.arange(count, device=x.device) * step - padding


@route("avg_pool2d")
def avg_pool2d(
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Tensor | None:
    sizes, steps, paddings = [per_axis(each, 2) for each in (kernel_size, stride or kernel_size, padding)]
    if input.dim() not in (3, 4) or divisor_override == 0 or [len(sizes), len(steps), len(paddings)] != [2, 2, 2]:
        return None
    x, counts = input.float(), []
    for axis in (-1, -2):
        size, step, margin, extent = sizes[axis], steps[axis], paddings[axis], input.shape[axis]
        if min(size, step) < 1 or not 0 <= margin <= size // 2 or extent + 2 * margin + ceil_mode * (step - 1) < size:
            return None
        x, starts = _window_sums(x, size, step, margin, ceil_mode)
        x = x.mT
        counted = margin if count_include_pad else 0
        counts.append((starts + size).clamp(max=extent + counted) - starts.clamp(min=-counted))
    return (x / (divisor_override or (counts[1][:, None] * counts[0]).float())).to(input.dtype).contiguous()


@route("adaptive_avg_pool2d", "_adaptive_avg_pool2d")
def adaptive_avg_pool2d(input: Tensor, output_size: Sizes) -> Tensor | None:
    counts = per_axis(output_size, 2)
    if input.dim() not in (3, 4) or len(counts) != 2:
        return None
    counts = [input.shape[axis] if counts[axis] is None else counts[axis] for axis in (-2, -1)]
    if min(*counts, *input.shape[-2:]) < 1:
        return None
    if counts == [1, 1]:
        return samebit.mean(input, (-2, -1), keepdim=True)
    x = input.float()
    for count in reversed(counts):
        extent = x.shape[-1]
        if extent % count == 0:
            x = samebit.mean(x.unflatten(-1, (count, extent // count)), -1).mT
        else:
            windows = [x[..., i * extent // count : ((i + 1) * extent + count - 1) // count] for i in range(count)]
            x = torch.stack([samebit.mean(window, -1) for window in windows], -2)
    return x.to(input.dtype).contiguous()


@route("avg_pool1d")
def avg_pool1d(
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Tensor | None:
    size, step, margin = [per_axis(each, 1) for each in (kernel_size, stride or kernel_size, padding)]
    out = avg_pool2d(input.unsqueeze(-2), [1, *size], [1, *step], [0, *margin], ceil_mode, count_include_pad)
    return None if out is None else out.squeeze(-2)


@route("adaptive_avg_pool1d")
def adaptive_avg_pool1d(input: Tensor, output_size: Sizes) -> Tensor | None:
    out = adaptive_avg_pool2d(input.unsqueeze(-2), [1, *per_axis(output_size, 1)])
    return None if out is None else out.squeeze(-2)


@route("max_pool2d_with_indices_backward")
def max_pool2d_backward(
    grad: Tensor,
    input: Tensor,
    kernel_size: Sequence[int],
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    ceil_mode: bool,
    indices: Tensor,
) -> Tensor:
    """Where windows overlap, an element adds their gradients in the order of its place in them."""
    sizes, steps, margins, gaps = [per_axis(x, 2) for x in (kernel_size, stride or kernel_size, padding, dilation)]
    height, width = input.shape[-2:]
    borders = (margins[1], margins[1] + steps[1], margins[0], margins[0] + steps[0])
    places = pad(torch.arange(height * width, device=input.device).view(height, width), borders, value=-1)
    total = grad.new_zeros((*input.shape[:-2], *places.shape), dtype=torch.float32)
    for row, column in itertools.product(range(sizes[0]), range(sizes[1])):
        taps = ..., _taps(row * gaps[0], grad.shape[-2], steps[0]), _taps(column * gaps[1], grad.shape[-1], steps[1])
        total[taps].add_(torch.where(indices == places[taps], grad, 0))
    layout = torch._prims_common.suggest_memory_format(input)
    result = torch.empty_like(input, memory_format=layout)
    return result.copy_(total[..., margins[0] : margins[0] + height, margins[1] : margins[1] + width])
