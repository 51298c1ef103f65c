"""The modules: their shards, their checks, and the agreement of the ranks."""

from __future__ import annotations

import math
from typing import Any, ClassVar, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.overrides import _get_current_function_mode_stack

from .._errors import BadInput
from .._matmul import Compute
from .._operator import autocast
from ._autograd import ColumnParallel, RowParallel, Sharding
from ._pieces import shard_range
from ._products import Arithmetic
from ._ranks import Ranks

_Layer = TypeVar("_Layer", bound="_ParallelLinear")


def _contract_of_mode() -> str | None:
    for mode in _get_current_function_mode_stack():
        from .._mode.functions import Functions  # Its tables take a moment to build.

        if isinstance(mode, Functions):
            return mode.contract
    return None


def _device_kind(device: torch.device) -> str:
    """What decides the default contract."""
    return "sm_{}x".format(*torch.cuda.get_device_capability(device)) if device.type == "cuda" else device.type


def _own_copy(whole: Tensor, *part: slice) -> nn.Parameter:
    return nn.Parameter(whole.detach()[part].clone(memory_format=torch.contiguous_format), whole.requires_grad)


class _ParallelLinear(nn.Module):
    _SHARDED_AXIS: ClassVar[int]  # Of the weight.
    weight: nn.Parameter
    bias: nn.Parameter | None

    def __init__(
        self,
        whole: nn.Linear,
        k_pieces: int,
        contract: str | None,
        compute: Compute | None,
        group: dist.ProcessGroup | None,
    ) -> None:
        super().__init__()
        self.in_features, self.out_features = whole.in_features, whole.out_features
        self.k_pieces, self.contract, self.compute = k_pieces, contract, compute
        self._ranks = Ranks.of(group)
        self._agreed: set[tuple[object, ...]] = set()
        self._take_shards(whole)

    @property
    def _sharded_features(self) -> int:
        return (self.out_features, self.in_features)[self._SHARDED_AXIS]

    @property
    def shard(self) -> slice:
        """This rank's part of the sharded features."""
        return shard_range(self._sharded_features, self._ranks.rank, self._ranks.size, k_pieces=self.k_pieces)

    def _take_shards(self, whole: nn.Linear) -> None:
        rows, columns = (self.shard, slice(None)) if self._SHARDED_AXIS == 0 else (slice(None), self.shard)
        self.weight = _own_copy(whole.weight, rows, columns)
        self.register_parameter("bias", None if whole.bias is None else _own_copy(whole.bias, rows))

    @classmethod
    def _from_linear(cls: type[_Layer], linear: nn.Linear, **options: Any) -> _Layer:
        if not isinstance(linear, nn.Linear):
            raise BadInput(f"{cls.__name__}.from_linear: got a {type(linear).__name__}; pass a torch.nn.Linear")
        make: Any = cls
        layer: _Layer = make(linear.in_features, linear.out_features, linear.bias is not None, device="meta", **options)
        layer._take_shards(linear)
        return layer.train(linear.training)

    def _check(self, name: str, tensor: Tensor, *shape: int) -> None:
        if tensor.shape != shape:
            raise BadInput(
                f"{type(self).__name__}: {name} is {list(tensor.shape)} and must be {list(shape)}: rank "
                f"{self._ranks.rank} of {self._ranks.size} holds features {self.shard.start} to {self.shard.stop} of "
                f"{self._sharded_features}, since shards follow the boundaries of the {self.k_pieces} pieces; "
                "cut them with samebit.distributed.shard_range"
            )

    def _require_agreement(self, rows: Tensor, weight: Tensor, arithmetic: Arithmetic, is_whole: bool) -> None:
        """It waits for the device, so it is done only when something is new. The number of rows may change freely."""
        key = arithmetic, rows.dtype, weight.dtype, rows.device, is_whole
        if self._ranks.size == 1 or key in self._agreed:
            return
        settings: dict[str, object] = {
            "the layer": type(self).__name__,
            "in_features": self.in_features,
            "out_features": self.out_features,
            "the bias's type": None if self.bias is None else self.bias.dtype,
            "gather_output" if self._SHARDED_AXIS == 0 else "input_is_parallel": is_whole == (self._SHARDED_AXIS == 0),
            "k_pieces": arithmetic.k_pieces,
            "contract": arithmetic.contract or f"the default of {_device_kind(rows.device)}",
            "compute": self.compute,
            "the input's type": rows.dtype,
            "the weight's type": weight.dtype,
            "the number of rows": len(rows),
        }
        self._ranks.require_same(type(self).__name__, settings, rows.device)
        self._agreed.add(key)

    # Compiled code may flush subnormals in the tree's additions, so the layers run eagerly.
    @torch._disable_dynamo  # type: ignore[attr-defined]
    def _run(self, function: Any, input: Tensor, in_width: int, is_whole: bool) -> Tensor:
        if not isinstance(input, Tensor) or input.ndim == 0:
            raise BadInput(f"{type(self).__name__}: the input must be a tensor of shape [..., {in_width}]")
        x, weight, bias = autocast(input, self.weight, self.bias)
        rows = x.reshape(math.prod(x.shape[:-1]), x.shape[-1])
        arithmetic = Arithmetic(self.contract or _contract_of_mode() or "", self.compute or "", self.k_pieces)
        self._require_agreement(rows, weight, arithmetic, is_whole)

        shape = [self.out_features, self.in_features]
        shape[self._SHARDED_AXIS] = self.shard.stop - self.shard.start
        self._check("the weight", weight, *shape)
        if bias is not None:
            self._check("the bias", bias, shape[0])
        self._check("the input", x, *x.shape[:-1], in_width)
        sharding = Sharding(self._ranks, arithmetic, self._sharded_features)
        out: Tensor = function.apply(rows, weight, bias, sharding, is_whole)
        return out.view(*x.shape[:-1], out.shape[1])

    def extra_repr(self) -> str:
        return (
            f"in_features={self.in_features}, out_features={self.out_features}, bias={self.bias is not None}, "
            f"k_pieces={self.k_pieces}, shard={self.shard.start}:{self.shard.stop}"
        )


class ColumnParallelLinear(_ParallelLinear):
    """A linear layer whose output features are spread over the ranks of `group`. Every rank passes the same input.

    It returns this rank's `shard` of the features, or with `gather_output` all of them.
    """

    _SHARDED_AXIS = 0

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        *,
        gather_output: bool = True,
        k_pieces: int = 8,
        contract: str | None = None,
        compute: Compute | None = None,
        group: dist.ProcessGroup | None = None,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        # The whole layer is drawn, so that one seed gives the same weights at every world size.
        super().__init__(nn.Linear(in_features, out_features, bias, device, dtype), k_pieces, contract, compute, group)
        self.gather_output = gather_output

    @classmethod
    def from_linear(
        cls,
        linear: nn.Linear,
        *,
        gather_output: bool = True,
        k_pieces: int = 8,
        contract: str | None = None,
        compute: Compute | None = None,
        group: dist.ProcessGroup | None = None,
    ) -> ColumnParallelLinear:
        """Copies this rank's shard of a layer that is the same on every rank."""
        return cls._from_linear(
            linear, gather_output=gather_output, k_pieces=k_pieces, contract=contract, compute=compute, group=group
        )

    def forward(self, input: Tensor) -> Tensor:
        out: Tensor = self._run(ColumnParallel, input, self.in_features, self.gather_output)
        return out


class RowParallelLinear(_ParallelLinear):
    """A linear layer whose input features are spread over the ranks of `group`. Every rank gets the whole output.

    It takes all the features, or with `input_is_parallel` this rank's `shard` of them.
    """

    _SHARDED_AXIS = 1

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        *,
        input_is_parallel: bool = False,
        k_pieces: int = 8,
        contract: str | None = None,
        compute: Compute | None = None,
        group: dist.ProcessGroup | None = None,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__(nn.Linear(in_features, out_features, bias, device, dtype), k_pieces, contract, compute, group)
        self.input_is_parallel = input_is_parallel

    @classmethod
    def from_linear(
        cls,
        linear: nn.Linear,
        *,
        input_is_parallel: bool = False,
        k_pieces: int = 8,
        contract: str | None = None,
        compute: Compute | None = None,
        group: dist.ProcessGroup | None = None,
    ) -> RowParallelLinear:
        """Copies this rank's shard of a layer that is the same on every rank."""
        return cls._from_linear(
            linear,
            input_is_parallel=input_is_parallel,
            k_pieces=k_pieces,
            contract=contract,
            compute=compute,
            group=group,
        )

    def forward(self, input: Tensor) -> Tensor:
        width = self.shard.stop - self.shard.start if self.input_is_parallel else self.in_features
        out: Tensor = self._run(RowParallel, input, width, not self.input_is_parallel)
        return out
