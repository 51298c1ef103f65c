"""A token's logits depend on the tokens before it, and not on the batch, the padding, the cache or the device."""

import hashlib
from pathlib import Path

import pytest
import samebit
import torch
from helpers import assert_same_bits, same_bits
from tiny_models import FAMILIES, left_padded, patched_model, stock_model, token_ids, transformers

HASH_FIXTURE = Path(__file__).parents[1] / "data" / "h100-model-logits.sha256"


def new_cache(kind, model, slots=96):
    if kind == "static":
        return transformers.StaticCache(config=model.config, max_cache_len=slots)
    return transformers.DynamicCache(config=model.config)


def assert_rows_as_alone(model, logits, input_ids, attention_mask):
    for row, ids, real in zip(logits, input_ids, attention_mask.bool(), strict=True):
        with torch.enable_grad():
            assert_same_bits(row[real], model(ids[real][None], use_cache=False).logits[0].detach())


@torch.no_grad()
def in_chunks(model, cache, ends, input_ids, attention_mask):
    chunks = [
        model(input_ids[:, start:end], attention_mask=attention_mask[:, :end], past_key_values=cache).logits
        for start, end in zip([0, *ends], ends, strict=False)
    ]
    return torch.cat(chunks, dim=1)


def mask_of(*rows, device):
    return torch.tensor([[mark == "x" for mark in row] for row in rows], device=device).long()


@pytest.mark.parametrize("family", FAMILIES)
def test_a_padded_row_equals_itself_alone(family, device):
    model, ids = patched_model(family, device), token_ids(4, 70, device=device)
    mask = mask_of("x" * 70, "." * 3 + "x" * 67, "x" * 9 + "." * 61, "." * 65 + "x" + "." * 4, device=device)
    with torch.no_grad():
        assert_rows_as_alone(model, model(ids, attention_mask=mask).logits, ids, mask)


@pytest.mark.parametrize("kind", ["dynamic", "static"])
@pytest.mark.parametrize("family", ["llama", "qwen3", "mistral"])
def test_decoding_equals_one_pass_with_gradients(family, kind, device):
    model = patched_model(family, device)
    inputs = left_padded([token_ids(count, device=device, seed=count) for count in (72, 69, 5)])
    logits = in_chunks(model, new_cache(kind, model), [2, 3, 4, 5, 6, 7, 8, 62, 63, 64, 65, 66, 70, 71, 72], **inputs)
    assert_rows_as_alone(model, logits, **inputs)


@pytest.mark.parametrize("kind", ["dynamic", "static"])
def test_padding_between_tokens_changes_nothing(kind, device):
    model, ids = patched_model(device=device), token_ids(3, 12, device=device)
    mask = mask_of("xxx...xx.xxx", "xxxxxxxxxxxx", "..x.x.xxxx..", device=device)
    assert_rows_as_alone(model, in_chunks(model, new_cache(kind, model), [6, 7, 11, 12], ids, mask), ids, mask)


def test_padding_between_tokens_is_refused_with_a_window():
    with pytest.raises(samebit.Unsupported, match="pad on the left"):
        patched_model("mistral")(token_ids(1, 8), attention_mask=mask_of("xxx..xxx", device="cpu"))


@pytest.mark.parametrize("family", ["llama", "mistral"])
def test_packed_sequences_equal_themselves_alone(family, device):
    model, ids, lengths = patched_model(family, device), token_ids(2, 12, device=device), [3, 9, 1, 4, 7]
    positions = torch.cat([torch.arange(length) for length in lengths]).view(2, 12).to(device)
    packed = model(ids, position_ids=positions, use_cache=False).logits.flatten(0, 1)
    alone = [model(sequence[None]).logits[0] for sequence in ids.flatten().split(lengths)]
    assert_same_bits(packed, torch.cat(alone))


def test_autocast_keeps_rows_apart(device):
    model, ids = patched_model("qwen3", device, torch.float32), token_ids(3, 9, device=device)
    with torch.autocast(device, torch.bfloat16):
        logits = model(ids).logits
        assert logits.dtype == torch.bfloat16
        assert_rows_as_alone(model, logits, ids, torch.ones_like(ids))


def generate(model, prompts, seeds=None, **options):
    processors = [] if seeds is None else [samebit.Sampler(seeds, temperature=0.9, top_k=50, top_p=0.9)]
    options = {"do_sample": False, "max_new_tokens": 8, "pad_token_id": 0, "logits_processor": processors} | options
    return model.generate(**left_padded(prompts), **options)[:, -options["max_new_tokens"] :].tolist()


@pytest.mark.parametrize("family", ["llama", "qwen3"])
def test_generated_tokens_do_not_depend_on_the_batch(family, device):
    model, seeds = patched_model(family, device), [5, 6, 2**40]
    prompts = [token_ids(count, device=device, seed=count) for count in (9, 2, 5)]
    greedy = [generate(model, [prompt])[0] for prompt in prompts]
    sampled = [generate(model, [prompt], [seed])[0] for prompt, seed in zip(prompts, seeds, strict=True)]
    assert sampled != greedy
    assert generate(model, prompts) == greedy
    assert generate(model, prompts, seeds) == sampled
    assert generate(model, prompts, seeds, do_sample=True) == sampled
    assert generate(model, prompts, seeds, use_cache=False) == sampled
    assert generate(model, prompts, seeds, cache_implementation="static", disable_compile=True) == sampled
    assert generate(model, prompts, [7, 8, 9]) != sampled


def test_generating_after_right_padding_takes_either_cache(device):
    model, ids = patched_model(device=device), token_ids(2, 6, device=device)
    mask = mask_of("xxx...", "xxxxxx", device=device)
    options = {"attention_mask": mask, "max_new_tokens": 4, "do_sample": False, "disable_compile": True}
    tokens = model.generate(ids, **options)
    assert tokens.tolist() == model.generate(ids, **options, cache_implementation="static").tolist()


def test_beam_search_finds_stocks_tokens():
    model, prompts = stock_model(), [token_ids(6), token_ids(3)]
    expected = generate(model, prompts, num_beams=3)
    assert generate(samebit.patch(model), prompts, num_beams=3) == expected


def test_a_sampler_starts_afresh_for_a_new_prompt_and_goes_on_with_an_old_answer():
    model, prompt, reused = patched_model(), token_ids(4), {"logits_processor": [samebit.Sampler([3])]}
    whole = generate(model, [prompt], **reused)[0]
    assert generate(model, [prompt], max_new_tokens=3, **reused)[0] == whole[:3]
    assert generate(model, [torch.cat([prompt, torch.tensor(whole[:3])])], max_new_tokens=5, **reused)[0] == whole[3:]


def test_a_sampler_wants_an_integer_seed_for_each_row():
    with pytest.raises(samebit.BadInput, match="one integer for each row"):
        samebit.Sampler([0.5])
    with pytest.raises(samebit.BadInput, match="1 seeds for 2 rows"):
        generate(patched_model(), [token_ids(3), token_ids(2)], [1])


@pytest.mark.parametrize(
    ("backend", "weights"),
    [("eager", None), pytest.param("inductor", None, marks=pytest.mark.slow)]
    + [pytest.param("inductor", "q4_0", marks=pytest.mark.slow)],
)
def test_generate_compiles_one_whole_graph(backend, weights, device):
    torch.compiler.reset()
    model = samebit.patch(stock_model(device=device, dtype=torch.bfloat16), weights=weights)
    inputs = left_padded([token_ids(9, device=device), token_ids(4, device=device)])
    options = {"do_sample": False, "max_new_tokens": 6, "output_logits": True, "return_dict_in_generate": True}
    expected = model.generate(**inputs, **options).logits
    mode = "reduce-overhead" if backend == "inductor" else None
    config = transformers.CompileConfig(fullgraph=True, backend=backend, mode=mode)
    config._compile_all_devices = True
    torch._dynamo.utils.counters.clear()
    logits = model.generate(**inputs, **options, cache_implementation="static", compile_config=config).logits
    assert torch._dynamo.utils.counters["stats"]["unique_graphs"] == 1
    assert_same_bits(torch.stack(logits), torch.stack(expected))


@pytest.mark.slow
def test_a_compiled_model_takes_padding_and_refuses_what_it_cannot_see():
    torch.compiler.reset()
    model, ids = patched_model(), token_ids(2, 5)
    compiled, mask = torch.compile(model, fullgraph=True), mask_of("..xxx", "xxxx.", device="cpu")
    with torch.no_grad():
        assert_rows_as_alone(model, compiled(ids, attention_mask=mask).logits, ids, mask)
        with pytest.raises(RuntimeError, match="padding between tokens"):
            compiled(ids, attention_mask=mask_of("x.xxx", "xxxxx", device="cpu"))
        with pytest.raises(RuntimeError, match="packed by position_ids"):
            compiled(ids, position_ids=torch.tensor([[0, 1, 0, 1, 2]]), use_cache=False)


@pytest.mark.parametrize("weights", [None, "q4_0"])
@torch.no_grad()
def test_a_captured_decode_step_equals_one_pass(weights, cuda):
    model = samebit.patch(stock_model(device=cuda, dtype=torch.bfloat16), weights=weights)
    inputs = left_padded([token_ids(70, device=cuda), token_ids(20, device=cuda)])
    ids, mask, cache = inputs["input_ids"], inputs["attention_mask"], new_cache("static", model, slots=70)
    logits = [in_chunks(model, cache, [59, 60], ids, mask)]
    token, graph = ids[:, :1].clone(), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        step = model(token, attention_mask=mask, past_key_values=cache).logits
    for column in ids[:, 60:].split(1, dim=1):
        token.copy_(column)
        graph.replay()
        logits.append(step.clone())
    assert_rows_as_alone(model, torch.cat(logits, dim=1), ids, mask)


def test_logits_have_the_hash_that_an_h100_gave(device):
    if device == "cuda" and torch.cuda.get_device_capability()[0] not in (9, 10):
        pytest.skip("mma-hopper needs sm_90 or sm_100")
    rope = {"rope_type": "llama3", "rope_theta": 5e5, "factor": 8.0, "original_max_position_embeddings": 64}
    rope |= {"low_freq_factor": 1.0, "high_freq_factor": 4.0}
    sizes = {"hidden_size": 256, "intermediate_size": 512, "num_attention_heads": 4, "num_key_value_heads": 2}
    model = stock_model("llama", device, torch.bfloat16, rope_parameters=rope, rms_norm_eps=1e-5, **sizes)
    inputs = left_padded([token_ids(80, device=device), token_ids(21, device=device, seed=1)])
    with torch.no_grad():
        logits = samebit.patch(model, contract="mma-hopper")(**inputs).logits[inputs["attention_mask"].bool()]
        other_logits = samebit.patch(model, contract="fma")(**inputs).logits[inputs["attention_mask"].bool()]
    assert logits.isfinite().all()
    assert not same_bits(logits, other_logits)
    digest = hashlib.sha256(logits.cpu().view(torch.int16).numpy().tobytes()).hexdigest()
    expected = HASH_FIXTURE.read_text().strip() if HASH_FIXTURE.exists() else "nothing"
    if digest != expected:
        pytest.fail(f"the logits' SHA-256 on {device} is {digest}, and {HASH_FIXTURE.name} holds {expected}")
