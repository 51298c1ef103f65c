"""Training a patched model."""

import pytest
import samebit
import torch
from helpers import assert_same_bits
from tiny_models import VOCABULARY, patched_model, stock_model, token_ids

MASK = torch.tensor([[0, 0, 1, 1, 1, 1, 1, 1, 1], [1, 1, 1, 1, 1, 1, 0, 0, 0]])
HOLED_MASK = torch.tensor([[1, 0, 1, 1, 0, 0, 1, 1, 1], [1, 1, 1, 1, 1, 1, 1, 0, 1]])


def batch(mask=MASK, device="cpu"):
    ids = token_ids(*mask.shape)
    # A label counts only if the token that predicts it is no padding either.
    labels = ids.masked_fill(mask * mask.roll(1, 1) == 0, -100)
    inputs = {"input_ids": ids, "labels": labels, "attention_mask": mask, "position_ids": (mask.cumsum(1) - 1).clamp(0)}
    return {name: tensor.to(device) for name, tensor in inputs.items()}


def packed_batch():
    ids = token_ids(1, 12)
    return {"input_ids": ids, "labels": ids, "position_ids": torch.tensor([[0, 1, 2, 3, 0, 1, 2, 0, 1, 2, 3, 4]])}


def loss_and_gradients(model, inputs):
    model.zero_grad()
    loss = model(**inputs, use_cache=False).loss
    loss.backward()
    return [loss.detach(), *(weight.grad for weight in model.parameters())]


@pytest.mark.parametrize(
    ("family", "inputs"),
    [("llama", batch(HOLED_MASK)), ("llama", packed_batch()), ("qwen2", batch()), ("qwen3", batch())],
    ids=["holes", "packed", "qwen2", "qwen3"],
)
def test_gradients_agree_with_float64(family, inputs, device):
    expected = loss_and_gradients(stock_model(family, dtype=torch.float64), inputs)
    model = patched_model(family, device, torch.float32)
    results = loss_and_gradients(model, {name: tensor.to(device) for name, tensor in inputs.items()})
    for ours, exact in zip(results, expected, strict=True):
        assert (ours.cpu().double() - exact).norm() <= 1e-4 * exact.norm()


def test_the_loss_takes_the_trainers_arguments():
    stock, model, inputs = stock_model(), patched_model(dtype=torch.float32), batch()
    for options in ({"num_items_in_batch": 50}, {"shift_labels": inputs["labels"].roll(-1, 1).clamp(max=99)}):
        torch.testing.assert_close(model(**inputs, **options).loss, stock(**inputs, **options).loss)
    assert model(inputs["input_ids"], labels=torch.full_like(MASK, VOCABULARY)).loss.isnan()


@pytest.mark.parametrize("reentrant", [False, True])
def test_gradient_checkpointing_changes_no_bit(reentrant, device):
    model, inputs = patched_model("qwen3", device).train(), batch(device=device)
    expected, passes = loss_and_gradients(model, inputs), []
    model.gradient_checkpointing_enable({"use_reentrant": reentrant})
    model.model.layers[0].mlp.register_forward_pre_hook(lambda *_: passes.append(1))
    for ours, plain in zip(loss_and_gradients(model, inputs), expected, strict=True):
        assert_same_bits(ours, plain)
    assert len(passes) == 2


def test_a_cache_under_gradient_checkpointing_is_used_or_refused():
    model, ids = patched_model().train(), token_ids(1, 5)
    model.gradient_checkpointing_enable()
    with torch.no_grad():
        cache = model(ids[:, :4]).past_key_values
        assert_same_bits(model(ids[:, 4:], past_key_values=cache).logits, model(ids).logits[:, 4:])
    with pytest.raises(samebit.Unsupported, match="fill the cache twice"):
        model(ids[:, 4:], past_key_values=cache)


def test_two_runs_of_20_steps_lower_the_loss_and_end_with_the_same_weights(device):
    def train():
        model, inputs, losses = patched_model("qwen2", device).train(), batch(device=device), []
        optimizer = torch.optim.AdamW(model.parameters(), lr=2e-3)
        for _ in range(20):
            losses.append(loss_and_gradients(model, inputs)[0].item())
            optimizer.step()
        assert losses[-1] < losses[0] / 2
        return list(model.parameters())

    for first, second in zip(train(), train(), strict=True):
        assert_same_bits(first, second)


def test_a_gpu_and_the_cpu_get_the_same_gradients(cuda):
    results = [
        loss_and_gradients(samebit.patch(patched_model("qwen3", device), contract="fma"), batch(device=device))
        for device in ("cpu", cuda)
    ]
    for on_cpu, on_gpu in zip(*results, strict=True):
        assert_same_bits(on_cpu, on_gpu.cpu())
