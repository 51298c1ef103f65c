"""Tensor-parallel layers beside `samebit.linear` on one device, on gloo processes that talk over loopback.

Eight processes start once. Each test runs a function of this file on the first 1, 2, 4 or 8 of them.
"""

import contextlib
import datetime
import multiprocessing.connection
import os
import traceback
from unittest import mock

import pytest
import samebit
import torch
import torch.distributed as dist
from helpers import assert_same_bits, same_bits, seeded
from samebit.distributed import ColumnParallelLinear, RowParallelLinear, shard_range
from samebit.distributed._products import Arithmetic, exchanged_product
from samebit.distributed._ranks import Ranks

SIZES = [1, 2, 4, 8]
# Besides whole pieces: a short seventh and an empty eighth, a short last, two empty, and one piece alone.
FEATURES = [256, 200, 1000, 330, 5]
PATIENCE = datetime.timedelta(seconds=120)


def serve(rank, size, backend, store, pipe):
    os.environ.update(GLOO_SOCKET_IFNAME="lo", NCCL_SOCKET_IFNAME="lo", SAMEBIT_THREADS="1")
    torch.set_num_threads(1)
    dist.init_process_group(backend, store=dist.FileStore(store, size), rank=rank, world_size=size, timeout=PATIENCE)
    groups = {count: dist.new_group(range(count), timeout=PATIENCE) for count in (1, 2, 3, 4) if count < size}
    for function, count, arguments in iter(pipe.recv, None):
        try:
            function(groups.get(count), *arguments)
            pipe.send("")
        except BaseException:
            pipe.send(f"rank {rank}: {traceback.format_exc()}")


class World:
    def __init__(self, size, backend, folder, device="cpu"):
        self.size, self.backend, self.folder, self.device = size, backend, folder, device
        self.pipes, self.processes, self.starts = [], [], 0

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.stop()

    def start(self):
        # They fork from a server that has imported PyTorch, and has started none of its threads or of samebit's.
        # An import may open the GPU's driver, which no fork survives.
        context = multiprocessing.get_context("forkserver" if self.device == "cpu" else "spawn")
        context.set_forkserver_preload(["torch", "torch._dynamo", "pytest", "samebit.distributed"])
        self.starts += 1
        for rank in range(self.size):
            pipe, theirs = context.Pipe()
            arguments = rank, self.size, self.backend, str(self.folder / f"store{self.starts}"), theirs
            self.pipes.append(pipe)
            self.processes.append(context.Process(target=serve, args=arguments, daemon=True))
            self.processes[-1].start()

    def stop(self):
        for process in self.processes:
            process.kill()
            process.join()
        self.pipes, self.processes = [], []

    def run(self, count, function, *arguments):
        if not self.processes:
            self.start()
        waiting = self.pipes[:count]
        for pipe in waiting:
            pipe.send((function, count, arguments))
        try:
            while waiting:
                ready = multiprocessing.connection.wait(waiting, 2 * PATIENCE.total_seconds())
                assert ready, "the ranks are stuck"
                failure = ready[0].recv()
                assert not failure, failure
                waiting.remove(ready[0])
        except BaseException:
            self.stop()  # The others may be waiting for the one that failed.
            raise


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    with World(8, "gloo", tmp_path_factory.mktemp("ranks")) as started:
        yield started


def whole_layer(k, n, dtype=torch.float32, device="cpu", seed=0, bias=True, scale=1.0):
    layer = torch.nn.Linear(k, n, bias, device="meta")
    layer.weight = torch.nn.Parameter(seeded(n, k, seed=seed + 1, dtype=dtype, device=device, scale=scale))
    if bias:
        layer.bias = torch.nn.Parameter(seeded(n, seed=seed + 2, dtype=dtype, device=device, scale=scale**2))
    return layer


def passes(function, x, gradient, *parameters):
    """The output, and the gradients of the input and of the parameters."""
    x = x.detach().requires_grad_()
    out = function(x)
    return out, *torch.autograd.grad(out, [x, *parameters], gradient.to(out.dtype))


def assert_all_same(found, expected):
    for one, other in zip(found, expected, strict=True):
        assert_same_bits(one, other)


def compare(group, whole, x, gradient, k_pieces=8, **options):
    """Both layers, each with a whole and with a sharded side."""
    options["k_pieces"] = k_pieces
    reference = lambda x: samebit.linear(x, whole.weight, whole.bias, **options)  # noqa: E731
    out, for_x, for_weight, *for_bias = passes(reference, x, gradient, *whole.parameters())
    for is_whole in (True, False):
        row = RowParallelLinear.from_linear(whole, input_is_parallel=not is_whole, group=group, **options)
        side = slice(None) if is_whole else row.shard
        found = passes(row, x[..., side], gradient, *row.parameters())
        assert_all_same(found, [out, for_x[..., side], for_weight[:, row.shard], *for_bias])

        column = ColumnParallelLinear.from_linear(whole, gather_output=is_whole, group=group, **options)
        side = slice(None) if is_whole else column.shard
        found = passes(column, x, gradient[..., side], *column.parameters())
        assert_all_same(found, [out[..., side], for_x, *(each[column.shard] for each in (for_weight, *for_bias))])
    return out


def compare_seeded(group, k, n, dtype=torch.float32, device="cpu", rows=(2, 3), bias=True, **options):
    x, gradient = (seeded(*rows, width, seed=width + 3, dtype=dtype, device=device) for width in (k, n))
    compare(group, whole_layer(k, n, dtype, device, bias=bias), x, gradient, **options)


def ragged_shapes(group, device="cpu", dtypes=(torch.float32, torch.bfloat16)):
    for index, (k, n) in enumerate(zip(FEATURES, FEATURES[1:] + FEATURES[:1], strict=True)):
        compare_seeded(group, k, n, dtypes[index % len(dtypes)], device)


@pytest.mark.parametrize("size", SIZES)
def test_outputs_and_gradients_are_those_of_one_device(world, size):
    world.run(size, ragged_shapes)


def test_a_process_without_a_group_is_one_rank(device):
    assert not dist.is_initialized()
    compare_seeded(None, 200, 330, device=device)


def other_settings(group):
    compare_seeded(group, 330, 200, torch.float16, contract="mma-hopper", bias=False)
    compare_seeded(group, 200, 330, compute="bf16", contract="mma-ampere")
    compare_seeded(group, 1100, 600, k_pieces=16, rows=())
    compare_seeded(group, 200, 40, rows=(0,))
    with torch.autocast("cpu", torch.bfloat16):
        compare_seeded(group, 200, 330)


@pytest.mark.parametrize("size", [2, 8])
def test_contracts_pieces_autocast_vectors_and_no_rows(world, size):
    world.run(size, other_settings)


def extreme_values(group, device="cpu"):
    # Partials just above the least normal number, so that some of the tree's sums are subnormal.
    tiny = 2.0**-64
    whole = whole_layer(200, 200, device=device, scale=tiny)
    x, gradient = (seeded(16, 200, seed=seed, device=device, scale=tiny * 8) for seed in (3, 4))
    assert not same_bits(*(compare(group, whole, x, gradient, contract=name) for name in ("fma", "fma+ftz")))

    for dtype in (torch.float32, torch.bfloat16):
        whole = whole_layer(200, 200, dtype, device, bias=False)
        x = seeded(4, 200, seed=3, dtype=dtype, device=device)
        x[0, 0], x[0, 199], x[1, 100], x[2] = torch.inf, -torch.inf, -torch.nan, -0.0
        out = compare(group, whole, x, x)
        assert out[0].isnan().any()
        assert out[0].isinf().any()


@pytest.mark.parametrize("size", [2, 8])
def test_subnormals_flushing_and_nans(world, size):
    world.run(size, extreme_values)


def training(group, device="cpu"):
    def trained(make_up, make_down, call):
        torch.manual_seed(0)
        layers = [make_up(72, 200), make_down(200, 72), make_up(72, 330), make_down(330, 72)]
        model = torch.nn.ModuleList(layers).to(device)
        x = seeded(5, 72, device=device)
        for _ in range(3):
            hidden = x
            for up, down in (layers[:2], layers[2:]):
                hidden = call(down, call(up, hidden).relu_())
            hidden.backward(hidden.detach())
            for parameter in model.parameters():
                parameter.data -= parameter.grad / 64
                parameter.grad = None
        return hidden, layers

    expected, wholes = trained(
        torch.nn.Linear, torch.nn.Linear, lambda layer, x: samebit.linear(x, layer.weight, layer.bias, k_pieces=8)
    )
    found, shards = trained(
        lambda k, n: ColumnParallelLinear(k, n, gather_output=False, group=group),
        lambda k, n: RowParallelLinear(k, n, input_is_parallel=True, group=group),
        lambda layer, x: layer(x),
    )
    assert_same_bits(found, expected)
    assert_same_bits(shards[0].weight, wholes[0].weight[shards[0].shard])
    assert_same_bits(shards[3].weight, wholes[3].weight[:, shards[3].shard])


@pytest.mark.parametrize("size", SIZES)
def test_one_seed_trains_two_mlps_to_the_same_weights(world, size):
    world.run(size, training)


def modes(group):
    whole = whole_layer(200, 200, torch.float16)
    x, gradient = (seeded(32, 200, seed=seed, dtype=torch.float16) for seed in (3, 4))
    expected = {}
    for contract in (None, "mma-ampere"):
        reference = lambda x: samebit.linear(x, whole.weight, whole.bias, contract=contract, k_pieces=8)  # noqa: B023, E731
        expected[contract] = passes(reference, x, gradient)
    assert not any(map(same_bits, *expected.values()))

    within = lambda name: samebit.mode(strict=True, contract=name) if name else contextlib.nullcontext()  # noqa: E731
    for kind in (RowParallelLinear, ColumnParallelLinear):
        layer = kind.from_linear(whole, group=group)
        for forward, backward in ((None, "mma-ampere"), ("mma-ampere", None)):
            leaf = x.detach().requires_grad_()
            with within(forward):
                out = layer(leaf)
            with within(backward):
                out.backward(gradient)
            assert_all_same([out, leaf.grad], expected[forward])


def test_the_backward_pass_keeps_the_forward_modes_contract(world):
    world.run(2, modes)


def compiled(group):
    layer, x = RowParallelLinear.from_linear(whole_layer(200, 40), group=group), seeded(3, 200)
    gradient = seeded(3, 40)
    assert_all_same(
        passes(torch.compile(lambda x: layer(x * 2), backend="aot_eager"), x, gradient),
        passes(lambda x: layer(x * 2), x, gradient),
    )


@pytest.mark.slow
def test_a_compiled_model_may_hold_the_layers(world):
    world.run(2, compiled)


def traffic(group):
    layer, x = RowParallelLinear(256, 128, group=group, dtype=torch.bfloat16), seeded(4, 256, dtype=torch.bfloat16)
    layer(x)
    with (
        mock.patch.object(dist, "all_to_all_single", wraps=dist.all_to_all_single) as dealt,
        mock.patch.object(dist, "all_gather", wraps=dist.all_gather) as gathered,
    ):
        out = layer(x)
    assert [call.args[0].nbytes for call in dealt.call_args_list] == [4 * out.numel()]
    assert [sum(part.nbytes for part in call.args[0]) for call in gathered.call_args_list] == [out.nbytes]


@pytest.mark.parametrize("size", [2, 8])
def test_a_rank_receives_as_many_bytes_at_every_world_size(world, size):
    world.run(size, traffic)


def refusals(group):
    rank, x = dist.get_rank(group), seeded(3, 200)
    for options, complaint in [
        ({"k_pieces": [8, 4][rank]}, "k_pieces is 8 on rank 0 and 4 on rank 1"),
        ({"contract": [None, "fma+ftz"][rank]}, r"contract is the default of cpu on rank 0 and fma\+ftz on rank 1"),
        ({"input_is_parallel": rank == 1}, "input_is_parallel is False on rank 0 and True on rank 1"),
    ]:
        with pytest.raises(samebit.BadInput, match=complaint):
            RowParallelLinear(200, 8, group=group, **options)(x)
    with pytest.raises(samebit.BadInput, match="the number of rows is 3 on rank 0 and 2 on rank 1"):
        ColumnParallelLinear(200, 8, group=group)(x[rank:])

    layer = RowParallelLinear(200, 8, input_is_parallel=True, group=group)
    with pytest.raises(
        samebit.BadInput, match=rf"the input is \[3, 100\] and must be \[3, {[128, 72][rank]}\].*shard_range"
    ):
        layer(x.chunk(2, -1)[rank])
    layer.weight = torch.nn.Parameter(seeded(8, 100))
    with pytest.raises(samebit.BadInput, match=r"the weight is \[8, 100\]"):
        layer(x[:, layer.shard])

    if torch.set_flush_denormal(True):
        try:
            with pytest.raises(samebit.Unsupported, match="flushes subnormals"):
                RowParallelLinear(200, 8, group=group)(x)
        finally:
            torch.set_flush_denormal(False)


def test_other_shards_and_ranks_that_disagree_are_refused(world):
    world.run(2, refusals)


def three_ranks(group):
    with pytest.raises(samebit.BadInput, match="3 ranks cannot share 8 pieces"):
        ColumnParallelLinear(8, 768, group=group)


def test_a_group_must_divide_the_pieces(world):
    world.run(3, three_ranks)


def test_shards_follow_the_pieces():
    lengths = lambda *shape, **options: [  # noqa: E731
        len(range(shape[0])[shard_range(shape[0], rank, shape[1], **options)]) for rank in range(shape[1])
    ]
    assert lengths(200, 4, k_pieces=4) == [64, 64, 64, 8]
    assert lengths(200, 8) == [32, 32, 32, 32, 32, 32, 8, 0]
    assert lengths(1000, 2) == [512, 488]
    for arguments, k_pieces, complaint in [
        ((64, 0, 1), 6, "power of two"),
        ((64, 0, 16), 8, "16 ranks cannot share 8"),
        ((64, 2, 2), 8, "no rank 2"),
        ((-1, 0, 1), 8, "-1 features"),
    ]:
        with pytest.raises(samebit.BadInput, match=complaint):
            shard_range(*arguments, k_pieces=k_pieces)


def test_from_linear_copies_and_keeps_what_is_frozen():
    whole = whole_layer(8, 4).eval()
    whole.weight.requires_grad_(False)
    with torch.no_grad():
        layer = RowParallelLinear.from_linear(whole)
    assert (layer.weight.requires_grad, layer.bias.requires_grad, layer.training) == (False, True, False)
    assert layer.weight.data_ptr() != whole.weight.data_ptr()
    layer(seeded(3, 8)).backward(torch.ones(3, 4))
    assert_same_bits(layer.bias.grad, torch.full((4,), 3.0))
    with pytest.raises(samebit.BadInput, match="got a ReLU"):
        RowParallelLinear.from_linear(torch.nn.ReLU())


def on_gpu(group):
    ragged_shapes(group, "cuda")
    extreme_values(group, "cuda")
    training(group, "cuda")


def test_gloo_carries_gpu_tensors(cuda, tmp_path):
    with World(2, "gloo", tmp_path, cuda) as pair:
        pair.run(2, on_gpu)


def simulated(group):
    samebit._native.run_host_tensors_on("sim:sm_90a")
    try:
        compare_seeded(group, 200, 40, torch.bfloat16)
    finally:
        samebit._native.run_host_tensors_on("cpu")


@pytest.mark.slow
def test_the_gpus_kernels_on_the_simulator(world):
    world.run(2, simulated)


def through_collectives(group, device):
    """The layers skip the collectives on one rank, so this calls them itself."""
    ranks = Ranks.of(group)
    ranks.require_same("test", {"k_pieces": 8}, torch.device(device))
    for dtype in (torch.float32, torch.bfloat16):
        whole, x = (
            whole_layer(200, 330, dtype, device).requires_grad_(False),
            seeded(5, 200, dtype=dtype, device=device),
        )
        found = exchanged_product(ranks, Arithmetic("", "", 8), x, whole.weight.mT, 200, whole.bias)
        assert_same_bits(found, samebit.linear(x, whole.weight, whole.bias, k_pieces=8))
    compare_seeded(group, 200, 330, torch.bfloat16, device)


def test_one_rank_of_nccl_or_gloo(device, tmp_path):
    with World(1, "nccl" if device == "cuda" else "gloo", tmp_path, device) as alone:
        alone.run(1, through_collectives, device)
