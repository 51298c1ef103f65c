"""The routes of every module."""

from samebit._mode import activations, convolutions, einsum, losses, norms, pooling, products, reductions  # noqa: F401
from samebit._mode.routes import ROUTES

__all__ = ["ROUTES"]
