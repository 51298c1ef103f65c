"""`samebit.mode`: PyTorch's own calls, computed by samebit.

A function mode (functions.py) takes calls before PyTorch decomposes them or records their gradients. A dispatch mode
(net.py) lies beneath, and routes or reports all that still reaches an operator.
"""

from samebit._mode.context import mode

__all__ = ["mode"]
