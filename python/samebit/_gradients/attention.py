"""Attention's gradients, from matmuls on some queries at a time. Scratch grows with a sequence, not with its square.

A sequence's gradients depend on that sequence alone: padding is cut off before anything is computed.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from math import inf, sqrt
from typing import Any

import torch
from torch import Tensor

from .._attention import ARGUMENTS, ATTENTION_WITH_LSE
from .._errors import Unsupported
from .._matmul import MATMUL
from .parts import F32, applied, backward_operator, only_wanted, room_for, row_sum

_MOST_QUERIES, _FEWEST_QUERIES = 512, 64
#: Scores in a step: of one head, which decides the bits, and of all sequences together, which does not.
_SCORES_OF_A_HEAD, _SCORES_AT_ONCE = 1 << 21, 1 << 26


@dataclass(frozen=True)
class _Settings:
    causal: bool
    window: int
    scale: float
    contract: str

    def multiply(self, out: Tensor, a: Tensor, b: Tensor, alpha: float, c: Tensor | None = None, beta: int = 0) -> None:
        MATMUL.launch(out, a, b, False, None, c, None, alpha, beta, self.contract, "", 1, "")

    def keys_seen(self, first: int, end: int, keys: int) -> slice:
        """By any of the queries at the positions from `first` up to `end`."""
        low = max(0, first - self.window + 1) if self.window else 0
        high = end if self.causal else end + self.window - 1 if self.window else keys
        return slice(low, max(low, min(high, keys)))

    def hide(self, scores: Tensor, own_key: int) -> None:
        """For scores [..., queries, heads of a group, keys], whose first query is the token at column `own_key`."""
        if not self.causal and not self.window:
            return
        skipped = 0 if self.window else max(own_key, 0)
        scores, own_key = scores[..., skipped:], own_key - skipped
        every = torch.ones(scores.shape[-3], scores.shape[-1], dtype=torch.bool, device=scores.device)
        hidden = every.triu(own_key + (1 if self.causal else self.window))
        if self.window:
            hidden |= every.tril(own_key - self.window)
        scores.masked_fill_(hidden[:, None], -inf)


def _queries_at_once(keys: int) -> int:
    return max(_FEWEST_QUERIES, min(_MOST_QUERIES, _SCORES_OF_A_HEAD // max(keys, 1)))


def _full_sequences(
    settings: _Settings, for_q: Tensor, k: Tensor, v: Tensor, *per_query: Tensor
) -> tuple[Tensor, Tensor]:
    """For [B, T, heads, D] without padding. Writes the queries' gradient, and returns the other two in f32."""
    batch, keys, kv_heads, size = k.shape
    queries, group = for_q.shape[1], for_q.shape[2] // kv_heads

    def by_kv_head(tensor: Tensor) -> Any:
        return tensor.unflatten(2, (kv_heads, group)).transpose(1, 2)

    # The heads of a group become rows, so that one product sums their shares of a key's gradient.
    gradient, q, lse, shift = (by_kv_head(each).contiguous().flatten(2, 3) for each in per_query)
    k, v = k.transpose(1, 2).contiguous(), v.transpose(1, 2).contiguous()
    to_q = torch.empty_like(q)
    to_k, to_v = k.new_zeros((2, *k.shape), dtype=F32)
    step = _queries_at_once(keys)
    for first in range(0, queries, step):
        end = min(first + step, queries)
        rows = slice(first * group, end * group)
        seen = settings.keys_seen(first + keys - queries, end + keys - queries, keys)
        width = seen.stop - seen.start
        # Rows of a multiple of 16 bytes get the fastest kernels.
        shape = batch, kv_heads, (end - first) * group, -(-width // 8) * 8
        scores, to_weights = q.new_empty((2, *shape), dtype=F32)[..., :width]
        narrow = q.new_empty(shape)[..., :width]
        these, arriving, seen_k = q[:, :, rows], gradient[:, :, rows], k[:, :, seen]
        sum_k, sum_v = to_k[:, :, seen], to_v[:, :, seen]

        settings.multiply(scores, these, seen_k.mT, settings.scale, lse[:, :, rows], -1)
        settings.hide(scores.unflatten(2, (end - first, group)), first + keys - queries - seen.start)
        applied("exp", scores, out=narrow)
        settings.multiply(sum_v, narrow.mT, arriving, 1, sum_v, 1)
        settings.multiply(to_weights, arriving, v[:, :, seen].mT, 1, shift[:, :, rows], -1)
        applied("exp", scores, to_weights, out=narrow)
        settings.multiply(to_q[:, :, rows], narrow, seen_k, settings.scale)
        settings.multiply(sum_k, narrow.mT, these, settings.scale, sum_k, 1)
    by_kv_head(for_q).copy_(to_q.unflatten(2, (queries, group)))
    return to_k.transpose(1, 2), to_v.transpose(1, 2)


def _clamped(value: int, low: int, high: int) -> int:
    return max(low, min(value, high))


def _places(q: Tensor, k: Tensor, causal: bool, *sequences: Any) -> Iterator[tuple[Any, Any]]:
    """For each sequence, the index of its queries in [B, T] and that of its keys, clamped as the kernels clamp them."""
    page_table = sequences[2]
    if q.is_cuda and any(each is not None for each in sequences[:4]) and torch.cuda.is_current_stream_capturing():
        raise Unsupported(
            "attention: its backward pass reads kv_lens and the like on the host, so no graph can hold it"
        )
    lens, starts, offsets = (None if each is None else each.tolist() for each in (*sequences[:2], sequences[3]))
    pages, page_size = k.shape[:2]
    slots = page_size * (1 if page_table is None else page_table.shape[1])
    for b in range(len(q) if offsets is None else len(offsets) - 1):
        end = slots if lens is None else _clamped(lens[b], 0, slots)
        start = 0 if starts is None else _clamped(starts[b], 0, end)
        row, first, last = b, 0, q.shape[1]
        if offsets is not None:
            row, first = 0, _clamped(offsets[b], 0, last)
            last = _clamped(offsets[b + 1], first, last)
        if causal:
            first = max(first, last - (end - start))
        keys: Any = (b if pages > 1 else 0, slice(start, end))
        if page_table is not None:
            slot = torch.arange(start, end, device=k.device)
            keys = page_table[b].long().clamp(0, pages - 1)[slot // page_size], slot % page_size
        if first < last and start < end:
            yield (row, slice(first, last)), keys


@backward_operator(
    f"attention_backward(Tensor gradient, Tensor to_lse, Tensor out, Tensor lse, {ARGUMENTS}) "
    "-> (Tensor, Tensor, Tensor)",
    lambda gradient, to_lse, out, lse, q, k, v, *_: room_for(q, (q, k, v), (True, True, True)),
)
def _through_attention(
    results: tuple[Tensor, ...], gradient: Tensor, to_lse: Tensor, out: Tensor, lse: Tensor, *arguments: Any
) -> None:
    q, k, v, *sequences, causal, window, scale, contract, _ = arguments
    settings = _Settings(causal, window, 1 / sqrt(q.shape[-1]) if scale is None else scale, contract)
    shift = row_sum(gradient.to(F32) * out)
    shift -= to_lse[..., None]
    if sequences[4]:
        # Queries beyond `max_queries` were left out, so they weigh nothing.
        lse = lse.masked_fill(lse == -inf, inf)
    batched = [each if each.ndim == 4 else each[None] for each in (k, v, *results, gradient, q, lse[..., None], shift)]
    k, v, for_q, for_k, for_v, *per_query = batched
    batch, queries, heads, _ = for_q.shape
    keys = k.shape[1]

    if all(each is None for each in sequences[:4]) and len(k) == batch and 0 < queries <= keys:
        at_once = max(1, _SCORES_AT_ONCE // (heads * min(queries, _queries_at_once(keys)) * keys))
        for first in range(0, batch, at_once):
            some = slice(first, first + at_once)
            for_k[some], for_v[some] = _full_sequences(settings, *(each[some] for each in (for_q, k, v, *per_query)))
        return

    for_q.zero_()
    sum_k, sum_v = k.new_zeros((2, *k.shape), dtype=F32)
    for rows, slots in _places(for_q, k, causal, *sequences):
        parts = for_q[rows], k[slots], v[slots], *(each[rows] for each in per_query)
        to_k, to_v = _full_sequences(settings, *(each[None] for each in parts))
        sum_k[slots] += to_k[0]
        sum_v[slots] += to_v[0]
    for_k.copy_(sum_k)
    for_v.copy_(sum_v)


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.settings = inputs[7:]
    ctx.save_for_backward(*output, *inputs[:7])


def _backward(ctx: Any, gradient: Tensor, to_lse: Tensor) -> tuple[Tensor | None, ...]:
    return only_wanted(ctx, _through_attention(gradient, to_lse, *ctx.saved_tensors, *ctx.settings))


ATTENTION_WITH_LSE.differentiate(_save, _backward)
