"""Turns Hugging Face's masks, positions and caches into attention's integers, once for each forward pass."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

import samebit


class Padding(NamedTuple):
    """What an attention mask says."""

    starts: Tensor | None = None
    """The slot of each row's first token, unless all are 0."""
    holed_mask: Tensor | None = None
    """The mask itself, if some row has padding between two tokens."""


def can_read_values(tensor: Tensor) -> bool:
    return not torch.compiler.is_compiling() and not (tensor.is_cuda and torch.cuda.is_current_stream_capturing())


def read_mask(mask: Tensor) -> Padding:
    """Waits for the device once, unless a graph is being made."""
    real = mask != 0
    leading = real.cumsum(1) == 0
    starts = leading.sum(1, dtype=torch.int32)
    has_holes = (real[:, 1:] & ~real[:, :-1] & ~leading[:, :-1]).any()
    if not can_read_values(mask):
        torch._assert_async(~has_holes, "samebit: a mask with padding between tokens needs an eager call")
        return Padding(starts)
    padded, holed = torch.stack([leading[:, :1].any(), has_holes]).tolist()
    return Padding(holed_mask=real) if holed else Padding(starts if padded else None)


class Layout:
    """Rows that each hold one run of tokens. Padding after it needs no care, since attention is causal."""

    def __init__(self, positions: Tensor, starts: Tensor | None, length: int | Tensor) -> None:
        self.positions = positions
        self.starts = starts
        self.length = length
        """Tokens and padding so far, this call's included. A static cache counts them on the device."""
        self.bounds_by_window: dict[int, tuple[Tensor | None, Tensor | None]] = {}

    def bounds(self, keys: Tensor, window: int) -> tuple[Tensor | None, Tensor | None]:
        """kv_starts and kv_lens. A cache has spare slots at its end, or has cropped tokens from its front."""
        batch, slots = keys.shape[:2]
        if isinstance(self.length, int) and self.length == slots:
            return self.starts, None
        if window not in self.bounds_by_window:
            lengths = torch.zeros(batch, dtype=torch.int32, device=keys.device) + self.length
            kv_lens = lengths.clamp(max=slots)
            kv_starts = self.starts
            if window:
                kv_starts = kv_lens - lengths if kv_starts is None else kv_starts + kv_lens - lengths
            self.bounds_by_window[window] = kv_starts, kv_lens
        return self.bounds_by_window[window]

    def attend(self, query: Tensor, keys: Tensor, values: Tensor, window: int, **options: Any) -> Tensor:
        starts, ends = self.bounds(keys, window)
        output: Tensor = samebit.attention(
            query, keys, values, causal=True, window=window, kv_starts=starts, kv_lens=ends, **options
        )
        return output


class HoledLayout(Layout):
    """Rows with padding between tokens. Each layer moves it to the front, so a row has the bits that it has alone."""

    def __init__(self, positions: Tensor, mask: Tensor, new_slots: Tensor, length: int | Tensor) -> None:
        super().__init__(positions, None, length)
        self.mask = mask & (torch.arange(mask.shape[1], device=mask.device) < length)
        self.query_order = padding_first(mask[:, new_slots])
        self.output_order = self.query_order.argsort(dim=1)

    def attend(self, query: Tensor, keys: Tensor, values: Tensor, window: int, **options: Any) -> Tensor:
        width = self.mask.shape[1]
        if 0 < window < width:
            raise samebit.Unsupported(
                f"a mask of {width} slots has padding between tokens, which a sliding window of {window} would count; "
                "pad on the left"
            )
        mask = self.mask[:, : keys.shape[1]]
        order = padding_first(mask)
        output: Tensor = samebit.attention(
            reorder(query, self.query_order),
            reorder(keys[:, :width], order),
            reorder(values[:, :width], order),
            causal=True,
            kv_starts=(~mask).sum(1, dtype=torch.int32),
            **options,
        )
        return reorder(output, self.output_order)


def padding_first(mask: Tensor) -> Tensor:
    return mask.to(torch.uint8).argsort(dim=1, stable=True)


def reorder(tokens: Tensor, order: Tensor) -> Tensor:
    """Gathers by `embedding`, whose backward pass is ours."""
    batch, count, heads, size = tokens.shape
    rows = order + count * torch.arange(batch, device=order.device)[:, None]
    return samebit.embedding(rows, tokens.reshape(batch * count, heads * size)).view(tokens.shape)


class PackedLayout(Layout):
    """Rows that hold several sequences end to end, with no cache."""

    def __init__(self, positions: Tensor, continues: Tensor) -> None:
        super().__init__(positions, None, positions.shape[1])
        begins = torch.nn.functional.pad(~continues, (1, 0), value=True).flatten()
        offsets = [*begins.nonzero().flatten().tolist(), begins.numel()]
        self.offsets = torch.tensor(offsets, dtype=torch.int32, device=positions.device)
        self.longest = max(end - start for start, end in zip(offsets, offsets[1:], strict=False))

    def attend(self, query: Tensor, keys: Tensor, values: Tensor, window: int, **options: Any) -> Tensor:
        output: Tensor = samebit.attention(
            query.flatten(0, 1),
            keys.flatten(0, 1)[None],
            values.flatten(0, 1)[None],
            causal=True,
            window=window,
            kv_starts=self.offsets[:-1],
            kv_lens=self.offsets[1:],
            q_offsets=self.offsets,
            max_queries=self.longest,
            **options,
        )
        return output.reshape(query.shape)


def layout_of(hidden: Tensor, mask: object, positions: Tensor | None, cache: Any) -> Layout:
    batch, count = hidden.shape[:2]
    past = 0 if cache is None else cache.get_seq_length()
    if isinstance(past, Tensor):
        past = past.to(hidden.device)
    length = past + count
    if cache is not None:
        check_capture(hidden, cache)

    if positions is not None:
        if positions.shape not in ((batch, count), (1, count)):
            raise samebit.BadInput(f"position_ids must be [{batch}, {count}], and is {list(positions.shape)}")
        positions = positions.to(hidden.device).expand(batch, count)
        if mask is None and count > 1 and (packed := packed_layout(positions, cache)) is not None:
            return packed

    starts, holed_mask = padding_of(mask, hidden, length, cache)
    if positions is not None and holed_mask is None:
        return Layout(positions, starts, length)

    new_slots = torch.arange(count, device=hidden.device) + past
    if holed_mask is not None:
        if positions is None:
            positions = (holed_mask.cumsum(1)[:, new_slots] - 1).clamp(min=0)
        return HoledLayout(positions, holed_mask, new_slots, length)
    positions = new_slots.expand(batch, count) if starts is None else (new_slots - starts[:, None]).clamp(min=0)
    return Layout(positions, starts, length)


def check_capture(hidden: Tensor, cache: Any) -> None:
    capturing = not torch.compiler.is_compiling() and not can_read_values(hidden)
    if capturing and cache.is_compileable and any(cache.is_sliding):
        raise samebit.Unsupported(
            "a static cache with a sliding window counts its tokens on the host, so a CUDA graph would replay one "
            "position for ever; use torch.compile"
        )


def padding_of(mask: object, hidden: Tensor, length: int | Tensor, cache: Any) -> Padding:
    if mask is None:
        return Padding()
    if isinstance(mask, Padding):
        return mask
    if not isinstance(mask, Tensor) or mask.ndim != 2:
        given = f"has {mask.ndim} axes" if isinstance(mask, Tensor) else f"is a {type(mask).__name__}"
        raise samebit.Unsupported(
            f"attention_mask {given}, and a patched model is always causal; pass a [batch, tokens] mask of ones and "
            "zeros, or position_ids that restart for packed sequences"
        )
    rows, width = mask.shape
    if isinstance(length, Tensor) and not can_read_values(hidden):
        torch._assert_async(length <= width, "samebit: attention_mask is shorter than the cache's tokens")
        fits = True
    else:
        # A static cache's mask may cover its spare slots too.
        fits = bool(width >= length if cache is not None and cache.is_compileable else width == length)
    if rows != hidden.shape[0] or not fits:
        raise samebit.BadInput(
            f"attention_mask is [{rows}, {width}], and must cover {hidden.shape[0]} rows of {length} tokens, "
            "the cached ones included"
        )
    return read_mask(mask.to(hidden.device))


def packed_layout(positions: Tensor, cache: Any) -> PackedLayout | None:
    """As in transformers, a new sequence begins wherever a position is not one more than the last."""
    continues = positions[:, 1:] == positions[:, :-1] + 1
    if not can_read_values(positions):
        torch._assert_async(continues.all(), "samebit: sequences packed by position_ids need an eager call")
        return None
    if continues.all():
        return None
    if cache is not None:
        raise samebit.Unsupported(
            "position_ids restart within a row, and a cache holds one sequence a row; pass use_cache=False for "
            "packed sequences, or an attention_mask to attend across the restart"
        )
    return PackedLayout(positions, continues)
