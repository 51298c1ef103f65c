"""Matrix products."""

from __future__ import annotations

from typing import Any, Literal, TypeAlias

from . import _native
from ._arrays import ARRAY_TYPES, Array, DType, empty, require
from ._errors import BadInput
from ._operator import Operator, autocast, is_autocasting, is_eager_torch, result_dtype
from ._packed import PACKED_LINEAR, PackedWeight

Compute: TypeAlias = Literal["f16", "bf16", "tf32"]


def _product(a: Any, b: Any, trans_b: bool, bias: Any, c: Any, dtype: Any, *_: Any) -> Any:
    left, right = a.shape, b.shape
    columns = right[-2] if trans_b else right[-1]
    if len(right) == 2:
        return empty(a, (*left[:-1], columns), dtype)
    rank = max(len(left), len(right))
    pairs = zip(*[(1,) * (rank - len(shape)) + tuple(shape[:-2]) for shape in (left, right)], strict=True)
    return empty(a, (*(second if first == 1 else first for first, second in pairs), left[-2], columns), dtype)


def _multiply(out: Any, a: Any, b: Any, trans_b: bool, bias: Any, c: Any, dtype: Any, *settings: Any) -> None:
    _native.matmul(out, a, b, trans_b, bias, c, *settings)


MATMUL = Operator(
    "matmul(Tensor a, Tensor b, bool trans_b, Tensor? bias, Tensor? c, ScalarType? dtype, float alpha, float beta, "
    "str contract, str compute, int k_pieces, str schedule) -> Tensor",
    _product,
    _multiply,
)


def linear(
    input: Array,
    weight: Array | PackedWeight,
    bias: Array | None = None,
    *,
    out: Array | None = None,
    out_dtype: DType | None = None,
    contract: str | None = None,
    compute: Compute | None = None,
    k_pieces: int = 1,
    int_dot: bool = False,
    schedule: str | None = None,
) -> Array:
    """`input @ weight.T + bias`. A row of the result depends on that row of `input`, and on no other."""
    result: Array
    if out is out_dtype is compute is schedule is None and k_pieces == 1 and not int_dot and is_eager_torch():
        result = _native.eager_linear(input, weight, bias, contract or "")
        if result is not None:
            return result
    x: Any = input
    w: Any = weight
    is_packed = type(w) is PackedWeight
    if not (isinstance(x, ARRAY_TYPES) and (is_packed or isinstance(w, ARRAY_TYPES))):
        require("linear", input=x, weight=w)
    if is_autocasting():
        x, w, bias = autocast(x, w, bias)
    if x.ndim == 0 or len(w.shape) != 2:
        raise BadInput(f"linear: input is {list(x.shape)} and weight {list(w.shape)}; they must be [..., K] and [N, K]")
    if int_dot and not is_packed:
        raise BadInput("linear: int_dot needs a PackedWeight; quantize the weight, or leave int_dot out")
    rows: Any = out
    if out is not None:
        out_dtype = result_dtype("linear", out_dtype, out)
    is_vector = x.ndim == 1
    if is_vector:
        x, rows = x[None], None if out is None else rows[None]
    settings = contract or "", compute or "", k_pieces, schedule or ""
    if is_packed:
        rows = PACKED_LINEAR(x, w.words, w.format, *w.shape, bias, out_dtype, int_dot, *settings, out=rows)
    else:
        rows = MATMUL(x, w, True, bias, None, out_dtype, 1.0, 0.0, *settings, out=rows)
    result = out if out is not None else rows[0] if is_vector else rows
    return result


def matmul(
    input: Array,
    other: Array,
    *,
    out: Array | None = None,
    out_dtype: DType | None = None,
    contract: str | None = None,
    compute: Compute | None = None,
    k_pieces: int = 1,
    schedule: str | None = None,
) -> Array:
    """`input @ other`, by the rules of `torch.matmul` for vectors and leading axes."""
    require("matmul", input=input, other=other)
    a, b = autocast(input, other) if is_autocasting() else (input, other)
    if a.ndim == 0 or b.ndim == 0:
        raise BadInput(f"matmul: input is {list(a.shape)} and other {list(b.shape)}; each needs an axis at least")
    dtype = result_dtype("matmul", out_dtype, out)
    has_rows, has_columns = a.ndim > 1, b.ndim > 1
    matrix: Any = out
    if not has_columns:
        b, matrix = b[:, None], None if out is None else matrix[..., None]
    if not has_rows:
        a, matrix = a[None], None if out is None else matrix[..., None, :]
    settings = contract or "", compute or "", k_pieces, schedule or ""
    matrix = MATMUL(a, b, False, None, None, dtype, 1.0, 0.0, *settings, out=matrix)
    if out is not None:
        return out
    matrix = matrix if has_rows else matrix.squeeze(-2)
    result: Array = matrix if has_columns else matrix.squeeze(-1)
    return result


def addmm(
    input: Array,
    mat1: Array,
    mat2: Array,
    *,
    beta: float = 1,
    alpha: float = 1,
    out: Array | None = None,
    out_dtype: DType | None = None,
    contract: str | None = None,
    compute: Compute | None = None,
    k_pieces: int = 1,
    schedule: str | None = None,
) -> Array:
    """`beta * input + alpha * (mat1 @ mat2)`, rounded once. Leading axes broadcast, and `out` may be `input`."""
    require("addmm", input=input, mat1=mat1, mat2=mat2)
    c, a, b = autocast(input, mat1, mat2) if is_autocasting() else (input, mat1, mat2)
    if a.ndim < 2 or b.ndim < 2:
        raise BadInput(f"addmm: mat1 is {list(a.shape)} and mat2 {list(b.shape)}; each needs two axes at least")
    dtype = result_dtype("addmm", out_dtype, out)
    settings = contract or "", compute or "", k_pieces, schedule or ""
    result: Array = MATMUL(a, b, False, None, c, dtype, float(alpha), float(beta), *settings, out=out)
    return result
