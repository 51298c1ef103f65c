"""Elementwise arithmetic that PyTorch rounds differently by device, or by an element's place in a vector.

Each is spelled out here as single IEEE operations in f32, with one rounding to a narrower result. A function returns
AS_IT_IS where PyTorch's kernel does just that, and None for a call that it does not cover.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

import samebit

AS_IT_IS = object()
_HALVES = (torch.float16, torch.bfloat16)
# A whole exponent up to this one is worked out by squaring.
_LARGEST_SQUARED = 64


def _wide(value: Any, dtype: torch.dtype) -> Any:
    """The operand as the kernels should see it for a result of this type."""
    return value.to(torch.promote_types(dtype, torch.float32)) if isinstance(value, Tensor) else value


def _is_scalar(value: Any, dtype: torch.dtype) -> bool:
    """Some kernels round such an operand to the result's type first, and some do not."""
    return not isinstance(value, Tensor) or (value.dim() == 0 and value.dtype != dtype)


def _is_single_operation(a: Any, b: Any, dtype: torch.dtype) -> bool:
    return dtype not in _HALVES or not (_is_scalar(a, dtype) or _is_scalar(b, dtype))


def _scaled_sum(combine: Callable[[Any, Any], Tensor], a: Any, b: Any, alpha: float) -> Any:
    dtype = torch.result_type(a, b)
    if alpha == 1 and _is_single_operation(a, b, dtype):
        return AS_IT_IS
    a, b = _wide(a, dtype), _wide(b, dtype)
    # PyTorch may fuse this product into the sum.
    return combine(a, b if alpha == 1 else b * alpha).to(dtype)


def add(a: Any, b: Any, alpha: float = 1) -> Any:
    return _scaled_sum(torch.add, a, b, alpha)


def sub(a: Any, b: Any, alpha: float = 1) -> Any:
    return _scaled_sum(torch.sub, a, b, alpha)


def rsub(a: Any, b: Any, alpha: float = 1) -> Any:
    return sub(b, a, alpha)


def mul(a: Any, b: Any) -> Any:
    dtype = torch.result_type(a, b)
    return AS_IT_IS if _is_single_operation(a, b, dtype) else (_wide(a, dtype) * _wide(b, dtype)).to(dtype)


def _floating(dtype: torch.dtype) -> torch.dtype:
    return dtype if dtype.is_floating_point else torch.get_default_dtype()


def div(a: Any, b: Any, *, rounding_mode: str | None = None) -> Any:
    if rounding_mode is not None:
        return None
    dtype = _floating(torch.result_type(a, b))
    # CUDA multiplies by the reciprocal of a divisor that is in host memory.
    from_host = isinstance(a, Tensor) and a.is_cuda and not (isinstance(b, Tensor) and b.is_cuda)
    if not from_host and _is_single_operation(a, b, dtype):
        return AS_IT_IS
    a, b = _wide(a, dtype), _wide(b, dtype)
    if from_host and not (isinstance(b, Tensor) and b.dim() > 0):
        b = torch.full((), float(b), dtype=torch.float64, device=a.device).to(a.dtype)
    return torch.div(a, b).to(dtype)


def _result_type(first: Tensor, *others: Tensor) -> torch.dtype:
    tensors = [tensor for tensor in (first, *others) if tensor.dim() > 0] or [first, *others]
    dtype = tensors[0].dtype
    for tensor in tensors[1:]:
        dtype = torch.promote_types(dtype, tensor.dtype)
    return _floating(dtype)


def addcmul(input: Tensor, a: Tensor, b: Tensor, *, value: float = 1) -> Any:
    dtype = _result_type(input, a, b)
    return (_wide(input, dtype) + _wide(a, dtype) * _wide(b, dtype) * value).to(dtype)


def addcdiv(input: Tensor, a: Tensor, b: Tensor, *, value: float = 1) -> Any:
    dtype = _result_type(input, a, b)
    return (_wide(input, dtype) + _wide(a, dtype) / _wide(b, dtype).to(a.device) * value).to(dtype)


def lerp(start: Tensor, end: Tensor, weight: Any) -> Any:
    """From the nearer end, so that weights of 0 and 1 are exact."""
    dtype = start.dtype
    a, b, share = _wide(start, dtype), _wide(end, dtype), _wide(weight, dtype)
    span = b - a
    if isinstance(share, Tensor):
        share = share.to(a.device)
        return torch.where(share.abs() < 0.5, a + span * share, b - span * (1 - share)).to(dtype)
    return (a + span * share if abs(share) < 0.5 else b - span * (1 - share)).to(dtype)


def sqrt(input: Tensor) -> Any:
    """A CPU's vector library may be off in the last place. From float64, that cannot reach an f32's rounding."""
    if input.dtype == torch.float64:
        return None
    return input.double().sqrt_().float().to(_floating(input.dtype))


def _whole_power(x: Tensor, exponent: int) -> Tensor:
    if exponent == 1:
        return x
    half = _whole_power(x * x, exponent // 2)
    return half * x if exponent % 2 else half


def power(base: Any, exponent: Any) -> Any:
    if isinstance(exponent, Tensor) or not math.isfinite(exponent):
        return None
    dtype = torch.result_type(base, exponent)
    x = _wide(base, dtype)
    if exponent == 0:
        return torch.ones_like(base, dtype=dtype)
    if exponent == 1:
        return base.to(dtype, copy=True)
    if exponent == int(exponent):
        if abs(exponent) > _LARGEST_SQUARED:
            return None
        result = _whole_power(x, abs(int(exponent)))
        return (result if exponent > 0 else result.reciprocal()).to(dtype)
    if dtype == torch.float64:
        return None
    if exponent == 0.5:
        return sqrt(x).to(dtype)
    result = samebit.rsqrt(x) if exponent == -0.5 else samebit.exp(samebit.log(x) * exponent)
    return torch.empty_like(base, dtype=dtype).copy_(result)


def arange(*bounds: Any, dtype: torch.dtype | None = None, **options: Any) -> Any:
    start, end, step = (0, bounds[0], 1) if len(bounds) == 1 else (*bounds, 1)[:3]
    if dtype is None and not all(isinstance(bound, int) for bound in bounds):
        dtype = torch.get_default_dtype()
    if dtype is None or not dtype.is_floating_point or step == 0 or not 0 <= (end - start) / step < math.inf:
        return AS_IT_IS
    steps = torch.arange(math.ceil((end - start) / step), **options)
    return (steps.double() * step + start).to(dtype)


ARITHMETIC: dict[str, Callable[..., Any]] = {
    "add": add,
    "sub": sub,
    "rsub": rsub,
    "mul": mul,
    "div": div,
    "addcmul": addcmul,
    "addcdiv": addcdiv,
    "lerp": lerp,
    "sqrt": sqrt,
    "pow": power,
    "arange": arange,
}
