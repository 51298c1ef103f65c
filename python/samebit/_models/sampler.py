"""Seeded sampling for `generate`."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

import samebit


class Sampler:
    """A logits processor that draws each row's token by `samebit.sample`, and rules out all the others.

    A token depends on its row's logits and seed, and on how many tokens that row has generated. So it does not depend
    on the batch or its padding::

        model.generate(**inputs, do_sample=False, logits_processor=[samebit.Sampler([7, 8], temperature=0.8)])

    `seeds` has one integer for each row. Each other setting is a number, or a tensor with a value for each row.
    """

    def __init__(
        self,
        seeds: Sequence[int] | Tensor,
        *,
        temperature: float | Tensor = 1.0,
        top_k: int | Tensor = 0,
        top_p: float | Tensor = 1.0,
    ) -> None:
        self._seeds = torch.as_tensor(seeds)
        if self._seeds.ndim != 1 or self._seeds.dtype not in (torch.int32, torch.int64):
            raise samebit.BadInput(f"Sampler: seeds must be a list with one integer for each row, and is {seeds!r}")
        self._temperature, self._top_k, self._top_p = temperature, top_k, top_p
        self._previous_ids: Tensor | None = None
        self._generated = 0

    def __call__(self, input_ids: Tensor, scores: Tensor) -> Tensor:
        if len(scores) != len(self._seeds):
            raise samebit.BadInput(
                f"Sampler: {len(self._seeds)} seeds for {len(scores)} rows; give one for each returned sequence, "
                "and use no beams"
            )
        self._generated = self._generated + 1 if self._continues(input_ids) else 0
        self._previous_ids = input_ids
        device = scores.device
        self._seeds = self._seeds.to(device)
        tokens = samebit.sample(
            scores,
            temperature=self._temperature.to(device) if isinstance(self._temperature, Tensor) else self._temperature,
            top_k=self._top_k.to(device) if isinstance(self._top_k, Tensor) else self._top_k,
            top_p=self._top_p.to(device) if isinstance(self._top_p, Tensor) else self._top_p,
            seeds=self._seeds,
            positions=torch.full_like(self._seeds, self._generated),
        )
        return torch.full_like(scores, -math.inf).scatter_(1, tokens[:, None], 0.0)

    def _continues(self, input_ids: Tensor) -> bool:
        """`generate` does not say when it starts afresh, and a sampler may be used again."""
        previous = self._previous_ids
        if previous is None or previous.device != input_ids.device or input_ids.shape[1] != previous.shape[1] + 1:
            return False
        return torch.equal(input_ids[:, :-1], previous)
