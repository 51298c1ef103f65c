import os
import signal
import tempfile

import pytest

# Before samebit opens a device. Processes that tests start share the store too.
_store = tempfile.TemporaryDirectory(prefix="samebit-store-")
os.environ["SAMEBIT_CACHE"] = _store.name
for _name in ("SAMEBIT_MODE", "SAMEBIT_CONTRACTS", "SAMEBIT_TRACE"):
    os.environ.pop(_name, None)
# PyTorch's idle threads would otherwise spin on the cores that samebit's need.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")
# A shell starts a background job with Ctrl-C ignored, and some tests press it.
signal.signal(signal.SIGINT, signal.default_int_handler)
pytest.register_assert_rewrite("helpers")


def _gpu():
    import torch

    if not torch.cuda.is_available():
        pytest.skip("needs an NVIDIA GPU")
    return "cuda"


@pytest.fixture
def cuda():
    return _gpu()


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    return "cpu" if request.param == "cpu" else _gpu()
