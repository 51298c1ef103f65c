"""Gradients of convolution, which have kernels of their own."""

from typing import Any

from torch import Tensor

from .. import _native
from .._conv import CONV, SETTINGS, empty_images
from .parts import backward_operator, only_wanted, summed_to


def _room(gradient: Tensor, x: Tensor, weight: Tensor, of_weight: bool, *_: Any) -> Any:
    return empty_images(weight.shape, weight.dtype, weight) if of_weight else empty_images(x.shape, x.dtype, x)


@backward_operator(
    f"conv2d_backward(Tensor gradient, Tensor x, Tensor weight, bool of_weight, {SETTINGS}) -> Tensor", _room
)
def _through_conv(out: Tensor, gradient: Tensor, x: Tensor, weight: Tensor, of_weight: bool, *settings: Any) -> None:
    if len(x) == 0:
        out.zero_()
        return
    # In the layout of the result, since a broadcast or mismatched one would take the slowest loaders.
    dtype = x.dtype if x.dtype == weight.dtype else gradient.dtype
    laid_out = empty_images(gradient.shape, dtype, x, weight)
    if (gradient.dtype, gradient.stride()) != (dtype, laid_out.stride()):
        gradient = laid_out.copy_(gradient)
    settings = *settings, ""
    if of_weight:
        _native.conv(_native.ConvDirection.grad_weight, out, x, gradient, None, *settings)
    else:
        _native.conv(_native.ConvDirection.grad_input, out, gradient, weight, None, *settings)


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    x, weight, bias, _, *ctx.settings, _ = inputs
    ctx.bias_dtype = None if bias is None else bias.dtype
    ctx.save_for_backward(x, weight)


def _backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    wants_x, wants_weight, wants_bias = ctx.needs_input_grad[:3]
    for_x = _through_conv(gradient, *ctx.saved_tensors, False, *ctx.settings) if wants_x else None
    for_weight = _through_conv(gradient, *ctx.saved_tensors, True, *ctx.settings) if wants_weight else None
    for_bias = summed_to(gradient, (gradient.shape[1], 1, 1), ctx.bias_dtype).flatten() if wants_bias else None
    return only_wanted(ctx, (for_x, for_weight, for_bias))


CONV.differentiate(_save, _backward)
