import pytest
import samebit
import torch
from cases import CASES, results_of
from helpers import assert_same_bits, seeded

BF16 = torch.bfloat16


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()


def with_gradients(function, inputs):
    results = results_of(function(*inputs))
    return (*results, *torch.autograd.grad(results, inputs, [torch.ones_like(each) for each in results]))


@pytest.mark.parametrize("name", [name for name in CASES if " " not in name or "pages" in name or "broadcasts" in name])
def test_every_op_traces_whole_and_keeps_its_bits(name):
    case = CASES[name]
    inputs, indices = case.inputs(BF16, gradients=True), case.indices()
    ours = case.ours

    def function(*tensors):
        return ours(*tensors, **indices)

    compiled = torch.compile(function, backend="aot_eager", fullgraph=True)
    for a, b in zip(with_gradients(compiled, inputs), with_gradients(function, inputs), strict=True):
        assert_same_bits(a, b)


def block(x, norm, up, down):
    hidden = samebit.linear(samebit.rms_norm(x, [64], norm), up)
    q = hidden.view(1, -1, 2, 64)
    mixed = samebit.attention(q, q, q, causal=True).view(-1, 128)
    return samebit.linear(samebit.silu_mul(mixed, hidden), down)


def block_inputs(rows, device, gradients=True):
    shapes = (rows, 64), (64,), (128, 64), (64, 128)
    return [seeded(*shape, dtype=BF16, device=device).requires_grad_(gradients) for shape in shapes]


@pytest.mark.parametrize(
    ("backend", "where"),
    [("aot_eager", "cpu"), pytest.param("inductor", "cpu", marks=pytest.mark.slow), ("inductor", "cuda")],
)
def test_one_graph_serves_every_batch_size(backend, where, request):
    device = request.getfixturevalue("cuda") if where == "cuda" else where
    # Four gradients meet at `hidden`. PyTorch adds them, and inductor would skip the roundings in between.
    options = {"emulate_precision_casts": True} if backend == "inductor" else None
    compiled = torch.compile(block, backend=backend, fullgraph=True, options=options)
    traced = block_inputs(200, device)
    torch._dynamo.mark_dynamic(traced[0], 0)
    with_gradients(compiled, traced)
    with torch.compiler.set_stance("fail_on_recompile"):
        for rows in (8, 33):
            inputs = block_inputs(rows, device)
            for a, b in zip(with_gradients(compiled, inputs), with_gradients(block, inputs), strict=True):
                assert_same_bits(a, b)


def test_writes_survive_compiling():
    packed = samebit.quantize(seeded(64, 64), "q8_0")

    def step(x, keys, values, lens, out):
        new = samebit.linear(x, packed).view(1, 1, 1, 64)
        samebit.append_kv(new, new, keys, values, kv_lens=lens)
        samebit.attention(new, keys, values, kv_lens=lens, out=out)
        return samebit.sample(out.view(1, 64), seeds=3, positions=lens)

    def state_after(function):
        state = [
            seeded(1, 4, 1, 64),
            seeded(1, 4, 1, 64),
            torch.tensor([3], dtype=torch.int32),
            torch.zeros(1, 1, 1, 64),
        ]
        return (function(seeded(1, 64), *state), *state)

    for a, b in zip(
        state_after(torch.compile(step, backend="aot_eager", fullgraph=True)), state_after(step), strict=True
    ):
        assert_same_bits(a, b)


def test_a_call_runs_on_the_current_stream(cuda):
    x, weight = torch.zeros(4, 64, device=cuda), seeded(8, 64, device=cuda)
    late = seeded(4, 64, device=cuda)
    expected = samebit.linear(late, weight)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(100_000_000)
        result = samebit.linear(x.copy_(late), weight)
    torch.cuda.synchronize()
    assert_same_bits(result, expected)


def test_a_cuda_graph_holds_first_calls_and_their_gradients(cuda):
    static = block_inputs(19, cuda)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        captured = with_gradients(block, static)
    with torch.no_grad():
        static[0].copy_(seeded(19, 64, seed=3))
    graph.replay()
    fresh = [each.detach().clone().requires_grad_() for each in static]
    for a, b in zip(captured, with_gradients(block, fresh), strict=True):
        assert_same_bits(a, b)
