"""`samebit run` beside PyTorch's convolutions in float64. `make test-full` installs PyTorch for this file."""

import numpy as np
import pytest
from ml_dtypes import bfloat16, finfo
from safetensors.numpy import load_file, save_file

pytestmark = pytest.mark.slow
DTYPES = [np.float32, np.float16, bfloat16]
INPUTS = {"conv2d": ("x", "weight"), "conv2d_grad_input": ("grad_y", "weight"), "conv2d_grad_weight": ("x", "grad_y")}


@pytest.fixture(scope="module")
def torch():
    return pytest.importorskip("torch", reason="needs PyTorch, which `make test-full` installs")


def run(samebit, op, tensors, *flags, device="cpu", **settings):
    save_file({name: np.ascontiguousarray(tensor) for name, tensor in tensors.items()}, "in.safetensors")
    inputs = [f"--in={name}=in.safetensors:{name}" for name in tensors]
    values = [f"--set={key}={'x'.join(map(str, np.atleast_1d(value)))}" for key, value in settings.items()]
    samebit("run", op, *inputs, *values, *flags, "--device", device, "-o", "out.safetensors")
    return load_file("out.safetensors")["out"]


def in_float64(torch, op, tensors, window):
    """The gradients are autograd's."""
    wide = {name: torch.tensor(tensor.astype(np.float64), requires_grad=True) for name, tensor in tensors.items()}
    y = torch.nn.functional.conv2d(wide["x"], wide["weight"], wide.get("bias"), **window)
    if op == "conv2d":
        return y.detach().numpy()
    (gradient,) = torch.autograd.grad(y, wide["x" if op == "conv2d_grad_input" else "weight"], wide["grad_y"])
    return gradient.numpy()


def assert_within_rounding(torch, found, op, tensors, window):
    """Each addition may lose an f32 ulp of the products' magnitudes, and the result is rounded once to its type."""
    exact = in_float64(torch, op, tensors, window)
    magnitudes = in_float64(torch, op, {name: np.abs(tensor) for name, tensor in tensors.items()}, window)
    terms = in_float64(torch, op, {name: np.ones_like(tensor) for name, tensor in tensors.items()}, window)
    summing = (terms + 1) * 2.0**-23 * magnitudes
    result = finfo(found.dtype)
    bound = summing + (np.abs(exact) + summing) * float(result.eps) / 2 + float(result.smallest_subnormal)
    assert found.shape == exact.shape
    assert (np.abs(found.astype(np.float64) - exact) <= bound).all()


def random_problem(seed):
    random = np.random.default_rng(seed)
    kernel, stride, dilation = random.integers(1, 6, 2), random.integers(1, 4, 2), random.integers(1, 4, 2)
    padding = random.integers(0, 4, 2)
    span = (kernel - 1) * dilation + 1
    size = np.maximum(span - 2 * padding, 1) + random.integers(0, 12, 2)
    images, groups, channels, filters = random.integers(1, [4, 4, 20, 20])
    shapes = {
        "x": (images, groups * channels, *size),
        "weight": (groups * filters, channels, *kernel),
        "grad_y": (images, groups * filters, *((size + 2 * padding - span) // stride + 1)),
    }
    if seed % 2:
        shapes["bias"] = (groups * filters,)
    tensors = {name: random.standard_normal(shape).astype(DTYPES[seed % 3]) for name, shape in shapes.items()}
    window = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}
    return tensors, {name: value.tolist() for name, value in window.items()}


@pytest.mark.parametrize(
    ("device", "seed"), [*(("cpu", seed) for seed in range(48)), *(("sim:sm_90a", seed) for seed in range(48, 54))]
)
@pytest.mark.parametrize("op", INPUTS)
def test_random_shapes_agree_with_pytorch(samebit, torch, op, device, seed):
    tensors, window = random_problem(seed)
    inputs = {name: tensors[name] for name in tensors if name in INPUTS[op] or (name, op) == ("bias", "conv2d")}
    extents = {
        "conv2d_grad_input": {"size": tensors["x"].shape[2:]},
        "conv2d_grad_weight": {"kernel": tensors["weight"].shape[2:]},
    }
    found = run(samebit, op, inputs, device=device, **window, **extents.get(op, {}))
    assert found.dtype == tensors["x"].dtype
    assert_within_rounding(torch, found, op, tensors, window)


@pytest.fixture(scope="module")
def resnet18():
    from huggingface_hub import hf_hub_download

    return hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")


def features(torch, weights, convolve, image):
    """ResNet-18 up to its last pooling. `convolve` takes a weight's name, an input and a window."""
    functional = torch.nn.functional

    def layer(conv, norm, x, stride=1):
        window = {"stride": stride, "padding": weights[f"{conv}.weight"].shape[-1] // 2}
        names = ("running_mean", "running_var", "weight", "bias")
        statistics = (torch.tensor(weights[f"{norm}.{name}"], dtype=x.dtype) for name in names)
        return functional.batch_norm(torch.tensor(convolve(f"{conv}.weight", x.numpy(), window)), *statistics)

    x = functional.max_pool2d(layer("conv1", "bn1", torch.tensor(image)).relu(), 3, 2, 1)
    for block in (f"layer{stage}.{index}" for stage in range(1, 5) for index in range(2)):
        halves = f"{block}.downsample.0.weight" in weights
        inner = layer(f"{block}.conv1", f"{block}.bn1", x, 2 if halves else 1).relu()
        shortcut = layer(f"{block}.downsample.0", f"{block}.downsample.1", x, 2) if halves else x
        x = (layer(f"{block}.conv2", f"{block}.bn2", inner) + shortcut).relu()
    return x.numpy()


def test_a_real_resnet_agrees_with_pytorch_layer_by_layer(samebit, torch, resnet18):
    weights, seen = load_file(resnet18), set()

    def ours(name, x, window):
        y = run(samebit, "conv2d", {"x": x}, f"--in=weight={resnet18}:{name}", **window)
        assert_within_rounding(torch, y, "conv2d", {"x": x, "weight": weights[name]}, window)
        seen.add(name)
        return y

    def theirs(name, x, window):
        return in_float64(torch, "conv2d", {"x": x, "weight": weights[name]}, window)

    image = np.random.default_rng(0).standard_normal((2, 3, 224, 224), np.float32)
    found, exact = features(torch, weights, ours, image), features(torch, weights, theirs, image.astype(np.float64))
    assert seen == {name for name, weight in weights.items() if weight.ndim == 4}
    assert np.linalg.norm(found - exact) < 1e-5 * np.linalg.norm(exact)


@pytest.mark.parametrize(("dtype", "contract"), [(np.float32, "fma"), (bfloat16, "mma-hopper")])
def test_the_cpu_and_hopper_give_a_real_layer_the_same_bits(samebit, torch, resnet18, dtype, contract):
    x = np.random.default_rng(1).standard_normal((2, 64, 14, 14)).astype(dtype)
    tensors = {"x": x, "weight": load_file(resnet18)["layer2.0.conv1.weight"].astype(dtype)}
    window = {"stride": 2, "padding": 1}
    on_hopper = run(samebit, "conv2d", tensors, device="sim:sm_90a", **window)
    assert run(samebit, "conv2d", tensors, "--contract", contract, **window).tobytes() == on_hopper.tobytes()
    assert_within_rounding(torch, on_hopper, "conv2d", tensors, window)
