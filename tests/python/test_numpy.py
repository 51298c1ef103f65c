import ml_dtypes
import numpy
import pytest
import samebit
import torch
from cases import CASES, results_of


def as_numpy(tensor):
    return (
        tensor.view(torch.int16).numpy().view(ml_dtypes.bfloat16) if tensor.dtype == torch.bfloat16 else tensor.numpy()
    )


@pytest.mark.parametrize("name", CASES)
def test_arrays_get_the_bits_of_tensors(name):
    case = CASES[name]
    inputs = case.inputs(torch.bfloat16)
    indices = {name: each.numpy() for name, each in case.indices().items()}
    ours = results_of(case.ours(*map(as_numpy, inputs), **indices))
    for array, tensor in zip(ours, results_of(case.run(inputs)), strict=True):
        assert isinstance(array, numpy.ndarray)
        expected = as_numpy(tensor)
        assert (array.shape, array.dtype, array.tobytes()) == (expected.shape, expected.dtype, expected.tobytes())


def test_negative_strides_and_broadcasts():
    x = numpy.random.default_rng(0).standard_normal((5, 40), numpy.float32)
    for view in x[::-1, ::-2], numpy.broadcast_to(x[0, :20], (5, 20)):
        assert samebit.linear(view, view).tobytes() == samebit.linear(view.copy(), view.copy()).tobytes()


def test_what_the_kernels_cannot_use_is_refused():
    x = numpy.ones((2, 2), numpy.float32)
    with pytest.raises(samebit.BadInput, match="read-only"):
        samebit.matmul(x, x, out=numpy.frombuffer(bytes(16), numpy.float32).reshape(2, 2))
    with pytest.raises(samebit.Unsupported, match=">f4"):
        samebit.gelu(x.astype(">f4"))
    with pytest.raises(samebit.BadInput, match="split"):
        samebit.gelu(numpy.zeros(4, "f4,i1")["f0"])


def test_gguf_blocks_decode_as_the_gguf_package_does():
    gguf = pytest.importorskip("gguf")
    weight = numpy.random.default_rng(0).standard_normal((20, 64), numpy.float32)
    blocks = gguf.quantize(weight, gguf.GGMLQuantizationType.Q5_0)
    packed = samebit.PackedWeight.from_blocks("Q5_0", weight.shape, blocks)
    assert numpy.array_equal(packed.dequantize(), gguf.dequantize(blocks, gguf.GGMLQuantizationType.Q5_0))
    with pytest.raises(samebit.BadInput, match="bytes"):
        samebit.PackedWeight.from_blocks("q4_0", weight.shape, blocks)
