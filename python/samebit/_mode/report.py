"""What happens to an op that is neither routed nor exact."""

from __future__ import annotations

import inspect
import os
import warnings

import torch

import samebit

_warned: set[str] = set()
_LIBRARIES = tuple(os.path.dirname(package.__file__ or "") + os.sep for package in (torch, samebit))


def report(what: str, *, strict: bool) -> None:
    problem = f"samebit.mode does not cover {what}, so its bits may change with the batch, the device or the run"
    if strict:
        raise samebit.Unsupported(f"{problem}. To accept that, run it under `with samebit.mode(False):`.")
    if what not in _warned:
        _warned.add(what)
        warnings.warn(f"{problem}.", stacklevel=_levels_to_the_caller())


def _levels_to_the_caller() -> int:
    levels, frame = 0, inspect.currentframe()
    while frame is not None and frame.f_code.co_filename.startswith(_LIBRARIES):
        levels, frame = levels + 1, frame.f_back
    return levels
