"""The tables of products on a GPU."""

from dataclasses import replace

from .cells import Matmul, Packed
from .markdown import code, number, percent, pivot, speed, table, text
from .scores import Measured

CONTRACTS = {"int_dot": "integer dot"}


def weights_of(cell: Matmul | Packed) -> str:
    return f"{cell.n} x {cell.k}"


def batch_of(cell: Matmul | Packed) -> str:
    return f"M = {cell.m}"


def grid(run: Measured[Matmul]) -> str:
    def times(cell: Matmul) -> str:
        mark = "" if cell.cublas_has_our_bits else " †"
        return f"{number(cell.peer_us)} / {number(cell.tuned_us)}{mark}"

    lines = {
        "µs, cuBLAS / tuned": times,
        "speed, default / tuned": speeds,
        "roofline, tuned": lambda cell: percent(run.score(cell, cell.tuned_us).roofline),
    }
    return pivot("N x K", run.cells, weights_of, batch_of, lines)


def speeds(cell: Matmul) -> str:
    return f"{speed(cell.peer_us / cell.default_us)} / {speed(cell.peer_us / cell.tuned_us)}"


def problem_of(cell: Matmul) -> list[str]:
    notes = (
        " + bias" if cell.bias else "",
        ", x as [K,M]" if cell.trans_a else "",
        "" if cell.trans_b else ", w as [K,N]",
    )
    return [f"{cell.m} x {weights_of(cell)}", text(cell.dtype + "".join(notes)), number(cell.peer_us)]


def by_shape(run: Measured[Matmul]) -> list[Matmul]:
    return sorted(run.cells, key=lambda cell: (cell.m, cell.n, cell.k))


def untuned_list(run: Measured[Matmul]) -> str:
    rows = []
    for cell in by_shape(run):
        score = run.score(cell, cell.default_us)
        rows.append([*problem_of(cell), number(cell.default_us), speed(score.speed), percent(score.roofline)])
    return table(["M x N x K", "Operands", "Peer, µs", "Default, µs", "Speed", "Roofline"], rows)


def tuned_list(run: Measured[Matmul]) -> str:
    rows = (
        [
            *problem_of(cell),
            number(cell.tuned_us),
            speeds(cell),
            percent(run.score(cell, cell.tuned_us).roofline),
            code(cell.tuned_schedule),
        ]
        for cell in run.cells
    )
    headings = [
        "M x N x K",
        "Operands",
        "Peer, µs",
        "Tuned, µs",
        "Speed, default / tuned",
        "Roofline",
        "Tuned schedule",
    ]
    return table(headings, rows)


def sorted_tuned_list(run: Measured[Matmul]) -> str:
    return tuned_list(replace(run, cells=by_shape(run)))


def contract_of(cell: Packed) -> str:
    return text(CONTRACTS.get(cell.contract, cell.contract))


def packed(run: Measured[Packed]) -> str:
    def entry(cell: Packed) -> str:
        score = run.score(cell, cell.us)
        return f"{number(cell.us)}, {speed(score.speed)}, {percent(score.roofline)}"

    def row(cell: Packed) -> str:
        return f"{weights_of(cell)}, {code(cell.format)}, {contract_of(cell)}"

    def without_workspace(cell: Packed) -> str:
        us = cell.without_workspace_us
        return f"{number(us)}, {speed(cell.peer_us / us)}" if us else ""

    many_rows = [cell for cell in run.cells if cell.contract == "int_dot" and cell.m > 4]
    int4 = (
        [row(cell), str(cell.m), number(cell.torch_int4_us), number(cell.us), speed(cell.torch_int4_us / cell.us)]
        for cell in run.cells
        if cell.torch_int4_us
    )
    return "\n\n".join(
        [
            pivot("µs, speed, roofline", run.cells, row, batch_of, entry),
            pivot("Without a workspace: µs, speed", many_rows, row, batch_of, without_workspace),
            table(["Against PyTorch's int4 kernel", "M", "PyTorch, µs", "samebit, µs", "Speed"], int4),
        ]
    )


def fused_norm(run: Measured[Packed]) -> str:
    def entry(cell: Packed) -> str:
        apart = cell.two_launches_us
        return f"{number(apart)} / {number(cell.us)}, {speed(apart / cell.us)}" if apart else ""

    def column(cell: Packed) -> str:
        return f"{contract_of(cell)}, {batch_of(cell)}"

    return pivot("µs in two launches / fused, speed", run.cells, weights_of, column, entry)
