"""The sets of cells that the summary, the chart and the README report."""

import statistics
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from .cells import Attention, Conv, CpuMatmul, HostCall, Matmul, ModelFigure, Packed, RowOp
from .markdown import percent, speed, table, text
from .scores import Measured, Score, Totals
from .tables_host import model_times

Scorer = Callable[[Measured[Any]], list[Score]]


def untuned(run: Measured[Matmul]) -> list[Score]:
    return [run.score(cell, cell.default_us) for cell in run.cells]


def tuned(run: Measured[Matmul]) -> list[Score]:
    return [run.score(cell, cell.tuned_us) for cell in run.cells]


def where(wanted: Callable[[Any], bool]) -> Scorer:
    def scores(run: Measured[Any]) -> list[Score]:
        cells: Sequence[Packed | RowOp | Attention | Conv] = run.cells
        return [run.score(cell, cell.us) for cell in cells if wanted(cell)]

    return scores


def packed(contract: str, few_rows: bool) -> Scorer:
    return where(lambda cell: cell.contract == contract and (cell.m <= 16) == few_rows)


def conv(case: str) -> Scorer:
    return where(lambda cell: cell.case == case)


def one_row(run: Measured[RowOp]) -> list[Score]:
    return [run.score(cell, us) for cell in run.cells if cell.rows == 1 for us in (cell.us, cell.workspace_us) if us]


def model(word: str) -> Scorer:
    def scores(run: Measured[ModelFigure]) -> list[Score]:
        return [Score(stock / ours) for work, (stock, ours) in model_times(run).items() if word in work]

    return scores


def host_calls(run: Measured[HostCall]) -> list[Score]:
    return [Score(cell.peer_us / cell.us) for cell in run.cells]


def cpu_rates(run: Measured[CpuMatmul]) -> list[Score]:
    return [Score(cell.gflops / cell.peer_gflops) for cell in run.cells]


@dataclass(frozen=True)
class Suite:
    title: str
    peer: str
    anchor: str
    run: str
    scorer: Scorer
    in_readme: bool = True


BLAS = "OpenBLAS or MKL"
SUITES = (
    Suite("Llama-3-8B, eager decode", "transformers", "a-whole-model", "model", model("eager decode")),
    Suite("Llama-3-8B, decode in a CUDA graph", "transformers", "a-whole-model", "model", model("graph decode")),
    Suite("Llama-3-8B, prefill", "transformers", "a-whole-model", "model", model("prefill")),
    Suite("Llama-3-8B, a training step", "transformers", "a-whole-model", "model", model("training")),
    Suite("bf16 matmul, Llama-3-8B's shapes", "cuBLAS", "dense-matmul", "matmul", untuned),
    Suite("the same, tuned", "cuBLAS", "dense-matmul", "matmul", tuned),
    Suite("the same, tuned, with constant weights", "cuBLAS", "with-constant-weights", "matmul-constant", tuned),
    Suite("16-bit matmul, other models' shapes", "cuBLASLt", "other-models", "matmul-models", untuned),
    Suite("the same, a draw unseen by the defaults", "cuBLASLt", "a-second-draw", "matmul-unseen", untuned),
    Suite("that draw, tuned", "cuBLASLt", "a-second-draw", "matmul-unseen", tuned),
    Suite("bf16 training layers, tuned", "cuBLAS", "training-layers", "matmul-training", tuned, False),
    Suite("bf16 matmul in 8 pieces of K, tuned", "one piece", "k-in-pieces", "matmul-pieces", tuned, False),
    Suite("f32 matmul, tuned", "cuBLAS", "f32-and-tf32", "matmul-f32", tuned, False),
    Suite("tf32 matmul, tuned", "cuBLAS", "f32-and-tf32", "matmul-tf32", tuned, False),
    Suite(
        "packed weights, weight-only, M up to 16",
        "cuBLAS bf16",
        "packed-weights",
        "packed",
        packed("weight-only", True),
    ),
    Suite(
        "packed weights, weight-only, larger M", "cuBLAS bf16", "packed-weights", "packed", packed("weight-only", False)
    ),
    Suite(
        "packed weights, integer dot, M up to 16", "cuBLAS bf16", "packed-weights", "packed", packed("int_dot", True)
    ),
    Suite("packed weights, integer dot, larger M", "cuBLAS bf16", "packed-weights", "packed", packed("int_dot", False)),
    Suite("attention, decode", "PyTorch", "attention", "attention", where(lambda cell: cell.queries == 1)),
    Suite(
        "attention, bf16 prefill",
        "PyTorch",
        "attention",
        "attention",
        where(lambda cell: cell.queries == cell.keys and cell.dtype == "bf16"),
    ),
    Suite(
        "attention, chunks and f32 prefill",
        "PyTorch",
        "attention",
        "attention",
        where(lambda cell: cell.queries > 1 and (cell.queries != cell.keys or cell.dtype != "bf16")),
        False,
    ),
    Suite("row ops, one row", "PyTorch", "row-ops", "rows", one_row, False),
    Suite("row ops, many rows", "PyTorch", "row-ops", "rows", where(lambda cell: cell.rows > 1)),
    Suite("convolution, bf16 channels-last", "cuDNN", "convolution", "conv-bf16", conv("bf16-nhwc")),
    Suite("convolution, bf16 NCHW", "cuDNN", "convolution", "conv-bf16", conv("bf16-nchw")),
    Suite("convolution, f32 channels-last", "cuDNN", "convolution", "conv-f32", conv("f32-nhwc"), False),
    Suite("convolution, f32 NCHW", "cuDNN", "convolution", "conv-f32", conv("f32-nchw"), False),
    Suite("matmul through Vulkan, tuned", "cuBLAS", "vulkan", "vulkan", tuned),
    Suite("an eager call's time on the host", "PyTorch", "the-hosts-part", "host", host_calls, False),
    Suite("f32 matmul on the CPU", BLAS, "the-cpu", "cpu-matmul", cpu_rates),
    Suite("small batches on the CPU", BLAS, "small-batches", "cpu-small", cpu_rates, False),
    Suite("f32 convolution on the CPU", "PyTorch", "convolution-on-the-cpu", "cpu-conv", where(lambda _: True), False),
)


@dataclass(frozen=True)
class Line:
    suite: Suite
    device: str
    scores: list[Score]


def lines_of(runs: Mapping[str, Measured[Any]]) -> list[Line]:
    """For the suites that have been measured."""
    lines = (Line(each, runs[each.run].device, each.scorer(runs[each.run])) for each in SUITES if each.run in runs)
    return [line for line in lines if line.scores]


def summary_table(lines: Sequence[Line], page: str = "") -> str:
    """`page` is the path from the table's own file to the performance page."""
    rows = []
    for line in lines:
        suite, totals = line.suite, Totals.of(line.scores)
        shares = totals.rooflines
        roofline = f"{percent(statistics.median(shares))} ({percent(max(shares))})" if shares else percent(None)
        figures = (speed(totals.mean), speed(totals.worst), f"{totals.losing} of {totals.count}", roofline)
        rows.append([f"[{suite.title}]({page}#{suite.anchor})", text(line.device), suite.peer, *figures])
    return table(["Work", "On", "Against", "Speed", "Worst", "Cells lost", "Roofline: median (best)"], rows)
