"""Norms and reductions, which have the same bits on every device."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import Any

from . import _native
from ._arrays import AnyArray, Array, DType, axis_of, dtype_named, empty, permuted, require
from ._errors import BadInput
from ._operator import Operator, copied_into, result_dtype

_F32_EPSILON = 2.0**-23


def _norm_result(x: Any, weight: Any, bias: Any, eps: float, is_centred: bool, dtype: Any) -> Any:
    return empty(x, x.shape, dtype)


def _normalise(out: Any, x: Any, weight: Any, bias: Any, eps: float, is_centred: bool, dtype: Any) -> None:
    _native.rows("layer_norm" if is_centred else "rms_norm", (x, weight, bias, out), (eps,), "")


NORM = Operator(
    "norm(Tensor x, Tensor? weight, Tensor? bias, float eps, bool is_centred, ScalarType? dtype) -> Tensor",
    _norm_result,
    _normalise,
)
ADD_RMS_NORM = Operator(
    "add_rms_norm(Tensor x, Tensor residual, Tensor? weight, float eps) -> (Tensor, Tensor)",
    lambda x, *_: (empty(x, x.shape), empty(x, x.shape)),
    lambda results, x, residual, weight, eps: _native.rows("rms_norm", (x, weight, residual, *results), (eps,), ""),
)


def _soften(out: Any, x: Any, dim: int, is_log: bool, dtype: Any) -> None:
    if x.ndim == 0:
        x, out = x[None], out[None]
    elif dim != x.ndim - 1 and x.ndim == out.ndim:
        x, out = x.swapaxes(dim, -1), out.swapaxes(dim, -1)
    _native.rows("log_softmax" if is_log else "softmax", (x, out), (), "")


SOFTMAX = Operator(
    "softmax(Tensor x, int dim, bool is_log, ScalarType? dtype) -> Tensor",
    lambda x, dim, is_log, dtype: empty(x, x.shape, dtype),
    _soften,
)
LOG_PROB = Operator(
    "log_prob(Tensor x, Tensor tokens, ScalarType dtype) -> Tensor",
    lambda x, tokens, dtype: empty(x, x.shape[:-1], dtype),
    lambda out, x, tokens, dtype: _native.rows("log_prob", (x, tokens, out), (), ""),
)
#: Of the last axis.
TOTAL = Operator(
    "total(Tensor x, bool is_mean, ScalarType? dtype) -> Tensor",
    lambda x, is_mean, dtype: empty(x, x.shape[:-1], dtype),
    lambda out, x, is_mean, dtype: _native.rows("mean" if is_mean else "sum", (x, out), (), ""),
)


def _norm(op: str, x: Any, shape: int | Sequence[int], weight: Any, bias: Any, eps: float, out: Any) -> Any:
    require(op, input=x)
    shape = tuple(shape) if isinstance(shape, Sequence) else (shape,)
    if not shape or tuple(x.shape[-len(shape) :]) != shape:
        raise BadInput(f"{op}: normalized_shape is {list(shape)}, and must be the end of the input's {list(x.shape)}")
    settings = float(eps), op == "layer_norm", result_dtype(op, None, out)
    if len(shape) == 1:
        return NORM(x, weight, bias, *settings, out=out)
    for name, each in ("weight", weight), ("bias", bias):
        if each is not None and tuple(each.shape) != shape:
            raise BadInput(f"{op}: {name} is {list(each.shape)}, and must be {list(shape)}")
    rows = x.reshape(*x.shape[: -len(shape)], prod(shape))
    flat = [None if each is None else each.reshape(-1) for each in (weight, bias)]
    return copied_into(op, out, NORM(rows, *flat, *settings).reshape(x.shape))


def rms_norm(
    input: Array,
    normalized_shape: int | Sequence[int],
    weight: Array | None = None,
    eps: float | None = None,
    *,
    out: Array | None = None,
) -> Array:
    """As `torch.nn.functional.rms_norm`. `eps` is by default f32's epsilon."""
    result: Array = _norm("rms_norm", input, normalized_shape, weight, None, _F32_EPSILON if eps is None else eps, out)
    return result


def add_rms_norm(
    input: Array, residual: Array, weight: Array | None = None, eps: float | None = None
) -> tuple[Array, Array]:
    """`rms_norm` of `input + residual` along the last axis, and that sum, with the bits of those two steps."""
    require("add_rms_norm", input=input, residual=residual)
    results: tuple[Array, Array] = ADD_RMS_NORM(input, residual, weight, _F32_EPSILON if eps is None else float(eps))
    return results


def layer_norm(
    input: Array,
    normalized_shape: int | Sequence[int],
    weight: Array | None = None,
    bias: Array | None = None,
    eps: float = 1e-5,
    *,
    out: Array | None = None,
) -> Array:
    """As `torch.nn.functional.layer_norm`."""
    result: Array = _norm("layer_norm", input, normalized_shape, weight, bias, eps, out)
    return result


def _softmax(op: str, x: Array, dim: int, dtype: DType | None, out: Array | None) -> Array:
    require(op, input=x)
    result: Array = SOFTMAX(x, axis_of(op, dim, x), op == "log_softmax", result_dtype(op, dtype, out), out=out)
    return result


def softmax(input: Array, dim: int = -1, dtype: DType | None = None, *, out: Array | None = None) -> Array:
    """Computed in f32, and rounded once to `dtype`. Trailing minus infinities change no bit."""
    return _softmax("softmax", input, dim, dtype, out)


def log_softmax(input: Array, dim: int = -1, dtype: DType | None = None, *, out: Array | None = None) -> Array:
    """Computed in f32, and rounded once to `dtype`. Trailing minus infinities change no bit."""
    return _softmax("log_softmax", input, dim, dtype, out)


def log_prob(logits: Array, tokens: AnyArray, *, out: Array | None = None) -> Array:
    """Each token's element of `log_softmax(logits)`, in f32. A token outside its row gets NaN, and no gradient."""
    require("log_prob", logits=logits, tokens=tokens)
    dtype = dtype_named("float32", logits) if out is None else out.dtype
    result: Array = LOG_PROB(logits, tokens, dtype, out=out)
    return result


def with_axes_last(x: Any, axes: Sequence[int]) -> Any:
    """The ascending `axes` as one last axis. An element's place there depends on no stride."""
    kept = [axis for axis in range(x.ndim) if axis not in axes]
    if axes == [x.ndim - 1]:
        return x
    moved = permuted(x, [*kept, *axes])
    return moved.reshape(*moved.shape[: len(kept)], prod(moved.shape[len(kept) :]))


def _total(op: str, x: Any, dim: int | Sequence[int] | None, keepdim: bool, dtype: Any, out: Any) -> Any:
    require(op, input=x)
    dims = [] if dim is None else list(dim) if isinstance(dim, Sequence) else [dim]
    axes = sorted(axis_of(op, each, x) for each in dims) or list(range(x.ndim))
    if len(set(axes)) != len(axes):
        raise BadInput(f"{op}: dim is {dims}, which names an axis twice")
    rows = with_axes_last(x, axes) if x.ndim else x[None]
    settings = op == "mean", result_dtype(op, dtype, out)
    if not keepdim:
        return TOTAL(rows, *settings, out=out)
    shape = [1 if axis in axes else extent for axis, extent in enumerate(x.shape)]
    return copied_into(op, out, TOTAL(rows, *settings).reshape(shape))


def sum(
    input: Array,
    dim: int | Sequence[int] | None = None,
    keepdim: bool = False,
    *,
    dtype: DType | None = None,
    out: Array | None = None,
) -> Array:
    """Added in f32 in a fixed order, and rounded once to `dtype`. Trailing zeros change no bit."""
    result: Array = _total("sum", input, dim, keepdim, dtype, out)
    return result


def mean(
    input: Array,
    dim: int | Sequence[int] | None = None,
    keepdim: bool = False,
    *,
    dtype: DType | None = None,
    out: Array | None = None,
) -> Array:
    """`sum` over the count, in f32, and rounded once to `dtype`."""
    result: Array = _total("mean", input, dim, keepdim, dtype, out)
    return result
