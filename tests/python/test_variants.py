import gc
import os
import subprocess
import sys
import time
from collections import Counter
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
import samebit
import torch
from helpers import assert_same_bits, seeded

VALUES = np.random.default_rng(0).standard_normal((64, 6), dtype=np.float32)


@pytest.fixture(autouse=True)
def store(tmp_path):
    with samebit.configure(store=tmp_path / "store", mode="off"):
        yield


def in_order(out):
    np.copyto(out, np.cumsum(VALUES, axis=0)[-1])


def backwards(out):
    np.copyto(out, np.cumsum(VALUES[::-1], axis=0)[-1])


def slowed(kernel):
    return lambda out: (time.sleep(0.003), kernel(out))


def raising(error):
    def kernel(out):
        raise error

    return kernel


def verdicts(result):
    return {timing.name: timing.verdict for timing in result.timings}


def sums(**others):
    variants = samebit.Variants("sums").add("slow", slowed(in_order))
    for name, kernel in others.items():
        variants.add(name, kernel)
    return variants


def empty():
    return np.zeros(6, np.float32)


def test_the_fastest_with_the_same_bits_wins_and_is_stored():
    calls = Counter()
    variants = sums(
        reordered=lambda out: (calls.update(["reordered"]), backwards(out)),
        broken=raising(ValueError("no such block \udc80")),
        returns=lambda out: out + 1,
        fast=lambda out: (calls.update(["fast"]), in_order(out)),
    )
    out, expected = empty(), empty()
    in_order(expected)
    assert (variants.run(out).winner, calls) == ("slow", {})

    result = variants.tune(out := empty())
    assert (result.winner, result.from_store, out.tobytes()) == ("fast", False, expected.tobytes())
    assert result.output is out
    assert list(verdicts(result).values()) == ["eliminated", "wrong_output", "refused", "wrong_output", "faster"]
    slow, _, broken, returns, fast = result.timings
    assert "ValueError: no such block" in broken.detail
    assert "did not write" in returns.detail
    assert (broken.seconds, fast.seconds < slow.seconds) == (None, True)

    calls.clear()
    with samebit.configure(mode="frozen"):
        assert variants.run(out).from_store
        with pytest.raises(samebit.Unsupported, match="frozen"):
            variants.run(np.zeros(12, np.float32)[::2])
    assert variants.tune(out).from_store
    assert calls == {"fast": 2}
    assert verdicts(variants.tune(out, retune=True))["broken"] == "refused"


def test_run_searches_in_first_use_mode():
    with samebit.configure(mode="first_use", first_use_budget=60):
        assert sums(fast=in_order).run(empty()).winner == "fast"


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float64, torch.int64, torch.bool])
def test_a_closure_gets_a_private_tensor_like_out_and_may_keep_it(device, dtype):
    source = seeded(5, 3, device=device, scale=9).to(dtype)
    out = torch.zeros(7, 11, dtype=dtype, device=device)[1:4, 1::2].T
    kept = []

    def copy(to):
        kept.append(to)
        to.copy_(source)

    result = samebit.Variants("copy").add("copy", copy).add("zero", torch.Tensor.zero_).tune(out)
    assert verdicts(result) == {"copy": "kept", "zero": "wrong_output"}
    assert kept.pop() is out
    assert torch.equal(out, source)
    layouts = {(each.dtype, each.device, each.shape, each.stride(), each.data_ptr() % 16) for each in kept}
    assert layouts == {(dtype, out.device, out.shape, out.stride(), out.data_ptr() % 16)}
    assert out.data_ptr() not in {each.data_ptr() for each in kept}

    view = kept[0][1:]
    kept.clear()
    gc.collect()
    view.copy_(source[1:])
    # Were the memory free, this search would get it again and poison it.
    samebit.Variants("another").add("zero", torch.Tensor.zero_).tune(out)
    assert torch.equal(view, source[1:])


def test_an_array_may_run_backwards_and_its_gaps_are_guarded():
    def stray(out):
        in_order(out)
        np.lib.stride_tricks.as_strided(out, (2,), (-4,))[1] = 0

    out, expected = np.zeros(12, np.float32)[::-2], empty()
    in_order(expected)
    result = sums(stray=stray, fast=in_order).tune(out)
    assert (result.winner, out.tobytes()) == ("fast", expected.tobytes())
    assert "outside the output, at offset -1" in result.timings[1].detail


def test_a_difference_in_the_high_half_of_a_wide_element_is_named():
    variants = samebit.Variants("wide").add("one", lambda out: out.fill(1)).add("two", lambda out: out.fill(2))
    assert "is 0x4000000000000000, and the reference's is 0x3ff0" in variants.tune(np.zeros(3)).timings[1].detail


def test_the_references_own_exception_passes_through():
    error, out = ValueError("mine"), empty()
    variants = samebit.Variants("sums").add("first", raising(error)).add("second", in_order)
    for call in (variants.tune, variants.run):
        with pytest.raises(ValueError, match="mine") as caught:
            call(out)
        assert caught.value is error
    assert not out.any()


@pytest.mark.parametrize("at_call", [1, 8], ids=["checked", "timed"])
def test_ctrl_c_passes_through_and_counts_against_no_variant(at_call):
    calls = []

    def fast(out):
        calls.append(None)
        if len(calls) == at_call:
            raise KeyboardInterrupt
        in_order(out)

    out = empty()
    with pytest.raises(KeyboardInterrupt):
        sums(fast=fast).tune(out)
    assert (len(calls), out.any()) == (at_call, False)
    assert sums(fast=fast).tune(out).winner == "fast"


@pytest.mark.parametrize("error", [MemoryError(), torch.OutOfMemoryError()])
def test_running_out_of_memory_is_not_held_against_a_variant(error):
    assert verdicts(sums(fast=raising(error)).tune(empty()))["fast"] == "device_memory"
    assert sums(fast=in_order).tune(empty()).winner == "fast"


def test_closures_may_call_samebit_and_only_the_winners_run_is_recorded(device, tmp_path):
    x, weight = seeded(4, 64, device=device), seeded(8, 64, seed=1, device=device).requires_grad_()
    variants = samebit.Variants("linear")
    variants.add("whole", lambda out: samebit.linear(x, weight, out=out))
    variants.add("split", lambda out: samebit.linear(x, weight, k_pieces=2, out=out))
    with samebit.record(tmp_path / "run.trace"):
        result = variants.tune(x.new_empty(4, 8), budget=120)
    assert verdicts(result) == {"whole": "kept", "split": "wrong_output"}
    assert_same_bits(result.output, samebit.linear(x, weight).detach())
    assert samebit.replay(tmp_path / "run.trace").calls == 1


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: samebit.Variants(3), "must be a str"),
        (lambda: samebit.Variants("key").add(in_order, "name"), "a name and then a callable"),
        (lambda: samebit.Variants("key").run(empty()), "there are none"),
        (lambda: sums(slow=in_order).run(empty()), "repeats the name 'slow'"),
        (lambda: sums().run([0.0]), "out is a list"),
        (lambda: sums().run(np.broadcast_to(empty(), 6)), "read-only"),
        (lambda: sums().run(torch.zeros(6, requires_grad=True)), "requires grad"),
        (lambda: sums().tune(empty(), budget=-1), "budget"),
        (lambda: samebit.Variants("key").add("idle", id).tune(empty()), "cannot be the reference"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(samebit.BadInput, match=message):
        call()


@pytest.mark.parametrize("habit", ["plain", "allocates", "waits", "no graphs"])
def test_a_gpu_times_in_graphs_unless_a_variant_cannot_be_captured(cuda, habit):
    x = seeded(1 << 20, device=cuda)
    captured = Counter()

    def slow(out):
        captured["slow"] += torch.cuda.is_current_stream_capturing()
        for _ in range(20):
            torch.neg(x, out=out)

    def fast(out):
        captured["fast"] += torch.cuda.is_current_stream_capturing()
        torch.neg(x.clone() if habit == "allocates" else x, out=out)
        if habit == "waits":
            torch.cuda.current_stream().synchronize()

    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        variants = samebit.Variants("neg", graphs=habit != "no graphs").add("slow", slow).add("fast", fast)
        result = variants.tune(torch.empty_like(x))
        assert torch.cuda.current_stream() == side
    side.synchronize()
    assert result.winner == "fast", result.timings
    assert_same_bits(result.output, -x)
    if habit == "plain":
        assert min(captured.values()) > 1
    else:
        assert captured == {"slow": int(habit != "no graphs"), "fast": int(habit == "waits")}


def test_the_triton_example_rejects_the_configurations_that_move_bits(cuda, tmp_path):
    if find_spec("triton") is None:
        pytest.skip("needs Triton")

    def run_example():
        paths = [str(Path(samebit.__file__).parents[1]), *filter(None, [os.environ.get("PYTHONPATH")])]
        environment = {**os.environ, "SAMEBIT_CACHE": str(tmp_path / "store"), "PYTHONPATH": os.pathsep.join(paths)}
        example = Path(__file__).parents[2] / "examples" / "triton_variants.py"
        result = subprocess.run([sys.executable, example], env=environment, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr
        return result.stdout

    output = run_example()
    *timings, winner, same = output.splitlines()
    assert [("CHAINS=1 " in line, "wrong_output" in line) for line in timings] == [(1, 0)] * 3 + [(0, 1)] * 2, output
    assert "CHAINS=1" in winner, output
    assert "UNROLL=1 " not in winner, output
    assert same.endswith("True")
    assert f"{winner} (from the store)" in run_example()
