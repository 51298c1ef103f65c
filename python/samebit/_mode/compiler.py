"""Settings for whatever torch.compile compiles under the mode.

Inductor's own kernels reorder sums, fuse products into them and have their own transcendentals, all out of the net's
sight. In its "lite" configuration every node stays a call of its operator, which the net then routes or checks.
"""

from __future__ import annotations

import contextlib

import torch
from torch._dynamo.callback import callback_handler
from torch._dynamo.variables.torch import get_overridable_functions

from samebit._mode.functions import ROUTED_FUNCTIONS, Functions
from samebit._mode.report import report

# PyTorch runs the callbacks around the outermost compilation only, under a lock.
_changes = contextlib.ExitStack()


def _start(*details: object) -> None:
    modes = [mode for mode in torch.overrides._get_current_function_mode_stack() if isinstance(mode, Functions)]
    if not modes:
        return
    # Dynamo shows a mode only these functions, which lack most of those behind torch.nn.functional.
    shown = get_overridable_functions()
    missing = ROUTED_FUNCTIONS - shown
    shown.update(missing)
    _changes.callback(shown.difference_update, missing)

    from torch import _inductor
    from torch._functorch import config as autograd_config
    from torch._inductor import config as inductor_config

    if not hasattr(_inductor, "lite_mode_options"):
        report("the code that inductor generates before PyTorch 2.10", strict=modes[0].strict)
        return
    _changes.enter_context(inductor_config.patch(_inductor.lite_mode_options))
    # The backward graph would otherwise be compiled when it first runs, which may be outside the mode.
    _changes.enter_context(autograd_config.patch(force_non_lazy_backward_lowering=True))


def _end(*details: object) -> None:
    _changes.close()


def watch_compiles() -> None:
    # torch.compiler.reset() forgets callbacks.
    if _start not in callback_handler.start_callbacks:
        callback_handler.register_start_callback(_start)
        callback_handler.register_end_callback(_end)
