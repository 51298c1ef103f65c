"""The loss of `model(..., labels=...)`."""

import torch
from torch import Tensor

import samebit


def causal_loss(
    logits: Tensor,
    labels: Tensor,
    vocab_size: int | None = None,
    num_items_in_batch: Tensor | int | None = None,
    ignore_index: int = -100,
    shift_labels: Tensor | None = None,
    **_: object,
) -> Tensor:
    """Takes the arguments of transformers' ForCausalLMLoss, and makes no f32 copy of the logits."""
    if shift_labels is None:
        shift_labels = torch.nn.functional.pad(labels[..., 1:], (0, 1), value=ignore_index)
    tokens = shift_labels.to(logits.device).reshape(-1)
    counted = tokens != ignore_index
    log_probs = samebit.log_prob(logits.reshape(-1, logits.shape[-1]), tokens)
    total = samebit.sum(torch.where(counted, log_probs, 0.0))
    count = counted.sum() if num_items_in_batch is None else torch.as_tensor(num_items_in_batch, device=logits.device)
    # A GPU's f32 quotient is approximate when compiled, or when the divisor is on the host. This one never is.
    return (-total.double() / count.double()).float()
