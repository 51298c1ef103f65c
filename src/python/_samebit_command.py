"""Starts the `samebit` program. This lies outside the package, since importing that would import PyTorch."""

import os
import signal
import sys


def main() -> None:
    # Python ignores these signals, and the program would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execv(os.path.join(os.path.dirname(__file__), "samebit", "samebit"), ["samebit", *sys.argv[1:]])
