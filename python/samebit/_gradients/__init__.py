"""Backward passes, made of samebit's ops and of PyTorch's single IEEE operations. Importing registers them.

So a gradient has the same bits on every run, and under one contract on every device. A pass with arithmetic between
its ops is an operator itself, since a compiler would fuse that arithmetic and round it elsewhere.
"""

from . import attention, conv, matmul, pointwise, rows, tokens

__all__ = ["attention", "conv", "matmul", "pointwise", "rows", "tokens"]
