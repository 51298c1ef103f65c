"""Small models whose weights come from integer arithmetic alone, so that every machine and PyTorch has the same."""

import zlib

import numpy as np
import pytest
import samebit
import torch

transformers = pytest.importorskip("transformers")

VOCABULARY = 200
FAMILIES = {
    "llama": ("Llama", {}),
    "qwen2": ("Qwen2", {"tie_word_embeddings": True}),
    "qwen3": ("Qwen3", {"use_sliding_window": True, "sliding_window": 6, "max_window_layers": 1}),
    "mistral": ("Mistral", {"sliding_window": 6}),
}


def portable_integers(name, count):
    """SplitMix64, seeded by the name's CRC, less its lowest bit."""
    state = np.arange(1, count + 1, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15) + np.uint64(
        zlib.crc32(name.encode())
    )
    state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    state = (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return torch.from_numpy(((state ^ (state >> np.uint64(31))) >> np.uint64(1)).astype(np.int64))


def token_ids(*shape, device="cpu", seed=0):
    return (portable_integers(f"tokens {seed}", int(np.prod(shape))) % VOCABULARY).view(shape).to(device)


def stock_model(family="llama", device="cpu", dtype=torch.float32, seed=0, **settings):
    prefix, family_settings = FAMILIES[family]
    sizes = {
        "vocab_size": VOCABULARY,
        "hidden_size": 128,
        "intermediate_size": 192,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
        "num_key_value_heads": 1,
        "head_dim": 64,
        "pad_token_id": None,
        "bos_token_id": None,
        "eos_token_id": None,
    }
    config = getattr(transformers, prefix + "Config")(**(sizes | family_settings | settings))
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=dtype)
    for name, weight in model.named_parameters():
        # Eight bits, scaled by a power of two: exact in every type. Mixed scales make the order of a sum show.
        integers = portable_integers(f"{name} {seed}", weight.numel()).view(weight.shape)
        codes, divisors = integers % 256, 512 << (integers >> 8) % 8
        weight.detach().copy_((codes // 4 + 96) / 128 if "norm" in name else (codes - 128) / divisors)
    return model.to(device).eval()


def patched_model(family="llama", device="cpu", dtype=torch.bfloat16, **settings):
    return samebit.patch(stock_model(family, device, dtype, **settings))


def left_padded(prompts):
    width = max(map(len, prompts))
    ids = torch.stack([torch.nn.functional.pad(prompt, (width - len(prompt), 0)) for prompt in prompts])
    mask = torch.stack([torch.arange(width) >= width - len(prompt) for prompt in prompts])
    return {"input_ids": ids, "attention_mask": mask.long().to(ids.device)}


class Adapter(torch.nn.Module):
    """LoRA, as PEFT lays it out."""

    def __init__(self, base):
        super().__init__()
        like = {"bias": False, "dtype": base.weight.dtype, "device": base.weight.device}
        self.base_layer = base
        self.down = torch.nn.Linear(base.in_features, 8, **like)
        self.up = torch.nn.Linear(8, base.out_features, **like)
        for name, weight in (("down", self.down.weight), ("up", self.up.weight)):
            weight.detach().copy_((portable_integers(name, weight.numel()).view(weight.shape) % 256 - 128) / 512)

    def forward(self, x):
        return self.base_layer(x) + self.up(self.down(x))
