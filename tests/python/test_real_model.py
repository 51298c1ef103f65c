"""A pretrained chat model on the CPU. Stock PyTorch's differences are printed beside ours."""

import copy
import math
import runpy
import sys
from pathlib import Path

import pytest
import samebit
import torch
from helpers import assert_same_bits
from tiny_models import transformers

pytestmark = pytest.mark.slow

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
QUESTIONS = [
    "Why is the sky blue?",
    "Write a short note to a neighbour, asking them to water the tomatoes while we are away next week.",
    "Name three rivers in Europe, and a city on each.",
]
PARAGRAPH = (
    "The ferry leaves the harbour at seven each morning, whatever the weather. Most of its passengers are children on "
    "their way to the school on the mainland, and they know the crossing so well that few of them look up from their "
    "books. The captain has worked on the route for thirty years. She says that the sea is never the same on two days, "
    "but that the timetable must be, because people plan their lives around it. In winter, when the wind comes from "
    "the north, she takes a longer course behind the islands and makes up the time in the calm water near the shore. "
    "By eight the boat is tied up again, the deck has been washed, and the crew are drinking coffee in the cabin."
)


@pytest.fixture(scope="module")
def tokenizer():
    try:
        return transformers.AutoTokenizer.from_pretrained(MODEL, padding_side="left")
    except OSError as error:
        pytest.skip(f"{MODEL} could not be downloaded: {error}")


@pytest.fixture(scope="module", params=[torch.float32, torch.bfloat16], ids=["f32", "bf16"])
def models(request, tokenizer):
    stock = transformers.AutoModelForCausalLM.from_pretrained(MODEL, dtype=request.param)
    return {"stock": stock, "samebit": samebit.patch(copy.deepcopy(stock))}


@pytest.fixture
def report(capsys, models):
    def show(line):
        with capsys.disabled():
            print(f"\n{MODEL}, {models['stock'].dtype}: {line}", end="")

    return show


def chats(tokenizer, questions):
    messages = [[{"role": "user", "content": question}] for question in questions]
    return tokenizer.apply_chat_template(messages, add_generation_prompt=True, padding=True, return_tensors="pt")


def divergence(first, second):
    log_first, log_second = first.double().log_softmax(-1), second.double().log_softmax(-1)
    return (log_first.exp() * (log_first - log_second)).sum(-1).mean().item()


def check(report, what, pairs):
    for name, (first, second) in pairs.items():
        share = (first != second).double().mean().item()
        report(f"{name}, {what}: {share:.1%} of logits differ, KL {divergence(first, second):.2g}")
    assert_same_bits(*pairs["samebit"])
    assert divergence(*pairs["samebit"]) == 0


@torch.no_grad()
def test_a_prompt_alone_equals_itself_in_a_padded_batch(models, tokenizer, report):
    alone, batch = chats(tokenizer, QUESTIONS[:1])["input_ids"], chats(tokenizer, QUESTIONS)
    assert alone.shape[1] < batch["input_ids"].shape[1]
    positions = (batch["attention_mask"].cumsum(1) - 1).clamp(min=0)
    pairs = {
        name: (model(alone).logits[0], model(**batch, position_ids=positions).logits[0, -alone.shape[1] :])
        for name, model in models.items()
    }
    check(report, "alone against a padded batch", pairs)


def test_sampling_token_by_token_equals_one_pass_with_gradients(models, tokenizer, report):
    pairs = {}
    for name, model in models.items():
        output = model.generate(
            **chats(tokenizer, QUESTIONS[:1]),
            do_sample=False,
            logits_processor=[samebit.Sampler([0], temperature=0.7)],
            max_new_tokens=24,
            output_logits=True,
            return_dict_in_generate=True,
        )
        forced = model(output.sequences[:, :-1], use_cache=False).logits[0, -len(output.logits) :]
        assert forced.requires_grad
        pairs[name] = torch.cat(output.logits), forced.detach().float()
    check(report, "token by token against one pass", pairs)


@torch.no_grad()
def test_perplexity_is_stocks(models, tokenizer, report):
    ids = tokenizer(PARAGRAPH, return_tensors="pt")["input_ids"]
    stock, ours = (math.exp(models[name](ids, labels=ids).loss.item()) for name in ("stock", "samebit"))
    report(f"perplexity of {ids.shape[1]} tokens: stock {stock:.4f}, samebit {ours:.4f}")
    assert ours == pytest.approx(stock, rel=0.005)


@pytest.mark.usefixtures("tokenizer")
def test_the_example_serves_it(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["serve.py", MODEL, *QUESTIONS, "--device=cpu", "--max-new-tokens=12"])
    assert runpy.run_path(str(Path(__file__).parents[2] / "examples" / "serve.py"))["main"]() == 0
    assert capsys.readouterr().out.count("the same tokens alone") == len(QUESTIONS)


@pytest.mark.usefixtures("tokenizer")
def test_the_readme_shows_the_problem_and_the_cure(capsys):
    readme = (Path(__file__).parents[2] / "README.md").read_text()
    exec(readme.split("```python")[1].split("```")[0], {})
    assert capsys.readouterr().out.split() == ["False", "True"]
