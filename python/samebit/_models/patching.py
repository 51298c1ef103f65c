"""Checks a model, and then gives each of its modules our forward pass."""

from collections.abc import Iterator
from typing import Any, TypeVar

import torch
from torch import nn

import samebit
from samebit._models import modules
from samebit._models.frequencies import rotation_of
from samebit._models.loss import causal_loss
from samebit._models.packed_parameter import FLOAT_TYPES, PackedParameter, repack

ModelT = TypeVar("ModelT", bound=nn.Module)

LARGEST_HEAD = 256
PARTS: dict[str, type[modules.Patched]] = {
    "RMSNorm": modules.RMSNorm,
    "RotaryEmbedding": modules.Rotary,
    "MLP": modules.MLP,
    "Attention": modules.Attention,
    "DecoderLayer": modules.Layer,
    "Model": modules.Decoder,
    "ForCausalLM": modules.CausalLM,
}
TRANSFORMERS_CLASSES = {
    family + part: ours for family in ("Llama", "Mistral", "Qwen2", "Qwen3") for part, ours in PARTS.items()
}
ACTIVATIONS: dict[str, type[modules.Patched]] = {
    "SiLU": modules.SiLU,
    "SiLUActivation": modules.SiLU,
    "GELUActivation": modules.GELU,
    "GELUTanh": modules.TanhGELU,
    "NewGELUActivation": modules.TanhGELU,
}
CHILDREN: dict[type[modules.Patched], dict[str, type[modules.Patched]]] = {
    modules.Decoder: {"rotary_emb": modules.Rotary, "norm": modules.RMSNorm},
    modules.Layer: {
        "input_layernorm": modules.RMSNorm,
        "self_attn": modules.Attention,
        "post_attention_layernorm": modules.RMSNorm,
        "mlp": modules.MLP,
    },
}
"""What must be stock. Projections and embeddings may be wrapped."""
PROJECTIONS = ("q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj", "lm_head")


def patch(model: ModelT, *, contract: str | None = None, weights: str | None = None, int_dot: bool = False) -> ModelT:
    """Makes a dense Llama, Mistral, Qwen2 or Qwen3 model of transformers run on samebit's ops, in place.

    `contract` names the arithmetic of its matmuls and attention; by default it is the device's. `weights` names a
    packed format, such as "q4_0", that replaces the dense weights of its projections, and `int_dot` multiplies those
    as integers. Patching again replaces all three settings. A model that is refused is left as it was.
    """
    if int_dot and weights is None:
        raise samebit.BadInput('patch: int_dot needs packed weights; pass weights="q4_0" or another format')
    weights = weights and weights.lower()
    roles = roles_of(model)
    check_arithmetic(model, contract, weights)
    rotations = {
        module: rotation_of(module.config, 2 * module.inv_freq.numel())
        for module, ours in roles.items()
        if ours is modules.Rotary
    }
    linears = [module for module, ours in roles.items() if ours is modules.Linear]
    packed = set(projections_of(roles)) if weights is not None else set()
    repack({linear.weight: weights if linear in packed else None for linear in linears})

    drop_hub_kernels(model)
    for module, ours in roles.items():
        if not isinstance(module, modules.Patched):
            module.__class__ = modules.patched_class(ours, type(module))
        if ours is modules.Linear:
            module.contract = contract
            module.format, module.int_dot = (weights, int_dot) if module in packed else (None, False)
        elif ours is modules.Attention:
            module.contract = contract
            module.window = window_of(module)
            module.norms_heads = hasattr(module, "q_norm")
        elif ours is modules.Rotary:
            module.rotation = rotations[module]
            module.place_frequencies()
        elif ours is modules.CausalLM and "_loss_function" not in vars(module):
            module.loss_function = causal_loss
    return model


def role_of(module: nn.Module) -> type[modules.Patched] | None:
    stock = module.stock_class if isinstance(module, modules.Patched) else type(module)
    if stock.forward is nn.Linear.forward:
        return modules.Linear
    if stock.forward is nn.Embedding.forward:
        return modules.Embedding
    if stock.__module__.startswith(("transformers.", "torch.nn.")):
        return TRANSFORMERS_CLASSES.get(stock.__name__) or ACTIVATIONS.get(stock.__name__)
    return None


def roles_of(model: nn.Module) -> dict[Any, type[modules.Patched]]:
    """Our class for each module that has one. Raises unless that covers the model's arithmetic."""
    if not isinstance(model, nn.Module):
        raise samebit.BadInput(f"patch: takes a model of transformers, and was given a {type(model).__name__}")
    roles: dict[Any, type[modules.Patched]] = {module: ours for module in model.modules() if (ours := role_of(module))}
    decoders = [module for module, ours in roles.items() if ours is modules.Decoder]
    if not decoders:
        raise samebit.Unsupported(
            f"patch: {type(model).__name__} is not a dense Llama, Mistral, Qwen2 or Qwen3 model of transformers; "
            "run other models, mixtures of experts included, under samebit.mode()"
        )
    if not hasattr(decoders[0].config, "rope_parameters"):
        raise samebit.Unsupported("patch: needs transformers 5 or later")
    for name, module in model.named_modules():
        if reason := obstacle(module, roles):
            raise samebit.Unsupported(f"patch: {name or 'the model'} ({type(module).__name__}) {reason}")
    return roles


def obstacle(module: Any, roles: dict[Any, type[modules.Patched]]) -> str | None:
    ours = roles.get(module)
    if ours is None:
        is_leaf = next(module.children(), None) is None and not isinstance(module, (nn.ParameterDict, nn.ParameterList))
        if isinstance(module, nn.Linear) or (is_leaf and next(module.parameters(), None) is not None):
            return "has arithmetic of its own; use a stock layer or a wrapper round one, or samebit.mode() instead"
        return None
    if "forward" in vars(module) and not isinstance(module, modules.Patched) and not has_hub_kernel(module):
        return "has had its forward replaced, as by a device_map or a kernel library; load it without, on one device"
    for weight in module.parameters(recurse=False):
        if type(weight) not in (nn.Parameter, PackedParameter) or weight.dtype not in FLOAT_TYPES:
            return f"has a {type(weight).__name__} of {weight.dtype}; use plain float32, float16 or bfloat16 weights"
    for name, expected in CHILDREN.get(ours, {}).items():
        if roles.get(child := getattr(module, name)) is not expected:
            return f"has a {type(child).__name__} as its {name}; only the stock class is supported"
    if ours is modules.MLP and roles.get(module.act_fn) not in ACTIVATIONS.values():
        return f"has the activation {type(module.act_fn).__name__}; silu, gelu and gelu_pytorch_tanh are supported"
    if ours is modules.Attention and module.head_dim > LARGEST_HEAD:
        return f"has heads of {module.head_dim}; at most {LARGEST_HEAD} is supported"
    if ours is modules.Attention and module.training and module.attention_dropout:
        return "is training with attention_dropout, which samebit's attention lacks; load it with attention_dropout=0"
    if ours is modules.Decoder and module.config.model_type == "llama" and getattr(module.config, "sliding_window", 0):
        return "has a sliding_window, which Llama's cache applies and its attention does not; set it to None"
    if ours is modules.Embedding and (module.max_norm is not None or module.scale_grad_by_freq or module.sparse):
        return "uses max_norm, scale_grad_by_freq or sparse, which samebit.embedding lacks"
    return None


def check_arithmetic(model: nn.Module, contract: str | None, weights: str | None) -> None:
    """Lets the library refuse a contract or format now, and not in the first forward pass."""
    weight = next(model.parameters())
    if weight.is_meta and weights is not None:
        raise samebit.BadInput("patch: weights on the meta device cannot be packed; load them first")
    block = torch.zeros(1, 32, dtype=weight.dtype, device="cpu")
    if contract is not None:
        samebit.linear(block, block, contract=contract)
    if weights is not None:
        samebit.quantize(block, weights)


def has_hub_kernel(module: nn.Module) -> bool:
    return "_kernel_repo" in vars(module)


def drop_hub_kernels(model: nn.Module) -> None:
    """Later releases of transformers install them by default, and again at each change between train and eval."""
    module: Any
    for module in model.modules():
        if has_hub_kernel(module):
            vars(module).pop("forward", None)
            del module._kernel_repo
        if getattr(module, "use_kernels", False):
            module.use_kernels = False


def window_of(attention: Any) -> int:
    """Qwen's layers each have their own, and Mistral has one in its config."""
    if attention.config.model_type == "mistral":
        return attention.config.sliding_window or 0
    return getattr(attention, "sliding_window", None) or 0


def projections_of(roles: dict[Any, type[modules.Patched]]) -> Iterator[nn.Module]:
    """The layers to pack: no adapter, and no head that shares the embedding's weight."""
    embeddings = {module.weight for module, ours in roles.items() if ours is modules.Embedding}
    for parent in roles:
        for name, child in parent.named_children():
            linears: list[Any] = [part for part in child.modules() if roles.get(part) is modules.Linear]
            if name in PROJECTIONS and linears:
                base = max(linears, key=lambda linear: linear.weight.numel())
                if not isinstance(base.weight, nn.Parameter):
                    raise samebit.Unsupported(f"patch: {name} computes its weight, so a packed one would go stale")
                if base.weight not in embeddings:
                    yield base
