"""Gradients of the norms and reductions. A row's gradient depends on that row alone."""

from typing import Any

import torch
from torch import Tensor

from .._rows import ADD_RMS_NORM, LOG_PROB, NORM, SOFTMAX, TOTAL
from .parts import F32, applied, backward_operator, only_wanted, room_for, row_mean, row_sum, summed_to

#: Bounds the f32 scratch of a vocabulary's gradient.
_LOGITS_AT_ONCE = 1 << 25


@backward_operator(
    "norm_backward(Tensor gradient, Tensor? bypass, Tensor x, Tensor? weight, float eps, bool is_centred, "
    "bool[] wanted) -> (Tensor, Tensor)",
    lambda gradient, bypass, x, weight, eps, is_centred, wanted: room_for(x, (x, weight), wanted),
)
def _through_norm(
    results: tuple[Tensor, Tensor],
    gradient: Tensor,
    bypass: Tensor | None,
    x: Tensor,
    weight: Tensor | None,
    eps: float,
    is_centred: bool,
    wanted: list[bool],
) -> None:
    """`bypass` is the gradient that reaches x by another way."""
    wide = x.to(F32)
    centred = wide - row_mean(x) if is_centred else wide
    factor = applied("rsqrt", row_mean(centred * centred) + eps)
    normed = centred * factor
    if wanted[1] and weight is not None:
        results[1].copy_(summed_to(normed * gradient, weight.shape, weight.dtype))
    if wanted[0]:
        scaled = gradient.to(F32) if weight is None else gradient * weight.to(F32)
        inner = scaled - normed.mul_(row_mean(scaled * normed))
        if is_centred:
            inner -= row_mean(scaled)
        inner *= factor
        results[0].copy_(inner if bypass is None else inner.add_(bypass))


def _save_norm(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    x, weight, bias, ctx.eps, ctx.is_centred, _ = inputs
    ctx.bias_form = None if bias is None else (bias.shape, bias.dtype)
    ctx.save_for_backward(x, weight)


def _norm_backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    wanted = list(ctx.needs_input_grad[:2])
    for_x, for_weight = _through_norm(gradient, None, *ctx.saved_tensors, ctx.eps, ctx.is_centred, wanted)
    for_bias = summed_to(gradient, *ctx.bias_form) if ctx.needs_input_grad[2] else None
    return only_wanted(ctx, (for_x, for_weight, for_bias))


def _save_add_norm(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    _, residual, weight, ctx.eps = inputs
    ctx.residual_form = residual.shape, residual.dtype
    ctx.save_for_backward(output[1], weight)


def _add_norm_backward(ctx: Any, gradient: Tensor, bypass: Tensor) -> tuple[Tensor | None, ...]:
    wants_x, wants_residual, wants_weight = ctx.needs_input_grad[:3]
    wanted = [wants_x or wants_residual, wants_weight]
    for_sum, for_weight = _through_norm(gradient, bypass, *ctx.saved_tensors, ctx.eps, False, wanted)
    return only_wanted(ctx, (for_sum, summed_to(for_sum, *ctx.residual_form) if wants_residual else None, for_weight))


@backward_operator(
    "softmax_backward(Tensor gradient, Tensor result, int dim, bool is_log, ScalarType dtype) -> Tensor",
    lambda gradient, result, dim, is_log, dtype: result.new_empty(result.shape, dtype=dtype),
)
def _through_softmax(out: Tensor, gradient: Tensor, result: Tensor, dim: int, is_log: bool, dtype: torch.dtype) -> None:
    out, gradient, result = (torch.atleast_1d(each).swapaxes(dim, -1) for each in (out, gradient, result))
    if is_log:
        out.copy_(gradient - applied("exp", result).mul_(row_sum(gradient)))
    else:
        wide = result.to(F32)
        out.copy_((gradient - row_sum(wide * gradient)).mul_(wide))


def _save_softmax(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    x, dim, is_log, _ = inputs
    ctx.settings = dim, is_log, x.dtype
    ctx.save_for_backward(output)


@backward_operator(
    "log_prob_backward(Tensor gradient, Tensor x, Tensor tokens) -> Tensor", lambda gradient, x, _: x.new_empty(x.shape)
)
def _through_log_prob(out: Tensor, gradient: Tensor, x: Tensor, tokens: Tensor) -> None:
    if x.numel() == 0:
        return
    width = x.shape[-1]
    tokens = tokens.expand(gradient.shape).reshape(-1, 1).long()
    rows = out.view(-1, width), gradient.reshape(-1, 1).to(F32), x.reshape(-1, width), tokens
    at_once = max(1, _LOGITS_AT_ONCE // width)
    for written, weights, logits, picked in zip(*(each.split(at_once) for each in rows), strict=True):
        places = picked.clamp(0, width - 1)
        chances = SOFTMAX.compute(logits, 1, False, F32)
        chances.scatter_(1, places, chances.gather(1, places) - 1)
        written.copy_(chances.mul_(-weights)).masked_fill_(places != picked, 0)


def _save_log_prob(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:2])


def _save_total(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    x, ctx.is_mean, _ = inputs
    ctx.shape, ctx.dtype = x.shape, x.dtype


@backward_operator(
    "mean_backward(Tensor gradient, SymInt count, ScalarType dtype) -> Tensor",
    lambda gradient, count, dtype: gradient.new_empty(gradient.shape, dtype=dtype),
)
def _through_mean(out: Tensor, gradient: Tensor, count: int, dtype: torch.dtype) -> None:
    # By a tensor, since on a GPU PyTorch divides by a number through its reciprocal.
    out.copy_(gradient.to(F32) / torch.full((), count, dtype=F32, device=gradient.device))


def _total_backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    share = _through_mean(gradient, ctx.shape[-1], ctx.dtype) if ctx.is_mean else gradient.to(ctx.dtype)
    return share[..., None].expand(ctx.shape), None, None


NORM.differentiate(_save_norm, _norm_backward)
ADD_RMS_NORM.differentiate(_save_add_norm, _add_norm_backward)
SOFTMAX.differentiate(
    _save_softmax,
    lambda ctx, gradient: only_wanted(ctx, [_through_softmax(gradient, *ctx.saved_tensors, *ctx.settings)]),
)
LOG_PROB.differentiate(
    _save_log_prob, lambda ctx, gradient: only_wanted(ctx, [_through_log_prob(gradient, *ctx.saved_tensors)])
)
TOTAL.differentiate(_save_total, _total_backward)
