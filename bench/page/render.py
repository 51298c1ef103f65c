"""Fills the page's template, and the README's table, from the stored results."""

import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from . import tables_cpu, tables_host, tables_matmul, tables_ops
from .chart import chart
from .machine import ROOT
from .markdown import code, grouped, number, table, text
from .results import DAMAGE, Result, ResultError, reason_of
from .roofline import PEAKS
from .scores import Measured
from .summary import Line, lines_of, summary_table

TEMPLATE = Path(__file__).with_name("template.md")
PAGE, CHART, README = "docs/performance.md", "docs/performance.svg", "README.md"
NOTICE = "<!-- `make bench` writes this from bench/page/template.md and bench/results. -->\n"
BEGIN, END = "<!-- `make bench` writes this table. -->", "<!-- End of the table. -->"

Runs = Mapping[str, Measured[Any]]

TABLES: dict[str, Callable[[Measured[Any]], str]] = {
    "matmul": tables_matmul.grid,
    "matmul-constant": tables_matmul.grid,
    "matmul-models": tables_matmul.untuned_list,
    "matmul-unseen": tables_matmul.sorted_tuned_list,
    "matmul-training": tables_matmul.tuned_list,
    "matmul-pieces": tables_matmul.tuned_list,
    "matmul-f32": tables_matmul.tuned_list,
    "matmul-tf32": tables_matmul.tuned_list,
    "packed": tables_matmul.packed,
    "packed-norm": tables_matmul.fused_norm,
    "vulkan": tables_matmul.tuned_list,
    "rows": tables_ops.row_ops,
    "attention": tables_ops.attention,
    "attention-error": tables_ops.attention_errors,
    "conv-bf16": tables_ops.convolution,
    "conv-f32": tables_ops.convolution,
    "cpu-conv": tables_ops.convolution,
    "model": tables_host.model,
    "host": tables_host.host_calls,
    "overhead": tables_host.overhead,
    "tuner": tables_host.searches,
    "tune-model": tables_host.tuning,
    "cpu-matmul": tables_cpu.matmul,
    "cpu-small": tables_cpu.small_batches,
    "cpu-emulated": tables_cpu.emulation,
    "cpu-weights": tables_cpu.weights,
    "cpu-attention": tables_cpu.attention,
}


def section(name: str, runs: Runs) -> str:
    """A run's tables, below the command, the device and the date."""
    if name not in runs:
        return f"Not measured yet: `make bench RUNS={name}` does so."
    run = runs[name]
    commands = ", ".join(map(code, dict.fromkeys(run.origin.commands)))
    source = f"[{text(run.device)}, {text(run.origin.date)}](../bench/results/{name}.json)"
    try:
        return f"{commands} ({source}):\n\n{TABLES[name](run)}"
    except DAMAGE as error:
        raise ResultError(f"bench/results/{name}.json is incomplete: {reason_of(error)}") from error


def hardware(runs: Runs) -> str:
    def machine_of(name: str) -> str:
        parts = runs[name].origin.hardware
        limit = f" at {parts['power_limit']}" if "power_limit" in parts else ""
        return text(f"{parts['gpu']}{limit}; host: {parts['cpu']}" if "gpu" in parts else parts["cpu"])

    rows = []
    for machine, names in grouped(runs, machine_of).items():
        software = sorted({each for name in names for each in runs[name].origin.software}, key=lambda s: (s.lower(), s))
        rows.append([machine, text("; ".join(software)), ", ".join(map(code, names))])
    return table(["Hardware", "Software", "Runs"], rows)


def peaks(runs: Runs) -> str:
    gpus = dict.fromkeys(run.origin.hardware["gpu"] for run in runs.values() if "gpu" in run.origin.hardware)
    types = ("bf16", "tf32", "f32", "int8")
    rows = [
        [
            text(gpu),
            number(PEAKS[gpu].bytes_per_second / 1e12),
            *(number(PEAKS[gpu].operations_per_second.get(each, 0) / 1e12 or None) for each in types),
        ]
        for gpu in gpus
        if gpu in PEAKS
    ]
    unknown = (
        f"\n\nNo peaks are known for {text(gpu)}, so its shares read n/a. Add them to `bench/page/roofline.py`."
        for gpu in gpus
        if gpu not in PEAKS
    )
    return table(["GPU", "TB/s", *(f"{each}, TOP/s" for each in types)], rows) + "".join(unknown)


def readme(runs: Runs, lines: list[Line]) -> str:
    before, begin, rest = (ROOT / README).read_text(encoding="utf-8").partition(BEGIN)
    _, end, after = rest.partition(END)
    if not end:
        raise ResultError(f"{ROOT / README} has lost the lines {BEGIN} and {END}")
    speeds = summary_table([line for line in lines if line.suite.in_readme], PAGE)
    if run := runs.get("tune-model"):
        speeds += f"\n\nTuning Llama-3-8B from nothing takes {run.origin.seconds[0]:.0f} s on the {text(run.device)}."
    return f"{before}{begin}\n\n{speeds}\n\n{end}{after}"


def render(results: Mapping[str, Result]) -> dict[str, str]:
    """The text of each file, by its path in the checkout."""
    runs = {name: Measured(result.origin, result.cells) for name, result in results.items()}
    parts = {name: section(name, runs) for name in TABLES}
    lines = lines_of(runs)
    parts |= {"summary": summary_table(lines), "hardware": hardware(runs), "peaks": peaks(runs)}
    page = re.sub(r"\{\{(.*?)\}\}", lambda found: parts[found[1]], TEMPLATE.read_text(encoding="utf-8"))
    return {PAGE: NOTICE + page, CHART: chart(lines), README: readme(runs, lines)}
