"""Autotuned GPU and CPU kernels whose results never change by a bit, for PyTorch tensors and NumPy arrays."""

from typing import TYPE_CHECKING

from . import _native
from ._arrays import HAS_TORCH as _HAS_TORCH
from ._attention import append_kv, attention
from ._conv import conv2d
from ._errors import BadInput, DeviceError, Error, Unsupported
from ._matmul import addmm, linear, matmul
from ._packed import PackedWeight, quantize
from ._pointwise import cos, erf, exp, expm1, gelu, log, log1p, rsqrt, sigmoid, silu, silu_mul, sin, tanh
from ._progress import TuneProgress
from ._rows import add_rms_norm, layer_norm, log_prob, log_softmax, mean, rms_norm, softmax, sum
from ._store import Settings, configure
from ._tokens import embedding, rope, rope_tables, sample
from ._traces import Difference, DiffResult, ReplayResult, diff, record, replay
from ._tuning import TunedClass, TuneResult, tune
from ._variants import VariantResult, Variants, VariantTiming

__version__: str = _native.version

__all__ = [
    "BadInput", "DeviceError", "Error", "Unsupported",
    "addmm", "conv2d", "linear", "matmul", "PackedWeight", "quantize",
    "append_kv", "attention", "embedding", "rope", "rope_tables", "sample",
    "add_rms_norm", "layer_norm", "log_prob", "log_softmax", "mean", "rms_norm", "softmax", "sum",
    "cos", "erf", "exp", "expm1", "gelu", "log", "log1p", "rsqrt", "sigmoid", "silu", "silu_mul", "sin", "tanh",
    "configure", "Settings", "tune", "TunedClass", "TuneProgress", "TuneResult",
    "record", "replay", "diff", "Difference", "DiffResult", "ReplayResult",
    "Variants", "VariantResult", "VariantTiming",
]  # fmt: skip

if TYPE_CHECKING or _HAS_TORCH:
    from . import _gradients as _gradients
    from ._mode import mode
    from ._models import Sampler, patch
    from ._sdpa import scaled_dot_product_attention

    __all__ += ["Sampler", "patch", "mode", "scaled_dot_product_attention"]
