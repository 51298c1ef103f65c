"""A call of each op, beside PyTorch's way to compute it. Every suite over all ops reads this table."""

from collections.abc import Callable
from dataclasses import dataclass, field
from math import inf

import samebit
import torch
import torch.nn.functional as F
from helpers import seeded


@dataclass
class Case:
    ours: Callable
    theirs: Callable
    shapes: list
    takes_contract: bool = False
    takes_out: bool = True
    positive: bool = False
    integers: dict = field(default_factory=dict)

    def inputs(self, dtype=torch.float32, device="cpu", gradients=False):
        made = [seeded(*shape, seed=seed) for seed, shape in enumerate(self.shapes)]
        made = [each.abs() + 0.1 if self.positive else each for each in made]
        return [each.to(dtype).to(device).requires_grad_(gradients) for each in made]

    def indices(self, device="cpu"):
        return {name: torch.tensor(value, dtype=torch.int32, device=device) for name, value in self.integers.items()}

    def run(self, inputs, contract=None, **keywords):
        if self.takes_contract:
            keywords["contract"] = contract
        return self.ours(*inputs, **self.indices(inputs[0].device), **keywords)

    def reference(self, inputs):
        return self.theirs(*inputs, **self.indices())


def results_of(value):
    return value if isinstance(value, tuple) else (value,)


def plain_attention(q, k, v, causal=False, window=0, scale=None):
    """For one sequence [T, heads, D]. Returns the output and the lse."""
    k, v = (each.repeat_interleave(q.shape[1] // k.shape[1], 1) for each in (k, v))
    scores = torch.einsum("qhd,khd->hqk", q, k) * (scale or q.shape[-1] ** -0.5)
    ahead = torch.arange(len(k))[None] - (torch.arange(len(q))[:, None] + len(k) - len(q))
    hidden = ((ahead > 0) & causal) | ((ahead.abs() >= window) & (window > 0))
    is_blind = hidden.all(1, keepdim=True)
    scores = scores.masked_fill(hidden & ~is_blind, -inf)
    return torch.einsum("hqk,khd->qhd", scores.softmax(-1) * ~is_blind, v), scores.logsumexp(-1).T


def batch_attention(q, k, v, kv_lens=None, kv_starts=None, page_table=None, q_offsets=None, return_lse=False, **rest):
    results = []
    for b in range(len(q) if q_offsets is None else len(q_offsets) - 1):
        caches = [each[b % len(each)] if page_table is None else each[page_table[b]].flatten(0, 1) for each in (k, v)]
        slots = slice(0 if kv_starts is None else max(kv_starts[b], 0), None if kv_lens is None else kv_lens[b])
        queries = q[b] if q_offsets is None else q[q_offsets[b] : q_offsets[b + 1]]
        results.append(plain_attention(queries, *(each[slots] for each in caches), **rest))
    out, lse = ((torch.stack if q_offsets is None else torch.cat)(part) for part in zip(*results, strict=True))
    return (out, lse) if return_lse else out


def plain_rope(x, cos, sin, positions=None, interleaved=False):
    pairs = cos.shape[1]
    picked = torch.arange(x.shape[-3]) if positions is None else positions.long()
    cos, sin = cos[picked][..., None, :], sin[picked][..., None, :]
    turned = x[..., : 2 * pairs]
    a, b = turned.unflatten(-1, (pairs, 2)).unbind(-1) if interleaved else turned.chunk(2, -1)
    halves = torch.stack([a * cos - b * sin, b * cos + a * sin], -1 if interleaved else -2)
    return torch.cat([halves.flatten(-2), x[..., 2 * pairs :]], -1)


def plain_tables(frequencies):
    angles = torch.arange(9)[:, None] * frequencies
    return angles.cos(), angles.sin()


def alike(ours, theirs, shapes, *arguments, product=False, takes_out=True, positive=False, integers=None, **keywords):
    """For two functions that take the same arguments."""
    return Case(
        lambda *inputs, **more: ours(*inputs, *arguments, **keywords, **more),
        lambda *inputs, **more: theirs(*inputs, *arguments, **keywords, **more),
        shapes,
        product,
        takes_out,
        positive,
        integers or {},
    )


def attending(q, kv, integers=None, **keywords):
    return alike(samebit.attention, batch_attention, [q, kv, kv], product=True, integers=integers, **keywords)


CASES = {
    "linear": alike(samebit.linear, F.linear, [(2, 5, 40), (24, 40), (24,)], product=True),
    "linear of a vector": alike(samebit.linear, F.linear, [(40,), (24, 40)], product=True),
    "matmul": alike(samebit.matmul, torch.matmul, [(2, 5, 40), (40, 24)], product=True),
    "matmul that broadcasts": alike(samebit.matmul, torch.matmul, [(2, 1, 5, 8), (3, 8, 7)], product=True),
    "matmul by a batch": alike(samebit.matmul, torch.matmul, [(5, 8), (3, 8, 7)], product=True),
    "matmul of vectors": alike(samebit.matmul, torch.matmul, [(40,), (40,)], product=True),
    "matmul by a vector": alike(samebit.matmul, torch.matmul, [(3, 5, 8), (8,)], product=True),
    "addmm": alike(samebit.addmm, torch.addmm, [(5, 1), (5, 40), (40, 24)], product=True, alpha=0.5, beta=-2),
    "conv2d": alike(samebit.conv2d, F.conv2d, [(2, 4, 7, 6), (6, 2, 3, 2), (6,)], (2, 1), 1, 1, 2, product=True),
    "conv2d of one image": alike(samebit.conv2d, F.conv2d, [(3, 6, 6), (4, 3, 2, 3)], product=True, padding="same"),
    "rms_norm": Case(
        lambda x, w, **out: samebit.rms_norm(x, [72], w, 1e-3, **out),
        lambda x, w: F.rms_norm(x, [72], w, 1e-3),
        [(2, 3, 72), (72,)],
    ),
    "rms_norm without weight": alike(samebit.rms_norm, F.rms_norm, [(3, 72)], [72], eps=1e-3),
    "add_rms_norm": Case(
        lambda x, r, w: samebit.add_rms_norm(x, r, w, 1e-3),
        lambda x, r, w: (F.rms_norm(x + r, [72], w, 1e-3), x + r),
        [(2, 3, 72), (3, 72), (72,)],
        takes_out=False,
    ),
    "layer_norm": Case(
        lambda x, w, b, **out: samebit.layer_norm(x, (3, 24), w, b, **out),
        lambda x, w, b: F.layer_norm(x, (3, 24), w, b),
        [(4, 3, 24), (3, 24), (3, 24)],
    ),
    "softmax": alike(samebit.softmax, torch.softmax, [(3, 20, 4)], 1),
    "log_softmax": alike(samebit.log_softmax, torch.log_softmax, [(3, 50)], -1),
    "log_prob": Case(
        samebit.log_prob,
        lambda x, tokens: x.log_softmax(-1).gather(-1, tokens.long()[..., None])[..., 0],
        [(2, 2, 50)],
        integers={"tokens": [[0, 49], [7, 7]]},
    ),
    "sum": alike(samebit.sum, torch.sum, [(3, 4, 5)], (2, 0), True),
    "sum of all": alike(samebit.sum, torch.sum, [(3, 5000)]),
    "mean": alike(samebit.mean, torch.mean, [(3, 7, 5)], 1),
    "silu_mul": Case(samebit.silu_mul, lambda x, up: F.silu(x) * up, [(3, 40), (3, 40)]),
    "silu_mul that broadcasts": Case(samebit.silu_mul, lambda x, up: F.silu(x) * up, [(3, 40), (40,)]),
    "gelu": alike(samebit.gelu, F.gelu, [(3, 40)]),
    "gelu by tanh": alike(samebit.gelu, F.gelu, [(3, 40)], approximate="tanh"),
    "silu": alike(samebit.silu, F.silu, [(3, 40)]),
    **{
        name: alike(getattr(samebit, name), getattr(torch, name), [(3, 40)], positive=name in ("log", "log1p", "rsqrt"))
        for name in ("sigmoid", "tanh", "erf", "exp", "expm1", "log", "log1p", "rsqrt", "sin", "cos")
    },
    "rope": alike(samebit.rope, plain_rope, [(2, 3, 2, 16), (5, 6), (5, 6)], integers={"positions": [[4, 0, 4]]}),
    "rope interleaved": alike(samebit.rope, plain_rope, [(2, 3, 2, 16), (5, 8), (5, 8)], interleaved=True),
    "rope_tables": Case(lambda f: samebit.rope_tables(9, f), plain_tables, [(6,)], takes_out=False),
    "embedding": Case(
        lambda w, tokens: samebit.embedding(tokens, w, 2),
        lambda w, tokens: F.embedding(tokens, w, 2),
        [(7, 12)],
        takes_out=False,
        integers={"tokens": [[3, 2, 3, 0, 3], [6, 3, 3, 2, 0]]},
    ),
    "attention": attending((2, 9, 4, 64), (2, 9, 2, 64), causal=True),
    "attention with its lse": attending((2, 3, 2, 64), (2, 11, 2, 64), scale=0.2, return_lse=True),
    "attention in a window": attending((1, 12, 2, 64), (1, 14, 1, 64), window=3),
    "attention with small heads": attending((1, 5, 2, 24), (1, 5, 2, 24), causal=True),
    "attention to a shared cache": attending((3, 2, 2, 64), (1, 7, 2, 64), causal=True),
    "attention with padding": attending(
        (3, 6, 2, 64), (3, 8, 1, 64), {"kv_lens": [8, 6, 7], "kv_starts": [0, 3, -2]}, causal=True, window=4
    ),
    "attention to pages": attending(
        (7, 2, 64),
        (5, 4, 1, 64),
        {"kv_lens": [7, 5], "page_table": [[3, 0], [3, 4]], "q_offsets": [0, 3, 7]},
        causal=True,
    ),
}
