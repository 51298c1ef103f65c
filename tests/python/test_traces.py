import _thread
import threading

import pytest
import samebit
import torch
from command import command_json
from helpers import seeded


def step(device="cpu", nudge=False, contract="mma-hopper"):
    x = seeded(5, 64, dtype=torch.bfloat16, device=device).requires_grad_()
    weight = seeded(32, 64, seed=1, dtype=torch.bfloat16, device=device)
    if nudge:
        weight.view(torch.int16)[3, 4] += 1
    y = samebit.linear(samebit.rms_norm(x, (64,)), weight.requires_grad_(), contract=contract)
    y.backward(seeded(5, 32, seed=2, dtype=torch.bfloat16, device=device))
    return y


def recorded(path, level="tensors", **options):
    with samebit.record(path, level):
        step(**options)
    return path


def test_forward_and_backward_replay_on_the_cpu_and_open_in_the_command(device, tmp_path, build):
    trace = recorded(tmp_path / "run.trace", device=device, contract=None)
    calls = command_json(build, "trace", trace)["calls"]
    assert [call["op"] for call in calls[:2]] == ["rms_norm", "matmul"]
    assert sum(call["op"] == "matmul" for call in calls) >= 3, "both gradients"
    assert {call["device"].partition(":")[0] for call in calls} == {device}

    for on in ("cpu", torch.device(device)):
        result = samebit.replay(trace, on)
        assert result
        assert (result.same_bits, result.difference, result.calls) == (True, None, len(calls))
    assert "gives the recorded bits" in str(result)
    assert "of" in str(samebit.replay(trace, rows=1)).split(", and ")[1]
    assert command_json(build, "replay", trace, "--device", "cpu")["replayed"] == len(calls)


def test_the_simulators_run_replays_on_the_cpu_and_equals_its_run(tmp_path):
    samebit._native.run_host_tensors_on("sim:sm_90a")
    try:
        simulated = recorded(tmp_path / "sim.trace")
    finally:
        samebit._native.run_host_tensors_on("cpu")
    with samebit.configure(mode="frozen"):
        assert samebit.replay(simulated)
    result = samebit.diff(simulated, recorded(tmp_path / "cpu.trace", "hashes"))
    assert result.same_bits
    assert "only the schedule differs" in str(result)


def test_diff_names_the_element_and_has_no_truth_value(tmp_path):
    result = samebit.diff(recorded(tmp_path / "a"), recorded(tmp_path / "b", nudge=True))
    assert not result.same_bits
    assert result.difference == samebit.Difference(1, "matmul", "inputs", "b", (4, 3))
    assert "The runs part at call 1" in str(result)
    with pytest.raises(TypeError, match="same_bits"):
        bool(result)


def test_what_was_not_compared_is_not_called_the_same(tmp_path):
    routes, whole = recorded(tmp_path / "routes", "routes"), recorded(tmp_path / "whole")
    result = samebit.diff(routes, whole)
    assert (result.same_bits, result.difference, result.calls) == (False, None, 0)
    assert result.unchecked_calls == samebit.diff(whole, whole, any_order=True).calls > 0

    with samebit.record(tmp_path / "empty"):
        pass
    assert not samebit.diff(tmp_path / "empty", tmp_path / "empty").same_bits
    assert samebit.diff(tmp_path / "empty", whole).difference.cause == "missing"

    cut = tmp_path / "cut"
    cut.write_bytes(whole.read_bytes()[:-4])
    for result in (samebit.replay(cut), samebit.diff(cut, whole)):
        assert (result.same_bits, result.difference) == (False, None)
        assert "is cut" in str(result)


def test_a_changed_output_fails_the_replay(tmp_path):
    trace = tmp_path / "run.trace"
    with samebit.record(trace):
        y = samebit.linear(seeded(2, 8), seeded(4, 8, seed=1))
    data = bytearray(trace.read_bytes())
    data[data.index(y.numpy().tobytes()) + 5 * 4] ^= 1
    trace.write_bytes(data)
    result = samebit.replay(trace)
    assert not result
    assert result.difference == samebit.Difference(0, "matmul", "altered", "out", (1, 1))


def test_a_trace_ends_with_its_block_even_on_an_error(tmp_path):
    x = seeded(2, 8)
    with samebit.record(tmp_path / "outer"):
        with pytest.raises(KeyError), samebit.record(tmp_path / "inner"):  # noqa: PT012
            samebit.linear(x, x)
            raise KeyError
        samebit.linear(x, x)
    samebit.linear(x, x)
    results = [samebit.replay(tmp_path / name) for name in ("inner", "outer")]
    assert [(result.same_bits, result.calls) for result in results] == [(True, 1), (True, 2)]


def test_a_captured_call_is_not_counted_as_replayed(cuda, tmp_path):
    x = seeded(8, 64, device=cuda)
    with samebit.record(tmp_path / "run.trace"):
        samebit.linear(x, x)
        with torch.cuda.graph(torch.cuda.CUDAGraph()):
            samebit.linear(x, x)
    result = samebit.replay(tmp_path / "run.trace")
    assert (result.same_bits, result.difference, result.calls, result.unchecked_calls) == (False, None, 1, 1)


@pytest.mark.slow
def test_ctrl_c_stops_a_replay(tmp_path):
    x = seeded(64, 256)
    with samebit.record(tmp_path / "long.trace"):
        for _ in range(2000):
            samebit.linear(x, x)
    timer = threading.Timer(0.2, _thread.interrupt_main)
    timer.start()
    # On the simulator, the whole would take many minutes.
    with pytest.raises(KeyboardInterrupt):
        samebit.replay(tmp_path / "long.trace", "sim:sm_90a")


def test_bad_input(tmp_path):
    notes = tmp_path / "notes.txt"
    notes.write_text("mine")
    hashes = recorded(tmp_path / "hashes", "hashes")
    for message, call in {
        "notes.txt": lambda: recorded(notes),
        "routes, hashes": lambda: recorded(tmp_path / "new", "everything"),
        'level="tensors"': lambda: samebit.replay(hashes),
        "missing": lambda: samebit.replay(tmp_path / "missing"),
        "trace": lambda: samebit.diff(notes, hashes),
        "rows is 0": lambda: samebit.replay(hashes, rows=0),
        "unknown device 'tpu'": lambda: samebit.replay(recorded(tmp_path / "whole"), "tpu"),
    }.items():
        with pytest.raises(samebit.BadInput, match=message):
            call()
    assert notes.read_text() == "mine"
