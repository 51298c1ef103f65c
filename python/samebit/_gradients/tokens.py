"""Gradients of embeddings and of rotary positions."""

from typing import Any

import torch
from torch import Tensor

from .._tokens import EMBEDDING, ROPE, ROPE_TABLES
from .parts import F32, add_rows, backward_operator, only_wanted, room_for, row_sum, summed_to


@backward_operator(
    "embedding_backward(Tensor gradient, Tensor tokens, SymInt rows, int padding_idx) -> Tensor",
    lambda gradient, tokens, rows, _: gradient.new_empty(rows, gradient.shape[-1]),
)
def _through_embedding(out: Tensor, gradient: Tensor, tokens: Tensor, rows: int, padding_idx: int) -> None:
    add_rows(out, tokens.reshape(-1), gradient.reshape(tokens.numel(), out.shape[1]))
    if padding_idx >= 0:
        out[padding_idx].zero_()


def _save_embedding(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    weight, tokens, padding_idx = inputs
    ctx.settings = weight.shape[0], padding_idx
    ctx.save_for_backward(tokens)


@backward_operator(
    "rope_backward(Tensor gradient, Tensor x, Tensor cos, Tensor sin, Tensor? positions, bool interleaved) "
    "-> (Tensor, Tensor)",
    lambda gradient, x, cos, sin, *_: room_for(x, (cos, sin), (True, True)),
)
def _to_tables(
    results: tuple[Tensor, Tensor],
    gradient: Tensor,
    x: Tensor,
    cos: Tensor,
    sin: Tensor,
    positions: Tensor | None,
    interleaved: bool,
) -> None:
    rows, pairs = cos.shape
    halves = (
        (slice(0, 2 * pairs, 2), slice(1, 2 * pairs, 2)) if interleaved else (slice(pairs), slice(pairs, 2 * pairs))
    )
    first, second = (x[..., half].to(F32) for half in halves)
    to_first, to_second = (gradient[..., half] for half in halves)
    picked = torch.arange(x.shape[-3], device=x.device) if positions is None else positions
    picked = picked.clamp(0, rows - 1).expand(x.shape[:-2]).reshape(-1)
    terms = to_first * first + to_second * second, to_second * first - to_first * second
    for table, term in zip(results, terms, strict=True):
        add_rows(table, picked, row_sum(term.mT).reshape(len(picked), pairs))


def _save_rope(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    x, cos, sin, positions, ctx.interleaved, _ = inputs
    ctx.dtype = x.dtype
    ctx.save_for_backward(x if cos.requires_grad or sin.requires_grad else None, cos, sin, positions)


def _rope_backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    x, cos, sin, positions = ctx.saved_tensors
    for_x = ROPE(gradient, cos, -sin, positions, ctx.interleaved, ctx.dtype) if ctx.needs_input_grad[0] else None
    for_tables = () if x is None else _to_tables(gradient, x, cos, sin, positions, ctx.interleaved)
    return only_wanted(ctx, (for_x, *for_tables))


@backward_operator(
    "rope_tables_backward(Tensor to_cos, Tensor to_sin, Tensor frequencies) -> Tensor",
    lambda to_cos, to_sin, frequencies: frequencies.new_empty(frequencies.shape),
)
def _to_frequencies(out: Tensor, to_cos: Tensor, to_sin: Tensor, frequencies: Tensor) -> None:
    cos, sin = ROPE_TABLES.compute(frequencies, len(to_cos), F32)
    positions = torch.arange(len(cos), dtype=F32, device=cos.device)[:, None]
    out.copy_(summed_to((to_sin * cos - to_cos * sin) * positions, out.shape, out.dtype))


EMBEDDING.differentiate(
    _save_embedding,
    lambda ctx, gradient: only_wanted(ctx, [_through_embedding(gradient, *ctx.saved_tensors, *ctx.settings)]),
)
ROPE.differentiate(_save_rope, _rope_backward)
ROPE_TABLES.differentiate(
    lambda ctx, inputs, output: ctx.save_for_backward(inputs[0]),
    lambda ctx, to_cos, to_sin: only_wanted(ctx, [_to_frequencies(to_cos, to_sin, *ctx.saved_tensors)]),
)
