"""The collectives. They only move bytes: a back end's own reductions add in an order that varies."""

import json
from dataclasses import dataclass

import torch
import torch.distributed as dist
from torch import Tensor

from .._errors import BadInput

_SETTINGS_BYTES = 1024


def _padded(tensor: Tensor, width: int) -> Tensor:
    missing = width - tensor.shape[-1]
    return torch.constant_pad_nd(tensor, (0, missing)) if missing else tensor


@dataclass(frozen=True)
class Ranks:
    group: "dist.ProcessGroup | None"
    rank: int
    size: int

    @staticmethod
    def of(group: "dist.ProcessGroup | None") -> "Ranks":
        if group is None and not (dist.is_available() and dist.is_initialized()):
            return Ranks(None, 0, 1)
        rank = dist.get_rank(group)
        if rank < 0:
            raise BadInput("this process is not in the group; make the layer only on the group's members")
        return Ranks(group, rank, dist.get_world_size(group))

    def stack(self, own: Tensor) -> Tensor:
        """Every rank's tensor, along a new first axis."""
        stacked = own.new_empty((self.size, *own.shape))
        if own.numel() > 0:
            dist.all_gather(list(stacked.unbind()), own.contiguous(), group=self.group)
        return stacked

    def join_columns(self, own: Tensor, width: int, columns: int) -> Tensor:
        """The whole matrix, of which each rank in turn holds `width` columns, until none are left."""
        parts = self.stack(_padded(own, width))
        # Not a view of them, which autograd would not let the caller change in place.
        return torch.cat([part[:, : max(columns - rank * width, 0)] for rank, part in enumerate(parts)], dim=1)

    def deal_columns(self, matrix: Tensor, width: int) -> Tensor:
        """This rank's `width` columns of every rank's matrix, along a new first axis. Zeros fill the last ones up."""
        sent = _padded(matrix, self.size * width).unflatten(1, (self.size, width)).transpose(0, 1).contiguous()
        received = torch.empty_like(sent)
        if sent.numel() > 0:
            dist.all_to_all_single(received, sent, group=self.group)
        return received

    def require_same(self, what: str, settings: dict[str, object], device: torch.device) -> None:
        """Raises on every rank unless they all pass the same settings."""
        text = json.dumps({name: str(value)[:32] for name, value in settings.items()}).ljust(_SETTINGS_BYTES)
        own = torch.tensor(list(text.encode()), dtype=torch.uint8, device=device)
        first, *others = (json.loads(bytes(row)) for row in self.stack(own).tolist())
        for rank, other in enumerate(others, 1):
            for name, value in first.items():
                if other.get(name) != value:
                    raise BadInput(
                        f"{what}: {name} is {value} on rank 0 and {other.get(name)} on rank {rank}; "
                        "give every rank the same settings, and name a contract if their devices differ"
                    )
