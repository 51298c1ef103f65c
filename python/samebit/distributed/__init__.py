"""Tensor-parallel linear layers on torch.distributed, whose bits do not depend on the number of ranks."""

from ._layers import ColumnParallelLinear, RowParallelLinear
from ._pieces import shard_range

__all__ = ["ColumnParallelLinear", "RowParallelLinear", "shard_range"]
