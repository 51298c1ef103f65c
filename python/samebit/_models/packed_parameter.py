"""A parameter whose only copy is packed, so there is no repack that could go stale.

It reads as its dequantised values. A whole `copy_` repacks it in place, and every other write raises.
"""

from collections.abc import Callable
from typing import Any, NoReturn, cast

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

import samebit

aten = torch.ops.aten
FLOAT_TYPES = (torch.float32, torch.float16, torch.bfloat16)
IN_USE = (
    "patch: a weight cannot be packed or unpacked while a view, a state_dict, an autograd graph or compiled code "
    "refers to it, since writes through those would be lost; delete those first"
)


def refuse_update(how: str) -> NoReturn:
    raise samebit.Unsupported(
        f"{how} would change a packed weight, which can only be replaced whole; use load_state_dict or "
        "weight.copy_(values), or unpack it first with samebit.patch(model)"
    )


class Unpacking(Tensor):
    """A tensor with no memory of its own, whose values are worked out whenever they are read."""

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    def unpack(self) -> Tensor:
        raise NotImplementedError

    @property
    def data(self) -> Tensor:
        return self.detach()

    @data.setter
    def data(self, _: Tensor) -> None:
        refuse_update("assigning to .data")

    def data_ptr(self) -> NoReturn:
        raise samebit.Unsupported("a packed weight has no dense memory to point to; .clone() it for a dense copy")

    def tolist(self) -> Any:
        return self.unpack().tolist()

    def __repr__(self) -> str:  # type: ignore[override]
        return f"{type(self).__name__}({list(self.shape)}, {self.dtype}, {self.device})"

    def __reduce_ex__(self, protocol: Any) -> Any:
        # So a saved state_dict loads anywhere.
        return self.unpack().__reduce_ex__(protocol)

    @classmethod
    def __torch_dispatch__(cls, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        kwargs = kwargs or {}
        if args and isinstance(args[0], PackedParameter):
            result = args[0].keep_packed(op, *args[1:], **kwargs)
            if result is not None:
                return result
        given = dict(zip((argument.name for argument in op._schema.arguments), args, strict=False)) | kwargs
        for argument in op._schema.arguments:
            is_written = argument.alias_info is not None and argument.alias_info.is_write
            if is_written and any(isinstance(leaf, Unpacking) for leaf in tree_leaves(given.get(argument.name))):
                refuse_update(str(op))
        if torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), "CompositeImplicitAutograd"):
            # Only inference mode leaves these whole, and `to` or `reshape` may or may not be a view.
            return op.decompose(*args, **kwargs)
        if op.is_view and isinstance(args[0], Unpacking):
            return views_of(args[0], lambda values: op(values, *args[1:], **kwargs))
        dense_args, dense_kwargs = tree_map_only(Unpacking, lambda tensor: tensor.unpack(), (args, kwargs))
        return op(*dense_args, **dense_kwargs)


class PackedView(Unpacking):
    """A view of a packed weight. A dense one would swallow writes, and miss later updates."""

    read: Callable[[], Tensor]

    def __new__(cls, like: Tensor, device: torch.device, read: Callable[[], Tensor]) -> "PackedView":
        view = Tensor._make_wrapper_subclass(
            cls, like.shape, like.stride(), like.storage_offset(), dtype=like.dtype, device=device
        )
        view.read = read
        return view

    def unpack(self) -> Tensor:
        return self.read()


def views_of(base: Unpacking, select: Callable[[Tensor], Any]) -> Any:
    span = base.untyped_storage().nbytes() // base.element_size() + int(base.storage_offset())
    like = torch.empty(span, dtype=base.dtype, device="meta")
    shapes = select(like.as_strided(base.shape, base.stride(), base.storage_offset()))
    with torch.inference_mode(base.is_inference()):
        if isinstance(shapes, Tensor):
            return PackedView(shapes, base.device, lambda: select(base.unpack()))

        def part(index: int) -> PackedView:
            return PackedView(shapes[index], base.device, lambda: select(base.unpack())[index])

        return [part(index) for index in range(len(shapes))]


class PackedParameter(Unpacking):
    words: Tensor
    format: str

    def __new__(cls, words: Tensor, format: str, shape: tuple[int, ...], dtype: torch.dtype) -> "PackedParameter":
        return Tensor._make_wrapper_subclass(cls, shape, dtype=dtype, device=words.device)

    def __init__(self, words: Tensor, format: str, shape: tuple[int, ...], dtype: torch.dtype) -> None:
        self.words, self.format = words, format

    @staticmethod
    def pack(values: Tensor, format: str) -> "PackedParameter":
        dense = values.unpack() if isinstance(values, Unpacking) else values.detach()
        words = cast(Tensor, samebit.quantize(dense, format).words)
        return PackedParameter(words, format, tuple(values.shape), values.dtype)

    def unpack(self) -> Tensor:
        dense: Tensor = packed_weight(self).dequantize(self.dtype)
        return dense

    def with_words(self, words: Tensor, dtype: torch.dtype | None = None) -> "PackedParameter":
        return PackedParameter(words, self.format, tuple(self.shape), dtype or self.dtype)

    def keep_packed(self, op: Any, *args: Any, **kwargs: Any) -> Tensor | None:
        """The ops behind state_dict, load_state_dict and Module.to; None for any other."""
        if op in (aten.detach.default, aten.alias.default):
            with torch.inference_mode(self.is_inference()):
                return self.with_words(self.words.detach())
        if op is aten._to_copy.default and (kwargs.get("dtype") or self.dtype) in FLOAT_TYPES:
            return self.with_words(self.words.to(kwargs.get("device") or self.device, copy=True), kwargs.get("dtype"))
        if op is aten.copy_.default:
            source = args[0]
            if not (isinstance(source, PackedParameter) and (source.format, source.shape) == (self.format, self.shape)):
                dense = source.unpack() if isinstance(source, Unpacking) else source
                source = PackedParameter.pack(dense.to(self.dtype).expand(self.shape), self.format)
            # In place, so that aliases and captured graphs see the new weights too.
            self.words.copy_(source.words)
            return self
        return None

    def __deepcopy__(self, memo: dict[int, Any]) -> Tensor:
        copy = self.with_words(self.words.clone())
        return torch.nn.Parameter(copy, self.requires_grad) if isinstance(self, torch.nn.Parameter) else copy

    def __reduce_ex__(self, protocol: Any) -> Any:
        if not isinstance(self, torch.nn.Parameter):
            return super().__reduce_ex__(protocol)
        return unpickle_parameter, (self.words, self.format, tuple(self.shape), self.dtype, self.requires_grad)

    # With these two, Module.to swaps the whole tensor, and torch.compile sees the words.
    def __tensor_flatten__(self) -> tuple[list[str], tuple[str, torch.dtype]]:
        return ["words"], (self.format, self.dtype)

    @staticmethod
    def __tensor_unflatten__(
        tensors: dict[str, Tensor], context: tuple[str, torch.dtype], shape: tuple[int, ...], _strides: object
    ) -> "PackedParameter":
        return PackedParameter(tensors["words"], context[0], shape, context[1])


def packed_weight(weight: PackedParameter) -> "samebit.PackedWeight":
    """No method, since torch.compile wants a tensor from those."""
    rows, columns = weight.shape
    return samebit.PackedWeight(weight.format, (rows, columns), weight.words)


def unpickle_parameter(words: Tensor, format: str, shape: tuple[int, ...], dtype: torch.dtype, trained: bool) -> Tensor:
    return torch.nn.Parameter(PackedParameter(words, format, shape, dtype), trained)


class RefuseGradient(torch.autograd.Function):
    """Fails in the backward pass. Leaving the gradient out would make an optimizer skip the weight without a word."""

    @staticmethod
    def forward(context: Any, output: Tensor, weight: Tensor) -> Tensor:
        return output.clone()

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> NoReturn:
        raise samebit.Unsupported(
            "a packed weight requires a gradient, and cannot be trained; freeze it with requires_grad_(False), "
            "or unpack it with samebit.patch(model)"
        )


def has_alias(weight: Tensor) -> bool:
    memory = weight.words if isinstance(weight, PackedParameter) else weight
    storage = memory.untyped_storage()
    # The tensor and `storage` are two users. Those of a larger storage may be the weight's neighbours in a file.
    return storage.nbytes() == memory.nbytes and torch._C._storage_Use_Count(storage._cdata) > 2


def repack(formats: dict[torch.nn.Parameter, str | None]) -> None:
    """Gives each parameter its format, or none, or raises and changes nothing.

    The objects stay the same, so an optimizer that already holds them sees the change.
    """
    replacements = []
    with torch.inference_mode(False), torch.no_grad():
        for weight, format in formats.items():
            if format == (weight.format if isinstance(weight, PackedParameter) else None):
                continue
            if has_alias(weight):
                raise samebit.BadInput(IN_USE)
            values = PackedParameter.pack(weight, format) if format else weight.clone()
            replacements.append((weight, torch.nn.Parameter(values, weight.requires_grad)))
    for done, (weight, replacement) in enumerate(replacements):
        try:
            torch.utils.swap_tensors(weight, replacement)
        except RuntimeError as error:
            for pair in replacements[:done]:
                torch.utils.swap_tensors(*pair)
            raise samebit.BadInput(IN_USE) from error
    for weight, former in replacements:
        weight.grad = former.grad
