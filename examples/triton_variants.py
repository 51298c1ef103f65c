"""Autotunes a Triton reduction, and keeps only the configurations that give the first one's bits.

It needs a CUDA GPU, PyTorch and Triton. The second run finds the winner in the store.
"""

# mypy: disable-error-code="import-not-found, import-untyped, no-untyped-def, untyped-decorator"

import functools
import sys

import samebit
import torch
import triton
import triton.language as tl

# BLOCK, UNROLL and num_warps only move work around. CHAINS changes the order of the additions, and so the bits.
CONFIGS = [
    {"BLOCK": 1024, "UNROLL": 1, "num_warps": 4, "CHAINS": 1},
    {"BLOCK": 256, "UNROLL": 8, "num_warps": 4, "CHAINS": 1},
    {"BLOCK": 64, "UNROLL": 16, "num_warps": 2, "CHAINS": 1},
    {"BLOCK": 128, "UNROLL": 4, "num_warps": 4, "CHAINS": 8},
    {"BLOCK": 64, "UNROLL": 2, "num_warps": 8, "CHAINS": 32},
]


@triton.jit
def column_sums_kernel(x, out, rows, columns, BLOCK: tl.constexpr, UNROLL: tl.constexpr, CHAINS: tl.constexpr):
    column = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    sums = tl.zeros((CHAINS, BLOCK), tl.float32)
    for first in range(0, rows, CHAINS * UNROLL):
        for step in tl.static_range(UNROLL):
            row = first + step * CHAINS + tl.arange(0, CHAINS)
            inside = (row[:, None] < rows) & (column[None, :] < columns)
            sums += tl.load(x + row[:, None] * columns + column[None, :], mask=inside, other=0.0)
    tl.store(out + column, tl.sum(sums, axis=0), mask=column < columns)


def launch(config: dict[str, int], x: torch.Tensor, out: torch.Tensor) -> None:
    rows, columns = x.shape
    column_sums_kernel[(triton.cdiv(columns, config["BLOCK"]),)](x, out, rows, columns, **config)


def column_sums(x: torch.Tensor) -> samebit.Variants:
    # The output's shape is part of the key already. The rows decide the speed too.
    variants = samebit.Variants(f"column_sums v1 rows={x.shape[0]}")
    for config in CONFIGS:
        name = " ".join(f"{key}={value}" for key, value in config.items())
        variants.add(name, functools.partial(launch, config, x))
    return variants


def main() -> None:
    if not torch.cuda.is_available():
        sys.exit("this example needs a CUDA GPU")
    # Real values: zeros or small integers would hide another order of addition.
    x = torch.randn(2048, 16384, generator=torch.Generator().manual_seed(0)).cuda()

    result = column_sums(x).tune(x.new_empty(x.shape[1]), budget=120)
    for timing in result.timings:
        time = f"{timing.seconds * 1e6:.1f} us" if timing.seconds else "-"
        print(f"{timing.name:<44} {timing.verdict:<13} {time:>10}  {timing.detail}")
    print(f"winner: {result.winner}{' (from the store)' if result.from_store else ''}")

    first = torch.empty_like(result.output)
    launch(CONFIGS[0], x, first)
    tuned = column_sums(x).run(torch.empty_like(first)).output
    print("same bits as the first:", torch.equal(tuned.view(torch.int32), first.view(torch.int32)))


if __name__ == "__main__":
    main()
