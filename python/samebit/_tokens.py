"""Ops that take or give tokens and their positions."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy

from . import _native
from ._arrays import ARRAY_TYPES, HAS_TORCH, AnyArray, Array, DType, dtype_named, empty, filled, is_numpy, require
from ._errors import BadInput
from ._operator import Operator, result_dtype

if TYPE_CHECKING or HAS_TORCH:
    import torch


def _look_up(out: Any, weight: Any, tokens: Any, padding_idx: int) -> None:
    flat, rows = tokens.reshape(-1), len(weight)
    # On a GPU a check would wait for the stream, so there PyTorch's own assertion stands.
    if (is_numpy(flat) or flat.is_cpu) and len(flat) and not 0 <= flat.min() <= flat.max() < rows:
        span = f"{int(flat.min())} to {int(flat.max())}"
        raise BadInput(f"embedding: input holds {span}, and weight has the rows 0 to {rows - 1}")
    gathered = out.reshape(len(flat), weight.shape[1])
    if is_numpy(weight):
        numpy.take(weight, flat, 0, gathered)
    else:
        torch.index_select(weight.detach(), 0, flat, out=gathered)


def _turn(out: Any, x: Any, cos: Any, sin: Any, positions: Any, interleaved: bool, dtype: Any) -> None:
    _native.rows("rope", (x, cos, sin, positions, out), (interleaved,), "")


def _draw(out: Any, x: Any, seeds: Any, positions: Any, *settings: Any) -> None:
    _native.rows("sample", (x, seeds, positions, *settings[:3], out), settings[3:6], "")


EMBEDDING = Operator(
    "embedding(Tensor weight, Tensor tokens, int padding_idx) -> Tensor",
    lambda weight, tokens, padding_idx: empty(weight, (*tokens.shape, weight.shape[1])),
    _look_up,
)
ROPE = Operator(
    "rope(Tensor x, Tensor cos, Tensor sin, Tensor? positions, bool interleaved, ScalarType? dtype) -> Tensor",
    lambda x, *settings: empty(x, x.shape, settings[-1]),
    _turn,
)
ROPE_TABLES = Operator(
    "rope_tables(Tensor frequencies, SymInt positions, ScalarType dtype) -> (Tensor, Tensor)",
    lambda frequencies, positions, dtype: tuple(
        empty(frequencies, (positions, *frequencies.shape), dtype) for _ in "cs"
    ),
    lambda tables, frequencies, *_: _native.rows("rope_tables", (frequencies, *tables), (), ""),
)
SAMPLE = Operator(
    "sample(Tensor x, Tensor? seeds, Tensor? positions, Tensor? temperatures, Tensor? top_ks, Tensor? top_ps, "
    "float temperature, int top_k, float top_p, ScalarType dtype) -> Tensor",
    lambda x, *settings: empty(x, x.shape[:-1], settings[-1]),
    _draw,
)


def embedding(input: AnyArray, weight: Array, padding_idx: int | None = None) -> Array:
    """As `torch.nn.functional.embedding`, with a gradient that adds a token's rows in a fixed order."""
    require("embedding", input=input, weight=weight)
    if weight.ndim != 2 or input.dtype not in (dtype_named("int32", input), dtype_named("int64", input)):
        raise BadInput(
            f"embedding: input is {input.dtype} and weight {list(weight.shape)}; use int32 or int64, and [rows, width]"
        )
    rows = weight.shape[0]
    if padding_idx is not None and not -rows <= padding_idx < rows:
        raise BadInput(f"embedding: padding_idx is {padding_idx}, and weight has {rows} rows")
    result: Array = EMBEDDING(weight, input, -1 if padding_idx is None else padding_idx % rows)
    return result


def rope(
    input: Array,
    cos: Array,
    sin: Array,
    positions: AnyArray | None = None,
    *,
    interleaved: bool = False,
    out: Array | None = None,
) -> Array:
    """Turns `input` [..., T, heads, D] by the rows of tables [positions, P] that `positions` [..., T] pick.

    Column i turns with P + i, or if `interleaved`, 2i with 2i + 1. Positions are clamped to the tables.
    """
    require("rope", input=input, cos=cos, sin=sin)
    result: Array = ROPE(input, cos, sin, positions, bool(interleaved), result_dtype("rope", None, out), out=out)
    return result


def rope_tables(positions: int, frequencies: Array, *, dtype: DType | None = None) -> tuple[Array, Array]:
    """cos and sin [positions, P] of each position times each of `frequencies` [P], by default in f32."""
    require("rope_tables", frequencies=frequencies)
    if positions < 0:
        raise BadInput(f"rope_tables: positions is {positions}, and cannot be negative")
    wide = dtype_named("float32", frequencies)
    tables: tuple[Array, Array] = ROPE_TABLES(frequencies, positions, wide if dtype is None else dtype)
    return tables


def _key(name: str, value: Any, like: Any) -> Any:
    if value is None or isinstance(value, ARRAY_TYPES):
        return value
    if not isinstance(value, int | numpy.integer) or not -(1 << 63) <= value < 1 << 64:
        raise BadInput(f"sample: {name} is {value!r}; pass a 64-bit integer, or an array with one for each row")
    return filled(like, int(value) - (1 << 64) if value >= 1 << 63 else int(value), "int64")


def sample(
    logits: Array,
    *,
    temperature: float | AnyArray = 1.0,
    top_k: int | AnyArray = 0,
    top_p: float | AnyArray = 1.0,
    seeds: int | AnyArray | None = None,
    positions: int | AnyArray | None = None,
    out: Array | None = None,
) -> Array:
    """A token for each row, which depends on that row, its settings, its seed and its position alone.

    Each keyword is a number, or an array with one for each row. A temperature of 0 takes the first largest logit. Any
    other needs `seeds` and `positions`.
    """
    require("sample", logits=logits)
    settings: tuple[Any, ...] = temperature, top_k, top_p
    arrays = [each if isinstance(each, ARRAY_TYPES) else None for each in settings]
    numbers = [
        each if array is None else preset for each, array, preset in zip(settings, arrays, (1, 0, 1), strict=True)
    ]
    keys = _key("seeds", seeds, logits), _key("positions", positions, logits)
    dtype = dtype_named("int64", logits) if out is None else out.dtype
    rows = logits if isinstance(logits, numpy.ndarray) else logits.detach()
    result: Array = SAMPLE(rows, *keys, *arrays, float(numbers[0]), numbers[1], float(numbers[2]), dtype, out=out)
    return result
