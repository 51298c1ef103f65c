"""Routes of elementwise transcendentals. Compositions work in f32 and round once."""

from __future__ import annotations

from collections.abc import Callable
from typing import Literal

import torch
from torch import Tensor

import samebit
from samebit._mode.routes import route


def _laid_out_as(input: Tensor, result: Tensor) -> Tensor:
    """PyTorch's elementwise ops keep their input's order of axes, and views of the result rely on it."""
    return result if result.stride() == input.stride() else torch.empty_like(input).copy_(result)


def _add_route(function: Callable[[Tensor], Tensor], *names: str) -> None:
    @route(*names)
    def elementwise(input: Tensor) -> Tensor:
        return _laid_out_as(input, function(input))


_add_route(samebit.exp, "exp")
_add_route(samebit.expm1, "expm1", "special_expm1")
_add_route(samebit.log, "log")
_add_route(samebit.log1p, "log1p", "special_log1p")
_add_route(samebit.sigmoid, "sigmoid", "special_expit")
_add_route(samebit.tanh, "tanh")
_add_route(samebit.erf, "erf", "special_erf")
_add_route(samebit.rsqrt, "rsqrt")
_add_route(samebit.sin, "sin")
_add_route(samebit.cos, "cos")
_add_route(samebit.silu, "silu")


@route("gelu")
def gelu(input: Tensor, *, approximate: Literal["none", "tanh"] = "none") -> Tensor:
    return _laid_out_as(input, samebit.gelu(input, approximate))


@route("softplus")
def softplus(input: Tensor, beta: float = 1, threshold: float = 20) -> Tensor:
    x = input.float()
    scaled = x * beta
    linear = scaled > threshold
    # The branch that is not taken must stay finite, or its gradient is NaN.
    curve = samebit.log1p(samebit.exp(torch.where(linear, 0, scaled))) / beta
    return torch.where(linear, x, curve).to(input.dtype)


@route("log_sigmoid")
def log_sigmoid(input: Tensor) -> Tensor:
    return -softplus(-input)


@route("mish")
def mish(input: Tensor) -> Tensor:
    x = input.float()
    return (x * samebit.tanh(softplus(x))).to(input.dtype)


@route("elu")
def elu(input: Tensor, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> Tensor:
    x = input.float()
    positive = x > 0
    curve = samebit.expm1(torch.where(positive, 0, x) * input_scale) * (alpha * scale)
    return torch.where(positive, x * scale, curve).to(input.dtype)


@route("celu")
def celu(input: Tensor, alpha: float = 1) -> Tensor | None:
    return elu(input, alpha, 1, 1 / alpha) if alpha else None


@route("selu")
def selu(input: Tensor) -> Tensor:
    return elu(input, 1.6732632423543772, 1.0507009873554805)


@route("glu")
def glu(input: Tensor, dim: int = -1) -> Tensor | None:
    if input.dim() == 0 or input.shape[dim] % 2:
        return None
    value, gate = input.float().chunk(2, dim)
    return (value * samebit.sigmoid(gate)).to(input.dtype)
