"""Attention, and the caches that it reads."""

from __future__ import annotations

from math import inf, sqrt
from typing import Any, Literal, overload

from . import _native
from ._arrays import AnyArray, Array, dtype_named, empty, padded, require
from ._errors import BadInput
from ._operator import Operator, autocast, copied_into, is_autocasting, mark_written, needs_gradient

_HEAD_SIZES = (64, 96, 128, 256)
_SEQUENCES = "Tensor? kv_lens, Tensor? kv_starts, Tensor? page_table, Tensor? q_offsets, SymInt max_queries"
ARGUMENTS = (
    f"Tensor q, Tensor k, Tensor v, {_SEQUENCES}, bool causal, int window, float? scale, str contract, str schedule"
)


def _attend(out: Any, lse: Any, q: Any, k: Any, v: Any, *rest: Any) -> None:
    sequences = rest[0], rest[1], rest[2], rest[3]
    if sequences[3] is not None:
        # The kernel skips packed tokens that no sequence owns.
        out[...] = 0
        if lse is not None:
            lse[...] = -inf
    _native.attention(out, lse, q, k, v, sequences, *rest[4:])


def _append(_: None, k: Any, v: Any, k_cache: Any, v_cache: Any, *rest: Any) -> None:
    _native.append_kv(k, v, k_cache, v_cache, (rest[0], rest[1], rest[2], rest[3]), rest[4])
    mark_written(k_cache)
    mark_written(v_cache)


ATTENTION = Operator(
    f"attention({ARGUMENTS}) -> Tensor",
    lambda q, *_: empty(q, q.shape),
    lambda out, *arguments: _attend(out, None, *arguments),
)
ATTENTION_WITH_LSE = Operator(
    f"attention_with_lse({ARGUMENTS}) -> (Tensor, Tensor)",
    lambda q, *_: (empty(q, q.shape), empty(q, q.shape[:-1], dtype_named("float32", q))),
    lambda results, *arguments: _attend(*results, *arguments),
)
APPEND_KV = Operator(
    f"append_kv(Tensor k, Tensor v, Tensor(a!) k_cache, Tensor(b!) v_cache, {_SEQUENCES}) -> ()",
    lambda *_: None,
    _append,
)


@overload
def attention(
    query: Array,
    key: Array,
    value: Array,
    *,
    causal: bool = False,
    window: int = 0,
    scale: float | None = None,
    kv_lens: AnyArray | None = None,
    kv_starts: AnyArray | None = None,
    page_table: AnyArray | None = None,
    q_offsets: AnyArray | None = None,
    max_queries: int = 0,
    return_lse: Literal[False] = False,
    out: Array | None = None,
    contract: str | None = None,
    schedule: str | None = None,
) -> Array: ...


@overload
def attention(
    query: Array,
    key: Array,
    value: Array,
    *,
    causal: bool = False,
    window: int = 0,
    scale: float | None = None,
    kv_lens: AnyArray | None = None,
    kv_starts: AnyArray | None = None,
    page_table: AnyArray | None = None,
    q_offsets: AnyArray | None = None,
    max_queries: int = 0,
    return_lse: Literal[True],
    out: Array | None = None,
    contract: str | None = None,
    schedule: str | None = None,
) -> tuple[Array, Array]: ...


def attention(
    query: Array,
    key: Array,
    value: Array,
    *,
    causal: bool = False,
    window: int = 0,
    scale: float | None = None,
    kv_lens: AnyArray | None = None,
    kv_starts: AnyArray | None = None,
    page_table: AnyArray | None = None,
    q_offsets: AnyArray | None = None,
    max_queries: int = 0,
    return_lse: bool = False,
    out: Array | None = None,
    contract: str | None = None,
    schedule: str | None = None,
) -> Any:
    """`softmax(scale * query @ key.T) @ value`, for `query` [B, Tq, heads, D] and the others [B, Tk, kv_heads, D].

    The queries are their sequence's last tokens, which lie in the slots from `kv_starts` up to `kv_lens`. A query has
    the same bits in decode and in prefill, in any batch and from any cache.
    """
    require("attention", query=query, key=key, value=value)
    q, k, v = autocast(query, key, value) if is_autocasting() else (query, key, value)
    size = q.shape[-1] if q.ndim else 0
    has_odd_heads = size not in _HEAD_SIZES and 0 < size < _HEAD_SIZES[-1] and k.shape[-1:] == v.shape[-1:] == (size,)
    if has_odd_heads:
        q, k, v = (padded(each, min(n for n in _HEAD_SIZES if n > size) - size) for each in (q, k, v))
        scale = 1 / sqrt(size) if scale is None else scale
    sequences = kv_lens, kv_starts, page_table, q_offsets, max_queries
    arguments = q, k, v, *sequences, bool(causal), window, scale, contract or "", schedule or ""
    if return_lse or needs_gradient(q, k, v):
        result, lse = ATTENTION_WITH_LSE(*arguments)
    elif has_odd_heads:
        result = ATTENTION(*arguments)
    else:
        return ATTENTION(*arguments, out=out)
    result = copied_into("attention", out, result[..., :size] if has_odd_heads else result)
    return (result, lse) if return_lse else result


def append_kv(
    key: Array,
    value: Array,
    key_cache: Array,
    value_cache: Array,
    *,
    kv_lens: AnyArray | None = None,
    kv_starts: AnyArray | None = None,
    page_table: AnyArray | None = None,
    q_offsets: AnyArray | None = None,
    max_queries: int = 0,
) -> None:
    """Writes new keys and values to the caches as their sequences' last tokens, which `kv_lens` counts already."""
    require("append_kv", key=key, value=value, key_cache=key_cache, value_cache=value_cache)
    if needs_gradient(key, value, key_cache, value_cache):
        raise BadInput("append_kv: a cache carries no gradient, and an argument requires one; use torch.no_grad()")
    APPEND_KV(key, value, key_cache, value_cache, kv_lens, kv_starts, page_table, q_offsets, max_queries)
