"""Recording a run's calls, recomputing them, and finding where two runs part."""

from __future__ import annotations

import contextlib
import json
import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, NoReturn

from ._arrays import HAS_TORCH
from ._errors import BadInput
from ._native import tools

if HAS_TORCH or TYPE_CHECKING:
    import torch


@dataclass(frozen=True)
class Difference:
    """The first call at which bits differ, or may."""

    call: int
    """Its number from 0, as `samebit trace` lists it; of two traces, in the first that has it."""
    op: str
    cause: Literal["missing", "call", "inputs", "contract", "outputs", "altered"]
    tensor: str | None
    """With `index`, the first element that differs. It is known only from traces that hold tensors."""
    index: tuple[int, ...] | None


@dataclass(frozen=True)
class _Comparison:
    same_bits: bool
    """Every call was compared, and none differs. It is false too for a cut trace, or calls without contents."""
    difference: Difference | None
    calls: int
    """Those whose bits were compared."""
    unchecked_calls: int
    """Those that were recorded without contents: at the level of routes, or captured in a graph."""
    _text: str = field(repr=False, compare=False)

    def __str__(self) -> str:
        return self._text


class ReplayResult(_Comparison):
    """What `replay` found. It is true only if `same_bits` is."""

    def __bool__(self) -> bool:
        return self.same_bits


class DiffResult(_Comparison):
    """What `diff` found. It has no truth value, since `if diff(a, b)` reads both ways: ask for `same_bits`."""

    def __bool__(self) -> NoReturn:
        raise TypeError("the result of samebit.diff is neither true nor false; use its .same_bits or .difference")


@contextlib.contextmanager
def record(path: str | os.PathLike[str], level: Literal["routes", "hashes", "tensors"] = "tensors") -> Iterator[None]:
    """Writes the block's calls, from every thread and device, to a trace. It replaces no file but an older trace.

    "routes" holds shapes and kernels, and waits for nothing. "hashes" adds what `diff` needs to compare bits, and
    "tensors" what `replay` needs; with these two, each call waits for its stream.
    """
    recorder = tools.Recorder(path, level)
    try:
        yield
    finally:
        recorder.finish()


def replay(
    path: str | os.PathLike[str], device: str | torch.device = "cpu", *, rows: int | None = None, seed: int = 0
) -> ReplayResult:
    """Recomputes each call of a trace from its recorded inputs and contract, and compares the bytes.

    Args:
        path: A trace that holds tensors.
        device: Such as "cpu", which computes every contract, "cuda:0" or "sim:sm_90a".
        rows: Recomputes only so many rows of each call: the last, the first, then random ones.
        seed: Picks the random rows.
    """
    if rows is not None and rows < 1:
        raise BadInput(f"replay: rows is {rows}; pass 1 or more, or None for all")
    if not 0 <= seed < 2**64:
        raise BadInput(f"replay: seed is {seed}, and must be from 0 to 2**64 - 1")
    as_json, text = tools.replay(path, _device_name(device), rows or 0, seed)
    report = json.loads(as_json)
    difference = None
    if mismatch := report["mismatch"]:
        call, cause = mismatch["call"], "altered" if mismatch["altered"] else "outputs"
        difference = _difference(call["index"], call["op"], cause, mismatch["element"])
    if report["skipped"]:
        text += f"Calls left out, as they have no contents: {report['skipped']}.\n"
    cuts = _notes_on_cuts(report["trace"])
    same_bits = difference is None and not report["skipped"] and not cuts
    return ReplayResult(same_bits, difference, report["replayed"], report["skipped"], (text + cuts).rstrip())


def diff(first: str | os.PathLike[str], second: str | os.PathLike[str], *, any_order: bool = False) -> DiffResult:
    """Finds the first call at which two traces part. Another schedule or device with the same bits is no difference.

    Args:
        first: A trace of any level and device.
        second: Another.
        any_order: Pairs calls by their inputs and not by their numbers, for runs whose threads reorder them.
    """
    as_json, text = tools.diff(first, second, any_order)
    report = json.loads(as_json)
    difference = None
    if parting := report["parting"]:
        call = parting["second_call"] if parting["first_call"] is None else parting["first_call"]
        op = parting["call"].partition("(")[0]
        difference = _difference(call, op, parting["cause"], parting["differences"][0]["element"])
    compared, unchecked = report["hashed_calls"], report["calls"] - report["hashed_calls"]
    if difference is None and report["calls"] == 0:
        text = "Neither trace holds a call, so nothing was compared.\n"
    cuts = _notes_on_cuts(report["first"], report["second"])
    same_bits = difference is None and compared > 0 and not unchecked and not cuts
    return DiffResult(same_bits, difference, compared, unchecked, (text + cuts).rstrip())


def _device_name(device: str | torch.device) -> str:
    name = str(device)
    if name == "cuda":
        return f"cuda:{torch.cuda.current_device() if HAS_TORCH and torch.cuda.is_available() else 0}"
    return "cpu" if name == "cpu:0" else name


def _difference(call: int, op: str, cause: Any, element: dict[str, Any] | None) -> Difference:
    if element is None:
        return Difference(call, op, cause, None, None)
    return Difference(call, op, cause, element["tensor"], tuple(element["index"]))


def _notes_on_cuts(*traces: dict[str, Any]) -> str:
    # None means that the reading stopped at a difference.
    cut = [trace["file"] for trace in traces if trace["complete"] is False]
    return "".join(f"{file} is cut: its program crashed, ran out of disk or is still recording.\n" for file in cut)
