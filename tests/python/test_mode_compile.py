import pytest
import samebit
import torch
import torch.nn.functional as F
from command import command_json
from helpers import assert_same_bits, seeded
from test_mode_ops import CASES, results_and_gradients
from torch._dynamo.testing import CompileCounterWithBackend

BF16 = torch.bfloat16


@pytest.fixture(
    params=[
        ("aot_eager", "cpu"),
        pytest.param(("inductor", "cpu"), marks=pytest.mark.slow),
        ("aot_eager", "cuda"),
        ("inductor", "cuda"),
    ],
    ids="-".join,
)
def target(request):
    """A backend that counts its compilations, and a device."""
    backend, device = request.param
    if device == "cuda":
        request.getfixturevalue("cuda")
    torch.compiler.reset()
    return CompileCounterWithBackend(backend), device


def products(x, weight, bias):
    first, second = x.new_empty(x.shape[0], 256), x.new_empty(x.shape[0], 256)
    torch.mm(x, weight.t(), out=first)
    torch.addmm(bias, x, weight.t(), out=second)
    return F.linear(x, weight, bias), first, second, torch.ops.aten.mm(x, weight)


def test_traced_at_2048_rows_and_run_at_8_it_takes_the_schedule_of_8(target, tmp_path, build):
    backend, device = target
    x, weight, bias = (seeded(*shape, dtype=BF16, device=device) for shape in ((2048, 256), (256, 256), (256,)))
    compiled = torch.compile(products, backend=backend, fullgraph=True, dynamic=True)

    def direct(x, weight, bias):
        return [
            samebit.matmul(x, weight.t()),
            samebit.addmm(bias, x, weight.t()),
            samebit.linear(x, weight, bias),
            samebit.matmul(x, weight),
        ]

    def routed(function, rows):
        with samebit.record(tmp_path / "trace", level="routes"):
            results = function(x[:rows].clone(), weight, bias)
        calls = command_json(build, "trace", tmp_path / "trace")["calls"]
        assert [call["op"] for call in calls] == ["matmul"] * 4
        return results, sorted(route["schedule"] for call in calls for route in call["routes"])

    with samebit.mode(strict=True):
        large, large_schedules = routed(compiled, 2048)
        small, small_schedules = routed(compiled, 8)
    assert backend.frame_count == 1
    (first, second, linear, plain), schedules = routed(direct, 8)
    assert small_schedules == schedules != large_schedules
    for few, many, expected in zip(small, large, (linear, first, second, plain), strict=True):
        assert_same_bits(few, expected)
        assert_same_bits(many[:8], expected)


def test_a_compiled_function_follows_the_mode_that_it_is_called_in(target):
    backend, device = target
    a, b = seeded(9, 700, device=device), seeded(700, 5, seed=1, device=device)

    def function(a, b):
        return a @ b, samebit.matmul(a, b)

    compiled = torch.compile(function, backend=backend, fullgraph=True)
    stock = compiled(a, b)[0]
    for contract in ("fma", "mma-hopper", "fma"):
        with samebit.mode(strict=True, contract=contract):
            results = compiled(a, b)
        for result in results:
            assert_same_bits(result, samebit.matmul(a, b, contract=contract))
    assert_same_bits(compiled(a, b)[0], stock)
    assert backend.frame_count == 3


def test_a_compiled_function_may_enter_the_mode_itself(target):
    backend, device = target
    a, b = seeded(9, 700, device=device), seeded(700, 5, seed=1, device=device)

    def function(a, b):
        with samebit.mode(strict=True, contract="mma-hopper"):
            return (a @ b).softmax(1)

    expected = samebit.softmax(samebit.matmul(a, b, contract="mma-hopper"))
    assert_same_bits(torch.compile(function, backend=backend)(a, b), expected)
    assert torch._C._len_torch_function_stack() == torch._C._len_torch_dispatch_stack() == 0


def test_strict_sees_into_compiled_code(target):
    backend, device = target
    compiled = torch.compile(lambda x: (x + 1).tan() * 2, backend=backend, fullgraph=True)
    with pytest.raises(samebit.Unsupported, match="tan"), samebit.mode(strict=True):
        compiled(seeded(8, device=device))
    assert backend.frame_count == 1


def test_compiled_training_has_eagers_bits(target):
    backend, device = target

    def loss(x, weight, gain):
        hidden = F.layer_norm(F.silu(F.linear(x, weight)) * gain + x / 3, (64,))
        return F.mse_loss(torch.einsum("ik,jk->ij", hidden, weight), x)

    arguments = [(40, 64), (64, 64), (64,)], BF16, device, samebit.mode(strict=True)
    compiled = results_and_gradients(torch.compile(loss, backend=backend, fullgraph=True), *arguments)
    for pair in zip(compiled, results_and_gradients(loss, *arguments), strict=True):
        assert_same_bits(*pair)
    assert backend.frame_count == 1


@pytest.mark.slow
def test_compiled_code_follows_autocast(target):
    backend, device = target

    @torch.autocast(device, BF16)
    def loss(x, weight):
        return F.cross_entropy(F.linear(x, weight).exp(), torch.arange(8, device=device))

    arguments = [(8, 4), (16, 4)], torch.float32, device, samebit.mode(strict=True)
    compiled = results_and_gradients(torch.compile(loss, backend=backend, fullgraph=True), *arguments)
    for pair in zip(compiled, results_and_gradients(loss, *arguments), strict=True):
        assert_same_bits(*pair)


def test_cuda_graphs_hold_our_kernels(cuda):
    torch.compiler.reset()
    x, weight = seeded(8, 64, dtype=BF16, device=cuda), seeded(64, 64, seed=1, dtype=BF16, device=cuda)

    def function(x):
        return (F.linear(x, weight) / 3).softmax(1)

    compiled, graph = torch.compile(function, mode="reduce-overhead", fullgraph=True), torch.cuda.CUDAGraph()
    with samebit.mode(strict=True):
        with torch.cuda.graph(graph):
            captured = function(x)
        for seed in range(3):
            x.copy_(seeded(8, 64, seed=seed))
            graph.replay()
            assert_same_bits(captured, function(x))
            assert_same_bits(compiled(x), captured)


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
def test_every_route_compiles_to_eagers_bits(case, device):
    torch.compiler.reset()
    function, shapes = CASES[case]
    arguments = shapes, torch.float32, device, samebit.mode(strict=True)
    # A boolean index makes a shape that depends on data.
    compiled = results_and_gradients(torch.compile(function, fullgraph=case != "index_select"), *arguments)
    for pair in zip(compiled, results_and_gradients(function, *arguments), strict=True):
        assert_same_bits(*pair)
