"""Describes PyTorch's tensors as view.hpp reads them."""

import ctypes

import torch

DTYPES = {"bf16": torch.bfloat16, "f16": torch.float16, "f32": torch.float32}
DTYPE_NAMES = {dtype: name for name, dtype in DTYPES.items()} | {torch.int32: "i32"}


class View(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("dtype", ctypes.c_char_p),
        ("rank", ctypes.c_int64),
        *((name, ctypes.c_int64 * 4) for name in ("shape", "strides")),
    )


def view_of(tensor: torch.Tensor | None) -> View:
    if tensor is None:
        return View()
    return View(tensor.data_ptr(), DTYPE_NAMES[tensor.dtype].encode(), tensor.dim(), (*tensor.shape,), tensor.stride())
