"""Routes of the matmul family, of attention and of embeddings."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor

import samebit
from samebit._mode.routes import REALS, route
from samebit._sdpa import scaled_dot_product_attention


def agree(first: Tensor, *others: Tensor | None) -> bool:
    """Whether PyTorch takes these operands' types together. samebit would take any mixture."""
    mixes = torch.is_autocast_enabled(first.device.type)
    return all(other is None or other.dtype == first.dtype or (mixes and other.dtype in REALS) for other in others)


def _are_batches(a: Tensor, b: Tensor) -> bool:
    return bool(a.dim() == 3 and b.dim() == 3 and a.shape[0] == b.shape[0])


@route("linear", product=True)
def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None, *, contract: str | None) -> Tensor | None:
    if not agree(input, weight, bias) or weight.dim() not in (1, 2):
        return None
    if weight.dim() == 2 and (bias is None or bias.shape == weight.shape[:1]):
        return samebit.linear(input, weight, bias, contract=contract)
    out = samebit.matmul(input, weight.t(), contract=contract)
    return out if bias is None else out + bias.to(out.dtype)


@route("matmul", "linalg_matmul", product=True)
def matmul(input: Tensor, other: Tensor, *, contract: str | None, out_dtype: Any = None) -> Tensor | None:
    if not agree(input, other) or input.dim() == 0 or other.dim() == 0:
        return None
    if contract is not None and input.shape[-1] == 1 and input.dtype == torch.float32:
        # Models multiply rotary frequencies by positions in this way, and tf32 would ruin the angles.
        contract = contract if torch.is_autocast_enabled(input.device.type) else "fma"
    return samebit.matmul(input, other, out_dtype=out_dtype, contract=contract)


@route("mm", product=True)
def mm(input: Tensor, mat2: Tensor, out_dtype: Any = None, *, contract: str | None) -> Tensor | None:
    fits = input.dim() == 2 and mat2.dim() == 2
    return matmul(input, mat2, contract=contract, out_dtype=out_dtype) if fits else None


@route("bmm", product=True)
def bmm(input: Tensor, mat2: Tensor, out_dtype: Any = None, *, contract: str | None) -> Tensor | None:
    return matmul(input, mat2, contract=contract, out_dtype=out_dtype) if _are_batches(input, mat2) else None


@route("mv", product=True)
def mv(input: Tensor, vec: Tensor, *, contract: str | None) -> Tensor | None:
    return matmul(input, vec, contract=contract) if input.dim() == 2 and vec.dim() == 1 else None


@route("dot", product=True)
def dot(input: Tensor, tensor: Tensor, *, contract: str | None) -> Tensor | None:
    return matmul(input, tensor, contract=contract) if input.dim() == 1 and tensor.dim() == 1 else None


@route("vdot", product=True)
def vdot(input: Tensor, other: Tensor, *, contract: str | None) -> Tensor | None:
    return dot(input, other, contract=contract)


@route("addmm", product=True)
def addmm(
    input: Tensor, mat1: Tensor, mat2: Tensor, *, beta: float = 1, alpha: float = 1, contract: str | None
) -> Tensor | None:
    if not agree(input, mat1, mat2) or input.dim() > 2 or mat1.dim() != 2 or mat2.dim() != 2:
        return None
    return samebit.addmm(input, mat1, mat2, beta=beta, alpha=alpha, contract=contract)


@route("baddbmm", product=True)
def baddbmm(
    input: Tensor, batch1: Tensor, batch2: Tensor, *, beta: float = 1, alpha: float = 1, contract: str | None
) -> Tensor | None:
    if not agree(input, batch1, batch2) or input.dim() > 3 or not _are_batches(batch1, batch2):
        return None
    return samebit.addmm(input, batch1, batch2, beta=beta, alpha=alpha, contract=contract)


@route("addbmm", product=True)
def addbmm(input: Tensor, batch1: Tensor, batch2: Tensor, **options: Any) -> Tensor | None:
    if not _are_batches(batch1, batch2):
        return None
    return addmm(input, batch1.transpose(0, 1).flatten(1), batch2.flatten(0, 1), **options)


@route("addmv", product=True)
def addmv(input: Tensor, mat: Tensor, vec: Tensor, **options: Any) -> Tensor | None:
    out = addmm(input[..., None], mat, vec[..., None], **options)
    return None if out is None else out[:, 0]


@route("addr", product=True)
def addr(input: Tensor, vec1: Tensor, vec2: Tensor, **options: Any) -> Tensor | None:
    return addmm(input, vec1[..., None], vec2[None], **options)


@route("tensordot", product=True)
def tensordot(a: Tensor, b: Tensor, dims: Any = 2, *, contract: str | None) -> Tensor | None:
    if isinstance(dims, int) and 0 <= dims <= min(a.dim(), b.dim()):
        dims = list(range(-dims, 0)), list(range(dims))
    if not isinstance(dims, (list, tuple)) or not all(isinstance(axes, (list, tuple)) for axes in dims):
        return None
    count = len(dims[0])
    kept = a.dim() - count
    a = a.movedim(tuple(dims[0]), tuple(range(kept, a.dim())))
    b = b.movedim(tuple(dims[1]), tuple(range(count)))
    if a.shape[kept:] != b.shape[:count]:
        return None
    depth = math.prod(b.shape[:count])
    rows, columns = a.shape[:kept], b.shape[count:]
    out = matmul(a.reshape(math.prod(rows), depth), b.reshape(depth, math.prod(columns)), contract=contract)
    return None if out is None else out.reshape((*rows, *columns))


@route("inner", product=True)
def inner(input: Tensor, other: Tensor, *, contract: str | None) -> Tensor | None:
    return tensordot(input, other, ([-1], [-1]), contract=contract) if input.dim() and other.dim() else None


@route("bilinear", product=True)
def bilinear(
    input1: Tensor, input2: Tensor, weight: Tensor, bias: Tensor | None = None, *, contract: str | None
) -> Tensor | None:
    if weight.dim() != 3 or input1.shape[:-1] != input2.shape[:-1] or not agree(input1, input2, weight, bias):
        return None
    half = samebit.linear(input2, weight.flatten(0, 1), contract=contract).unflatten(-1, weight.shape[:2])
    out = samebit.matmul(half, input1[..., None], contract=contract)[..., 0]
    return out if bias is None else out + bias.to(out.dtype)


route("scaled_dot_product_attention", product=True)(scaled_dot_product_attention)


@route("embedding")
def embedding(
    weight: Tensor, indices: Tensor, padding_idx: int = -1, scale_grad_by_freq: bool = False, sparse: bool = False
) -> Tensor | None:
    # The lookup is exact, so only the gradient needs samebit.
    if scale_grad_by_freq or sparse or not (weight.requires_grad and torch.is_grad_enabled()):
        return None
    return samebit.embedding(indices, weight, None if padding_idx < 0 else padding_idx)
