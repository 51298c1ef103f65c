"""What `tune` tells of its progress, and the line that shows it."""

from __future__ import annotations

import contextlib
import os
import sys
from dataclasses import dataclass


@dataclass(frozen=True)
class TuneProgress:
    """Where `tune` stands."""

    seconds: float
    """Since the search began."""
    budget: float
    phase: str
    """Words for people, such as "compiling 3/12". The first is "running the examples", and the last is "done"."""
    device: str = ""
    tuning_class: str = ""
    """The one being searched, if any."""
    position: int = 0
    """Its number from 1, among the `total` that the store has not settled for this device."""
    total: int = 0

    def __str__(self) -> str:
        text = f"[{self.seconds:.0f}s of {self.budget:g}s]"
        if self.device:
            text += f" {self.device}"
        if not self.tuning_class:
            return f"{text} {self.phase}"
        # The op and its extents come before the first layout.
        name = self.tuning_class.partition("/")[0].rpartition(" ")[0]
        return f"{text} class {self.position}/{self.total}, {self.phase}: {name}"


class ProgressLine:
    """One line on standard error, redrawn in a terminal or a notebook. A log gets a new one every few seconds."""

    def __init__(self) -> None:
        self._stream = sys.stderr
        in_notebook = type(self._stream).__module__.startswith("ipykernel")
        self._redraws = in_notebook or (self._stream is not None and self._stream.isatty())
        self._interval = 0.25 if self._redraws else 5.0
        self._due = 0.0
        self._drawn = 0

    def __call__(self, progress: TuneProgress) -> None:
        if progress.seconds < self._due or progress.phase == "done":
            return
        self._due = progress.seconds + self._interval
        line = f"samebit: {progress}"
        if self._redraws:
            line = line[: self._columns() - 1]
            # Spaces, since notebooks do not know the code that erases a line.
            self._write("\r" + line.ljust(self._drawn))
            self._drawn = len(line)
        else:
            self._write(line + "\n")

    def finish(self, summary: str) -> None:
        erase = f"\r{' ' * self._drawn}\r" if self._drawn else ""
        self._write(erase + (f"samebit: {summary}\n" if summary else ""))

    def _columns(self) -> int:
        with contextlib.suppress(OSError, ValueError):
            return os.get_terminal_size(self._stream.fileno()).columns or 80
        return 120

    def _write(self, text: str) -> None:
        # A reader that has gone away is no reason to lose the search.
        with contextlib.suppress(OSError, ValueError):
            if self._stream is not None:
                self._stream.write(text)
                self._stream.flush()
