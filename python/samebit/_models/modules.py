"""The forward passes of a patched model. Each class is mixed into the class of the module that it takes over."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

import samebit
from samebit._models.frequencies import Rotation
from samebit._models.layout import Layout, Padding, layout_of, read_mask
from samebit._models.packed_parameter import PackedParameter, RefuseGradient, Unpacking, packed_weight


class Patched(nn.Module):
    stock_class: type[nn.Module]

    def __reduce_ex__(self, protocol: Any) -> Any:
        # Pickle would look the class up by name, and find the stock one.
        return new_patched, type(self).__bases__, self.__dict__


PATCHED_CLASSES: dict[tuple[type, type], type[Patched]] = {}


def patched_class(ours: type[Patched], stock: type[nn.Module]) -> type[Patched]:
    """It keeps the stock name and module: save_pretrained records the one, and transformers looks at both."""
    if (ours, stock) in PATCHED_CLASSES:
        return PATCHED_CLASSES[ours, stock]
    module = stock.__module__ if stock.__module__.startswith("transformers.") else __name__
    members: dict[str, object] = {"__module__": module, "stock_class": stock}
    if ours is CausalLM:
        members["forward"] = checking_head(stock.forward)
    return PATCHED_CLASSES.setdefault((ours, stock), type(stock.__name__, (ours, stock), members))


def checking_head(stock_forward: Callable[..., Any]) -> Callable[..., Any]:
    # `generate` and the Trainer read the signature, which differs between releases of transformers.
    @functools.wraps(stock_forward)
    def forward(model: Any, *args: Any, **kwargs: Any) -> Any:
        checked(model.lm_head)
        return stock_forward(model, *args, **kwargs)

    return forward


def new_patched(ours: type[Patched], stock: type[nn.Module]) -> Patched:
    return object.__new__(patched_class(ours, stock))


def checked(module: nn.Module) -> Callable[..., Tensor]:
    """Refuses a layer that was added after patching, which would run on PyTorch's kernels unnoticed."""
    if not isinstance(module, Patched):
        for part in module.modules():
            if isinstance(part, (nn.Linear, nn.Embedding)) and not isinstance(part, Patched):
                raise samebit.BadInput(f"{part} was added after patching; call samebit.patch(model) again")
    return module


def can_fuse(module: nn.Module) -> bool:
    """Whether nobody would notice that the module is not called."""
    every = torch.nn.modules.module
    return isinstance(module, Patched) and not (
        module._forward_hooks
        or module._forward_pre_hooks
        or module._backward_hooks
        or module._backward_pre_hooks
        or every._global_forward_hooks
        or every._global_forward_pre_hooks
    )


class Linear(Patched):
    weight: Tensor
    bias: Tensor | None
    contract: str | None = None
    format: str | None = None
    int_dot = False

    def forward(self, input: Tensor) -> Tensor:
        weight = self.weight
        if not isinstance(weight, PackedParameter):
            if self.format is not None:
                raise samebit.BadInput(
                    f"a {self.format} weight was replaced by a dense one; call samebit.patch(model, weights=...) again"
                )
            return samebit.linear(input, weight, self.bias, contract=self.contract)
        # The integer dot is the same on every device, and takes no matrix contract.
        contract = "fma" if self.int_dot else self.contract
        output = samebit.linear(input, packed_weight(weight), self.bias, contract=contract, int_dot=self.int_dot)
        if torch.is_grad_enabled() and weight.requires_grad:
            output = RefuseGradient.apply(output, weight)  # type: ignore[no-untyped-call]
        return output


class Embedding(Patched):
    weight: Tensor
    padding_idx: int | None

    def forward(self, input: Tensor) -> Tensor:
        return samebit.embedding(input, self.weight, self.padding_idx)


class RMSNorm(Patched):
    weight: Tensor
    variance_epsilon: float

    def forward(self, hidden_states: Tensor) -> Tensor:
        return samebit.rms_norm(hidden_states, (hidden_states.shape[-1],), self.weight, self.variance_epsilon)


class SiLU(Patched):
    def forward(self, input: Tensor) -> Tensor:
        return samebit.silu(input)


class GELU(Patched):
    def forward(self, input: Tensor) -> Tensor:
        return samebit.gelu(input)


class TanhGELU(Patched):
    def forward(self, input: Tensor) -> Tensor:
        return samebit.gelu(input, approximate="tanh")


class MLP(Patched):
    gate_proj: nn.Module
    up_proj: nn.Module
    down_proj: nn.Module
    act_fn: nn.Module

    def forward(self, x: Tensor) -> Tensor:
        gate, up, activation = checked(self.gate_proj)(x), checked(self.up_proj)(x), self.act_fn
        fused = isinstance(activation, SiLU) and can_fuse(activation)
        return checked(self.down_proj)(samebit.silu_mul(gate, up) if fused else activation(gate) * up)


class Rotary(Patched):
    """Gives the rows of `rope_tables` for just these positions, so there is no table's end to pass."""

    inv_freq: Tensor
    rotation: Rotation
    frequencies: Tensor
    """No buffer, which .to(dtype) would round."""

    def place_frequencies(self) -> None:
        device = "cpu" if self.inv_freq.is_meta else self.inv_freq.device
        with torch.inference_mode(False):
            self.frequencies = torch.tensor(self.rotation.frequencies, dtype=torch.float32, device=device)

    def _apply(self, *args: Any, **kwargs: Any) -> Any:
        super()._apply(*args, **kwargs)  # type: ignore[no-untyped-call]
        self.place_frequencies()
        return self

    def forward(self, x: Tensor, position_ids: Tensor) -> tuple[Tensor, Tensor]:
        angles = position_ids.reshape(-1, 1).float() * self.frequencies.to(x.device)
        cos, sin, amplitude = samebit.cos(angles), samebit.sin(angles), self.rotation.amplitude
        return (cos, sin) if amplitude == 1 else (cos * amplitude, sin * amplitude)


class Attention(Patched):
    q_proj: nn.Module
    k_proj: nn.Module
    v_proj: nn.Module
    o_proj: nn.Module
    q_norm: nn.Module
    k_norm: nn.Module
    layer_idx: int
    head_dim: int
    scaling: float
    attention_dropout: float
    contract: str | None
    window: int
    norms_heads: bool

    def forward(
        self,
        hidden_states: Tensor,
        position_embeddings: tuple[Tensor, Tensor],
        attention_mask: Layout,
        cache: Any = None,
    ) -> tuple[Tensor, None]:
        if self.training and self.attention_dropout:
            raise samebit.Unsupported(
                f"attention_dropout is {self.attention_dropout}, and samebit's attention has none; "
                "load the model with attention_dropout=0, or call model.eval()"
            )
        batch, count, _ = hidden_states.shape
        tokens, rows = (batch * count, -1, self.head_dim), (batch, count, -1, self.head_dim)
        query = checked(self.q_proj)(hidden_states)
        keys = checked(self.k_proj)(hidden_states)
        values = checked(self.v_proj)(hidden_states).view(rows)
        if self.norms_heads:
            query, keys = self.q_norm(query.view(rows)), self.k_norm(keys.view(rows))
        cos, sin = position_embeddings
        query = samebit.rope(query.view(tokens), cos, sin).view(rows)
        keys = samebit.rope(keys.view(tokens), cos, sin).view(rows)
        if cache is not None:
            keys, values = cache.update(keys.transpose(1, 2), values.transpose(1, 2), self.layer_idx)
            keys, values = keys.transpose(1, 2), values.transpose(1, 2)
        output = attention_mask.attend(query, keys, values, self.window, scale=self.scaling, contract=self.contract)
        return checked(self.o_proj)(output.reshape(batch, count, -1)), None


class Layer(Patched):
    input_layernorm: RMSNorm
    self_attn: Attention
    post_attention_layernorm: RMSNorm
    mlp: MLP

    def forward(
        self,
        hidden_states: Tensor,
        attention_mask: Layout,
        position_embeddings: tuple[Tensor, Tensor],
        cache: Any = None,
    ) -> Tensor:
        attended, _ = self.self_attn(
            hidden_states=self.input_layernorm(hidden_states),
            position_embeddings=position_embeddings,
            attention_mask=attention_mask,
            cache=cache,
        )
        norm = self.post_attention_layernorm
        # The types differ under autocast.
        if attended.dtype == hidden_states.dtype and can_fuse(norm):
            normed, residual = samebit.add_rms_norm(attended, hidden_states, norm.weight, norm.variance_epsilon)
        else:
            residual = hidden_states + attended
            normed = norm(residual)
        output: Tensor = residual + self.mlp(normed)
        return output


class Model(Patched):
    """What the bare model and the one with a head have in common."""

    config: Any

    def set_use_kernels(self, use_kernels: bool, *args: Any, **kwargs: Any) -> Any:
        if use_kernels:
            raise samebit.Unsupported("use_kernels would replace samebit's kernels by the Hub's; use a stock model")
        return super().set_use_kernels(use_kernels, *args, **kwargs)  # type: ignore[misc]

    def save_pretrained(self, *args: Any, **kwargs: Any) -> Any:
        if kwargs.get("state_dict") is None:
            kwargs["state_dict"] = self.state_dict()
        kwargs["state_dict"] = {
            name: tensor.unpack().cpu() if isinstance(tensor, Unpacking) else tensor
            for name, tensor in kwargs["state_dict"].items()
        }
        return super().save_pretrained(*args, **kwargs)  # type: ignore[misc]


class Decoder(Model):
    embed_tokens: nn.Module
    rotary_emb: Rotary
    layers: nn.ModuleList
    norm: RMSNorm
    gradient_checkpointing: bool

    def forward(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | Padding | None = None,
        position_ids: Tensor | None = None,
        past_key_values: Any = None,
        inputs_embeds: Tensor | None = None,
        use_cache: bool | None = None,
        **kwargs: Any,
    ) -> Any:
        from transformers.cache_utils import Cache, DynamicCache
        from transformers.modeling_outputs import BaseModelOutputWithPast

        def option(name: str, default: object) -> Any:
            return getattr(self.config, name, default) if kwargs.get(name) is None else kwargs[name]

        if (input_ids is None) == (inputs_embeds is None):
            raise samebit.BadInput("pass exactly one of input_ids and inputs_embeds")
        if option("output_attentions", False):
            raise samebit.Unsupported("output_attentions needs a stock model: samebit never stores attention's weights")
        if not option("is_causal", True):
            raise samebit.Unsupported("is_causal=False needs a stock model: a patched one is always causal")
        if kwargs.get("cu_seq_lens_q") is not None and position_ids is None:
            raise samebit.Unsupported("cu_seq_lens_q is not read; mark packed sequences by position_ids that restart")
        # Later releases of transformers have the second name.
        cache = kwargs.get("cache") if past_key_values is None else past_key_values
        if cache is not None and not isinstance(cache, Cache):
            raise samebit.Unsupported(f"the cache is a {type(cache).__name__}; use a DynamicCache or a StaticCache")

        wanted_states = option("output_hidden_states", False)
        if not isinstance(wanted_states, bool):
            raise samebit.Unsupported(f"output_hidden_states is {wanted_states!r}; pass True, and index the result")

        if self.gradient_checkpointing and self.training and torch.is_grad_enabled():
            if cache is not None:
                raise samebit.Unsupported("gradient checkpointing would fill the cache twice; pass none, or use eval()")
        elif cache is None and (self.config.use_cache if use_cache is None else use_cache):
            cache = DynamicCache(config=self.config)
        hidden = checked(self.embed_tokens)(input_ids) if inputs_embeds is None else inputs_embeds
        if hidden.ndim != 3 or hidden.numel() == 0:
            raise samebit.BadInput(f"the input must be [batch, tokens] and not empty, and is {list(hidden.shape[:-1])}")
        layout = layout_of(hidden, attention_mask, position_ids, cache)
        tables = self.rotary_emb(hidden, layout.positions)

        states = []
        for layer in list(self.layers)[: self.config.num_hidden_layers]:
            if wanted_states:
                states.append(hidden)
            hidden = layer(hidden, attention_mask=layout, position_embeddings=tables, cache=cache)
        normed = self.norm(hidden)
        states.append(hidden if option("tie_last_hidden_states", True) is False else normed)

        fields: tuple[Any, ...] = normed, cache, tuple(states) if wanted_states else None
        output = BaseModelOutputWithPast(*fields)
        return output if option("return_dict", True) else output.to_tuple()


class CausalLM(Model):
    """Keeps the stock forward pass, which only calls the decoder, the head and the loss."""

    @staticmethod
    def create_masks_for_generate(attention_mask: Tensor | None, **_: object) -> Padding:
        """With a static cache, `generate` calls this outside the compiled step, and would else make a 4-D mask."""
        return Padding() if attention_mask is None else read_mask(attention_mask)
