"""Loads one of the libraries libpeer_NAME.so, through which samebit runs on PyTorch's memory."""

import ctypes
from pathlib import Path


class Library:
    def __init__(self, path: Path) -> None:
        self.code = ctypes.CDLL(str(path.resolve()))

    def ask(self, name: str, *arguments: object) -> str:
        function = self.code[name]
        function.restype = ctypes.c_char_p
        text: str = function(*arguments).decode()
        if text.startswith("!"):
            raise RuntimeError(text[1:])
        return text
