"""How the contract cuts a sum into pieces, and which of them a rank holds."""

from .._errors import BadInput

PIECE_COUNTS = (1, 2, 4, 8, 16, 32, 64)
_BLOCK = 32


def piece_length(features: int, k_pieces: int) -> int:
    return _BLOCK * -(-features // (_BLOCK * k_pieces))


def shard_length(features: int, world_size: int, k_pieces: int) -> int:
    """Of a shard whose pieces are all whole."""
    return piece_length(features, k_pieces) * (k_pieces // world_size)


def shard_range(features: int, rank: int, world_size: int, *, k_pieces: int = 8) -> slice:
    """The part of an axis of `features` elements that `rank` holds. The last ranks' parts may be short, or empty."""
    if k_pieces not in PIECE_COUNTS:
        raise BadInput(f"k_pieces is {k_pieces!r}; use a power of two from 1 to 64")
    if world_size < 1 or k_pieces % world_size != 0:
        raise BadInput(
            f"{world_size} ranks cannot share {k_pieces} pieces equally; use a group whose size divides k_pieces, "
            "or a larger k_pieces at every world size, since it changes the bits"
        )
    if not 0 <= rank < world_size:
        raise BadInput(f"there is no rank {rank} among {world_size}; they count from 0 within the group")
    if features < 0:
        raise BadInput(f"an axis cannot have {features} features")
    length = shard_length(features, world_size, k_pieces)
    return slice(min(rank * length, features), min((rank + 1) * length, features))
