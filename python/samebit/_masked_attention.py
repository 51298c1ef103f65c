"""Attention under any mask, for `[B, heads, T, D]` tensors.

Each query's own row of the mask picks its arithmetic: samebit.attention if the row is one range of keys, and else
matmul, softmax and matmul. The rest of the mask only picks among launches that give the same bits.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch.nn.functional import pad

import samebit

_LARGEST_HEAD = 256
# Scores are held for so many queries at a time. It is fixed, since it orders the sums of the keys' gradients.
_CHUNK = 256


def fuses(q: torch.Tensor, v: torch.Tensor, scale: float) -> bool:
    """Whether samebit.attention takes such heads and such a scale."""
    sizes_fit = 0 < q.shape[-1] <= _LARGEST_HEAD and 0 < v.shape[-1] <= _LARGEST_HEAD
    return sizes_fit and 2.0**-60 <= scale <= 2.0**60


def fused(
    q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, scale: float, contract: str | None, **options: Any
) -> torch.Tensor:
    """samebit.attention in PyTorch's layout, where values may have another size of head than keys."""
    channels = v.shape[-1]
    size = max(q.shape[-1], channels)
    q, k, v = [(t if t.shape[-1] == size else pad(t, (0, size - t.shape[-1]))).transpose(1, 2) for t in (q, k, v)]
    out: torch.Tensor = samebit.attention(q, k, v, scale=scale, contract=contract, **options).transpose(1, 2)
    return out if channels == size else out[..., :channels]


def _hidden(mask: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    if mask.dtype == torch.bool:
        return ~mask
    return mask <= max(torch.finfo(mask.dtype).min, torch.finfo(dtype).min)


@dataclass
class _Ranges:
    """For each query, the slots from its first visible key to after its last. Both are 0 if it sees none."""

    starts: torch.Tensor
    ends: torch.Tensor
    # The query's row of the mask says no more than that.
    plain: torch.Tensor


def _ranges_of(mask: torch.Tensor, dtype: torch.dtype) -> _Ranges:
    visible = ~_hidden(mask, dtype)
    count = visible.sum(-1, dtype=torch.int32)
    starts = visible.view(torch.uint8).argmax(-1).int()
    # Of two runs of visible keys, the second starts after a hidden one.
    broken = (visible[..., 1:] & ~visible[..., :-1]).sum(-1) + visible[..., 0] > 1
    if mask.dtype != torch.bool:
        broken |= (visible & (mask != 0)).any(-1)
    return _Ranges(starts, torch.where(broken, starts, starts + count), ~broken)


def _is_capturing(tensor: torch.Tensor) -> bool:
    return bool(tensor.is_cuda and torch.cuda.is_current_stream_capturing())


def _each_query_apart(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    starts: torch.Tensor,
    ends: torch.Tensor,
    scale: float,
    contract: str | None,
) -> torch.Tensor:
    """Any ranges `[B, L]`: each query is a sequence of its own, and those of one batch entry share their cache."""
    if q.shape[2] == 1:
        return fused(q, k, v, scale, contract, kv_starts=starts[:, 0].contiguous(), kv_lens=ends[:, 0].contiguous())
    entries = [
        fused(q[b, None].transpose(0, 2), k[b, None], v[b, None], scale, contract, kv_starts=starts[b], kv_lens=ends[b])
        for b in range(q.shape[0])
    ]
    return torch.cat([entry.transpose(0, 2) for entry in entries])


def _over_ranges(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    starts: torch.Tensor,
    ends: torch.Tensor,
    scale: float,
    contract: str | None,
) -> torch.Tensor:
    """Ranges `[B, L]`, in at most two launches if they are those of padding and causality."""
    queries, keys = q.shape[2], k.shape[2]
    if queries == 1 or _is_capturing(q):
        return _each_query_apart(q, k, v, starts, ends, scale, contract)
    empty = starts == ends
    first = starts.masked_fill(empty, keys).amin(1)
    last = ends.amax(1)
    # A causal call sees these ranges if it is told that the sequence has so many slots.
    causal_lens = ends + torch.arange(queries - 1, -1, -1, dtype=torch.int32, device=q.device)
    causal_len = causal_lens.masked_fill(empty, 0).amax(1)
    from_first = starts == first[:, None]
    whole = from_first & (ends == last[:, None])
    causal = from_first & (causal_lens == causal_len[:, None]) & (causal_len <= keys)[:, None]
    all_whole, all_causal, all_either = (
        torch.stack([whole, causal, whole | causal]).logical_or(empty).all((1, 2)).tolist()
    )
    if not all_either:
        return _each_query_apart(q, k, v, starts, ends, scale, contract)
    if all_whole:
        out = fused(q, k, v, scale, contract, kv_starts=first, kv_lens=last)
    else:
        out = fused(q, k, v, scale, contract, kv_starts=first, kv_lens=causal_len, causal=True)
        if not all_causal:
            rest = fused(q, k, v, scale, contract, kv_starts=first, kv_lens=last)
            out = torch.where(whole[:, None, :, None], rest, out)
    return out.masked_fill(empty[:, None, :, None], 0)


def _fused_rows(
    q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, ranges: _Ranges, scale: float, contract: str | None
) -> torch.Tensor:
    batch, heads, queries, _ = q.shape
    mask_heads = ranges.starts.shape[1]
    starts, ends = [
        t.expand(batch, mask_heads, queries).flatten(0, 1).contiguous() for t in (ranges.starts, ranges.ends)
    ]
    if mask_heads > 1:
        # Heads with masks of their own are sequences of their own.
        q, k, v = [_per_query_head(t, heads).flatten(0, 1)[:, None] for t in (q, k, v)]
    return _over_ranges(q, k, v, starts, ends, scale, contract).reshape(batch, heads, queries, -1)


def _per_query_head(tensor: torch.Tensor, heads: int) -> torch.Tensor:
    batch, kv_heads, tokens, size = tensor.shape
    return tensor[:, :, None].expand(batch, kv_heads, heads // kv_heads, tokens, size).flatten(1, 2)


def _chunks(queries: int) -> Iterator[slice]:
    return (slice(first, first + _CHUNK) for first in range(0, queries, _CHUNK))


def _rows(mask: torch.Tensor, rows: slice) -> torch.Tensor:
    return mask if mask.shape[2] == 1 else mask[:, :, rows]


def _weights(
    q: torch.Tensor, k: torch.Tensor, mask: torch.Tensor | None, rows: slice, scale: float, contract: str | None
) -> torch.Tensor:
    """The softmax of some queries' scores, in f32."""
    scores = samebit.matmul(q[:, :, rows], k.mT, out_dtype=torch.float32, contract=contract).mul_(scale)
    if mask is None:
        return samebit.softmax(scores)
    mask = _rows(mask, rows)
    hidden = _hidden(mask, q.dtype)
    if mask.dtype != torch.bool:
        scores += mask
    return samebit.softmax(scores.masked_fill_(hidden, -math.inf)).masked_fill_(hidden.all(-1, keepdim=True), 0)


def _dropped(weights: torch.Tensor, kept: torch.Tensor | None, rows: slice, boost: float) -> torch.Tensor:
    return weights if kept is None else torch.where(kept[:, :, rows], weights * boost, 0)


def _without_unseen(tensor: torch.Tensor, mask: torch.Tensor | None) -> torch.Tensor:
    """Zeros for the tokens that no query sees: padding may hold NaN, which a weight of 0 would not hide."""
    return tensor if mask is None else torch.where(_hidden(mask, tensor.dtype).all(2)[..., None], 0, tensor)


def _new_result(q: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
    """Laid out by token, which is how callers go on."""
    batch, heads, queries, _ = q.shape
    return q.new_empty((batch, queries, heads, v.shape[-1])).transpose(1, 2)


@torch.library.custom_op("samebit::masked_attention", mutates_args=())
def masked_attention(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    mask: torch.Tensor | None,
    kept: torch.Tensor | None,
    boost: float,
    scale: float,
    contract: str,
) -> torch.Tensor:
    """`kept` marks the weights that survive dropout, and those are multiplied by `boost`."""
    out = _new_result(q, v)
    if out.numel() == 0 or k.shape[2] == 0:
        return out.zero_()
    with torch.autocast(q.device.type, enabled=False):
        ranges = None
        if mask is not None and kept is None and fuses(q, v, scale):
            mask = mask[:, :1] if mask.stride(1) == 0 else mask
            ranges = _ranges_of(mask.expand(-1, -1, -1, k.shape[2]), q.dtype)
            # A graph is replayed with other masks, so it holds both kinds of arithmetic.
            some, every = (True, False) if _is_capturing(q) else _some_and_every(ranges.plain)
            if every:
                return out.copy_(_fused_rows(q, k, v, ranges, scale, contract or None))
            ranges = ranges if some else None
        keys = _per_query_head(k, q.shape[1])
        values = _without_unseen(_per_query_head(v, q.shape[1]), mask)
        for rows in _chunks(q.shape[2]):
            weights = _dropped(_weights(q, keys, mask, rows, scale, contract or None), kept, rows, boost)
            out[:, :, rows] = samebit.matmul(weights.to(v.dtype), values, contract=contract or None)
        if ranges is not None:
            out.copy_(torch.where(ranges.plain[..., None], _fused_rows(q, k, v, ranges, scale, contract or None), out))
        return out


def _some_and_every(flags: torch.Tensor) -> tuple[bool, bool]:
    count = int(flags.sum())
    return count > 0, count == flags.numel()


def _summed_to(gradient: torch.Tensor, shape: torch.Size) -> torch.Tensor:
    axes = [axis for axis, extent in enumerate(shape) if extent != gradient.shape[axis]]
    return samebit.sum(gradient, axes, keepdim=True) if axes else gradient


@torch.library.custom_op("samebit::masked_attention_backward", mutates_args=())
def _masked_attention_backward(
    grad: torch.Tensor,
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    mask: torch.Tensor | None,
    kept: torch.Tensor | None,
    boost: float,
    scale: float,
    contract: str,
    for_mask: bool,
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor, torch.Tensor]:
    """One method for every mask, so a sequence's gradients do not depend on the launches that its batch led to."""
    heads = q.shape[1]
    keys, values = [_without_unseen(_per_query_head(t, heads), mask) for t in (k, v)]
    grad_q = q.new_empty(q.shape)
    grad_k, grad_v = [t.new_zeros(t.shape, dtype=torch.float32) for t in (keys, values)]
    grad_mask = q.new_zeros(mask.shape if mask is not None and for_mask else 0, dtype=torch.float32)

    def product(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
        return samebit.matmul(a.to(q.dtype), b, out_dtype=torch.float32, contract=contract or None)

    def per_kv_head(gradient: torch.Tensor) -> torch.Tensor:
        if heads != k.shape[1]:
            gradient = samebit.sum(gradient.unflatten(1, (k.shape[1], -1)), 2)
        return gradient.to(q.dtype).contiguous()

    with torch.autocast(q.device.type, enabled=False):
        for rows in _chunks(q.shape[2]):
            weights = _weights(q, keys, mask, rows, scale, contract or None)
            grad_v += product(_dropped(weights, kept, rows, boost).mT, grad[:, :, rows])
            grad_weights = _dropped(product(grad[:, :, rows], values.mT), kept, rows, boost)
            grad_scores = weights * (grad_weights - samebit.sum(weights * grad_weights, -1, keepdim=True))
            if for_mask:
                part = _rows(grad_mask, rows)
                part += _summed_to(grad_scores, part.shape)
            grad_q[:, :, rows] = product(grad_scores, keys).mul_(scale)
            grad_k += product(grad_scores.mT, q[:, :, rows])
        return grad_q, per_kv_head(grad_k.mul_(scale)), per_kv_head(grad_v), grad_mask


def _fake(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, *rest: Any) -> torch.Tensor:
    return _new_result(q, v)


def _fake_backward(
    grad: torch.Tensor, q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, mask: Any, *rest: Any
) -> tuple[torch.Tensor, ...]:
    grad_mask = q.new_empty(mask.shape if rest[-1] else 0, dtype=torch.float32)
    return q.new_empty(q.shape), k.new_empty(k.shape), v.new_empty(v.shape), grad_mask


def _save(ctx: Any, inputs: tuple[Any, ...], output: torch.Tensor) -> None:
    ctx.save_for_backward(*inputs[:5])
    ctx.settings = inputs[5:]


def _backward(ctx: Any, grad: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
    q, k, v, mask, kept = ctx.saved_tensors
    for_mask = mask is not None and ctx.needs_input_grad[3]
    *gradients, grad_mask = _masked_attention_backward(grad, q, k, v, mask, kept, *ctx.settings, for_mask)
    return *gradients, grad_mask.to(mask.dtype) if for_mask else None, None, None, None, None


masked_attention.register_fake(_fake)
masked_attention.register_autograd(_backward, setup_context=_save)
_masked_attention_backward.register_fake(_fake_backward)
