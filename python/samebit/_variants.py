"""Tuning the caller's own kernels, among those that give the same bits."""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Generic, Literal, TypeVar, cast

import numpy as np

from ._arrays import HAS_TORCH
from ._errors import BadInput, DeviceError, Unsupported
from ._native import tools
from ._tuning import Effort

if HAS_TORCH or TYPE_CHECKING:
    import torch

Output = TypeVar("Output")

Verdict = Literal[
    "faster",
    "kept",
    "eliminated",
    "wrong_output",
    "refused",
    "invalid_timing",
    "out_of_time",
    "scratch_limit",
    "device_memory",
]

# Only bits are compared, so any other type passes for the one of its size.
_NATIVE_TYPES = ("float32", "float16", "bfloat16", "int32", "int64", "int8")
_TYPE_OF_SIZE = {1: "int8", 2: "float16", 4: "int32", 8: "int64"}

# A search checks each variant in two calls, then tries it in a graph, before it times any.
_UNTIMED_CALLS = 3


@dataclass(frozen=True)
class VariantTiming:
    """How one variant fared."""

    name: str
    verdict: Verdict
    detail: str
    """Why, unless the verdict says it all."""
    seconds: float | None
    """For one call; None if it was not timed."""


@dataclass(frozen=True, eq=False)
class VariantResult(Generic[Output]):
    """What `Variants.run` or `Variants.tune` did."""

    output: Output
    winner: str
    """The variant that wrote the output."""
    from_store: bool
    """The winner was known, and nothing else ran."""
    timings: tuple[VariantTiming, ...]
    """Of this call's search. From the store: the winner's, and the first variant's if it lost."""


class Variants:
    """Ways to compute one output, of which the fastest with the first one's bits runs. It is cheap to build.

    Args:
        key: Names the computation and all that decides its speed; the output's type and layout are added to it.
            Change it when a variant's code changes.
        graphs: False times a GPU's variants by the host's clock, and calls none of them while a graph is captured.
    """

    def __init__(self, key: str, *, graphs: bool = True) -> None:
        if not isinstance(key, str):
            raise BadInput(f"variants: the key is a {type(key).__name__}, and must be a str")
        self._key = key
        self._graphs = bool(graphs)
        self._names: list[str] = []
        self._kernels: list[Callable[[Any], object]] = []

    def add(self, name: str, kernel: Callable[[Any], object]) -> Variants:
        """Adds `kernel(out)`, which must write all of `out` and nothing else, without reading it.

        The first is the reference. A search calls each many times, with private memory as `out`, without gradients,
        and with PyTorch's current stream set to the one that it must use.
        """
        if not isinstance(name, str) or not callable(kernel):
            raise BadInput(f"variants of '{self._key}': add takes a name and then a callable")
        self._names.append(name)
        self._kernels.append(kernel)
        return self

    def run(self, out: Output) -> VariantResult[Output]:
        """Runs the winner once on `out`, a tensor or an array. If there is none, the store's mode decides."""
        return self._run(out, None)

    def tune(
        self, out: Output, *, budget: float = 30.0, effort: Effort = "normal", retune: bool = False
    ) -> VariantResult[Output]:
        """Searches among the variants that are not yet decided, then runs the winner once on `out`.

        `budget` is in seconds, and includes whatever the variants compile in their first calls. `retune` also tries
        those that have lost or been rejected.
        """
        return self._run(out, (budget, effort, bool(retune)))

    def _run(self, out: Output, search: tuple[float, str, bool] | None) -> VariantResult[Output]:
        launcher: _ArrayLauncher | _TensorLauncher
        if HAS_TORCH and isinstance(out, torch.Tensor):
            launcher = _TensorLauncher(self._kernels, out)
        elif isinstance(out, np.ndarray):
            launcher = _ArrayLauncher(self._kernels, out)
        else:
            raise BadInput(f"variants: out is a {type(out).__name__}; pass a PyTorch tensor or a NumPy array")
        key, bits = self._key, launcher.out
        if (dtype := str(launcher.out.dtype).removeprefix("torch.")) not in _NATIVE_TYPES:
            if launcher.out.itemsize not in _TYPE_OF_SIZE:
                raise Unsupported(f"variants: out is {dtype}; use a type of 1, 2, 4 or 8 bytes")
            key, bits = f"{key} dtype={dtype}", launcher.viewed_as(_TYPE_OF_SIZE[launcher.out.itemsize])
        with launcher.scope():
            winner, from_store, found = tools.run_variants(key, self._names, launcher, bits, self._graphs, search)
        timings = tuple(
            VariantTiming(name, cast(Verdict, verdict.replace(" ", "_")), detail, seconds or None)
            for name, verdict, detail, seconds in found
        )
        return VariantResult(out, winner, from_store, timings)


class _PrivateBytes:
    """Lends a search's memory to NumPy or PyTorch. They keep this object, and so the memory, while they have a view."""

    def __init__(self, memory: tools.PrivateMemory, address: int, count: int, interface: str) -> None:
        self._memory = memory
        version = 3 if interface == "__array_interface__" else 2
        setattr(self, interface, {"data": (address, False), "shape": (count,), "typestr": "|u1", "version": version})


class _ArrayLauncher:
    def __init__(self, kernels: list[Callable[[Any], object]], out: np.ndarray[Any, Any]) -> None:
        if out.dtype.hasobject:
            raise Unsupported("variants: out holds Python objects; use an array of numbers")
        self.out = out
        self._kernels = kernels
        self._private: np.ndarray[Any, Any] | None = None

    def viewed_as(self, dtype: str) -> np.ndarray[Any, Any]:
        return self.out.view(dtype)

    def scope(self) -> contextlib.AbstractContextManager[object]:
        return contextlib.nullcontext()

    def __call__(self, variant: int, address: int, memory: tools.PrivateMemory | None, stream: int | None) -> None:
        self._kernels[variant](self.out if memory is None else self._view(address, memory))

    def _view(self, address: int, memory: tools.PrivateMemory) -> np.ndarray[Any, Any]:
        if self._private is None:
            out = self.out
            reaches = [(extent - 1) * stride for extent, stride in zip(out.shape, out.strides, strict=True)]
            below = -sum(reach for reach in reaches if reach < 0)
            count = sum(map(abs, reaches)) + out.itemsize
            raw = np.asarray(_PrivateBytes(memory, address - below, count, "__array_interface__"))
            self._private = np.ndarray(out.shape, out.dtype, raw, below, out.strides)
        return self._private.view()


class _TensorLauncher:
    def __init__(self, kernels: list[Callable[[Any], object]], out: torch.Tensor) -> None:
        if out.requires_grad and torch.is_grad_enabled():
            raise BadInput("variants: out requires grad, and variants have none; call them from an autograd.Function")
        self.out = out
        self._kernels = kernels
        self._private: torch.Tensor | None = None
        self._calls: Counter[int] = Counter()
        self._allocates: dict[int, bool] = {}

    def viewed_as(self, dtype: str) -> torch.Tensor:
        return self.out.view(getattr(torch, dtype))

    def scope(self) -> contextlib.AbstractContextManager[object]:
        stack = contextlib.ExitStack()
        stack.enter_context(torch.no_grad())
        if self.out.is_cuda:
            stack.enter_context(torch.cuda.device(self.out.device))
        return stack

    def __call__(self, variant: int, address: int, memory: tools.PrivateMemory | None, stream: int | None) -> None:
        if memory is None:
            self._kernels[variant](self.out)
        elif not self.out.is_cuda:
            self._kernels[variant](self._view(address, memory))
        elif stream is None:
            self._call_watched(variant, self._view(address, memory))
        else:
            self._capture(variant, self._view(address, memory), stream)

    def _capture(self, variant: int, out: torch.Tensor, stream: int) -> None:
        """PyTorch's allocator does not know of the timer's graph, and could free memory that its replays still use."""
        if not self._allocates.get(variant):
            with torch.cuda.stream(torch.cuda.ExternalStream(stream, device=out.device)):
                self._call_watched(variant, out)
        if self._allocates.get(variant):
            # That spoils the trial capture, and the search then times every variant by the host's clock.
            raise Unsupported("it allocates, so it cannot be timed in a graph")

    def _call_watched(self, variant: int, out: torch.Tensor) -> None:
        if self._calls[variant] == _UNTIMED_CALLS:
            self._kernels[variant](out)
            return
        self._calls[variant] += 1
        before = self._allocations()
        self._kernels[variant](out)
        # The latest call counts, since the first may set things up.
        self._allocates[variant] = self._allocations() != before

    def _allocations(self) -> int:
        return int(torch.cuda.memory_stats(self.out.device).get("allocation.all.allocated", 0))

    def _view(self, address: int, memory: tools.PrivateMemory) -> torch.Tensor:
        out = self.out
        if self._private is None:
            reach = sum((extent - 1) * stride for extent, stride in zip(out.shape, out.stride(), strict=True))
            count = (reach + 1) * out.itemsize
            if out.is_cuda:
                lent = _PrivateBytes(memory, address, count, "__cuda_array_interface__")
                raw = torch.as_tensor(lent, device=out.device)
            else:
                raw = torch.from_numpy(np.asarray(_PrivateBytes(memory, address, count, "__array_interface__")))
            if raw.data_ptr() != address:
                raise DeviceError(f"variants: PyTorch copied the search's memory on {out.device}, and must share it")
            self._private = raw.view(out.dtype)
        return self._private.as_strided(out.shape, out.stride())
