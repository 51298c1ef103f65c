"""Routes of sums, of softmax, and of what is made of them. Compositions work in f32 and round once."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor

import samebit
from samebit._mode.routes import route


def _axes(input: Tensor, dim: Any) -> list[int] | None:
    """PyTorch's `dim`, where None and an empty list both mean every axis."""
    axes = [] if dim is None else list(dim) if isinstance(dim, (list, tuple)) else [dim]
    return None if not axes or (input.dim() == 0 and axes in ([0], [-1])) else axes


@route("sum")
def sum_of(input: Tensor, dim: Any = None, keepdim: bool = False, *, dtype: Any = None) -> Tensor:
    return samebit.sum(input, _axes(input, dim), keepdim, dtype=dtype)


@route("mean")
def mean_of(input: Tensor, dim: Any = None, keepdim: bool = False, *, dtype: Any = None) -> Tensor:
    return samebit.mean(input, _axes(input, dim), keepdim, dtype=dtype)


@route("nansum")
def nansum(input: Tensor, dim: Any = None, keepdim: bool = False, *, dtype: Any = None) -> Tensor:
    return sum_of(torch.where(input.isnan(), 0, input), dim, keepdim, dtype=dtype)


@route("cumsum")
def cumsum(input: Tensor, dim: int, *, dtype: Any = None) -> Tensor:
    """By doubling, so the order of a partial sum depends on its index alone."""
    x: Tensor = torch.atleast_1d(input).to(torch.float32, memory_format=torch.contiguous_format, copy=True)
    extent, step = x.size(dim), 1
    while step < extent:
        later = x.narrow(dim, step, extent - step) + x.narrow(dim, 0, extent - step)
        x, step = torch.cat([x.narrow(dim, 0, step), later], dim), 2 * step
    return x.to(dtype or input.dtype).reshape(input.shape)


@route("trace")
def trace(input: Tensor) -> Tensor | None:
    return sum_of(input.diagonal()) if input.dim() == 2 else None


@route("softmax", "special_softmax")
def softmax(input: Tensor, dim: int, dtype: Any = None) -> Tensor:
    return samebit.softmax(input, dim, dtype).contiguous()


@route("log_softmax", "special_log_softmax")
def log_softmax(input: Tensor, dim: int, dtype: Any = None) -> Tensor:
    return samebit.log_softmax(input, dim, dtype).contiguous()


@route("_softmax")
def _softmax(input: Tensor, dim: int, half_to_float: bool) -> Tensor:
    return softmax(input, dim, torch.float32 if half_to_float else None)


@route("_log_softmax")
def _log_softmax(input: Tensor, dim: int, half_to_float: bool) -> Tensor:
    return log_softmax(input, dim, torch.float32 if half_to_float else None)


@route("logsumexp", "special_logsumexp")
def logsumexp(input: Tensor, dim: Any, keepdim: bool = False) -> Tensor:
    x = input.float()
    if x.numel() == 0:
        return samebit.log(sum_of(x, dim, keepdim)).to(input.dtype)
    peak = x.detach().amax(_axes(x, dim) or [], keepdim=True)
    peak = torch.where(peak.isinf(), 0, peak)
    total = sum_of(samebit.exp(x - peak), dim, keepdim)
    return (samebit.log(total) + peak.reshape(total.shape)).to(input.dtype)


def _root(squares: Tensor) -> Tensor:
    """A square root whose gradient at 0 is 0, as that of PyTorch's norms."""
    zero = squares == 0
    return torch.where(zero, 0, torch.where(zero, 1, squares).sqrt())


def _moments(
    input: Tensor, dim: Any = None, unbiased: bool = True, keepdim: bool = False, *, correction: float | None = None
) -> tuple[Tensor, Tensor]:
    if isinstance(dim, bool):
        dim, unbiased = None, dim
    x = input.float()
    mean = mean_of(x, dim, True)
    deviation = x - mean
    squares = sum_of(deviation * deviation, dim, keepdim)
    count = x.numel() // max(squares.numel(), 1)
    return squares / max(count - (int(unbiased) if correction is None else correction), 0), mean.reshape(squares.shape)


@route("var_mean")
def var_mean(input: Tensor, *args: Any, **options: Any) -> tuple[Tensor, Tensor]:
    variance, mean = _moments(input, *args, **options)
    return variance.to(input.dtype), mean.to(input.dtype)


@route("std_mean")
def std_mean(input: Tensor, *args: Any, **options: Any) -> tuple[Tensor, Tensor]:
    variance, mean = _moments(input, *args, **options)
    return _root(variance).to(input.dtype), mean.to(input.dtype)


@route("var")
def var(input: Tensor, *args: Any, **options: Any) -> Tensor:
    return var_mean(input, *args, **options)[0]


@route("std")
def std(input: Tensor, *args: Any, **options: Any) -> Tensor:
    return std_mean(input, *args, **options)[0]


@route("linalg_vector_norm")
def vector_norm(input: Tensor, ord: float = 2, dim: Any = None, keepdim: bool = False, *, dtype: Any = None) -> Tensor:
    x = input.float()
    if ord == 2:
        norm = _root(sum_of(x * x, dim, keepdim))
    elif ord == 1:
        norm = sum_of(x.abs(), dim, keepdim)
    elif ord == 0:
        norm = sum_of((x != 0).float(), dim, keepdim)
    elif abs(ord) == math.inf:
        norm = (torch.amax if ord > 0 else torch.amin)(x.abs(), _axes(x, dim) or [], keepdim)
    else:
        norm = sum_of(x.abs() ** ord, dim, keepdim) ** (1 / ord)
    return norm.to(dtype or input.dtype)


@route("norm")
def norm(input: Tensor, p: Any = 2, dim: Any = None, keepdim: bool = False, *, dtype: Any = None) -> Tensor | None:
    if isinstance(p, str) and p != "fro":
        return None
    return vector_norm(input, 2 if p is None or p == "fro" else p, dim, keepdim, dtype=dtype)
