"""Functions of each element, which have the same bits on every device."""

from __future__ import annotations

from math import prod
from typing import Any, Literal

from . import _native
from ._arrays import Array, empty_like, is_contiguous, permuted, require, strides_of
from ._errors import BadInput
from ._operator import Operator, result_dtype

# As `samebit::Function`.
_FUNCTIONS = (
    "exp", "expm1", "log", "log1p", "sigmoid", "tanh", "erf", "rsqrt", "sin", "cos",
    "silu", "silu_slope", "gelu_slope", "gelu_tanh_slope",
)  # fmt: skip
_ROW_OPS = {name: ("pointwise", (index,)) for index, name in enumerate(_FUNCTIONS)} | {
    "gelu": ("gelu", (0,)),
    "gelu_tanh": ("gelu", (1,)),
    "silu_mul": ("silu_mul", ()),
}
# A row's length is part of its tuning class, so joining rows makes a class of every batch size.
_SHORT_ROW, _LONGEST_ROW = 32, 1 << 30


def _as_rows(arrays: list[Any]) -> list[Any]:
    """Views of equally shaped arrays with rows that are long and follow memory. The last one decides the order."""
    if not is_contiguous(arrays[-1]):
        strides = strides_of(arrays[-1])
        axes = sorted(range(len(strides)), key=lambda axis: -strides[axis])
        arrays = [permuted(array, axes) for array in arrays]
    shape = arrays[-1].shape
    if (shape and _SHORT_ROW <= shape[-1] <= _LONGEST_ROW) or not all(map(is_contiguous, arrays)):
        return arrays
    count = prod(shape)
    width = 1024 if count % 1024 == 0 else count if count <= _LONGEST_ROW else shape[-1]
    return [array.reshape(count // width, width) for array in arrays]


def _like_input(x: Any, factor: Any, function: str, dtype: Any) -> Any:
    return empty_like(x, dtype)


def _apply(out: Any, x: Any, factor: Any, function: str, dtype: Any = None) -> None:
    op, settings = _ROW_OPS[function]
    arrays = [x, out] if factor is None else [x, factor, out]
    if x.shape == out.shape and (factor is None or factor.shape == x.shape):
        arrays = _as_rows(arrays)
    if factor is None and op == "pointwise":
        arrays.insert(1, None)
    _native.rows(op, tuple(arrays), settings, "")


#: function(x), times `factor` if there is one.
POINTWISE = Operator(
    "pointwise(Tensor x, Tensor? factor, str function, ScalarType? dtype) -> Tensor", _like_input, _apply
)


def _unary(function: str, input: Array, out: Array | None) -> Array:
    require(function, input=input)
    result: Array = POINTWISE(input, None, function, result_dtype(function, None, out), out=out)
    return result


def silu_mul(input: Array, up: Array, *, out: Array | None = None) -> Array:
    """`silu(input) * up`, with the bits of those two steps."""
    require("silu_mul", input=input, up=up)
    result: Array = POINTWISE(input, up, "silu_mul", result_dtype("silu_mul", None, out), out=out)
    return result


def gelu(input: Array, approximate: Literal["none", "tanh"] = "none", *, out: Array | None = None) -> Array:
    if approximate not in ("none", "tanh"):
        raise BadInput(f"gelu: approximate is {approximate!r}; use 'none' or 'tanh'")
    return _unary("gelu" if approximate == "none" else "gelu_tanh", input, out)


def silu(input: Array, *, out: Array | None = None) -> Array:
    return _unary("silu", input, out)


def sigmoid(input: Array, *, out: Array | None = None) -> Array:
    return _unary("sigmoid", input, out)


def tanh(input: Array, *, out: Array | None = None) -> Array:
    return _unary("tanh", input, out)


def erf(input: Array, *, out: Array | None = None) -> Array:
    return _unary("erf", input, out)


def exp(input: Array, *, out: Array | None = None) -> Array:
    return _unary("exp", input, out)


def expm1(input: Array, *, out: Array | None = None) -> Array:
    return _unary("expm1", input, out)


def log(input: Array, *, out: Array | None = None) -> Array:
    return _unary("log", input, out)


def log1p(input: Array, *, out: Array | None = None) -> Array:
    return _unary("log1p", input, out)


def rsqrt(input: Array, *, out: Array | None = None) -> Array:
    return _unary("rsqrt", input, out)


def sin(input: Array, *, out: Array | None = None) -> Array:
    return _unary("sin", input, out)


def cos(input: Array, *, out: Array | None = None) -> Array:
    return _unary("cos", input, out)
