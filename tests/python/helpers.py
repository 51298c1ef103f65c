import torch


def _bytes(tensor):
    return tensor.detach().cpu().flatten().clone(memory_format=torch.contiguous_format).view(torch.uint8)


def same_bits(a, b):
    return a.shape == b.shape and a.dtype == b.dtype and torch.equal(_bytes(a), _bytes(b))


def assert_same_bits(a, b):
    assert (a.shape, a.dtype) == (b.shape, b.dtype)
    differing = (_bytes(a) != _bytes(b)).view(-1, a.element_size()).any(1)
    count = int(differing.sum())
    assert count == 0, f"{count} of {a.numel()} elements differ, the first at {int(differing.nonzero()[0])}"


def seeded(*shape, seed=0, dtype=torch.float32, device="cpu", scale=1.0):
    values = torch.randn(shape, generator=torch.Generator().manual_seed(seed)) * scale
    return values.to(dtype).to(device)
