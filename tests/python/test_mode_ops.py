"""Each routed op under a strict mode: near float64, and the same on every device, forward and backward."""

import contextlib

import pytest
import samebit
import torch
import torch.nn.functional as F
from helpers import assert_same_bits, seeded

M = [(5, 37)]
IMAGES = [(2, 4, 9, 8)]


def classes(x, *shape):
    labels = torch.arange(torch.Size(shape).numel(), device=x.device).reshape(shape) % 4
    return torch.where(labels == 2, -100, labels)


def picks(x, *values):
    return torch.tensor(values, device=x.device)


def positive(x):
    return x.detach().abs() + 0.5


def with_statistics(function, training):
    def run(x, weight, bias, mean, variance):
        mean, variance = mean.detach().clone(), positive(variance)
        return function(x, mean, variance, weight, bias, training), mean, variance

    return run, [*IMAGES, *[(4,)] * 4]


CASES = {
    "linear": (F.linear, [(2, 5, 37), (7, 37), (7,)]),
    "linear of a vector": (lambda x, w: F.linear(input=x, weight=w), [(5, 37), (37,)]),
    "matmul": (lambda a, b: (a @ b, b.__rmatmul__(a), torch.linalg.matmul(a, b)), [(2, 1, 5, 37), (3, 37, 4)]),
    "mm": (lambda a, b: (torch.mm(a, b), a.mm(mat2=b), torch.ops.aten.mm(a, b)), [(5, 37), (37, 4)]),
    "bmm": (torch.bmm, [(2, 5, 37), (2, 37, 4)]),
    "mv": (torch.mv, [(5, 37), (37,)]),
    "dot": (lambda a, b: (a.dot(b), torch.vdot(a, b), torch.outer(a, b)), [(37,), (37,)]),
    "addmm": (lambda c, a, b: torch.addmm(c, a, b, beta=0.3, alpha=2), [(4,), (5, 37), (37, 4)]),
    "addmm_": (lambda c, a, b: c.clone().addmm_(a, b), [(5, 4), (5, 37), (37, 4)]),
    "baddbmm": (torch.baddbmm, [(5, 1), (2, 5, 37), (2, 37, 4)]),
    "addbmm": (torch.addbmm, [(5, 4), (2, 5, 37), (2, 37, 4)]),
    "addmv": (torch.addmv, [(5,), (5, 37), (37,)]),
    "addr": (torch.addr, [(5, 4), (5,), (4,)]),
    "inner": (torch.inner, [(2, 5, 37), (4, 37)]),
    "tensordot": (lambda a, b: (torch.tensordot(a, b), torch.tensordot(a, b, ([2], [1]))), [(3, 4, 5), (4, 5, 2)]),
    "bilinear": (F.bilinear, [(5, 6), (5, 7), (3, 6, 7), (3,)]),
    "einsum": (lambda a, b: torch.einsum("...qd, ...kd -> ...qk", a, b), [(2, 3, 5, 9), (1, 4, 9)]),
    "einsum of three": (lambda *x: torch.einsum("ija,jk,kkB", list(x)), [(2, 3, 4), (3, 5), (5, 5, 2)]),
    "einsum of one": (lambda a: (torch.einsum("ii", a), torch.einsum("ij->j", a)), [(5, 5)]),
    "einsum without a sum": (lambda a, b: torch.einsum("bi,bj->jbi", a, b), [(2, 5), (2, 4)]),
    "conv2d": (lambda x, w, b: F.conv2d(x, w, b, 2, (1, 2), groups=2), [*IMAGES, (6, 2, 3, 3), (6,)]),
    "conv2d same": (lambda x, w: F.conv2d(x[0], w, padding="same", dilation=(1, 3)), [*IMAGES, (3, 4, 2, 2)]),
    "conv1d": (lambda x, w: (F.conv1d(x, w, None, 2, 3), F.conv1d(x, w, padding="same")), [(2, 3, 11), (4, 3, 4)]),
    "conv_transpose2d": (lambda x, w: F.conv_transpose2d(x, w, None, 2, (1, 3), (1, 0), 2), [*IMAGES, (4, 3, 3, 3)]),
    "conv_transpose1d": (lambda x, w: F.conv_transpose1d(x, w, stride=3, dilation=2), [(2, 3, 5), (3, 2, 2)]),
    "avg_pool2d": (lambda x: (F.avg_pool2d(x, 2), F.avg_pool2d(x, (3, 2), 2, 1, True)), IMAGES),
    "avg_pool2d without pads": (lambda x: F.avg_pool2d(x, 3, (2, 3), 1, True, count_include_pad=False), IMAGES),
    "avg_pool1d": (lambda x: (F.avg_pool1d(x[0], 3, 2), F.adaptive_avg_pool1d(x[0], 1)), IMAGES),
    "adaptive_avg_pool2d": (lambda x: (F.adaptive_avg_pool2d(x, 1), F.adaptive_avg_pool2d(x, (4, 2))), IMAGES),
    "max_pool2d": (lambda x: (F.max_pool2d(x, 3, 2, 1), F.max_pool2d(x, 2, 3, 0, 2, True)), IMAGES),
    "layer_norm": (lambda x, w, b: F.layer_norm(x, (9, 8), w, b), [*IMAGES, (9, 8), (9, 8)]),
    "native_layer_norm": (lambda x, w, b: torch.native_layer_norm(x, (37,), w, b, 1e-5)[0], [*M, (37,), (37,)]),
    "rms_norm": (lambda x, w: F.rms_norm(x, (37,), w, 1e-6), [*M, (37,)]),
    "group_norm": (lambda x, w, b: F.group_norm(x, 2, w, b), [*IMAGES, (4,), (4,)]),
    "batch_norm": with_statistics(F.batch_norm, True),
    "batch_norm in evaluation": with_statistics(F.batch_norm, False),
    "instance_norm": with_statistics(F.instance_norm, True),
    "softmax": (lambda x: (F.softmax(x, 0), x.log_softmax(-1), F.softmin(x, 1), x[0, 0].softmax(0)), M),
    "_softmax": (lambda x: (torch._softmax(x, 1, False), torch._log_softmax(x, 0, False)), M),
    "sum": (lambda x: (x.sum(), x.sum((0, 2), True), torch.sum(x, axis=1, keepdims=True), x.nansum(1)), IMAGES),
    "mean": (lambda x: (x.mean(), x.mean(0), x[0, 0].mean(0), x.trace()), M),
    "cumsum": (lambda x: (x.cumsum(0), x.cumsum(-1), x[0, 0].cumsum(0)), M),
    "padding": (lambda x: (F.pad(x, (2, 1, 0, 3), "reflect"), F.pad(x[0], (2, 1), "replicate")), IMAGES),
    "upsampling": (lambda x: (F.interpolate(x, scale_factor=2), F.interpolate(x[0], 20, mode="nearest-exact")), IMAGES),
    "broadcasting": (lambda a, b, c: a * b + c.repeat(5, 1) + c.repeat_interleave(5, 0), [*M, (5, 1), (1, 37)]),
    "var": (lambda x: (x.var(), x.var(False), x.std(1, keepdim=True), *torch.var_mean(x, 0, correction=2)), M),
    "norm": (lambda x: (x.norm(), x.norm(1, 0), x.norm(3, dim=1), torch.linalg.norm(x, torch.inf, 1)), M),
    "norm of zeros": (lambda x: (x * 0).norm(dim=1), M),
    "normalize": (lambda a, b: (F.normalize(a), F.cosine_similarity(a, b)), M * 2),
    "logsumexp": (lambda x: (x.logsumexp(1), torch.logsumexp(x * 50, (0, 1), True)), M),
    "exp and log": (lambda x: (x.exp(), x.expm1(), (x * x + 0.5).log(), (x * x).log1p(), (x * x + 1).rsqrt()), M),
    "waves": (lambda x: (x.t().sin(), x.cos(), x.erf(), x.tanh(), torch.special.expit(x), F.sigmoid(x)), M),
    "gelu and silu": (lambda x: (F.gelu(x), F.gelu(x, approximate="tanh"), F.silu(x), F.mish(x)), M),
    "in place": (lambda x: (F.silu(x + 1, inplace=True), (x + 1).sigmoid_(), F.elu(x + 1, inplace=True)), M),
    "softplus": (lambda x: (F.softplus(x), F.softplus(x * 60, 2, 10), F.logsigmoid(x * 40)), M),
    "elu": (lambda x: (F.elu(x * 50, 0.7), F.selu(x), F.celu(x, 2), F.glu(x[:4], 0)), M),
    "piecewise": (lambda x: (F.hardswish(x), F.hardsigmoid(x), F.relu6(x), F.leaky_relu(x, 0.3)), M),
    "cross_entropy": (lambda x: (F.cross_entropy(x, classes(x, 5)), F.cross_entropy(x[0], classes(x))), M),
    "cross_entropy smoothed": (
        lambda x: F.cross_entropy(x, classes(x, 2, 9, 8), positive(x[0, :, 0, 0]), label_smoothing=0.2),
        IMAGES,
    ),
    "cross_entropy of shares": (lambda x, y: F.cross_entropy(x, y.softmax(1), label_smoothing=0.1), M * 2),
    "nll_loss": (lambda x: [F.nll_loss(x, classes(x, 5), reduction=how) for how in ("none", "mean", "sum")], M),
    "distances": (lambda a, b: (F.mse_loss(a, b), F.l1_loss(a, b), F.smooth_l1_loss(a, b), F.huber_loss(a, b)), M * 2),
    "binary losses": (
        lambda a, b: [
            F.binary_cross_entropy_with_logits(a, b.sigmoid()),
            F.binary_cross_entropy((a / 2).sigmoid(), b.detach().sigmoid()),
        ],
        M * 2,
    ),
    "kl_div": (lambda a, b: F.kl_div(a.log_softmax(1), b.softmax(1), reduction="batchmean"), M * 2),
    "embedding": (lambda w: F.embedding(picks(w, 1, 3, 1, 0, 1), w, padding_idx=0), M),
    "gather": (lambda x: (x.gather(1, picks(x, [1], [3], [1])), x.gather(0, picks(x, [1, 2], [1, 0], [1, 2]))), M),
    "indexing": (lambda x: (x[picks(x, 1, -1, 1, 4)], x[:, picks(x, 2, 2)], x[picks(x, 1, 1), picks(x, 3, 3)]), M),
    "index_select": (lambda x: (x.index_select(1, picks(x, 1, 0, 1, 1)), x[classes(x, 5) > 0]), M),
    "scalars": (lambda x: (x / 3, 0.7 / (x * x + 1), x * 0.1, x + 0.1, 0.3 - x, x / torch.tensor(0.3)), M),
    "fused products": (
        lambda a, b: (a.add(b, alpha=0.3), a.addcmul(a, b, value=0.3), a.addcdiv(a, b * b + 1), a.lerp(b, 0.7)),
        M * 2,
    ),
    "powers": (lambda x: [(x * x + 0.5) ** n for n in (0, 1, 2, 3, -2, 0.5, -0.5, 1.7)] + [(x * x + 1).sqrt()], M),
    "arange": (lambda x: x * torch.arange(0.1, 3.75, 0.1, dtype=x.dtype, device=x.device), M),
    "attention": (lambda *x: F.scaled_dot_product_attention(*x, is_causal=True), [(2, 2, 5, 16)] * 3),
}


def results_and_gradients(function, shapes, dtype, device, context):
    leaves = [seeded(*shape, seed=seed).to(device, dtype).requires_grad_() for seed, shape in enumerate(shapes)]
    with context:
        results = function(*leaves)
        results = [results] if isinstance(results, torch.Tensor) else list(results)
        roots = [result for result in results if result.requires_grad]
        upstream = [seeded(*root.shape, seed=9).to(device, root.dtype) for root in roots]
        gradients = torch.autograd.grad(roots, leaves, upstream, allow_unused=True)
    return results + [gradient for gradient in gradients if gradient is not None]


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("case", CASES)
def test_an_op_and_its_gradients_agree_with_float64(case, device):
    ours = results_and_gradients(*CASES[case], torch.float32, device, samebit.mode(strict=True))
    exact = results_and_gradients(*CASES[case], torch.float64, "cpu", contextlib.nullcontext())
    for one, other in zip(ours, exact, strict=True):
        assert one.dtype == torch.float32
        torch.testing.assert_close(
            one.cpu().double(), other, rtol=2e-5, atol=1e-5 * max(1, float(other.detach().abs().max()))
        )


@pytest.mark.parametrize("case", CASES)
def test_an_op_keeps_bf16_and_has_the_same_bits_under_inference_mode(case, device):
    function, shapes = CASES[case]
    trained = results_and_gradients(function, shapes, torch.bfloat16, device, samebit.mode(strict=True))
    inputs = [seeded(*shape, seed=seed, dtype=torch.bfloat16, device=device) for seed, shape in enumerate(shapes)]
    with torch.inference_mode(), samebit.mode(strict=True):
        results = function(*inputs)
    for one, other in zip([results] if isinstance(results, torch.Tensor) else results, trained, strict=False):
        assert one.dtype == torch.bfloat16
        assert_same_bits(one, other)


@pytest.mark.parametrize(("dtype", "contract"), [(torch.float32, "fma"), (torch.bfloat16, "mma-hopper")])
@pytest.mark.parametrize("case", CASES)
def test_an_op_and_its_gradients_have_the_cpus_bits_on_the_gpu(case, dtype, contract, cuda):
    if contract != "fma" and torch.cuda.get_device_capability()[0] not in (9, 10):
        pytest.skip("needs a GPU that computes mma-hopper")
    mode = samebit.mode(strict=True, contract=contract)
    for pair in zip(*(results_and_gradients(*CASES[case], dtype, on, mode) for on in ("cpu", cuda)), strict=True):
        assert_same_bits(*pair)


def test_simple_ops_are_single_ieee_operations(device):
    a, b = seeded(4099, device=device), seeded(4099, seed=1, device=device)
    half = a.bfloat16()
    with samebit.mode(strict=True):
        ours = [a / 3, a.add(b, alpha=0.3), a.addcmul(a, b), a.abs().sqrt(), a**3, half + 0.001, half / 0.3]
    # A product, sum, quotient or root of f32 values that is rounded to float64 first still rounds correctly to f32.
    a, b, half = a.cpu().double(), b.cpu().double(), half.cpu().double()

    def f32(value):
        return torch.as_tensor(value, dtype=torch.float64).float().double()

    exact = [
        a / 3,
        a + f32(b * f32(0.3)),
        a + f32(a * b),
        a.abs().sqrt(),
        f32(a * a) * a,
        half + f32(0.001),
        half / f32(0.3),
    ]
    for one, other in zip(ours, exact, strict=True):
        assert_same_bits(one, other.float().to(one.dtype))
