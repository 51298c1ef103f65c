"""Packed weights: every way to update one either takes effect or raises."""

import copy
import io
import pickle
import weakref

import pytest
import samebit
import torch
from helpers import assert_same_bits, same_bits
from tiny_models import Adapter, stock_model, token_ids, transformers

NAME = "model.layers.0.mlp.down_proj.weight"


def packed_model(device="cpu", seed=0, family="llama", **options):
    return samebit.patch(stock_model(family, device, torch.bfloat16, seed), **({"weights": "q4_0"} | options))


@torch.no_grad()
def logits(model):
    return model(token_ids(2, 6, device=model.device)).logits


@pytest.mark.parametrize("format", ["q4_0", "q8_0"])
def test_equals_a_dense_model_of_the_dequantised_weights(format, device):
    model, dense = packed_model(device, weights=format), stock_model("llama", device, torch.bfloat16)
    for layer in dense.modules():
        if isinstance(layer, torch.nn.Linear):
            layer.weight.data = samebit.quantize(layer.weight.detach(), format).dequantize(torch.bfloat16)
    expected = logits(samebit.patch(dense))
    assert_same_bits(logits(model), expected)
    assert_same_bits(logits(samebit.patch(model)), expected)
    assert all(type(weight) is torch.nn.Parameter for weight in model.parameters())


def test_the_integer_dot_has_other_bits_that_do_not_depend_on_the_batch(device):
    model = packed_model(device, int_dot=True, contract="fma")
    assert not same_bits(logits(model), logits(packed_model(device, contract="fma")))
    assert_same_bits(model(token_ids(1, 3, device=device)).logits, logits(model)[:1, :3])


def test_the_dense_weight_is_freed():
    model = stock_model()
    storage = weakref.ref(model.get_parameter(NAME).untyped_storage())
    assert storage() is not None
    samebit.patch(model, weights="q4_0")
    assert storage() is None


def test_a_tied_head_stays_dense_and_tied():
    model = packed_model(family="qwen2")
    assert model.lm_head.weight is model.model.embed_tokens.weight
    assert type(model.lm_head.weight) is torch.nn.Parameter


def copy_each(targets, sources):
    for name, source in sources.items():
        targets[name].copy_(source)


REPLACEMENTS = {
    "load_state_dict": lambda model, new: model.load_state_dict(new),
    "copy_": lambda model, new: copy_each(dict(model.named_parameters()), new),
    "data.copy_": lambda model, new: copy_each({name: weight.data for name, weight in model.named_parameters()}, new),
    "state_dict's copy_": lambda model, new: copy_each(model.state_dict(), new),
    "a packed state_dict": lambda model, _: model.load_state_dict(packed_model(seed=1).state_dict()),
}


@pytest.mark.parametrize("context", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("replace", REPLACEMENTS.values(), ids=REPLACEMENTS)
def test_a_whole_copy_takes_effect(replace, context, device):
    model, new = packed_model(device), stock_model(dtype=torch.bfloat16, seed=1).state_dict()
    expected, view = packed_model(device, seed=1), model.get_parameter(NAME).detach().t()
    assert not same_bits(logits(model), logits(expected))
    with context():
        replace(model, new)
    assert_same_bits(logits(model), logits(expected))
    assert_same_bits(view.clone(), expected.get_parameter(NAME).detach().t().clone())


def test_assigning_packed_weights_takes_effect():
    model, other = packed_model(), packed_model(seed=1)
    model.load_state_dict(other.state_dict(), assign=True)
    assert_same_bits(logits(model), logits(other))


def step_with_a_given_gradient(weight, **options):
    weight.grad = torch.ones(weight.shape, dtype=weight.dtype, device=weight.device)
    torch.optim.SGD([weight], lr=1, **options).step()


WRITES = {
    "add_": lambda weight: weight.add_(1),
    "data.add_": lambda weight: weight.data.add_(1),
    "data =": lambda weight: setattr(weight, "data", torch.zeros(weight.shape)),
    "detach().zero_": lambda weight: weight.detach().zero_(),
    "an element": lambda weight: weight.__setitem__((0, 0), 1),
    "a mask": lambda weight: weight.__setitem__(weight > 0, 1),
    "a row's copy_": lambda weight: weight[3].copy_(weight[4]),
    "a view of a view": lambda weight: weight.data.view(-1)[5:9].mul_(2),
    "reshape": lambda weight: weight.reshape(-1).mul_(2),
    "a chunk": lambda weight: weight.chunk(2)[1].t().fill_(0),
    "out=": lambda weight: torch.neg(weight, out=weight.data),
    "init": torch.nn.init.normal_,
    "SGD": step_with_a_given_gradient,
    "foreach SGD": lambda weight: step_with_a_given_gradient(weight, foreach=True),
}


@pytest.mark.parametrize("context", [torch.no_grad, torch.inference_mode])
def test_any_other_write_raises(context, device):
    model = packed_model(device)
    before = logits(model)
    for write in WRITES.values():
        with context(), pytest.raises(samebit.Unsupported, match="would change a packed weight"):
            write(model.get_parameter(NAME))
    with pytest.raises((RuntimeError, TypeError)):
        model.get_parameter(NAME).detach().float().cpu().numpy()
    assert_same_bits(logits(model), before)


def test_an_optimizer_from_before_patching_cannot_miss():
    model, ids = stock_model(), token_ids(1, 5)
    optimizer = torch.optim.SGD(model.parameters(), lr=1)
    model(ids, labels=ids).loss.backward()
    samebit.patch(model, weights="q4_0")
    assert all(held is own for held, own in zip(optimizer.param_groups[0]["params"], model.parameters(), strict=True))
    with pytest.raises(samebit.Unsupported, match="would change a packed weight"):
        optimizer.step()
    with pytest.raises(samebit.Unsupported, match="cannot be trained"):
        model(ids, labels=ids).loss.backward()


@pytest.mark.parametrize("how", ["assign", "setattr"])
def test_a_dense_replacement_raises_until_it_is_packed(how):
    model, new = packed_model(), stock_model(dtype=torch.bfloat16, seed=1)
    if how == "assign":
        model.load_state_dict(new.state_dict(), assign=True)
    else:
        for name, weight in new.named_parameters():
            model.get_submodule(name.removesuffix(".weight")).weight = weight
    with pytest.raises(samebit.BadInput, match="replaced by a dense one"):
        logits(model)
    del new
    assert_same_bits(logits(samebit.patch(model, weights="q4_0")), logits(packed_model(seed=1)))


@pytest.mark.parametrize("alias", [lambda weight: weight[0], lambda weight: weight.data], ids=["view", "data"])
def test_packing_is_refused_while_a_weight_has_an_alias(alias):
    model = stock_model()
    held = alias(model.lm_head.weight)
    with pytest.raises(samebit.BadInput, match="delete those first"):
        samebit.patch(model, weights="q4_0")
    assert all(type(weight) is torch.nn.Parameter for weight in model.parameters())
    del held
    samebit.patch(model, weights="q4_0")


def test_a_model_loaded_in_inference_mode_is_packed():
    with torch.inference_mode():
        model = packed_model()
        model.load_state_dict(stock_model(dtype=torch.bfloat16, seed=1).state_dict())
        assert_same_bits(logits(model), logits(packed_model(seed=1)))


def test_to_moves_and_casts(device):
    model = samebit.patch(stock_model(), weights="q4_0").to(device).to(torch.bfloat16).to(device)
    assert_same_bits(logits(model), logits(packed_model(device)))
    assert_same_bits(logits(model.cpu()), logits(packed_model()))
    with pytest.raises(samebit.Unsupported, match="would change a packed weight"):
        model.double()


def test_copies_and_checkpoints_keep_the_bits(tmp_path):
    model, file = packed_model(), io.BytesIO()
    expected = logits(model)
    model.save_pretrained(tmp_path)
    torch.save(model.state_dict(), file)
    dense = stock_model(dtype=torch.bfloat16, seed=1)
    dense.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    loaded = transformers.AutoModelForCausalLM.from_pretrained(tmp_path)
    copies = [copy.deepcopy(model), pickle.loads(pickle.dumps(model)), samebit.patch(dense), samebit.patch(loaded)]
    model.load_state_dict(stock_model(seed=1).state_dict())
    for other in copies:
        assert_same_bits(logits(other), expected)


def test_a_checkpoint_that_was_just_loaded_is_packed(tmp_path):
    stock_model(dtype=torch.bfloat16).save_pretrained(tmp_path)
    model = samebit.patch(transformers.AutoModelForCausalLM.from_pretrained(tmp_path), weights="q4_0")
    assert_same_bits(logits(model), logits(packed_model()))


def test_an_adapter_trains_over_frozen_packed_weights(device):
    model, ids = stock_model("llama", device, torch.bfloat16).requires_grad_(False), token_ids(2, 8, device=device)
    mlp = model.model.layers[0].mlp
    mlp.up_proj = Adapter(mlp.up_proj)
    samebit.patch(model, weights="q4_0")
    dense = samebit.patch(copy.deepcopy(model))
    for each in (model, dense):
        each(ids, labels=ids).loss.backward()
    assert mlp.up_proj.down.weight.grad.any()
    assert_same_bits(mlp.up_proj.down.weight.grad, dense.model.layers[0].mlp.up_proj.down.weight.grad)
