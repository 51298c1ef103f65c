"""The continuous-batching example."""

import runpy
from pathlib import Path

import pytest
import samebit
import torch
from tiny_models import patched_model, token_ids

EXAMPLE = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "serve.py"))
Request, Server = EXAMPLE["Request"], EXAMPLE["Server"]


def requests():
    return [
        Request(token_ids(37, seed=1).tolist(), seed=11, max_new_tokens=6),
        Request(token_ids(1, seed=2).tolist(), seed=12, max_new_tokens=18, temperature=1.2, top_p=1.0),
        Request(token_ids(70, seed=3).tolist(), seed=13, max_new_tokens=4, top_k=5),
        Request(token_ids(16, seed=4).tolist(), seed=14, max_new_tokens=5, temperature=0.0),
    ]


def generated(model, request):
    settings = {"temperature": request.temperature, "top_k": request.top_k, "top_p": request.top_p}
    output = model.generate(
        torch.tensor([request.prompt], device=model.device),
        do_sample=False,
        max_new_tokens=request.max_new_tokens,
        logits_processor=[samebit.Sampler([request.seed], **settings)],
    )
    return output[0, len(request.prompt) :].tolist()


@pytest.mark.parametrize("family", ["llama", "qwen3"])
def test_a_request_gets_generates_tokens_whatever_else_is_in_flight(family, device):
    model = patched_model(family, device)
    expected = [generated(model, request) for request in requests()]
    # All at once; in small chunks, arriving late; and with so few pages that requests wait and reuse them.
    for pages, step_tokens, steps_between, order in [(32, 256, 0, 1), (32, 7, 3, -1), (6, 24, 1, 1)]:
        server, batch = Server(model, pages=pages, step_tokens=step_tokens), requests()
        server.keys.fill_(torch.nan)
        server.values.fill_(torch.nan)
        for request in batch[::order]:
            server.submit(request)
            for _ in range(steps_between):
                server.step()
        server.run()
        assert [request.answer for request in batch] == expected
        assert sorted(server.free_pages) == list(range(pages))


def test_a_stop_token_ends_a_request():
    model, request = patched_model(), requests()[1]
    whole = generated(model, request)
    server = Server(model, stop_tokens={whole[3]})
    server.submit(request)
    server.run()
    assert request.answer == whole[: whole.index(whole[3]) + 1]


def test_a_request_that_could_never_run_is_refused():
    server = Server(patched_model(), pages=2)
    with pytest.raises(ValueError, match="needs 3 pages"):
        server.submit(requests()[0])
    with pytest.raises(ValueError, match="needs a prompt"):
        server.submit(Request([], seed=0))
