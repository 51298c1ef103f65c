"""Gradients of the functions of each element."""

from collections.abc import Callable
from math import pi, sqrt
from typing import Any

import torch
from torch import Tensor

from .._pointwise import POINTWISE
from .parts import F32, applied, backward_operator, only_wanted, summed_to

#: Functions whose derivative is a function of ours.
_SLOPES = {
    "exp": "exp",
    "expm1": "exp",
    "sin": "cos",
    "silu": "silu_slope",
    "silu_mul": "silu_slope",
    "gelu": "gelu_slope",
    "gelu_tanh": "gelu_tanh_slope",
}


def _bell(x: Tensor, gradient: Tensor) -> Tensor:
    """s (1 - s) for the sigmoid s, without cancellation."""
    return applied("sigmoid", x, applied("sigmoid", -x, gradient))


#: The others, from x and the result's gradient in f32.
_FORMULAS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "log": lambda x, gradient: gradient / x,
    "log1p": lambda x, gradient: gradient / (x + 1),
    "sigmoid": _bell,
    "tanh": lambda x, gradient: _bell(x * 2, gradient * 4),
    "erf": lambda x, gradient: applied("exp", -(x * x), gradient * (2 / sqrt(pi))),
    "rsqrt": lambda x, gradient: applied("rsqrt", x, gradient * -0.5 / x),
    "cos": lambda x, gradient: applied("sin", x, -gradient),
}


@backward_operator(
    "pointwise_backward(Tensor gradient, Tensor x, Tensor? factor, str function) -> Tensor",
    lambda gradient, x, *_: torch.empty_like(x),
)
def _through_function(out: Tensor, gradient: Tensor, x: Tensor, factor: Tensor | None, function: str) -> None:
    gradient = gradient if factor is None else gradient * factor
    if function in _SLOPES:
        applied(_SLOPES[function], x, gradient, out=out)
    else:
        out.copy_(_FORMULAS[function](x.to(F32), gradient.to(F32)))


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    x, factor, ctx.function, _ = inputs
    ctx.save_for_backward(x, factor)


def _backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    x, factor = ctx.saved_tensors
    for_x = _through_function(gradient, x, factor, ctx.function) if ctx.needs_input_grad[0] else None
    for_factor = None
    if ctx.needs_input_grad[1]:
        dtype = factor.dtype if factor.shape == x.shape else F32
        for_factor = summed_to(POINTWISE(x, gradient, ctx.function, dtype), factor.shape, factor.dtype)
    return only_wanted(ctx, (for_x, for_factor))


POINTWISE.differentiate(_save, _backward)
