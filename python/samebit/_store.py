"""The process's store, mode and policy of contracts."""

from __future__ import annotations

import enum
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from ._errors import BadInput
from ._native import tools

Mode = Literal["off", "first_use", "frozen"]


class _Keep(enum.Enum):
    KEEP = enum.auto()

    def __repr__(self) -> str:
        return "<unchanged>"


@dataclass(frozen=True)
class Settings:
    """What `configure` put in force. Leaving a `with` block on it restores what was in force before."""

    store: Path | None
    mode: Mode
    contracts: str
    first_use_budget: float
    _earlier: tools.Options = field(repr=False, compare=False)

    def __enter__(self) -> Settings:
        return self

    def __exit__(self, *exception: object) -> None:
        tools.set_options(self._earlier)


def configure(
    *,
    store: str | os.PathLike[str] | _Keep | None = _Keep.KEEP,
    mode: Mode | _Keep | None = _Keep.KEEP,
    contracts: str | _Keep | None = _Keep.KEEP,
    first_use_budget: float | _Keep | None = _Keep.KEEP,
) -> Settings:
    """Changes the settings that are named, at once and for every thread. None of them changes a bit of any result.

    None returns a setting to its environment variable or default. With no arguments it only reports.

    Args:
        store: The folder of tuning results and compiled kernels; else `SAMEBIT_CACHE`.
        mode: What an untuned call does: "off" runs the default schedule, "first_use" tunes first, and "frozen" raises
            `Unsupported`; else `SAMEBIT_MODE`.
        contracts: The arithmetic that calls may use, such as "fma" or "no-tf32"; else `SAMEBIT_CONTRACTS`.
        first_use_budget: The seconds that a call may spend on tuning; else 2.
    """
    earlier, options = tools.options(), tools.options()
    if store is not _Keep.KEEP:
        options.set_store(None if store is None else _folder(store))
    if mode is not _Keep.KEEP:
        options.set_mode(mode)
    if contracts is not _Keep.KEEP:
        options.set_contracts(contracts)
    if first_use_budget is not _Keep.KEEP:
        if first_use_budget is not None and not first_use_budget >= 0:
            raise BadInput(f"configure: first_use_budget is {first_use_budget}, and must be 0 or more seconds")
        options.set_first_use_budget(first_use_budget)
    # Reading them checks the environment's too, before anything has changed.
    settings = Settings(options.store, options.mode, options.contracts, options.first_use_budget, earlier)
    if any(setting is not _Keep.KEEP for setting in (store, mode, contracts, first_use_budget)):
        tools.set_options(options)
    return settings


def _folder(store: str | os.PathLike[str]) -> Path:
    if not os.fspath(store):
        raise BadInput("configure: store is empty; name a folder, or pass None for the default one")
    # Absolute, so that it stays where it is if the process changes its directory.
    folder = Path(store).expanduser().absolute()
    if folder.exists() and not folder.is_dir():
        raise BadInput(f"configure: the store {folder} is not a folder; for a bundle, use `samebit cache import`")
    return folder
