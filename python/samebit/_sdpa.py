"""PyTorch's scaled_dot_product_attention: its shapes, brought to four axes."""

from __future__ import annotations

import math
from typing import Any

import torch

import samebit
from samebit._masked_attention import fused, fuses, masked_attention

REALS = (torch.float32, torch.float16, torch.bfloat16)


def scaled_dot_product_attention(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attn_mask: torch.Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
    *,
    contract: str | None = None,
) -> torch.Tensor:
    """As torch.nn.functional.scaled_dot_product_attention, for `[..., heads, T, D]` tensors.

    A query that sees one unbroken range of keys gets the same bits however that range is given: by `is_causal`, by a
    mask, or by passing only those keys. A query that sees no key gets zeros.
    """
    if not all(isinstance(t, torch.Tensor) for t in (query, key, value)):
        raise samebit.BadInput("scaled_dot_product_attention takes torch tensors; samebit.attention takes arrays too")
    query, key, value = _autocast(query), _autocast(key), _autocast(value)
    _check(query, key, value, dropout_p)
    queries, keys = query.shape[-2], key.shape[-2]
    # How many keys beyond its own index a query sees; None for all.
    diagonal = 0 if is_causal else None
    if attn_mask is not None and type(attn_mask).__name__ == "CausalBias":
        diagonal, attn_mask = _diagonal_of(attn_mask, queries, keys, is_causal), None
    if scale is None:
        scale = 1 / math.sqrt(max(query.shape[-1], 1))

    leading = _leading_axes(query, key, value, enable_gqa)
    heads = leading[-1] if leading else 1
    kv_heads = _heads(key) if _heads(key) == _heads(value) else heads
    q = _four_axes(query, leading, heads)
    k, v = (_four_axes(_with_heads(t, kv_heads), leading, kv_heads) for t in (key, value))
    mask = None if attn_mask is None else _four_axis_mask(attn_mask, query, leading, keys)

    if mask is None and dropout_p == 0 and fuses(q, v, scale):
        out = _without_mask(q, k, v, diagonal, scale, contract)
    else:
        if diagonal is not None:
            mask = _with_causality(mask, queries, keys, diagonal, q.device)
        kept = torch.rand((*q.shape[:3], keys), device=q.device) >= dropout_p if dropout_p > 0 else None
        out = masked_attention(q, k, v, mask, kept, 1 / (1 - dropout_p) if dropout_p < 1 else 0, scale, contract or "")
    return out.reshape(*leading, queries, value.shape[-1])


def _autocast(tensor: torch.Tensor) -> torch.Tensor:
    kind = tensor.device.type
    if kind != "meta" and torch.is_autocast_enabled(kind) and tensor.dtype in REALS:
        return tensor.to(torch.get_autocast_dtype(kind))
    return tensor


def _check(query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, dropout_p: float) -> None:
    if query.dtype not in REALS or key.dtype != query.dtype or value.dtype != query.dtype:
        raise samebit.BadInput(
            f"query, key and value must all be float32, float16 or bfloat16, not {query.dtype}, {key.dtype} and "
            f"{value.dtype}"
        )
    if key.device != query.device or value.device != query.device:
        raise samebit.BadInput(
            f"query, key and value must be on one device, not {query.device}, {key.device} and {value.device}"
        )
    too_few_axes = min(query.dim(), key.dim(), value.dim()) < 2
    if too_few_axes or query.shape[-1] != key.shape[-1] or key.shape[-2] != value.shape[-2]:
        raise samebit.BadInput(
            f"query, key and value must be [..., L, E], [..., S, E] and [..., S, Ev], not {_shapes(query, key, value)}"
        )
    if not 0 <= dropout_p <= 1:
        raise samebit.BadInput(f"dropout_p must be from 0 to 1, not {dropout_p}")


def _shapes(query: torch.Tensor, key: torch.Tensor, value: torch.Tensor) -> str:
    return f"{list(query.shape)}, {list(key.shape)} and {list(value.shape)}"


def _diagonal_of(bias: Any, queries: int, keys: int, is_causal: bool) -> int:
    if is_causal:
        raise samebit.BadInput("pass a causal bias or is_causal=True, not both")
    if (bias.seq_len_q, bias.seq_len_kv) != (queries, keys):
        raise samebit.BadInput(
            f"the causal bias is for {bias.seq_len_q} queries and {bias.seq_len_kv} keys, not {queries} and {keys}"
        )
    return keys - queries if bias.variant.name == "LOWER_RIGHT" else 0


def _heads(tensor: torch.Tensor) -> int:
    return tensor.shape[-3] if tensor.dim() > 2 else 1


def _leading_axes(query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, enable_gqa: bool) -> list[int]:
    """The result's axes before its last two."""
    shapes = [list(t.shape[:-2]) for t in (query, key, value)]
    if enable_gqa:
        if not all(shapes) or any(shape[-1] == 0 or shapes[0][-1] % shape[-1] for shape in shapes):
            raise samebit.BadInput(
                f"with enable_gqa, the heads of key and value must divide the query's: {_shapes(query, key, value)}"
            )
        shapes = [[*shape[:-1], shapes[0][-1]] for shape in shapes]
    leading = [1] * max(len(shape) for shape in shapes)
    for shape in shapes:
        for axis in range(-len(shape), 0):
            if leading[axis] == 1:
                leading[axis] = shape[axis]
            elif shape[axis] != 1 and shape[axis] != leading[axis]:
                raise samebit.BadInput(
                    f"the leading axes of {_shapes(query, key, value)} do not broadcast; for fewer heads of keys than "
                    "of queries, pass enable_gqa=True"
                )
    return leading


def _with_heads(tensor: torch.Tensor, heads: int) -> torch.Tensor:
    return tensor if _heads(tensor) in (1, heads) else tensor.repeat_interleave(heads // _heads(tensor), -3)


def _four_axes(tensor: torch.Tensor, leading: list[int], heads: int) -> torch.Tensor:
    batch, last = leading[:-1], tensor.shape[-2:]
    return tensor.expand(*batch, heads, *last).reshape(math.prod(batch), heads, *last)


def _four_axis_mask(mask: torch.Tensor, query: torch.Tensor, leading: list[int], keys: int) -> torch.Tensor:
    """The mask with four axes, of which those that broadcast stay 1."""
    if mask.dtype != torch.bool and mask.dtype not in REALS:
        raise samebit.BadInput(f"attn_mask must be bool, float32, float16 or bfloat16, not {mask.dtype}")
    if mask.device != query.device:
        raise samebit.BadInput(f"attn_mask is on {mask.device}, and must be on the query's {query.device}")
    scores = [*leading, query.shape[-2], keys]
    if mask.dim() > len(scores) or any(m != 1 and m != s for m, s in zip(mask.shape[::-1], scores[::-1], strict=False)):
        raise samebit.BadInput(f"attn_mask {list(mask.shape)} does not broadcast to the scores' {scores}")
    if len(leading) > 2 and mask.dim() > 3:
        return _four_axes(mask, leading, mask.shape[-3])
    return mask.reshape(*[1] * (4 - mask.dim()), *mask.shape)


def _with_causality(
    mask: torch.Tensor | None, queries: int, keys: int, diagonal: int, device: torch.device
) -> torch.Tensor:
    causal = torch.ones((1, 1, queries, keys), dtype=torch.bool, device=device).tril(diagonal)
    if mask is None:
        return causal
    return mask & causal if mask.dtype == torch.bool else torch.where(causal, mask, -math.inf)


def _without_mask(
    q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, diagonal: int | None, scale: float, contract: str | None
) -> torch.Tensor:
    queries, keys = q.shape[2], k.shape[2]
    if diagonal is None:
        return fused(q, k, v, scale, contract)
    # samebit.attention takes the queries for their sequence's last tokens.
    if queries + diagonal == keys:
        return fused(q, k, v, scale, contract, causal=True)
    if queries < keys:
        return fused(q, k[:, :, :queries], v[:, :, :queries], scale, contract, causal=True)
    triangle = fused(q[:, :, :keys], k, v, scale, contract, causal=True)
    return torch.cat([triangle, fused(q[:, :, keys:], k, v, scale, contract)], 2)
