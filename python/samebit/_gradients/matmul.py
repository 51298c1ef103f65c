"""Gradients of products. The input's uses the call's `k_pieces`, and the weight's is one chain over the rows."""

from typing import Any

from torch import Tensor

from .._matmul import MATMUL
from .._packed import PACKED_LINEAR
from .parts import F32, backward_operator, only_wanted, summed_to

_DECODED_AT_ONCE = 1024


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    a, b, ctx.trans_b, bias, c, _, ctx.alpha, ctx.beta, ctx.contract, ctx.compute, ctx.k_pieces, _ = inputs
    ctx.forms = [None if each is None else (each.shape, each.dtype) for each in (a, b, bias, c)]
    ctx.save_for_backward(a if b.requires_grad else None, b if a.requires_grad else None)


def _rows_of(tensor: Tensor) -> Tensor:
    return tensor.flatten(0, -2)


def _backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    a, b = ctx.saved_tensors
    a_form, b_form, bias_form, c_form = ctx.forms
    wants_a, wants_b, _, wants_bias, wants_c = ctx.needs_input_grad[:5]

    def product(left: Tensor, right: Tensor, trans: bool, k_pieces: int, form: Any) -> Tensor:
        shape, dtype = form
        is_whole = left.shape[:-2] == shape[:-2]
        settings = ctx.alpha, 0.0, ctx.contract, ctx.compute, k_pieces, ""
        result: Tensor = MATMUL(left, right, trans, None, None, dtype if is_whole else F32, *settings)
        return result if is_whole else summed_to(result, shape, dtype)

    # A wider result must not turn both products into f32 ones.
    narrow = (gradient.to(a_form[1]) if a_form[1] == b_form[1] else gradient).contiguous()
    for_a = product(narrow, b, not ctx.trans_b, ctx.k_pieces, a_form) if wants_a else None
    for_b = None
    if wants_b:
        rows, inputs = (_rows_of(narrow), _rows_of(a)) if len(b_form[0]) == 2 else (narrow, a)
        inputs = inputs.expand(*rows.shape[:-1], inputs.shape[-1])
        for_b = (
            product(rows.mT, inputs, False, 1, b_form) if ctx.trans_b else product(inputs.mT, rows, False, 1, b_form)
        )
    for_bias = summed_to(gradient, *bias_form) if wants_bias else None
    for_c = None
    if wants_c:
        for_c = summed_to(gradient, *c_form) if ctx.beta == 1 else summed_to(gradient, c_form[0], F32) * ctx.beta
    return only_wanted(ctx, (for_a, for_b, None, for_bias, for_c))


MATMUL.differentiate(_save, _backward)


@backward_operator(
    "packed_linear_backward(Tensor gradient, Tensor words, str format, int n, int k, str contract, str compute) "
    "-> Tensor",
    lambda gradient, words, format, n, k, *_: gradient.new_empty((*gradient.shape[:-1], k)),
)
def _through_packed(
    out: Tensor, gradient: Tensor, words: Tensor, format: str, n: int, k: int, *arithmetic: str
) -> None:
    """The kernels take packed weights along K only. So rows of the identity decode them, some columns at a time."""
    for first in range(0, k, _DECODED_AT_ONCE):
        last = min(first + _DECODED_AT_ONCE, k)
        identity = gradient.new_zeros(last - first, k)
        identity.diagonal(first).fill_(1)
        columns = PACKED_LINEAR.compute(identity, words, format, n, k, None, None, False, *arithmetic, 1, "")
        MATMUL.launch(out[..., first:last], gradient, columns, True, None, None, None, 1.0, 0.0, *arithmetic, 1, "")


def _save_packed(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    a, words, format, n, k, bias, _, _, contract, compute, _, _ = inputs
    ctx.settings = format, n, k, contract, compute
    ctx.dtype = a.dtype
    ctx.bias_form = None if bias is None else (bias.shape, bias.dtype)
    ctx.save_for_backward(words)


def _packed_backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    narrow = gradient.to(ctx.dtype).contiguous()
    for_a = _through_packed(narrow, *ctx.saved_tensors, *ctx.settings) if ctx.needs_input_grad[0] else None
    for_bias = summed_to(gradient, *ctx.bias_form) if ctx.needs_input_grad[5] else None
    return only_wanted(ctx, (for_a, None, None, None, None, for_bias))


PACKED_LINEAR.differentiate(_save_packed, _packed_backward)
