import threading
import warnings

import pytest
import samebit
import torch
import torch.nn.functional as F
from helpers import assert_same_bits, same_bits, seeded
from samebit._mode import report
from torch.utils.checkpoint import checkpoint

BF16 = torch.bfloat16
A, B = seeded(9, 700), seeded(700, 5, seed=1)


def arithmetic():
    """Whose arithmetic `@` has at this moment."""
    product = A @ B
    with samebit.mode(False):
        known = {name: samebit.matmul(A, B, contract=name) for name in ("fma", "mma-hopper", "mma-ampere")}
        (name,) = [name for name, bits in {**known, "stock": A @ B}.items() if same_bits(product, bits)]
    return name


def is_strict():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            A.cumprod(0)
        except samebit.Unsupported:
            return True
    return False


def test_nested_modes_and_exceptions_restore_the_outer_state():
    with samebit.mode(strict=True, contract="mma-hopper"):
        with samebit.mode(False):
            assert (arithmetic(), is_strict()) == ("stock", False)
            with samebit.mode():
                assert arithmetic() == "fma"
            assert arithmetic() == "stock"
        with samebit.mode():
            assert (arithmetic(), is_strict()) == ("mma-hopper", False)
        with samebit.mode(contract="mma-ampere"):
            assert arithmetic() == "mma-ampere"
        for inner in (samebit.mode(False), samebit.mode(contract="fma")):
            with pytest.raises(KeyError), inner:
                raise KeyError
            assert (arithmetic(), is_strict()) == ("mma-hopper", True)
    with pytest.raises(samebit.Unsupported), samebit.mode(strict=True):
        F.normalize(A.double())
    assert (arithmetic(), is_strict()) == ("stock", False)
    assert torch._C._len_torch_function_stack() == torch._C._len_torch_dispatch_stack() == 0


def test_other_modes_keep_their_places():
    with samebit.mode(), torch.device("meta"):
        with samebit.mode(False):
            assert torch.ones(1).is_meta
        assert (torch.ones(2, 2) @ torch.ones(2, 2)).cumprod(0).is_meta
        assert arithmetic() == "fma"
    assert torch._C._len_torch_function_stack() == 0


def test_it_decorates_functions_and_generators():
    @samebit.mode(contract="mma-hopper")
    def recursive(depth):
        return [arithmetic(), *(recursive(depth - 1) if depth else [])]

    @samebit.mode()
    def generator():
        yield arithmetic()
        yield arithmetic()

    assert recursive(1) == ["mma-hopper"] * 2
    assert [(inside, arithmetic()) for inside in generator()] == [("fma", "stock")] * 2


def test_each_thread_has_its_own_state():
    shared, barrier, seen = samebit.mode(contract="mma-ampere"), threading.Barrier(2, timeout=60), []

    def worker():
        seen.append(arithmetic())
        with shared:
            barrier.wait()
            barrier.wait()
            seen.append(arithmetic())

    thread = threading.Thread(target=worker)
    with samebit.mode(), shared:
        thread.start()
        barrier.wait()
    assert arithmetic() == "stock"
    barrier.wait()
    thread.join()
    assert seen == ["stock", "mma-ampere"]


def test_bad_settings_are_refused():
    with pytest.raises(samebit.BadInput, match="choose one of fma"):
        samebit.mode(contract="hopper")
    with pytest.raises(samebit.BadInput, match=r"@samebit.mode\(\)"):
        samebit.mode(arithmetic)


def test_direct_calls_get_the_contract_unless_they_name_one():
    with samebit.mode(contract="mma-hopper"):
        unnamed, named = samebit.matmul(A, B), samebit.matmul(A, B, contract="fma")
    assert_same_bits(unnamed, samebit.matmul(A, B, contract="mma-hopper"))
    assert_same_bits(named, samebit.matmul(A, B))


def test_rotary_angles_keep_their_precision_under_a_matrix_contract(device):
    frequencies, positions = seeded(1, 8, 1, device=device), torch.arange(1.0, 5000, device=device)[None, None]
    with samebit.mode(contract="mma-hopper"):
        angles = frequencies @ positions
    assert_same_bits(angles, frequencies * positions)


@pytest.mark.parametrize("namespace", [torch, torch.ops.aten])
def test_out_and_in_place_forms_do_not_escape(namespace, device):
    a, b, c = A.to(device), B.to(device), seeded(9, 5, device=device)
    outs = [torch.empty(0, device=device), torch.empty(5, 9, device=device).t(), c.clone(), torch.empty_like(c[0])]
    with samebit.mode(strict=True):
        assert namespace.mm(a, b, out=outs[0]) is outs[0]
        namespace.addmm(c, a, b, beta=2, out=outs[1])
        getattr(namespace, "addmm_", torch.Tensor.addmm_)(outs[2], a, b)
        namespace.sum(c, [0], out=outs[3])
    expected = samebit.matmul(a, b), samebit.addmm(c, a, b, beta=2), samebit.addmm(c, a, b), samebit.sum(c, 0)
    for pair in zip(outs, expected, strict=True):
        assert_same_bits(*pair)


def test_linear_rounds_once_whatever_its_inputs_layout(device):
    x, weight, bias = (seeded(*shape, dtype=BF16, device=device) for shape in ((3, 4, 64), (32, 64), (32,)))
    with samebit.mode(strict=True):
        strided, row = F.linear(x.transpose(0, 1), weight, bias), F.linear(x[1, 2], weight, bias)
    assert_same_bits(strided, samebit.linear(x, weight, bias).transpose(0, 1))
    assert_same_bits(strided[2, 1], row)


def test_a_tensor_subclass_keeps_its_type_and_is_routed():
    class Tagged(torch.Tensor):
        pass

    with samebit.mode(strict=True):
        out = F.softmax(A.as_subclass(Tagged) @ B, 1)
    assert type(out) is Tagged
    assert_same_bits(out, samebit.softmax(samebit.matmul(A, B)))


def test_function_transforms_are_routed_from_beneath():
    with samebit.mode(strict=True):
        gradient = torch.func.grad(lambda a: (a @ B).sum())(A)
        sums = torch.vmap(torch.sum)(A)
    assert_same_bits(gradient, samebit.matmul(torch.ones(9, 5), B.T))
    assert_same_bits(sums, samebit.sum(A, 1))


@torch.library.custom_op("samebit_tests::opaque", mutates_args=())
def opaque(x: torch.Tensor) -> torch.Tensor:
    return x.clone()


UNCOVERED = {
    "cumprod": lambda x: x.cumprod(0),
    "prod": lambda x: x.prod(),
    "tan_": lambda x: x.tan_(),
    "atan2": lambda x: torch.atan2(x, x),
    "log2": lambda x: x.long().log2(),
    "pow.Tensor_Tensor": lambda x: x**x,
    "linspace": lambda x: torch.linspace(0, 1, 7, device=x.device),
    "convolution": lambda x: F.conv3d(x[None, None, None], x[None, None, None]),
    "upsample_bilinear2d": lambda x: F.interpolate(x[None, None], scale_factor=2, mode="bilinear"),
    "scatter.reduce": lambda x: torch.ops.aten.scatter.reduce(x, 0, x.long() * 0, x, reduce="add"),
    "mm.default for float64": lambda x: x.double() @ x.double(),
    "sum.default for float64": lambda x: x.sum(dtype=torch.float64),
    "mul.Tensor for complex64": lambda x: torch.complex(x, x) * torch.complex(x, x),
    "opaque": opaque,
}


@pytest.mark.parametrize("name", UNCOVERED)
def test_an_uncovered_op_raises_if_strict_and_else_warns_once(name, device, monkeypatch):
    monkeypatch.setattr(report, "_warned", set())
    x = seeded(4, 4, device=device).abs() + 1
    before = x.clone()
    for grad_mode in (torch.enable_grad(), torch.inference_mode()):
        with pytest.raises(samebit.Unsupported, match=name), grad_mode, samebit.mode(strict=True):
            UNCOVERED[name](x)
    assert_same_bits(x, before)
    with warnings.catch_warnings(record=True) as caught, samebit.mode():
        warnings.simplefilter("always")
        results = [UNCOVERED[name](x.clone()) for _ in range(2)]
    (warning,) = [each for each in caught if "samebit" in str(each.message)]
    assert name in str(warning.message)
    assert warning.filename == __file__
    torch.testing.assert_close(results[1], UNCOVERED[name](x))


def test_exact_work_is_allowed(device):
    x = seeded(6, 6, device=device)

    def work():
        counts = (x > 0).long()
        yield from (counts.sum(), counts.cumsum(0), counts // 2, counts**2, x.double() * 3, x.half(), x.relu())
        yield from (x.argmax(1), x.sort().values, x.topk(2).values, x.clamp(-1, 1), torch.cat([x, x.T]).tril())

    with samebit.mode(strict=True):
        results = list(work())
        assert F.dropout(torch.randn_like(x)).shape == torch.nn.Linear(6, 6, device=device).weight.shape
    for pair in zip(results, work(), strict=True):
        assert_same_bits(*pair)


@pytest.mark.parametrize(
    "call",
    [
        lambda: torch.mm(A[None], B),
        lambda: A @ A,
        lambda: A @ B.bfloat16(),
        lambda: torch.mm(A, B, out=torch.empty(9, 5, dtype=torch.int32)),
        lambda: torch.mm(A.clone().requires_grad_(), B, out=torch.empty(9, 5)),
        lambda: torch.einsum("ij,jk->x", A, B),
        lambda: torch.einsum("ij,ij", A, B),
        lambda: F.conv1d(A[None], A[None], stride=2, padding="same"),
        lambda: F.layer_norm(A, (5,)),
        lambda: F.cross_entropy(A, torch.zeros(3, dtype=torch.int64)),
        lambda: A[0].clone().add_(A, alpha=2),
        lambda: torch.ones(3, dtype=torch.int64).div_(2),
    ],
)
def test_what_pytorch_refuses_stays_refused(call):
    with pytest.raises((RuntimeError, ValueError)):
        call()
    with pytest.raises((RuntimeError, ValueError)), samebit.mode():
        call()


def test_autocast_gives_stocks_types_and_our_bits(device):
    x, weight, labels = seeded(4, 64, device=device), seeded(8, 64, device=device), torch.arange(4, device=device)

    def work():
        y = F.linear(x, weight)
        yield from (y, y.softmax(1), y.sum(), y.exp(), y.mean(), y**2, F.gelu(y), F.layer_norm(y, (8,)))
        yield from (F.cross_entropy(y, labels), F.mse_loss(y, y), F.conv1d(x[None], weight[:, :4, None]))
        yield from (torch.einsum("ik,jk", x, weight), torch.mm(x, weight.T, out=x.new_empty(4, 8)))

    with torch.autocast(device, BF16):
        stock = list(work())
        with samebit.mode(strict=True):
            ours = list(work())
    assert [each.dtype for each in ours] == [each.dtype for each in stock]
    assert_same_bits(ours[0], samebit.linear(x.to(BF16), weight.to(BF16)))
    assert_same_bits(ours[-1], samebit.linear(x, weight))


def test_our_gradients_serve_a_backward_pass_outside_the_block(device):
    def gradients(function):
        leaves = [t.to(device, copy=True).requires_grad_() for t in (B, A[:, :5], A[0, :9])]
        return torch.autograd.grad(function(*leaves), leaves, seeded(700, 9, device=device))

    for pair in zip(gradients(samebit.mode(strict=True)(F.linear)), gradients(samebit.linear), strict=True):
        assert_same_bits(*pair)


@pytest.mark.parametrize("reentrant", [False, True])
def test_a_checkpoint_is_recomputed_under_the_mode(reentrant, device):
    def block(x, weight):
        return F.layer_norm(F.gelu(F.linear(x.transpose(0, 1), weight, weight[0])), (64,))

    def gradients(run):
        leaves = [seeded(*shape, dtype=BF16, device=device).requires_grad_() for shape in ((3, 4, 64), (64, 64))]
        with samebit.mode(strict=True, contract="fma"):
            run(*leaves).exp().sum().backward()
        return [leaf.grad for leaf in leaves]

    recomputed = gradients(lambda *leaves: checkpoint(block, *leaves, use_reentrant=reentrant))
    for pair in zip(recomputed, gradients(block), strict=True):
        assert_same_bits(*pair)


def test_a_backward_pass_is_checked_too(device):
    x = seeded(1, 1, 4, 4, device=device).requires_grad_()
    with samebit.mode(strict=True):
        loss = x.unfold(3, 2, 1).sum()
        with pytest.raises(samebit.Unsupported, match="unfold_backward"):
            loss.backward()
