"""Serves requests by continuous batching, with chunked prefill over a paged cache.

    python examples/serve.py HuggingFaceTB/SmolLM2-135M-Instruct "Name three rivers." "Why is the sky blue?"

A request's sampled tokens depend on its prompt and seed, and not on what else is in flight. The program shows this by
serving the prompts together, and then each alone.
"""

import argparse
import itertools
import sys
from collections import deque
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

import samebit
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

PAGE_SIZE = 16


@dataclass(eq=False)
class Request:
    prompt: list[int]
    seed: int
    max_new_tokens: int = 32
    temperature: float = 0.8
    top_k: int = 0
    top_p: float = 0.95
    answer: list[int] = field(default_factory=list, init=False)
    pages: list[int] = field(default_factory=list, init=False)
    cached: int = field(default=0, init=False)

    def uncached(self) -> list[int]:
        return (self.prompt + self.answer)[self.cached :]

    def pages_needed(self) -> int:
        return -(-(len(self.prompt) + self.max_new_tokens) // PAGE_SIZE)


class Server:
    """Each step runs up to `step_tokens` tokens as one packed batch: the decodes, then chunks of prompts."""

    def __init__(
        self,
        model: Any,
        *,
        pages: int = 256,
        step_tokens: int = 64,
        stop_tokens: Collection[int] = (),
        contract: str | None = None,
        weights: str | None = None,
    ) -> None:
        self.model = samebit.patch(model, contract=contract, weights=weights)
        self.pages, self.step_tokens, self.stop_tokens, self.contract = pages, step_tokens, stop_tokens, contract
        self.free_pages = list(range(pages))
        self.waiting: deque[Request] = deque()
        self.running: list[Request] = []
        layers = model.model.layers
        shape = (len(layers), pages, PAGE_SIZE, model.config.num_key_value_heads, layers[0].self_attn.head_dim)
        self.keys = torch.empty(shape, dtype=model.dtype, device=model.device)
        self.values = torch.empty_like(self.keys)

    def submit(self, request: Request) -> None:
        if not request.prompt or request.max_new_tokens < 1:
            raise ValueError("a request needs a prompt, and at least one new token")
        if request.pages_needed() > self.pages:
            raise ValueError(f"the request needs {request.pages_needed()} pages, and the cache has {self.pages}")
        self.waiting.append(request)

    def run(self) -> None:
        while self.waiting or self.running:
            self.step()

    @torch.inference_mode()
    def step(self) -> None:
        # A request gets all its pages when it is admitted, so none ever has to be evicted.
        while self.waiting and self.waiting[0].pages_needed() <= len(self.free_pages):
            request = self.waiting.popleft()
            request.pages = [self.free_pages.pop() for _ in range(request.pages_needed())]
            self.running.append(request)

        chunks: dict[Request, list[int]] = {}
        room = self.step_tokens
        for request in sorted(self.running, key=lambda request: not request.answer):
            if room > 0:
                chunks[request] = request.uncached()[:room]
                room -= len(chunks[request])
        if not chunks:
            return

        tokens = self.sample(list(chunks), self.last_logits(chunks))
        for (request, chunk), token in zip(chunks.items(), tokens, strict=True):
            request.cached += len(chunk)
            if request.uncached():
                continue
            request.answer.append(token)
            if token in self.stop_tokens or len(request.answer) == request.max_new_tokens:
                self.running.remove(request)
                self.free_pages += request.pages

    def last_logits(self, chunks: dict[Request, list[int]]) -> torch.Tensor:
        """Appends each chunk to its request's pages, and returns the logits of its last token."""
        ends = [request.cached + len(chunk) for request, chunk in chunks.items()]
        positions = [slot for request, end in zip(chunks, ends, strict=True) for slot in range(request.cached, end)]
        offsets = self.integers([0, *itertools.accumulate(map(len, chunks.values()))])
        width = max(len(request.pages) for request in chunks)
        sequences: dict[str, Any] = {
            "kv_lens": self.integers(ends),
            "page_table": self.integers([request.pages + [0] * (width - len(request.pages)) for request in chunks]),
            "q_offsets": offsets,
            "max_queries": max(map(len, chunks.values())),
        }

        decoder = self.model.model
        hidden = decoder.embed_tokens(self.integers([token for chunk in chunks.values() for token in chunk]))
        cos, sin = decoder.rotary_emb(hidden, self.integers(positions))
        for layer, key_pages, value_pages in zip(decoder.layers, self.keys, self.values, strict=True):
            attention, normed = layer.self_attn, layer.input_layernorm(hidden)
            query, keys, values = (
                projection(normed).unflatten(1, (-1, attention.head_dim))
                for projection in (attention.q_proj, attention.k_proj, attention.v_proj)
            )
            if hasattr(attention, "q_norm"):
                query, keys = attention.q_norm(query), attention.k_norm(keys)
            samebit.append_kv(samebit.rope(keys, cos, sin), values, key_pages, value_pages, **sequences)
            attended = samebit.attention(
                samebit.rope(query, cos, sin),
                key_pages,
                value_pages,
                causal=True,
                window=attention.window,
                scale=attention.scaling,
                contract=self.contract,
                **sequences,
            )
            hidden = hidden + attention.o_proj(attended.flatten(1))
            hidden = hidden + layer.mlp(layer.post_attention_layernorm(hidden))
        logits: torch.Tensor = self.model.lm_head(decoder.norm(hidden[offsets[1:] - 1]))
        return logits

    def sample(self, requests: Sequence[Request], logits: torch.Tensor) -> list[int]:
        device = logits.device
        tokens: list[int] = samebit.sample(
            logits,
            temperature=torch.tensor([request.temperature for request in requests], dtype=torch.float32, device=device),
            top_k=self.integers([request.top_k for request in requests]),
            top_p=torch.tensor([request.top_p for request in requests], dtype=torch.float32, device=device),
            seeds=torch.tensor([request.seed for request in requests], device=device),
            # As samebit.Sampler counts them, so `generate` gives the same answers.
            positions=self.integers([len(request.answer) for request in requests]),
        ).tolist()
        return tokens

    def integers(self, values: Sequence[object]) -> torch.Tensor:
        return torch.tensor(values, dtype=torch.int32, device=self.keys.device)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", help="a chat model's name or folder")
    parser.add_argument("prompts", nargs="+")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--contract", help="such as mma-hopper, for the same answers on every device")
    parser.add_argument("--weights", help="a packed format, such as q8_0")
    parser.add_argument("--max-new-tokens", type=int, default=32)
    arguments = parser.parse_args()

    tokenizer: Any = AutoTokenizer.from_pretrained(arguments.model)
    model: Any = AutoModelForCausalLM.from_pretrained(arguments.model)
    server = Server(
        model.to(arguments.device),
        stop_tokens={tokenizer.eos_token_id},
        contract=arguments.contract,
        weights=arguments.weights,
    )

    def submit(seed: int, text: str) -> Request:
        chat = tokenizer.apply_chat_template([{"role": "user", "content": text}], add_generation_prompt=True)
        request = Request(chat["input_ids"], seed, arguments.max_new_tokens)
        server.submit(request)
        return request

    together = [submit(seed, text) for seed, text in enumerate(arguments.prompts)]
    server.run()
    status = 0
    for request, text in zip(together, arguments.prompts, strict=True):
        alone = submit(request.seed, text)
        server.run()
        verdict = "the same tokens alone" if alone.answer == request.answer else "OTHER TOKENS ALONE"
        print(f"> {text}\n{tokenizer.decode(request.answer, skip_special_tokens=True)}\n({verdict})\n")
        status |= alone.answer != request.answer
    return status


if __name__ == "__main__":
    sys.exit(main())
