"""Convolution."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from . import _native
from ._arrays import Array, empty, is_contiguous, padded, permuted, require
from ._errors import BadInput
from ._matmul import Compute
from ._operator import Operator, autocast, is_autocasting, result_dtype

SETTINGS = "int[] stride, int[] padding, int[] dilation, int groups, str contract, str compute, int k_pieces"


def _is_channels_last(images: Any) -> bool:
    return not is_contiguous(images) and is_contiguous(permuted(images, (0, 2, 3, 1)))


def empty_images(shape: Sequence[int], dtype: Any, *likes: Any) -> Any:
    """Channels-last if one of `likes` is, as in PyTorch."""
    if not any(map(_is_channels_last, likes)):
        return empty(likes[0], shape, dtype)
    return permuted(empty(likes[0], (shape[0], shape[2], shape[3], shape[1]), dtype), (0, 3, 1, 2))


def _result(x: Any, weight: Any, bias: Any, dtype: Any, stride: Any, padding: Any, dilation: Any, *_: Any) -> Any:
    sides = [
        (x.shape[2 + axis] + 2 * padding[axis] - dilation[axis] * (weight.shape[2 + axis] - 1) - 1) // stride[axis] + 1
        for axis in (0, 1)
    ]
    if sides[0] < 1 or sides[1] < 1:
        raise BadInput(f"conv2d: the dilated weight {list(weight.shape)} does not fit the padded input {list(x.shape)}")
    return empty_images((x.shape[0], weight.shape[0], *sides), dtype, x, weight)


def _convolve(out: Any, x: Any, weight: Any, bias: Any, dtype: Any, *settings: Any) -> None:
    if len(x) or len(out):
        _native.conv(_native.ConvDirection.forward, out, x, weight, bias, *settings)


CONV = Operator(
    f"conv2d(Tensor x, Tensor weight, Tensor? bias, ScalarType? dtype, {SETTINGS}, str schedule) -> Tensor",
    _result,
    _convolve,
)


def _pair(name: str, value: Any, least: int) -> list[int]:
    pair = list(value) if isinstance(value, tuple | list) else [value]
    pair = pair * 2 if len(pair) == 1 else pair
    if len(pair) != 2 or not all(isinstance(each, int) and each >= least for each in pair):
        raise BadInput(f"conv2d: {name} is {value!r}; use one or two integers from {least} up")
    return pair


def conv2d(
    input: Array,
    weight: Array,
    bias: Array | None = None,
    stride: int | Sequence[int] = 1,
    padding: int | Sequence[int] | str = 0,
    dilation: int | Sequence[int] = 1,
    groups: int = 1,
    *,
    out: Array | None = None,
    contract: str | None = None,
    compute: Compute | None = None,
    k_pieces: int = 0,
    schedule: str | None = None,
) -> Array:
    """As `torch.nn.functional.conv2d`. An image's result depends on neither its batch nor its layout."""
    require("conv2d", input=input, weight=weight)
    x, w, b = autocast(input, weight, bias) if is_autocasting() else (input, weight, bias)
    if x.ndim not in (3, 4) or w.ndim != 4:
        raise BadInput(
            f"conv2d: input is {list(x.shape)} and weight {list(w.shape)}; use [N, C, H, W] and [O, C / groups, R, S]"
        )
    strides, dilations = _pair("stride", stride, 1), _pair("dilation", dilation, 1)
    if padding == "same":
        if strides != [1, 1]:
            raise BadInput(f"conv2d: padding 'same' needs a stride of 1, not {stride}")
        reach = [dilations[axis] * (w.shape[2 + axis] - 1) for axis in (0, 1)]
        x, padding = padded(x, reach[0] % 2, reach[1] % 2), [each // 2 for each in reach]
    paddings = _pair("padding", 0 if padding == "valid" else padding, 0)
    is_one_image = x.ndim == 3
    images: Any = out
    if is_one_image:
        x, images = x[None], None if out is None else images[None]
    settings = strides, paddings, dilations, groups, contract or "", compute or "", k_pieces, schedule or ""
    images = CONV(x, w, b, result_dtype("conv2d", None, out), *settings, out=images)
    result: Array = out if out is not None else images[0] if is_one_image else images
    return result
