"""Stock models under a strict mode."""

import copy

import pytest
import samebit
import torch
import torch.nn.functional as F
from helpers import assert_same_bits, seeded
from torch import nn

BF16 = torch.bfloat16
TOKENS = torch.randint(1, 96, (3, 20), generator=torch.Generator().manual_seed(0))


def mlp():
    layers = nn.Linear(64, 96), nn.GELU(), nn.LayerNorm(96), nn.Linear(96, 48), nn.Tanh(), nn.Linear(48, 10)
    return nn.Sequential(*layers), seeded(3, 64)


def convnet():
    stem = nn.Conv2d(3, 8, 3, padding="same"), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(3, 2, 1)
    body = nn.Conv2d(8, 16, 3, 2), nn.GroupNorm(4, 16), nn.SiLU(), nn.AdaptiveAvgPool2d(1)
    return nn.Sequential(*stem, *body, nn.Flatten(), nn.Linear(16, 10)), seeded(3, 3, 16, 16)


def encoder():
    layer = nn.TransformerEncoderLayer(64, 2, 96, dropout=0.0, activation="gelu", batch_first=True)
    return nn.Sequential(nn.Embedding(96, 64), nn.TransformerEncoder(layer, 2), nn.Linear(64, 10)), TOKENS


def llama(**options):
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 64, "intermediate_size": 96, "num_attention_heads": 4, "num_key_value_heads": 2}
    config = transformers.LlamaConfig(vocab_size=96, num_hidden_layers=2, initializer_range=0.2, **sizes, **options)
    return transformers.LlamaForCausalLM(config), TOKENS


def gpt2():
    transformers = pytest.importorskip("transformers")
    dropouts = {"resid_pdrop": 0.0, "embd_pdrop": 0.0, "attn_pdrop": 0.0}
    config = transformers.GPT2Config(vocab_size=96, n_positions=64, n_embd=64, n_layer=2, n_head=2, **dropouts)
    return transformers.GPT2LMHeadModel(config), TOKENS


def eager_llama():
    return llama(attn_implementation="eager")


MODELS = [mlp, convnet, encoder, llama, eager_llama, gpt2]


def made(make, dtype, device):
    torch.manual_seed(0)
    model, inputs = make()
    return model.to(device, dtype), inputs.to(device, dtype if inputs.is_floating_point() else None)


def logits_of(model, inputs):
    out = model(inputs)
    return getattr(out, "logits", out)


def train(model, inputs, steps=2, **options):
    """The losses, the last gradients, and the weights and statistics."""
    optimizer, losses = torch.optim.AdamW(model.parameters(), lr=2e-3, **options), []
    for _ in range(steps):
        optimizer.zero_grad()
        logits = logits_of(model, inputs).flatten(0, -2)
        losses.append(F.cross_entropy(logits, torch.arange(len(logits), device=logits.device) % 10))
        losses[-1].backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0, **options)
        optimizer.step()
    return [*losses, *(parameter.grad for parameter in model.parameters()), *model.state_dict().values()]


@pytest.mark.parametrize("make", MODELS)
def test_a_model_is_near_stock_and_its_rows_do_not_depend_on_the_batch(make, device):
    model, inputs = made(make, torch.float32, device)
    exact = logits_of(
        copy.deepcopy(model).cpu().double().eval(),
        inputs.cpu().to(torch.float64 if inputs.is_floating_point() else None),
    )
    with samebit.mode(strict=True):
        batch = logits_of(model.eval(), inputs)
        # Without gradients, PyTorch's encoder layers would take their fused kernels.
        with torch.inference_mode():
            alone = logits_of(model, inputs[1:2])
    torch.testing.assert_close(batch.cpu().double(), exact, rtol=1e-4, atol=1e-4)
    assert_same_bits(alone, batch[1:2])


@pytest.mark.parametrize("make", MODELS)
def test_training_lowers_the_loss_with_the_same_bits_from_either_form_of_the_optimizer(make, device):
    runs = [made(make, torch.float32, device) for _ in range(2)]
    with samebit.mode(strict=True):
        plain, listed = train(*runs[0], foreach=False), train(*runs[1], foreach=True)
    assert plain[1] < plain[0]
    for pair in zip(plain, listed, strict=True):
        assert_same_bits(*pair)


@pytest.mark.parametrize(("dtype", "contract"), [(torch.float32, "fma"), (BF16, "mma-hopper")])
@pytest.mark.parametrize("make", MODELS)
def test_the_gpu_trains_to_the_cpus_bits(make, dtype, contract, cuda):
    if contract != "fma" and torch.cuda.get_device_capability()[0] not in (9, 10):
        pytest.skip("needs a GPU that computes mma-hopper")
    runs = [made(make, dtype, on) for on in ("cpu", cuda)]
    with samebit.mode(strict=True, contract=contract):
        results = [[logits_of(*run), *train(*run)] for run in runs]
    for pair in zip(*results, strict=True):
        assert_same_bits(*pair)


@pytest.mark.parametrize("make", [llama, gpt2])
def test_a_prompt_has_the_same_logits_alone_padded_and_decoded(make, device):
    model, tokens = made(make, BF16, device)
    mask = torch.ones_like(tokens)
    mask[0, :7], mask[1, 13:] = 0, 0
    with torch.no_grad(), samebit.mode(strict=True):
        batch = model.eval()(tokens, attention_mask=mask, position_ids=(mask.cumsum(1) - 1).clamp(min=0)).logits
        left, right = model(tokens[:1, 7:]).logits, model(tokens[1:2, :13]).logits
        options = {"max_new_tokens": 3, "output_logits": True, "return_dict_in_generate": True, "pad_token_id": 0}
        generated = model.generate(tokens[::2], attention_mask=mask[::2], **options)
        forced = model(generated.sequences[:1, 7:-1]).logits
    assert_same_bits(batch[:1, 7:], left)
    assert_same_bits(batch[1:2, :13], right)
    assert_same_bits(torch.stack(generated.logits, 1)[:1], forced[:, -3:].float())


def test_multihead_attention_is_routed_throughout(device):
    torch.manual_seed(0)
    layer = nn.MultiheadAttention(64, 2, batch_first=True).to(device, BF16).eval()
    nn.init.normal_(layer.in_proj_bias)
    x = seeded(2, 12, 64, dtype=BF16, device=device)
    padding = torch.arange(12, device=device) < torch.tensor([[5], [0]], device=device)
    short = x[:1, 5:]
    with torch.no_grad(), samebit.mode(strict=True):
        padded = layer(x, x, x, key_padding_mask=padding, need_weights=False)[0]
        weighed, lone = layer(x, x, x), layer(*[x[1:]] * 3)
    heads = samebit.linear(short, layer.in_proj_weight, layer.in_proj_bias).unflatten(2, (3, 2, 32)).unbind(2)
    expected = samebit.linear(samebit.attention(*heads).flatten(2), layer.out_proj.weight, layer.out_proj.bias)
    assert_same_bits(padded[:1, 5:], expected)
    for whole, part in zip(weighed, lone, strict=True):
        assert_same_bits(whole[1:], part)


@pytest.mark.slow
@pytest.mark.parametrize("make", MODELS)
def test_a_compiled_model_has_eagers_logits(make, device):
    torch.compiler.reset()
    model, inputs = made(make, BF16, device)
    with samebit.mode(strict=True):
        compiled, eager = (logits_of(each, inputs) for each in (torch.compile(model, fullgraph=True), model))
        compiled.float().sum().backward()
    assert_same_bits(compiled, eager)
