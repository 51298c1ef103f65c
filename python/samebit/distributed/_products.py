"""Products whose sum is spread over ranks, with the bits that one device gives for the whole."""

import sys
from dataclasses import dataclass

import torch
from torch import Tensor

from .._errors import Unsupported
from .._matmul import MATMUL
from ._pieces import piece_length
from ._ranks import Ranks

# A rank finishes a multiple of so many columns, which keeps its rows aligned.
_COLUMN_STEP = 8


@dataclass(frozen=True)
class Arithmetic:
    """Empty names stand for the defaults."""

    contract: str
    compute: str
    k_pieces: int

    def product(
        self,
        a: Tensor,
        b: Tensor,
        k_pieces: int,
        dtype: torch.dtype,
        bias: Tensor | None = None,
        c: Tensor | None = None,
    ) -> Tensor:
        """a @ b + bias + c"""
        settings = 1.0, float(c is not None), self.contract, self.compute, k_pieces, ""
        # A mode that began after the forward pass must not replace the default contract.
        with torch._C.DisableTorchFunction():
            result: Tensor = MATMUL(a, b, False, bias, c, dtype, *settings)
        return result

    def add(self, left: Tensor, right: Tensor) -> Tensor:
        """One node of the tree. Under +ftz its inputs are flushed already, and the epilogue hides a zero's sign."""
        total = left + right
        if self.contract.endswith("+ftz"):
            total.masked_fill_(total.abs() < torch.finfo(total.dtype).smallest_normal, 0)
        return total


def _subtree(arithmetic: Arithmetic, a: Tensor, b: Tensor, pieces: int, length: int) -> Tensor:
    """The f32 sum of `pieces` pieces of `length` products, of which the last may be short or empty."""
    k = a.shape[1]
    if k <= length:
        return arithmetic.product(a, b, 1, torch.float32)
    if piece_length(k, pieces) == length:
        return arithmetic.product(a, b, pieces, torch.float32)
    # One call would cut this short shard into shorter pieces than the whole K has.
    half = pieces // 2 * length
    left = _subtree(arithmetic, a[:, :half], b[:half], pieces // 2, length)
    if k <= half:
        return left
    return arithmetic.add(left, _subtree(arithmetic, a[:, half:], b[half:], pieces // 2, length))


def exchanged_product(
    ranks: Ranks, arithmetic: Arithmetic, a: Tensor, b: Tensor, k: int, bias: Tensor | None
) -> Tensor:
    """Each rank folds and finishes some of the columns, so that it sends no more than in a ring's all-reduce."""
    if a.device.type == "cpu" and sys.float_info.min / 2 == 0 and not arithmetic.contract.endswith("+ftz"):
        raise Unsupported(
            "this thread flushes subnormals, which would change the sum over ranks; "
            "call torch.set_flush_denormal(False), or name a +ftz contract"
        )
    pieces, columns = arithmetic.k_pieces, b.shape[1]
    partial = _subtree(arithmetic, a, b, pieces // ranks.size, piece_length(k, pieces))
    width = _COLUMN_STEP * -(-columns // (_COLUMN_STEP * ranks.size))
    level = ranks.deal_columns(partial, width)
    while len(level) > 1:
        level = arithmetic.add(level[0::2], level[1::2])
    own = slice(ranks.rank * width, (ranks.rank + 1) * width)
    # With no products to add, a matmul is its epilogue: bias, +0, one rounding and one NaN.
    b, bias = b[:0, own], None if bias is None else bias[own]
    finished = arithmetic.product(a[:, :0], b, 1, a.dtype, bias, level[0, :, : b.shape[1]])
    return ranks.join_columns(finished, width, columns)


def product_over_ranks(
    ranks: Ranks, arithmetic: Arithmetic, a: Tensor, b: Tensor, k: int, bias: Tensor | None
) -> Tensor:
    """a @ b + bias on every rank, where each holds its shard of the `k` columns of `a` and rows of `b`."""
    if ranks.size == 1:
        return arithmetic.product(a, b, arithmetic.k_pieces, a.dtype, bias)
    return exchanged_product(ranks, arithmetic, a, b, k, bias)
