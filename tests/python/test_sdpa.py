import math

import pytest
import samebit
import torch
import torch.nn.functional as F
from helpers import assert_same_bits, same_bits, seeded
from samebit import scaled_dot_product_attention as sdpa
from torch._dynamo.testing import CompileCounterWithBackend
from torch.nn.attention.bias import causal_lower_right, causal_upper_left

BF16 = torch.bfloat16


def operands(q_shape, k_shape=None, v_shape=None, **options):
    k_shape = k_shape or q_shape
    return [seeded(*shape, seed=seed, **options) for seed, shape in enumerate((q_shape, k_shape, v_shape or k_shape))]


def causal(queries, keys):
    return torch.ones(queries, keys, dtype=torch.bool).tril(keys - queries)


def holes(*shape):
    return seeded(*shape, seed=7) > -0.3


def window(tokens, width):
    return causal(tokens, tokens).triu(1 - width)


def padded(base, *ranges):
    slots = torch.arange(base.shape[-1])
    return torch.stack([base & (slots >= first) & (slots < end) for first, end in ranges])[:, None]


def additive(mask, hidden, dtype=torch.float32):
    return torch.zeros(mask.shape, dtype=dtype, device=mask.device).masked_fill(~mask, hidden)


SQUARE = ((2, 2, 9, 16),)
CASES = {
    "plain": (SQUARE, {}),
    "causal": (SQUARE, {"is_causal": True}),
    "causal with more keys": (((2, 2, 4, 16), (2, 2, 9, 16)), {"is_causal": True}),
    "causal with more queries": (((2, 2, 9, 16), (2, 2, 4, 16)), {"is_causal": True}),
    "grouped heads": (((2, 6, 5, 16), (2, 2, 7, 16)), {"enable_gqa": True}),
    "grouped heads, masked": (((2, 6, 5, 16), (2, 2, 7, 16)), {"enable_gqa": True, "attn_mask": holes(2, 6, 5, 7)}),
    "values with other heads": (((1, 6, 5, 16), (1, 2, 7, 16), (1, 3, 7, 16)), {"enable_gqa": True}),
    "two axes": (((5, 16), (7, 16)), {}),
    "three axes": (((3, 5, 16), (3, 7, 16)), {"attn_mask": holes(3, 5, 7)}),
    "five axes": (((2, 3, 2, 5, 16), (2, 1, 2, 7, 16)), {"attn_mask": holes(3, 1, 5, 7)}),
    "broadcast keys": (((2, 2, 5, 16), (1, 1, 7, 16)), {}),
    "wider values": (((2, 2, 5, 16), (2, 2, 7, 16), (2, 2, 7, 24)), {}),
    "narrower values": (((2, 2, 5, 16), (2, 2, 7, 16), (2, 2, 7, 8)), {"attn_mask": causal(5, 7)}),
    "a head of 300": (((1, 2, 5, 300),), {"is_causal": True}),
    "a negative scale": (SQUARE, {"scale": -0.3}),
    "left padding": (SQUARE, {"attn_mask": padded(causal(9, 9), (3, 9), (0, 9))}),
    "padding on both sides": (SQUARE, {"attn_mask": padded(causal(9, 9), (2, 7), (0, 5))}),
    "key padding": (SQUARE, {"attn_mask": padded(torch.ones(1, 9, dtype=torch.bool), (2, 7), (0, 0))}),
    "query padding": (SQUARE, {"attn_mask": holes(2, 1, 9, 1)}),
    "a window": (SQUARE, {"attn_mask": window(9, 3)}),
    "a window for each head": (SQUARE, {"attn_mask": torch.stack([window(9, 3), window(9, 5)])}),
    "a bias": (SQUARE, {"attn_mask": seeded(2, 9, 9, seed=5)}),
    "a bias for each key": (SQUARE, {"attn_mask": seeded(2, 1, 1, 9, seed=5)}),
    "a bias of zeros": (SQUARE, {"attn_mask": additive(padded(causal(9, 9), (3, 9), (0, 9)), -math.inf)}),
    "several chunks": (((1, 1, 300, 16), (1, 1, 20, 16)), {"attn_mask": seeded(300, 20, seed=5)}),
}


@pytest.mark.parametrize("case", CASES)
def test_results_and_gradients_agree_with_float64(case, device):
    shapes, options = CASES[case]

    def run(function, dtype, on):
        leaves = [t.to(on, dtype).requires_grad_() for t in operands(*shapes)]
        mask = options.get("attn_mask")
        if mask is not None:
            mask = mask.to(on) if mask.dtype == torch.bool else mask.to(on, dtype, copy=True).requires_grad_()
        out = function(*leaves, **{**options, "attn_mask": mask})
        leaves += [mask] if mask is not None and mask.requires_grad else []
        return out, *torch.autograd.grad(out, leaves, seeded(*out.shape, seed=9).to(on, dtype))

    exact = run(F.scaled_dot_product_attention, torch.float64, "cpu")
    ours = run(sdpa, torch.float32, device)
    for one, other in zip(ours, exact, strict=True):
        torch.testing.assert_close(one.cpu().double(), other, rtol=1e-4, atol=2e-5)
    if device != "cpu":
        for on_gpu, on_cpu in zip(ours, run(sdpa, torch.float32, "cpu"), strict=True):
            assert_same_bits(on_gpu, on_cpu)


@pytest.mark.parametrize("dtype", [torch.float32, BF16])
@pytest.mark.parametrize("kind", ["bool", "infinite", "lowest"])
@pytest.mark.parametrize("neighbour", ["unpadded", "right-padded", "window", "holes"])
@pytest.mark.parametrize("first", [0, 13, 30])
def test_a_padded_prompt_has_the_bits_of_a_lone_one_beside_any_neighbour(first, neighbour, kind, dtype, device):
    q, k, v = operands((2, 2, 100, 64), dtype=dtype, device=device)
    own = slice(first, first + 70)
    mask = padded(causal(100, 100), (first, first + 70), (0, 80 if neighbour == "right-padded" else 100))
    mask[1] &= {"window": window(100, 9), "holes": holes(100, 100)}.get(neighbour, True)
    if kind != "bool":
        mask = additive(mask, -math.inf if kind == "infinite" else torch.finfo(dtype).min, dtype)
    k[0, :, :first], k[0, :, own.stop :], v[0, :, :first] = math.nan, math.nan, math.nan

    out = sdpa(q, k, v, mask.to(device))
    assert_same_bits(out[:1, :, own], sdpa(q[:1, :, own], k[:1, :, own], v[:1, :, own], is_causal=True))
    assert_same_bits(out[0, :, :first], torch.zeros_like(q[0, :, :first]))
    assert_same_bits(out[1:], sdpa(q[1:], k[1:], v[1:], mask[1:].to(device)))


def test_each_query_has_the_bits_of_a_decode_over_just_its_keys(device):
    q, k, v = operands((1, 4, 80, 64), (1, 2, 80, 64), dtype=BF16, device=device)
    for width in (70, 80):
        mask = window(80, width).to(device)
        out = sdpa(q, k, v, mask, enable_gqa=True)
        for token in (0, 64, 75, 79):
            one, seen = slice(token, token + 1), slice(max(0, token + 1 - width), token + 1)
            assert_same_bits(out[:, :, one], sdpa(q[:, :, one], k[:, :, seen], v[:, :, seen], enable_gqa=True))
            assert_same_bits(out[:, :, one], sdpa(q[:, :, one], k, v, mask[one], enable_gqa=True))


def test_ranges_get_attentions_bits_and_other_masks_do_not(device):
    q, k, v = operands((1, 2, 70, 64), device=device)
    direct = samebit.attention(*(t.transpose(1, 2) for t in (q, k, v))).transpose(1, 2)
    assert_same_bits(sdpa(q, k, v, torch.zeros(70, 70, device=device)), direct)
    assert not same_bits(sdpa(q, k, v, torch.full((70, 70), 1e-30, device=device)), direct)


def test_a_sequences_gradients_do_not_depend_on_its_neighbour(device):
    def gradients(neighbour):
        leaves = [t.requires_grad_() for t in operands((2, 2, 20, 16), dtype=BF16, device=device)]
        mask = torch.stack([padded(causal(20, 20), (3, 17))[0], neighbour[None]]).to(device)
        return torch.autograd.grad(sdpa(*leaves, mask), leaves, seeded(2, 2, 20, 16, dtype=BF16, device=device))

    for one, other in zip(gradients(causal(20, 20)), gradients(holes(20, 20)), strict=True):
        assert_same_bits(one[0], other[0])


@pytest.mark.filterwarnings("ignore:Lower right causal bias")
@pytest.mark.parametrize(("queries", "keys"), [(4, 9), (9, 9), (9, 4)])
def test_causal_bias_objects_equal_their_masks(queries, keys, device):
    q, k, v = operands((2, 2, queries, 16), (2, 2, keys, 16), device=device)
    ones = torch.ones(queries, keys, dtype=torch.bool, device=device)
    for bias, diagonal in (causal_upper_left(queries, keys), 0), (causal_lower_right(queries, keys), keys - queries):
        expected = sdpa(q, k, v, ones.tril(diagonal))
        assert_same_bits(sdpa(q, k, v, bias), expected)
        with samebit.mode(strict=True):
            routed = F.scaled_dot_product_attention(q, k, v, bias)
        assert_same_bits(routed, expected)


def test_dropout_follows_the_seed_and_has_the_gradient_of_what_it_kept(device):
    q, k = (t.requires_grad_() for t in operands((1, 2, 32, 16), device=device)[:2])
    identity = torch.eye(32, device=device).expand(1, 2, 32, 32)
    torch.manual_seed(1)
    weights = sdpa(q, k, identity, dropout_p=0.25, is_causal=True)
    torch.manual_seed(1)
    assert_same_bits(sdpa(q, k, identity, dropout_p=0.25, is_causal=True), weights)
    assert 0.7 < (weights != 0).sum() / (2 * causal(32, 32).sum()) < 0.8

    exact = F.scaled_dot_product_attention(q.double(), k.double(), identity.double(), is_causal=True)
    exact = (exact * (weights != 0) / 0.75).float()
    torch.testing.assert_close(weights, exact)
    upstream = seeded(1, 2, 32, 32, device=device)
    torch.testing.assert_close(*(torch.autograd.grad(out, (q, k), upstream) for out in (weights, exact)))
    assert not sdpa(q, k, identity, dropout_p=1.0).any()


@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize(("batch", "queries", "keys"), [(0, 3, 3), (2, 0, 3), (2, 3, 0)])
def test_empty_operands_give_zeros(batch, queries, keys, masked, device):
    q, k, v = operands((batch, 2, queries, 16), (batch, 2, keys, 16), device=device)
    out = sdpa(q.requires_grad_(), k, v, holes(queries, keys).to(device) if masked else None)
    assert_same_bits(out, torch.zeros_like(q))
    assert not torch.autograd.grad(out, q, torch.ones_like(out))[0].any()


def test_autocast_rounds_the_operands(device):
    q, k, v = operands(*SQUARE, device=device)
    for mask in (None, seeded(9, 9, device=device)):
        with torch.autocast(device, BF16):
            out = sdpa(q, k, v, mask)
        assert_same_bits(out, sdpa(q.to(BF16), k.to(BF16), v.to(BF16), mask))


def test_one_compiled_graph_serves_masks_of_every_kind(device):
    leaves = [t.requires_grad_() for t in operands(*SQUARE, device=device)]
    compiled = torch.compile(sdpa, backend="aot_eager", fullgraph=True)
    for mask in (causal(9, 9), window(9, 3), holes(9, 9)):
        results = [function(*leaves, mask.to(device)) for function in (compiled, sdpa)]
        assert_same_bits(*results)
        for pair in zip(*(torch.autograd.grad(out, leaves, out.detach()) for out in results), strict=True):
            assert_same_bits(*pair)


@pytest.mark.slow
@pytest.mark.parametrize("masked", [False, True])
def test_one_compiled_graph_serves_every_length(masked, device):
    torch.compiler.reset()
    counter = CompileCounterWithBackend("inductor")
    compiled = torch.compile(sdpa, backend=counter, fullgraph=True, dynamic=True)
    counts = []
    for tokens in (9, 70):
        arguments = [*operands((2, 4, tokens, 64), device=device), window(tokens, 3).to(device) if masked else None]
        assert_same_bits(compiled(*arguments, is_causal=not masked), sdpa(*arguments, is_causal=not masked))
        counts.append(counter.frame_count)
    assert counts[1] == counts[0] > 0


@pytest.mark.slow
def test_the_gpus_kernels_give_every_kind_of_mask_the_cpus_bits():
    q, k, v = operands((2, 2, 20, 64), dtype=BF16)
    masks = padded(causal(20, 20), (3, 20), (0, 16)), window(20, 3), holes(20, 20)
    expected = [sdpa(q, k, v, mask, contract="mma-hopper") for mask in masks]
    samebit._native.run_host_tensors_on("sim:sm_90a")
    try:
        simulated = [sdpa(q, k, v, mask) for mask in masks]
    finally:
        samebit._native.run_host_tensors_on("cpu")
    for pair in zip(simulated, expected, strict=True):
        assert_same_bits(*pair)


@pytest.mark.parametrize("queries", [1, 70])
def test_what_a_graph_would_capture_has_the_same_bits(queries, monkeypatch):
    q, k, v = operands((2, 2, queries, 64), (2, 2, 70, 64), dtype=BF16)
    masks = padded(causal(queries, 70), (3, 70), (0, 66)), holes(queries, 70)
    expected = [sdpa(q, k, v, mask) for mask in masks]
    monkeypatch.setattr("samebit._masked_attention._is_capturing", lambda tensor: True)
    for mask, out in zip(masks, expected, strict=True):
        assert_same_bits(sdpa(q, k, v, mask), out)


@pytest.mark.parametrize("queries", [1, 70])
def test_a_cuda_graph_follows_a_mask_that_changes(queries, cuda):
    q, k, v = operands((2, 2, queries, 64), (2, 2, 70, 64), dtype=BF16, device=cuda)
    mask = torch.ones(2, 1, queries, 70, dtype=torch.bool, device=cuda)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out = sdpa(q, k, v, mask)
    for new in (padded(causal(queries, 70), (3, 70), (0, 66)), holes(queries, 70)):
        mask.copy_(new)
        graph.replay()
        assert_same_bits(out, sdpa(q, k, v, mask))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"query": torch.zeros(2, 4, 9, 16)}, "pass enable_gqa=True"),
        ({"query": torch.zeros(2, 3, 9, 16), "enable_gqa": True}, "must divide"),
        ({"query": torch.zeros(2, 2, 9, 8)}, r"must be \[..., L, E\]"),
        ({"query": torch.zeros(2, 2, 9, 16, dtype=torch.float64)}, "float32, float16 or bfloat16"),
        ({"query": torch.zeros(2, 2, 9, 16).numpy()}, "takes torch tensors"),
        ({"attn_mask": torch.zeros(9, 8)}, "does not broadcast"),
        ({"attn_mask": torch.zeros(9, 9, dtype=torch.int64)}, "attn_mask must be bool"),
        ({"attn_mask": causal_lower_right(4, 9)}, "is for 4 queries"),
        ({"dropout_p": 1.5}, "from 0 to 1"),
    ],
)
def test_bad_input_is_refused(change, message):
    with pytest.raises(samebit.BadInput, match=message):
        sdpa(**{**dict(zip(("query", "key", "value"), operands(*SQUARE), strict=True)), **change})
