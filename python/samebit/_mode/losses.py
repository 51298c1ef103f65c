"""Routes of the classification losses. The net takes the others apart."""

from __future__ import annotations

import torch
from torch import Tensor

import samebit
from samebit._mode.routes import route

# PyTorch's numbers for `reduction`.
_NONE, _MEAN = 0, 1


def _classes_last(input: Tensor) -> Tensor:
    return input if input.dim() == 1 else input.movedim(1, -1)


def _fits(scores: Tensor, weight: Tensor | None) -> bool:
    return weight is None or weight.shape == scores.shape[-1:]


def _weights_of(target: Tensor, counted: Tensor, weight: Tensor | None) -> Tensor:
    if weight is None:
        return counted.float()
    return torch.where(counted, weight.float().take(torch.where(counted, target, 0)), 0)


def _reduce(losses: Tensor, reduction: int, weights: Tensor | None = None) -> Tensor:
    if reduction == _NONE:
        return losses
    if reduction != _MEAN:
        return samebit.sum(losses)
    return samebit.mean(losses) if weights is None else samebit.sum(losses) / samebit.sum(weights)


@route("nll_loss_nd")
def nll_loss(
    input: Tensor, target: Tensor, weight: Tensor | None = None, reduction: int = _MEAN, ignore_index: int = -100
) -> Tensor | None:
    if input.dim() == 0:
        return None
    scores = _classes_last(input)
    if target.dtype != torch.int64 or target.shape != scores.shape[:-1] or not _fits(scores, weight):
        return None
    counted = target != ignore_index
    weights = _weights_of(target, counted, weight)
    picked = scores.gather(-1, torch.where(counted, target, 0)[..., None])[..., 0].float()
    return _reduce(torch.where(counted, -picked * weights, 0), reduction, weights).to(input.dtype)


@route("cross_entropy_loss")
def cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    reduction: int = _MEAN,
    ignore_index: int = -100,
    label_smoothing: float = 0.0,
) -> Tensor | None:
    if input.dim() == 0 or not 0 <= label_smoothing <= 1:
        return None
    logits = _classes_last(input)
    classes = logits.shape[-1]
    if not _fits(logits, weight):
        return None

    def weighted_logs() -> Tensor:
        logs = samebit.log_softmax(logits, -1, torch.float32)
        return logs if weight is None else logs * weight.float()

    if target.is_floating_point() and target.shape == input.shape:
        shares = _classes_last(target).float() * (1 - label_smoothing) + label_smoothing / classes
        return _reduce(-samebit.sum(weighted_logs() * shares, -1), reduction).to(input.dtype)
    if target.dtype != torch.int64 or target.shape != logits.shape[:-1]:
        return None
    counted = target != ignore_index
    weights = _weights_of(target, counted, weight)
    losses = -samebit.log_prob(logits, target) * weights
    if label_smoothing > 0:
        losses = losses * (1 - label_smoothing) - samebit.sum(weighted_logs(), -1) * (label_smoothing / classes)
    return _reduce(torch.where(counted, losses, 0), reduction, weights).to(input.dtype)
