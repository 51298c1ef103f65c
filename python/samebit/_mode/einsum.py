"""The route of einsum. Operands are contracted from left to right: PyTorch's order may depend on their sizes."""

from __future__ import annotations

import math
from typing import Any

from torch import Tensor

import samebit
from samebit._mode.products import agree
from samebit._mode.routes import route

# Axes under an ellipsis are labelled from this end, as they broadcast.
_DIGITS = "9876543210"


@route("einsum", product=True)
def einsum(*arguments: Any, contract: str | None) -> Tensor | None:
    equation, operands = arguments[0], arguments[1:]
    if not isinstance(equation, str):
        return None
    if len(operands) == 1 and isinstance(operands[0], (list, tuple)):
        operands = tuple(operands[0])
    parsed = _parse(equation.replace(" ", ""), [operand.dim() for operand in operands])
    if parsed is None or not agree(*operands):
        return None
    terms, result = parsed
    total, labels = _diagonals(operands[0], terms[0])
    for place in range(1, len(operands)):
        operand, term = _diagonals(operands[place], terms[place])
        total, labels = _contract(total, labels, operand, term, result + "".join(terms[place + 1 :]), contract)
    total, labels = _keep(total, labels, result)
    return total.permute([labels.index(label) for label in result])


def _parse(equation: str, ranks: list[int]) -> tuple[list[str], str] | None:
    """The labels of each operand and of the result, or None if the equation is wrong."""
    sides = equation.split("->")
    written = sides[0].split(",")
    letters = sides[0].replace("...", "").replace(",", "")
    if len(sides) > 2 or len(written) != len(ranks) or not all(label.isalpha() for label in letters):
        return None
    spans = [rank - len(term.replace("...", "")) for term, rank in zip(written, ranks, strict=True)]
    terms = [term.replace("...", _DIGITS[10 - span :]) for term, span in zip(written, spans, strict=True)]
    if [len(term) for term in terms] != ranks:
        return None
    result = sides[1] if len(sides) == 2 else "..." + "".join(sorted([x for x in letters if letters.count(x) == 1]))
    result = result.replace("...", _DIGITS[10 - max(spans) :])
    if any(result.count(label) > 1 or label not in "".join(terms) for label in result):
        return None
    return terms, result


def _diagonals(tensor: Tensor, labels: str) -> tuple[Tensor, str]:
    for label in labels:
        while labels.count(label) > 1:
            first = labels.index(label)
            second = labels.index(label, first + 1)
            if tensor.shape[first] != tensor.shape[second]:
                raise samebit.BadInput(f"einsum: the axes labelled {label} of one operand differ in size")
            tensor = tensor.diagonal(0, first, second)
            labels = labels[:first] + labels[first + 1 : second] + labels[second + 1 :] + label
    return tensor, labels


def _keep(tensor: Tensor, labels: str, needed: str) -> tuple[Tensor, str]:
    """Sums over the other axes."""
    axes = [axis for axis, label in enumerate(labels) if label not in needed]
    return samebit.sum(tensor, axes) if axes else tensor, "".join([label for label in labels if label in needed])


def _contract(a: Tensor, left: str, b: Tensor, right: str, needed: str, contract: str | None) -> tuple[Tensor, str]:
    a, left = _keep(a, left, right + needed)
    b, right = _keep(b, right, left + needed)
    batch = [label for label in left if label in right and label in needed]
    summed = [label for label in left if label not in needed]
    rows = [label for label in left if label not in right]
    columns = [label for label in right if label not in left]
    extents = {label: b.shape[axis] for axis, label in enumerate(right)}
    for axis, label in enumerate(left):
        if label not in right or extents[label] == 1:
            extents[label] = a.shape[axis]

    def as_matrices(tensor: Tensor, labels: str, groups: list[list[str]]) -> Tensor:
        order = [label for group in groups for label in group]
        tensor = tensor.permute([labels.index(label) for label in order]).expand([extents[label] for label in order])
        return tensor.reshape([math.prod([extents[label] for label in group]) for group in groups])

    a, b = as_matrices(a, left, [batch, rows, summed]), as_matrices(b, right, [batch, summed, columns])
    # With nothing to sum it is an elementwise product, whose operands must keep their precision.
    product = samebit.matmul(a, b, contract=contract) if summed else a * b
    labels = batch + rows + columns
    return product.reshape([extents[label] for label in labels]), "".join(labels)
