"""Routes of the normalisation layers."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

import samebit
from samebit._mode.routes import route


@route("rms_norm")
def rms_norm(
    input: Tensor, normalized_shape: Sequence[int], weight: Tensor | None = None, eps: float | None = None
) -> Tensor:
    return samebit.rms_norm(input, normalized_shape, weight, eps)


@route("layer_norm")
def layer_norm(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
    cudnn_enable: bool = True,
) -> Tensor:
    return samebit.layer_norm(input, normalized_shape, weight, bias, eps)


def _moments(x: Tensor, axes: list[int]) -> tuple[Tensor, Tensor]:
    mean = samebit.mean(x, axes, keepdim=True)
    deviation = x - mean
    return mean, samebit.mean(deviation * deviation, axes, keepdim=True)


@route("native_layer_norm")
def native_layer_norm(
    input: Tensor, normalized_shape: Sequence[int], weight: Tensor | None, bias: Tensor | None, eps: float
) -> tuple[Tensor, Tensor, Tensor]:
    mean, variance = _moments(input.float(), list(range(-len(normalized_shape), 0)))
    return layer_norm(input, normalized_shape, weight, bias, eps).contiguous(), mean, samebit.rsqrt(variance + eps)


def _fit_channels(input: Tensor, *vectors: Tensor | None) -> bool:
    return input.dim() >= 2 and all(vector is None or vector.numel() == input.shape[1] for vector in vectors)


def _per_channel(vector: Tensor, x: Tensor) -> Tensor:
    return vector.float().reshape(-1, *[1] * (x.dim() - 2))


def _affine(x: Tensor, weight: Tensor | None, bias: Tensor | None, dtype: torch.dtype) -> Tensor:
    x = x if weight is None else x * _per_channel(weight, x)
    return (x if bias is None else x + _per_channel(bias, x)).to(dtype)


@route("group_norm")
def group_norm(
    input: Tensor,
    num_groups: int,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
    cudnn_enabled: bool = True,
) -> Tensor | None:
    if not _fit_channels(input, weight, bias) or num_groups < 1 or input.shape[1] % num_groups:
        return None
    groups = input.float().unflatten(1, (num_groups, input.shape[1] // num_groups)).flatten(2)
    normed = samebit.layer_norm(groups, groups.shape[2:], eps=eps)
    return _affine(normed.reshape(input.shape), weight, bias, input.dtype)


def _track(running: Tensor | None, statistic: Tensor, momentum: float) -> None:
    if running is not None:
        latest = samebit.mean(statistic.detach().flatten(1), 0)
        running.detach().copy_(running.detach().float() * (1 - momentum) + latest * momentum)


def _add_route(name: str, first_axes: list[int]) -> None:
    @route(name)
    def normalize(
        input: Tensor,
        weight: Tensor | None,
        bias: Tensor | None,
        running_mean: Tensor | None,
        running_var: Tensor | None,
        training: bool,
        momentum: float,
        eps: float,
        cudnn_enabled: bool,
    ) -> Tensor | None:
        if not _fit_channels(input, weight, bias, running_mean, running_var) or input.numel() == 0:
            return None
        x = input.float()
        if training:
            mean, variance = _moments(x, first_axes + list(range(2, x.dim())))
            count = x.numel() // mean.numel()
            _track(running_mean, mean, momentum)
            _track(running_var, variance * count / (count - 1), momentum)
        elif running_mean is None or running_var is None:
            return None
        else:
            mean, variance = _per_channel(running_mean, x), _per_channel(running_var, x)
        return _affine((x - mean) * samebit.rsqrt(variance + eps), weight, bias, input.dtype)


_add_route("batch_norm", [0])
_add_route("instance_norm", [])
