"""The layers' passes, on matrices. Their gradients are those of `samebit.linear`, or shards of them."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from .._gradients.parts import summed_to
from ._pieces import shard_length, shard_range
from ._products import Arithmetic, product_over_ranks
from ._ranks import Ranks


@dataclass(frozen=True)
class Sharding:
    """How one axis, of `features` elements, is spread over the ranks."""

    ranks: Ranks
    arithmetic: Arithmetic
    features: int

    def own_columns(self, whole: Tensor) -> Tensor:
        return whole[:, shard_range(self.features, self.ranks.rank, self.ranks.size, k_pieces=self.arithmetic.k_pieces)]

    def all_columns(self, own: Tensor) -> Tensor:
        if self.ranks.size == 1:
            return own
        width = shard_length(self.features, self.ranks.size, self.arithmetic.k_pieces)
        return self.ranks.join_columns(own, width, self.features)

    def product_along(self, a: Tensor, b: Tensor, bias: Tensor | None = None) -> Tensor:
        """A product that sums along the sharded axis."""
        return product_over_ranks(self.ranks, self.arithmetic, a, b, self.features, bias)

    def product_across(self, a: Tensor, b: Tensor, bias: Tensor | None = None) -> Tensor:
        """A product whose columns are the sharded axis, which needs no other rank."""
        return self.arithmetic.product(a, b, self.arithmetic.k_pieces, a.dtype, bias)


def _save(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, sharding: Sharding) -> None:
    wants_x, wants_weight = ctx.needs_input_grad[:2]
    ctx.save_for_backward(x if wants_weight else None, weight if wants_x else None)
    ctx.sharding, ctx.weight_dtype, ctx.bias_dtype = sharding, weight.dtype, None if bias is None else bias.dtype


def _parameter_gradients(ctx: Any, gradient: Tensor, x: Tensor) -> tuple[Tensor | None, Tensor | None]:
    """They sum over the rows, which every rank has."""
    _, wants_weight, wants_bias = ctx.needs_input_grad[:3]
    return (
        ctx.sharding.arithmetic.product(gradient.mT, x, 1, ctx.weight_dtype) if wants_weight else None,
        summed_to(gradient, gradient.shape[1:], ctx.bias_dtype) if wants_bias else None,
    )


class RowParallel(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, sharding: Sharding, is_whole: bool) -> Tensor:
        x = sharding.own_columns(x) if is_whole else x
        _save(ctx, x, weight, bias, sharding)
        ctx.is_whole = is_whole
        return sharding.product_along(x, weight.mT, bias)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = ctx.saved_tensors
        gradient, for_x = gradient.contiguous(), None
        if ctx.needs_input_grad[0]:
            for_x = ctx.sharding.product_across(gradient, weight)
            for_x = ctx.sharding.all_columns(for_x) if ctx.is_whole else for_x
        return for_x, *_parameter_gradients(ctx, gradient, x), None, None


class ColumnParallel(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, sharding: Sharding, is_whole: bool) -> Tensor:
        _save(ctx, x, weight, bias, sharding)
        ctx.is_whole = is_whole
        own = sharding.product_across(x, weight.mT, bias)
        return sharding.all_columns(own) if is_whole else own

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = ctx.saved_tensors
        gradient = (ctx.sharding.own_columns(gradient) if ctx.is_whole else gradient).contiguous()
        for_x = ctx.sharding.product_along(gradient, weight) if ctx.needs_input_grad[0] else None
        return for_x, *_parameter_gradients(ctx, gradient, x), None, None
