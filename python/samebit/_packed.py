"""Quantised weights."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from . import _native
from ._arrays import HAS_TORCH, AnyArray, DType, dtype_named, empty, is_numpy, require
from ._errors import BadInput
from ._operator import Operator

if TYPE_CHECKING or HAS_TORCH:
    import torch


def _product(a: Any, words: Any, format: str, n: int, k: int, bias: Any, dtype: Any, *_: Any) -> Any:
    return empty(a, (*a.shape[:-1], n), dtype)


def _multiply(out: Any, a: Any, words: Any, format: str, n: int, k: int, bias: Any, dtype: Any, *settings: Any) -> None:
    _native.packed_matmul(out, a, words, format, n, k, bias, *settings)


PACKED_LINEAR = Operator(
    "packed_linear(Tensor a, Tensor words, str format, int n, int k, Tensor? bias, ScalarType? dtype, bool int_dot, "
    "str contract, str compute, int k_pieces, str schedule) -> Tensor",
    _product,
    _multiply,
)


def _on_host(array: Any) -> Any:
    return array if is_numpy(array) else array.detach().cpu()


def _beside(host: Any, like: Any) -> Any:
    return host if is_numpy(like) else host.to(like.device)


def _new_words(like: Any, format: str, n: int, k: int) -> Any:
    return empty(like, (_native.packed_words(format, n, k),), dtype_named("int32", like))


@dataclass(frozen=True, eq=False)
class PackedWeight:
    """Quantised weights [N, K] for `linear`. It is a copy: changing the weights that it came from does not change it.

    The layout of `words` is the kernels' own, and may differ between releases. Store the source, not the words.
    """

    format: str
    shape: tuple[int, int]
    words: AnyArray

    @classmethod
    def from_blocks(
        cls, format: str, shape: tuple[int, int], blocks: AnyArray, scales: AnyArray | None = None
    ) -> PackedWeight:
        """From the bytes of a GGUF tensor; or for the format `int8`, from its codes and f32 scales [N, K / 32]."""
        require("PackedWeight", blocks=blocks)
        host = _on_host(blocks)
        if host.dtype not in (dtype_named("uint8", host), dtype_named("int8", host)):
            raise BadInput(f"PackedWeight: blocks is {host.dtype}; pass bytes, as uint8 or int8")
        n, k = shape
        words = _new_words(host, format, n, k)
        flat_scales = None if scales is None else _on_host(scales).ravel()
        _native.pack_blocks(words, format, n, k, host.ravel().view(dtype_named("int8", host)), flat_scales)
        return cls(format.lower(), (n, k), _beside(words, blocks))

    def to(self, device: torch.device | str | int) -> PackedWeight:
        """The same weights in a PyTorch tensor on `device`."""
        return replace(self, words=torch.as_tensor(self.words).to(device))

    def dequantize(self, dtype: DType | None = None) -> Any:
        """The weights, decoded on the host in f32 and then rounded to `dtype`."""
        words = _on_host(self.words)
        values = empty(words, self.shape, dtype_named("float32", words))
        _native.unpack(values.reshape(-1), self.format, *self.shape, words)
        if dtype is not None:
            values = values.astype(dtype) if is_numpy(values) else values.to(dtype)
        return _beside(values, self.words)


def quantize(weight: AnyArray, format: str) -> PackedWeight:
    """Rounds finite weights [N, K], on the host, to `q4_0`, `q4_1`, `q5_0`, `q5_1`, `q8_0` or `int8`."""
    require("quantize", weight=weight)
    if weight.ndim != 2:
        raise BadInput(f"quantize: weight is {list(weight.shape)}, and must be [N, K]")
    host = _on_host(weight)
    n, k = host.shape
    words = _new_words(host, format, n, k)
    _native.pack_dense(words, format, host)
    return PackedWeight(format.lower(), (n, k), _beside(words, weight))
