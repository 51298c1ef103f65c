"""A patched model computes what the stock one does, stays an ordinary model, and refuses what it cannot run."""

import copy
import decimal
import pickle

import pytest
import samebit
import torch
from helpers import assert_same_bits, same_bits
from tiny_models import FAMILIES, Adapter, left_padded, patched_model, stock_model, token_ids, transformers

ROPES = [
    {"rope_type": "default", "rope_theta": 1e6},
    {"rope_type": "linear", "rope_theta": 1e4, "factor": 4.0},
    {
        "rope_type": "llama3",
        "rope_theta": 5e5,
        "factor": 8.0,
        "low_freq_factor": 1.0,
        "high_freq_factor": 4.0,
        "original_max_position_embeddings": 512,
    },
    {"rope_type": "yarn", "rope_theta": 1e6, "factor": 4.0, "original_max_position_embeddings": 512},
    {
        "rope_type": "yarn",
        "rope_theta": 1e4,
        "factor": 4.0,
        "original_max_position_embeddings": 512,
        "truncate": False,
        "mscale": 0.7,
        "mscale_all_dim": 1.3,
    },
]


def assert_computes_as_stock(stock, **inputs):
    """Stock PyTorch has other bits, so this alone is a matter of closeness."""
    ours = samebit.patch(copy.deepcopy(stock))
    real = inputs.get("attention_mask", torch.ones_like(inputs["input_ids"])).bool()
    torch.testing.assert_close(ours(**inputs).logits[real], stock(**inputs).logits[real], atol=1e-4, rtol=0)


@pytest.mark.parametrize("family", FAMILIES)
def test_computes_as_stock(family):
    assert_computes_as_stock(stock_model(family), **left_padded([token_ids(20), token_ids(9)]))


@pytest.mark.parametrize(
    "settings",
    [
        {"hidden_act": "gelu"},
        {"hidden_act": "gelu_pytorch_tanh"},
        {"attention_bias": True, "mlp_bias": True},
        {"head_dim": 32, "num_attention_heads": 4},
    ],
    ids=str,
)
def test_other_llamas_compute_as_stock(settings):
    assert_computes_as_stock(stock_model(**settings), input_ids=token_ids(2, 12))


@pytest.mark.parametrize("rope", ROPES, ids=lambda rope: rope["rope_type"])
def test_rope_has_stock_frequencies(rope):
    model = stock_model(rope_parameters=dict(rope))
    assert_computes_as_stock(model, input_ids=token_ids(1, 12))
    with decimal.localcontext(decimal.Context(prec=3)):
        rotary = samebit.patch(model).model.rotary_emb
    torch.testing.assert_close(rotary.frequencies, rotary.inv_freq, rtol=2e-6, atol=0)


def test_rope_gives_the_tables_rows_beyond_the_trained_length_and_after_a_cast(device):
    model = patched_model(dtype=torch.float32, max_position_embeddings=16)
    cos, sin = samebit.rope_tables(5000, model.model.rotary_emb.frequencies)
    model.to(device, torch.bfloat16)
    positions = torch.tensor([[0, 15, 16, 4999]])
    rows = model.model.rotary_emb(model.lm_head.weight, positions.to(device))
    assert_same_bits(torch.stack(rows).cpu(), torch.stack([cos[positions[0]], sin[positions[0]]]))


@pytest.mark.parametrize("family", ["llama", "qwen3"])
def test_runs_wholly_on_our_ops(family, device):
    model, inputs = (
        patched_model(family, device),
        left_padded([token_ids(5, device=device), token_ids(3, device=device)]),
    )
    outside, ids = model(**inputs).logits, inputs["input_ids"]
    holes, restarts = torch.tensor([[[1, 0, 1, 1, 1]] * 2, [[0, 1, 0, 1, 2]] * 2], device=device)
    with samebit.mode(strict=True):
        output = model(**inputs, labels=ids)
        output.loss.backward()
        model(ids, attention_mask=holes, labels=ids).loss.backward()
        model(ids, position_ids=restarts, labels=ids, use_cache=False).loss.backward()
        model.generate(**inputs, max_new_tokens=2, do_sample=False, logits_processor=[samebit.Sampler([1, 2])])
    assert_same_bits(output.logits, outside)


def test_patching_again_replaces_the_contract():
    model, ids = patched_model(dtype=torch.float32), token_ids(1, 6)
    default = model(ids).logits
    named = samebit.patch(model, contract="mma-ampere")(ids).logits
    assert not same_bits(named, default)
    assert_same_bits(samebit.patch(model)(ids).logits, default)
    with samebit.mode(contract="mma-ampere"):
        assert_same_bits(model(ids).logits, named)


def test_copies_and_checkpoints_keep_the_bits(tmp_path):
    stock, ids = stock_model("qwen2", dtype=torch.bfloat16), token_ids(1, 8)
    model = samebit.patch(copy.deepcopy(stock), contract="mma-hopper")
    expected = model(ids).logits
    assert list(model.state_dict()) == list(stock.state_dict())
    assert isinstance(model, transformers.Qwen2ForCausalLM)

    model.save_pretrained(tmp_path)
    loaded = transformers.AutoModelForCausalLM.from_pretrained(tmp_path)
    assert loaded.config.architectures == ["Qwen2ForCausalLM"]
    copies = [copy.deepcopy(model), pickle.loads(pickle.dumps(model)), samebit.patch(loaded, contract="mma-hopper")]
    model.lm_head.weight.detach().zero_()
    for other in copies:
        assert not other.train().use_kernels
        assert other.lm_head.weight is other.model.embed_tokens.weight
        assert_same_bits(other(ids).logits, expected)


def test_other_inputs_and_outputs():
    model, ids = patched_model(), token_ids(2, 7)
    logits = model(ids).logits
    assert_same_bits(model(inputs_embeds=model.get_input_embeddings()(ids)).logits, logits)
    assert_same_bits(model(ids, logits_to_keep=2).logits, logits[:, -2:])
    assert_same_bits(model(ids, logits_to_keep=torch.tensor([1, 4])).logits, logits[:, [1, 4]])
    assert_same_bits(model(ids, return_dict=False)[0], logits)
    assert model(ids, use_cache=False).past_key_values is None

    bare = samebit.patch(stock_model(dtype=torch.bfloat16).model)
    assert_same_bits(model.lm_head(bare(ids).last_hidden_state), logits)


def test_hidden_states_are_stocks():
    model, ids = stock_model(), token_ids(2, 7)
    expected = model(ids, output_hidden_states=True).hidden_states
    states = samebit.patch(model)(ids, output_hidden_states=True).hidden_states
    torch.testing.assert_close(states, expected, atol=1e-4, rtol=0)


def test_every_hook_fires_and_changes_no_bit(device):
    model, ids = patched_model("qwen3", device), token_ids(2, 7, device=device)
    expected, called = model(ids).logits, []
    for module in model.modules():
        module.register_forward_hook(lambda module, *_: called.append(module))
    assert_same_bits(model(ids).logits, expected)
    assert set(called) == set(model.modules()) - {model.model.layers}


def test_an_adapter_runs_on_our_ops():
    stock, ids = stock_model(), token_ids(3, 7)
    attention = stock.model.layers[0].self_attn
    attention.q_proj = Adapter(attention.q_proj)
    assert_computes_as_stock(stock, input_ids=ids)
    model = samebit.patch(stock)
    assert_same_bits(model(ids).logits[:1, :1], model(ids[:1, :1]).logits)


def test_a_layer_added_after_patching_is_refused_until_patched():
    model, ids = patched_model(), token_ids(1, 7)
    before, mlp = model(ids).logits, model.model.layers[1].mlp
    mlp.up_proj = Adapter(mlp.up_proj)
    with pytest.raises(samebit.BadInput, match="added after patching"):
        model(ids)
    assert not same_bits(samebit.patch(model)(ids).logits, before)
    model.lm_head = torch.nn.Linear(128, 10, dtype=torch.bfloat16)
    with pytest.raises(samebit.BadInput, match="added after patching"):
        model(ids)


class OwnLinear(torch.nn.Linear):
    def forward(self, x):
        return super().forward(x) * 2


def with_module(name, module):
    model = stock_model()
    model.set_submodule(name, module)
    return model


def with_replaced_forward():
    model = stock_model()
    model.model.norm.forward = lambda x: x
    return model


def test_a_kernel_from_the_hub_is_dropped_and_cannot_return():
    model, ids = with_replaced_forward(), token_ids(1, 4)
    model.model.norm._kernel_repo = "as the kernels package marks it"
    assert_same_bits(samebit.patch(model)(ids).logits, patched_model(dtype=torch.float32)(ids).logits)
    with pytest.raises(samebit.Unsupported, match="use_kernels"):
        model.use_kernels = True


def mixture_of_experts():
    sizes = {"hidden_size": 64, "moe_intermediate_size": 32, "num_hidden_layers": 1, "vocab_size": 32}
    return transformers.Qwen3MoeForCausalLM(transformers.Qwen3MoeConfig(num_experts=8, **sizes))


@pytest.mark.parametrize(
    ("build", "options", "message"),
    [
        (mixture_of_experts, {}, "not a dense"),
        (lambda: stock_model(hidden_act="relu"), {}, "activation ReLU"),
        (lambda: stock_model(rope_parameters={"rope_type": "dynamic", "factor": 2.0}), {}, "'dynamic'"),
        (lambda: stock_model(attention_dropout=0.1).train(), {}, "attention_dropout"),
        (lambda: stock_model(head_dim=320), {}, "heads of 320"),
        (lambda: stock_model().double(), {}, "float64"),
        (lambda: with_module("lm_head", OwnLinear(128, 8)), {}, "arithmetic of its own"),
        (lambda: with_module("model.norm", torch.nn.LayerNorm(128)), {}, "LayerNorm"),
        (lambda: stock_model(sliding_window=4), {}, "sliding_window"),
        (with_replaced_forward, {}, "forward replaced"),
        (stock_model, {"contract": "fastest"}, "fastest"),
        (stock_model, {"weights": "q9"}, "q9"),
        (stock_model, {"int_dot": True}, "int_dot needs packed weights"),
        (lambda: stock_model(intermediate_size=100), {"weights": "q4_0"}, "32"),
    ],
)
def test_a_refused_model_is_left_alone(build, options, message):
    model = build()
    before = [type(part) for part in (*model.modules(), *model.parameters())]
    with pytest.raises(samebit.Error, match=message):
        samebit.patch(model, **options)
    assert [type(part) for part in (*model.modules(), *model.parameters())] == before


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"output_attentions": True}, "output_attentions"),
        ({"output_hidden_states": [0]}, "index the result"),
        ({"is_causal": False}, "is_causal"),
        ({"attention_mask": torch.ones(1, 1, 4, 4)}, "4 axes"),
        ({"attention_mask": torch.ones(1, 3)}, "must cover"),
        ({"position_ids": torch.arange(3)[None]}, "position_ids must be"),
        ({"position_ids": torch.tensor([[0, 1, 0, 1]])}, "use_cache=False"),
        ({"cu_seq_lens_q": torch.tensor([0, 2, 4])}, "cu_seq_lens_q"),
        ({"inputs_embeds": torch.ones(1, 4, 128)}, "exactly one"),
    ],
)
def test_a_call_that_cannot_be_honoured_is_refused(inputs, message):
    with pytest.raises(samebit.Error, match=message):
        patched_model()(token_ids(1, 4), **inputs)


def test_attention_dropout_is_refused_once_training_starts():
    model = patched_model(attention_dropout=0.1)
    with pytest.raises(samebit.Unsupported, match="attention_dropout"):
        model.train()(token_ids(1, 4))
